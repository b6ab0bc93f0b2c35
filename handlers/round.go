package handlers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// dryRunsAtOnce is low because each dry run reads all the cluster's pods.
	dryRunsAtOnce  = 2
	rechecksAtOnce = 16
)

// round is a pool's nodes on their way. Its status is the sum of theirs.
type round struct {
	action  *action
	limit   spec.Limit
	drain   *sluicev1.DrainNode
	members []*member
	// picked names the members that are drained. It is fixed before they run.
	picked []string
	// earlierPods went under an agent of the first release, which does not say from which node.
	earlierPods []*sluicev1.PodReport

	// mu guards the members' statuses and the pool's progress while the members run.
	mu sync.Mutex
}

func (r *round) run(ctx context.Context) {
	var group errgroup.Group
	if r.action.spec.GetDryRun() {
		group.SetLimit(dryRunsAtOnce)
	}
	due := slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return !m.due() })
	for _, m := range due {
		r.picked = append(r.picked, m.node.Name)
	}
	for _, m := range due {
		group.Go(func() error {
			if err := halt.Contain(func() error { return m.run(ctx) }); err != nil && ctx.Err() == nil {
				m.fail(err)
			}
			return nil
		})
	}
	_ = group.Wait() // Each member keeps its own result.
}

// alongside names the other nodes that the round drains. It accepts a nil round.
func (r *round) alongside(node string) []string {
	if r == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.picked), func(name string) bool { return name == node })
}

func (r *round) release() {
	for _, m := range r.members {
		m.release()
	}
}

// update takes in a member's status, and returns the pool's.
func (r *round) update(m *member, status *sluicev1.Status) *sluicev1.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	m.status = proto.CloneOf(status)
	for _, pod := range m.status.GetPods() {
		pod.NodeName = m.node.Name
	}
	r.action.progress = r.summary()
	whole := r.action.status(true)
	r.action.session.Report(whole)
	return whole
}

func (r *round) summary() *sluicev1.Status {
	status := &sluicev1.Status{Counts: &sluicev1.PodCounts{}, Pods: slices.Clone(r.earlierPods)}
	picked, drained := 0, 0
	for _, m := range r.members {
		report := m.report()
		status.Nodes = append(status.Nodes, report)
		status.Pods = append(status.Pods, m.status.GetPods()...)
		addCounts(status.GetCounts(), report.GetCounts())
		for _, warning := range m.status.GetWarnings() {
			status.Warnings = append(status.Warnings, report.GetName()+": "+warning)
		}
		if report.GetState() != sluicev1.State_STATE_SKIPPED {
			picked++
		}
		if report.GetState() == sluicev1.State_STATE_SUCCEEDED {
			drained++
		}
	}
	slices.SortStableFunc(status.GetNodes(), func(a, b *sluicev1.NodeReport) int { return cmp.Compare(passedOver(a), passedOver(b)) })
	status.Nodes = status.GetNodes()[:min(len(status.GetNodes()), maxNodeReports)]
	status.Pods = plan.Shortlist(status.GetPods())
	status.Message = fmt.Sprintf("drained %d of this round's %d nodes; %d more were passed over", drained, picked, len(r.members)-picked)
	return status
}

func passedOver(report *sluicev1.NodeReport) int {
	if report.GetState() == sluicev1.State_STATE_SKIPPED {
		return 1
	}
	return 0
}

func addCounts(sum, more *sluicev1.PodCounts) {
	sum.Remaining += more.GetRemaining()
	sum.Evicted += more.GetEvicted()
	sum.Deleted += more.GetDeleted()
	sum.ForceDeleted += more.GetForceDeleted()
	sum.Left += more.GetLeft()
	sum.Vanished += more.GetVanished()
}

// conclude gives the pool the gravest of its nodes' results.
func (r *round) conclude(ctx context.Context) error {
	for bound := verifiedFor; ctx.Err() == nil; bound *= 2 {
		var group errgroup.Group
		group.SetLimit(rechecksAtOnce)
		for _, m := range r.members {
			group.Go(func() error {
				if err := m.recheck(ctx); err != nil && ctx.Err() == nil {
					m.fail(err)
				}
				return nil
			})
		}
		_ = group.Wait() // Each member keeps its own result.
		if !slices.ContainsFunc(r.members, func(m *member) bool { return stale(m.status, bound) }) {
			break
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a := r.action
	a.progress = r.summary()
	first := func(state sluicev1.State, reasons ...sluicev1.Reason) *sluicev1.NodeReport {
		for _, report := range a.progress.GetNodes() {
			if report.GetState() == state && (len(reasons) == 0 || slices.Contains(reasons, report.GetReason())) {
				return report
			}
		}
		return nil
	}
	if failed := first(sluicev1.State_STATE_FAILED); failed != nil {
		return halt.Failed(failed.GetReason(), "%s; %s: %s", a.progress.GetMessage(), failed.GetName(), failed.GetMessage())
	}
	if first(sluicev1.State_STATE_CANCELED) != nil {
		return &halt.Error{State: sluicev1.State_STATE_CANCELED, Message: "canceled; nodes that were already drained stay cordoned, and the rest are restored"}
	}
	if first(sluicev1.State_STATE_SUCCEEDED) != nil {
		return nil
	}
	why := cmp.Or(
		first(sluicev1.State_STATE_SKIPPED, sluicev1.Reason_REASON_NO_ROOM),
		first(sluicev1.State_STATE_SKIPPED, sluicev1.Reason_REASON_POLICY),
		first(sluicev1.State_STATE_SKIPPED),
	)
	if why.GetReason() == sluicev1.Reason_REASON_POLICY {
		return halt.Failed(why.GetReason(), "%s", why.GetMessage())
	}
	return halt.Skipped(why.GetReason(), "no node was drained; %s: %s", why.GetName(), why.GetMessage())
}
