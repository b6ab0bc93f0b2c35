package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const maxBlockerBytes = 512

func (s rolloutService) PlanRollout(ctx context.Context, request *sluicev1.PlanRolloutRequest) (*sluicev1.PlanRolloutResponse, error) {
	if err := s.checkRolloutSpec(ctx, request.GetSpec()); err != nil {
		return nil, err
	}
	pools, err := s.readPools(ctx, request.GetSpec())
	if err != nil {
		return nil, err
	}
	plans, err := forClusters(ctx, request.GetSpec().GetClusters(), func(ctx context.Context, cluster string) (*sluicev1.RolloutPlan, error) {
		return s.planCluster(ctx, request.GetSpec(), cluster, pools[cluster])
	})
	if err != nil {
		return nil, err
	}
	response := &sluicev1.PlanRolloutResponse{Plans: plans}
	clipBlockers(response)
	return response, nil
}

func (s rolloutService) planCluster(ctx context.Context, rolloutSpec *sluicev1.RolloutSpec, cluster string, pool rollout.View) (*sluicev1.RolloutPlan, error) {
	settings, settingsErr := rollout.SettingsOf(rolloutSpec, len(pool))
	now, nowErr := s.store.Now(ctx)
	holders, holdersErr := s.store.NodeHolders(ctx, cluster, slices.Collect(maps.Keys(pool)))
	pauses, pausesErr := s.store.PausedBy(ctx, []string{cluster})
	if err := cmp.Or(settingsErr, nowErr, holdersErr, pausesErr); err != nil {
		return nil, err
	}
	f := &forecast{ask: s.asker(ctx, cluster), spec: rolloutSpec, settings: settings, plan: &sluicev1.RolloutPlan{
		Cluster: cluster, Width: int32(min(settings.MaxSurge+settings.MaxUnavailable, len(pool))),
	}}
	order := pool.InOrder()
	for _, state := range order {
		f.plan.Nodes = append(f.plan.Nodes, &sluicev1.PlannedNode{Name: state.GetName(), Zone: state.GetZone(), Unavailable: state.GetUnavailable()})
	}
	if i := slices.IndexFunc(order, func(state *sluicev1.NodeState) bool { return holders[state.GetUid()] != "" }); i >= 0 {
		f.warn("it would be refused, because unfinished rollouts hold %d of its nodes: %s belongs to rollout %s", len(holders), order[i].GetName(), holders[order[i].GetUid()])
	}
	allowance, err := f.inspect()
	if err != nil {
		return nil, err
	}
	if by := pauses[cluster]; by != "" {
		f.warn("it would wait, because the cluster was paused by %s", by)
	}
	f.warnOfWaits(allowance, now)
	if err := f.findBlockers(); err != nil {
		return nil, err
	}
	return f.plan, f.findSurge()
}

func (f *forecast) warn(format string, args ...any) {
	f.plan.Warnings = append(f.plan.Warnings, spec.Clip(fmt.Sprintf(format, args...), maxBlockerBytes))
}

func (f *forecast) warnOfWaits(allowance *sluicev1.Allowance, now time.Time) {
	if window := f.settings.Calendar; !window.OpenAt(now) {
		f.warn("it would wait, because its window opens on %s", window.Format(window.NextOpening(now)))
	}
	switch closure := allowance.GetClosure(); {
	case allowance.GetPaused():
		f.warn("it would wait, because the cluster's policy is paused")
	case closure.GetOpenTime() != nil:
		f.warn("its drains would wait, because the policy's %s keep it closed until %s", closure.GetRule(), closure.GetOpenTime().AsTime().Format(time.RFC3339))
	case closure != nil:
		f.warn("its drains would wait, because the policy's %s keep it closed for good", closure.GetRule())
	case allowance != nil && allowance.NodesLeft != nil && allowance.GetNodesLeft() < f.plan.GetWidth():
		f.warn("the policy's %s lets %d more nodes be taken out now, and the rollout would take %d at once, so drains would wait",
			cmp.Or(allowance.GetLimitingRule(), "maxUnavailable"), allowance.GetNodesLeft(), f.plan.GetWidth())
	}
	// Unavailable nodes come first in the order.
	nodes := f.plan.GetNodes()
	if unavailable := slices.IndexFunc(nodes, func(n *sluicev1.PlannedNode) bool { return !n.GetUnavailable() }); unavailable >= max(f.settings.MaxUnavailable, 1) {
		f.warn("max_unavailable is %d, and nodes that are already cordoned or not Ready use it up (%d, such as %s); they go first, and hold up the others if they fail",
			f.settings.MaxUnavailable, unavailable, nodes[0].GetName())
	}
}

// clipBlockers shares out among the blockers the bytes that a response has left.
func clipBlockers(response *sluicev1.PlanRolloutResponse) {
	var blocked []*sluicev1.PlannedNode
	freeBytes := maxMessageBytes - proto.Size(response)
	for _, plan := range response.GetPlans() {
		for _, n := range plan.GetNodes() {
			if n.GetBlocker() != "" {
				blocked, freeBytes = append(blocked, n), freeBytes+len(n.GetBlocker())
			}
		}
	}
	for _, n := range blocked {
		n.Blocker = spec.Clip(n.GetBlocker(), min(maxBlockerBytes, freeBytes/len(blocked)))
	}
}
