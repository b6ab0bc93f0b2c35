package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// silentAfter is longer than lastSeenInterval and the longest poll together.
	silentAfter = 2 * time.Minute

	stuckShown, othersShown, podsShown = 100, 50, 5
	// These keep the overview within a response, whatever agents report.
	blockersPerAction, namesPerBlocker, maxBlockerTextBytes = 6, 3, 512
)

func (s fleetService) GetOverview(ctx context.Context, request *sluicev1.GetOverviewRequest) (*sluicev1.GetOverviewResponse, error) {
	clusters, err := s.clustersNamed(ctx, request.GetCluster())
	if err != nil {
		return nil, err
	}
	if request.GetLimit() < 0 {
		return nil, queue.Refuse(queue.Invalid, "limit: must not be negative")
	}
	limit := min(cmp.Or(int(request.GetLimit()), othersShown), othersShown)
	within := callerOf(ctx).token.GetClusters()
	stuck, stuckErr := s.store.List(ctx, queue.Filter{Scope: queue.Scope{Cluster: request.GetCluster(), Within: within}, Stuck: true, Limit: stuckShown})
	rollouts, rolloutsErr := s.store.Rollouts(ctx, sqlstore.RolloutFilter{
		Cluster: request.GetCluster(), Within: within, States: []sluicev1.RolloutState{sluicev1.RolloutState_ROLLOUT_STATE_PAUSED}, Limit: limit + 1,
	})
	silent, silentErr := s.store.SilentClusters(ctx, clusters, silentAfter, limit+1)
	pauses, pausesErr := s.store.Pauses(ctx, clusters, limit+1)
	exempt, exemptErr := s.store.Exempt(ctx, clusters, othersShown)
	if err := cmp.Or(stuckErr, rolloutsErr, silentErr, pausesErr, exemptErr); err != nil {
		return nil, err
	}
	for i, r := range rollouts {
		rollouts[i] = shown(r, nil)
	}
	overview := &sluicev1.GetOverviewResponse{Blockers: groupByBlocker(stuck.Records), MoreStuck: stuck.More, ResumedClusters: exempt}
	overview.PausedRollouts, overview.MorePausedRollouts = firstOf(rollouts, limit)
	overview.SilentClusters, overview.MoreSilentClusters = firstOf(silent, limit)
	overview.Pauses, overview.MorePauses = firstOf(pauses, limit)
	return overview, nil
}

func firstOf[T any](list []T, most int) (first []T, more bool) {
	return list[:min(len(list), most)], len(list) > most
}

// groupByBlocker groups across clusters, since the same PDB or webhook is often installed in many.
func groupByBlocker(records []*queue.Record) (blockers []*sluicev1.Blocker) {
	slices.SortStableFunc(records, func(a, b *queue.Record) int {
		return a.Action.GetStuckTime().AsTime().Compare(b.Action.GetStuckTime().AsTime())
	})
	known := map[string]*sluicev1.Blocker{}
	for _, r := range records {
		for _, blocker := range blockersOf(r.Action) {
			if first := known[blockerKey(blocker)]; first != nil {
				first.Actions = append(first.Actions, blocker.GetActions()...)
			} else {
				known[blockerKey(blocker)], blockers = blocker, append(blockers, blocker)
			}
		}
	}
	slices.SortStableFunc(blockers, func(a, b *sluicev1.Blocker) int { return len(b.GetActions()) - len(a.GetActions()) })
	return blockers
}

func blockerKey(b *sluicev1.Blocker) string {
	return fmt.Sprintf("%v %q %q", b.GetReason(), b.GetNamespace(), b.GetBlockedBy())
}

// blockersOf returns what blocks one action. Each blocker lists only that action.
func blockersOf(action *sluicev1.Action) (blockers []*sluicev1.Blocker) {
	status := action.GetStatus()
	entry := func(node string) []*sluicev1.StuckAction {
		node = cmp.Or(action.GetSpec().GetNodeName(), status.GetNodeName(), node)
		return []*sluicev1.StuckAction{{Id: action.GetId(), Cluster: action.GetCluster(), NodeName: brief(node), StuckTime: action.GetStuckTime()}}
	}
	known := map[string]*sluicev1.StuckAction{}
	obstacles := queue.ObstaclesIn(status)
	for _, pod := range obstacles.Pods {
		blocker := blockerOf(pod)
		stuck := known[blockerKey(blocker)]
		if stuck == nil && len(blockers) == blockersPerAction {
			continue
		}
		if stuck == nil {
			blocker.Actions = entry(pod.GetNodeName())
			stuck, blockers = blocker.GetActions()[0], append(blockers, blocker)
			known[blockerKey(blocker)] = stuck
		}
		stuck.PodCount++
		if len(stuck.GetPods()) < podsShown {
			stuck.Pods = append(stuck.Pods, spec.Clip(pod.GetNamespace()+"/"+pod.GetName(), maxBlockerTextBytes/2))
		}
	}
	if len(blockers) == 0 { // The pods are gone, and it waits for a volume, a workload or the API server.
		return []*sluicev1.Blocker{{Reason: obstacles.Reason, Message: brief(obstacles.Message), Actions: entry(obstacles.Node)}}
	}
	return blockers
}

func blockerOf(pod *sluicev1.PodReport) *sluicev1.Blocker {
	blocker := &sluicev1.Blocker{Reason: pod.GetReason(), Message: brief(pod.GetMessage()), Remedy: brief(pod.GetRemedy())}
	names, _ := firstOf(pod.GetBlockedBy(), namesPerBlocker)
	for _, name := range names {
		blocker.BlockedBy = append(blocker.BlockedBy, spec.Clip(name, maxBlockerTextBytes/2))
	}
	if pod.GetReason() == sluicev1.Reason_REASON_DISRUPTION_BUDGET || pod.GetReason() == sluicev1.Reason_REASON_OVERLAPPING_BUDGETS {
		blocker.Namespace = spec.Clip(pod.GetNamespace(), maxBlockerTextBytes/2)
	}
	return blocker
}

func brief(text string) string { return spec.Clip(text, maxBlockerTextBytes) }
