package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// rolloutFilters has the values of the parameter "state".
var rolloutFilters = map[string][]sluicev1.RolloutState{
	"":          nil,
	"running":   {sluicev1.RolloutState_ROLLOUT_STATE_RUNNING, sluicev1.RolloutState_ROLLOUT_STATE_STOPPING},
	"paused":    {sluicev1.RolloutState_ROLLOUT_STATE_PAUSED},
	"succeeded": {sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED},
	"failed":    {sluicev1.RolloutState_ROLLOUT_STATE_FAILED},
	"aborted":   {sluicev1.RolloutState_ROLLOUT_STATE_ABORTED},
}

func (c *console) showRollouts(ctx context.Context, v *visit) (*page, error) {
	f := fields{Values: v.form}
	request := &sluicev1.ListRolloutsRequest{
		States: choice(&f, "state", rolloutFilters), Cluster: f.text("cluster"), PageSize: pageSize, PageToken: f.text("page"),
	}
	var response *sluicev1.ListRolloutsResponse
	err := f.err
	if err == nil {
		response, err = c.rollouts.ListRollouts(ctx, request)
	}
	if err != nil && !correctable(err) {
		return nil, err
	}
	return &page{template: "rollouts", Title: "Rollouts", Section: "/rollouts", Data: response, Problem: err, refresh: refreshList}, nil
}

type rolloutData struct {
	*sluicev1.Rollout
	Grid grid
	// Listed are the first of the Matching nodes.
	Listed   []*sluicev1.RolloutNode
	Matching int
}

func (d rolloutData) Running() bool {
	return d.GetState() == sluicev1.RolloutState_ROLLOUT_STATE_RUNNING
}

func (d rolloutData) Paused() bool { return d.GetState() == sluicev1.RolloutState_ROLLOUT_STATE_PAUSED }

// CanRetry reports whether resuming would try a node again.
func (d rolloutData) CanRetry() bool {
	return slices.ContainsFunc(d.GetNodes(), func(n *sluicev1.RolloutNode) bool { return n.GetFailure() != "" && !n.GetSkipped() })
}

// runnerDelay keeps a warning from flashing up for each task that a runner is about to take.
const runnerDelay = 3 * time.Second

// NeedsRunner reports whether a task is on offer that no runner holds.
func (d rolloutData) NeedsRunner() bool {
	return (d.Running() || d.Paused()) && slices.ContainsFunc(d.GetNodes(), func(n *sluicev1.RolloutNode) bool {
		return n.GetTask().GetOffered() && n.GetTask().GetLeaseExpireTime() == nil && time.Since(n.GetSince().AsTime()) >= runnerDelay
	})
}

// LatestDrain returns the id of the node's latest drain that has ended, if there is one.
func (rolloutData) LatestDrain(n *sluicev1.RolloutNode) string {
	if ids := n.GetDrainIds(); len(ids) > 0 {
		return ids[len(ids)-1]
	}
	return ""
}

func (c *console) showRollout(ctx context.Context, v *visit) (*page, error) {
	response, err := c.rollouts.GetRollout(ctx, &sluicev1.GetRolloutRequest{Id: v.PathValue("rollout")})
	if err != nil {
		return nil, err
	}
	r, f, refresh := response.GetRollout(), fields{Values: v.form}, refreshRunning
	if r.GetFinishTime() != nil {
		refresh = refreshEnded
	}
	matching := selectNodes(r, f.text("zone"), f.text("stage"), f.text("node"))
	data := rolloutData{Rollout: r, Grid: gridOf(r), Listed: matching[:min(len(matching), pageSize)], Matching: len(matching)}
	return &page{template: "rollout", Title: "Rollout " + words.ShortID(r.GetId()), Section: "/rollouts", Data: data, refresh: refresh}, nil
}

func rolloutTerms(s *sluicev1.RolloutSpec) []term {
	mode, canary := label(s.GetMode()), int32(1)
	if s.GetManaged() {
		mode += ", managed"
	}
	if s.Canary != nil {
		canary = s.GetCanary()
	}
	terms := []term{
		{Name: "Mode", Value: mode},
		{Name: "Selector", Value: s.GetNodeSelector()},
		{Name: "Max surge", Value: cmp.Or(s.GetMaxSurge(), "0")},
		{Name: "Max unavailable", Value: cmp.Or(s.GetMaxUnavailable(), "1")},
		{Name: "Canary", Value: fmt.Sprint(canary)},
		{Name: "Max failures", Value: fmt.Sprint(cmp.Or(s.GetMaxFailures(), 1))},
	}
	if s.GetSoak() != nil {
		terms = append(terms, term{Name: "Soak", Value: spell(s.GetSoak().AsDuration())})
	}
	if s.GetWindow() != "" {
		terms = append(terms, term{Name: "Window", Value: s.GetWindow()})
	}
	return append(terms, drainTerms(s.GetDrain())...)
}

func (c *console) pauseRollout(ctx context.Context, v *visit) (*page, error) {
	response, err := c.rollouts.PauseRollout(ctx, &sluicev1.PauseRolloutRequest{Id: v.PathValue("rollout")})
	return seeOther(rolloutPath(response.GetRollout()), ""), err
}

func (c *console) resumeRollout(ctx context.Context, v *visit) (*page, error) {
	f := fields{Values: v.form}
	request := &sluicev1.ResumeRolloutRequest{Id: v.PathValue("rollout"), SkipFailed: f.checked("skip_failed")}
	if f.err != nil {
		return nil, f.err
	}
	response, err := c.rollouts.ResumeRollout(ctx, request)
	return seeOther(rolloutPath(response.GetRollout()), ""), err
}

func (c *console) abortRollout(ctx context.Context, v *visit) (*page, error) {
	response, err := c.rollouts.AbortRollout(ctx, &sluicev1.AbortRolloutRequest{Id: v.PathValue("rollout")})
	return seeOther(rolloutPath(response.GetRollout()), ""), err
}

func rolloutPath(r *sluicev1.Rollout) string { return "/rollouts/" + r.GetId() }
