package console

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// rolloutFields are those that readRollout reads, but for the note, which is no part of the plan.
var rolloutFields = slices.Concat(drainFields, []string{
	"clusters", "selector", "mode", "max_surge", "max_unavailable", "canary", "max_failures", "soak", "window",
})

func readRollout(f *fields) *sluicev1.RolloutSpec {
	s := &sluicev1.RolloutSpec{
		Clusters:     strings.FieldsFunc(f.text("clusters"), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }),
		NodeSelector: f.text("selector"),
		Mode: choice(f, "mode", map[string]sluicev1.RolloutMode{
			"replace": sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE,
			"managed": sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE,
			"reboot":  sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT,
		}),
		Managed:  f.text("mode") == "managed",
		MaxSurge: f.text("max_surge"), MaxUnavailable: f.text("max_unavailable"), Canary: f.number("canary"),
		Soak: f.duration("soak"), Window: f.text("window"), Drain: readDrain(f),
	}
	if n := f.number("max_failures"); n != nil {
		s.MaxFailures = *n
	}
	return s
}

type rolloutPlanData struct {
	Spec    *sluicev1.RolloutSpec
	Plans   []clusterPlan
	Nodes   int
	Blocked int
	Confirm *confirmation
}

type clusterPlan struct {
	*sluicev1.RolloutPlan
	Blocked []*sluicev1.PlannedNode
}

// Capacity says whether the pods of the nodes in flight would find a place.
func (p clusterPlan) Capacity() string {
	switch {
	case p.SurgeNeeded == nil:
		return fmt.Sprintf("Even with %d more nodes, some pods would find no place.", p.GetWidth())
	case p.GetSurgeNeeded() == 0:
		return "The pods fit on the other nodes."
	default:
		return fmt.Sprintf("The pods need a surge of %d to find a place. With less, some stay Pending while their node is away.", p.GetSurgeNeeded())
	}
}

func (c *console) planRollout(ctx context.Context, v *visit) (*page, error) {
	if !v.form.Has("mode") { // The form has not been sent yet.
		return rolloutPlanPage(rolloutPlanData{}, nil)
	}
	return rolloutPlanPage(c.readAndPlan(ctx, &fields{Values: v.form}))
}

func rolloutPlanPage(data rolloutPlanData, err error) (*page, error) {
	if err != nil && !correctable(err) {
		return nil, err
	}
	return &page{template: "rollout_start", Title: "Start a rollout", Section: "/rollouts", Data: data, Problem: err}, nil
}

func (c *console) readAndPlan(ctx context.Context, f *fields) (data rolloutPlanData, _ error) {
	if data.Spec = readRollout(f); f.err != nil {
		return data, f.err
	}
	response, err := c.rollouts.PlanRollout(ctx, &sluicev1.PlanRolloutRequest{Spec: data.Spec})
	if err != nil {
		return data, err
	}
	for _, plan := range response.GetPlans() {
		blocked := slices.DeleteFunc(slices.Clone(plan.GetNodes()), func(n *sluicev1.PlannedNode) bool {
			return n.GetReason() == sluicev1.Reason_REASON_UNSPECIFIED && n.GetBlocker() == ""
		})
		data.Plans = append(data.Plans, clusterPlan{plan, blocked})
		data.Nodes, data.Blocked = data.Nodes+len(plan.GetNodes()), data.Blocked+len(blocked)
	}
	data.Confirm = newConfirmation(f.only(rolloutFields...), data.Spec.GetDrain())
	data.Confirm.Hidden["nodes"] = digestOf(response.GetPlans())
	return data, nil
}

// digestOf stands for the set of nodes in some plans.
func digestOf(plans []*sluicev1.RolloutPlan) string {
	var names []string
	for _, plan := range plans {
		for _, node := range plan.GetNodes() {
			names = append(names, plan.GetCluster()+"/"+node.GetName())
		}
	}
	slices.Sort(names)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(names, " "))))
}

// startRollout plans once more, because a rollout takes the nodes that match when it starts, and the visitor
// may have been looking at their plan for an hour.
func (c *console) startRollout(ctx context.Context, v *visit) (*page, error) {
	f := &fields{Values: v.form}
	requestID, confirmed := f.required("request_id"), f.required("nodes")
	checkConsent(f, readDrain(f))
	data, err := c.readAndPlan(ctx, f)
	if err == nil && data.Confirm.Hidden["nodes"] != confirmed {
		err = status.Error(codes.FailedPrecondition, "this request started nothing, because the nodes that match have changed since the plan. "+
			"If you have sent this form before, look for that rollout under Rollouts first. Below is the new plan")
	}
	if err != nil {
		return rolloutPlanPage(data, err)
	}
	data.Spec.Note = f.text("note")
	response, err := c.rollouts.CreateRollout(ctx, &sluicev1.CreateRolloutRequest{Spec: data.Spec, RequestId: requestID})
	if err != nil {
		return rolloutPlanPage(data, err)
	}
	return seeOther(rolloutPath(response.GetRollout()), ""), nil
}
