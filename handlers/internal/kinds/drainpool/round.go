package drainpool

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kinds/drainnode"
	"github.com/sluice/sluice/handlers/internal/removal"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const rechecksAtOnce = 16

// round is a pool's nodes on their way. Its status is the sum of theirs.
type round struct {
	attempt *action.Attempt
	limit   spec.Limit
	drain   *sluicev1.DrainNode
	members []*member
	session *sharedSession
	// earlierPods went under an agent of the first release, which does not say from which node.
	earlierPods []*sluicev1.PodReport
	// plan is set once a dry run has made it.
	plan *sluicev1.RemovalPlan

	// mu guards the members' statuses and the pool's progress while the members run.
	mu sync.Mutex
}

func (r *round) run(ctx, lease context.Context) error {
	due := slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return !m.due() })
	handler := drainnode.Handler{Spec: r.drain, PoolLimit: &r.limit}
	if r.attempt.DryRun && len(due) > 0 {
		return r.predict(ctx, lease, handler, due)
	}
	r.session = &sharedSession{Session: r.attempt.Session, round: r, turn: wake.NewSemaphore(1)}
	forEach(lease, due, len(due), func(m *member) error { return m.run(ctx, lease, handler) })
	for _, m := range due {
		if m.stopWatching != nil {
			m.stopWatching()
		}
	}
	return nil
}

// report tells the backend the sum of the members' statuses, and returns the pool's.
func (r *round) report() *sluicev1.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempt.Report(r.summary())
	return r.attempt.Status()
}

// forEach works on that many members at once, and fails those whose work does.
func forEach(lease context.Context, members []*member, limit int, work func(*member) error) {
	var group errgroup.Group
	group.SetLimit(limit)
	for _, m := range members {
		group.Go(func() error {
			if err := halt.Contain(func() error { return work(m) }); err != nil && lease.Err() == nil {
				m.fail(err)
			}
			return nil
		})
	}
	_ = group.Wait() // Each member keeps its own result.
}

func (r *round) release() {
	for _, m := range r.members {
		m.release()
	}
}

func (r *round) summary() *sluicev1.Status {
	status := &sluicev1.Status{Counts: &sluicev1.PodCounts{}, Pods: slices.Clone(r.earlierPods), Plan: r.plan}
	picked, drained := 0, 0
	for _, m := range r.members {
		entry := m.entry()
		status.Nodes = append(status.Nodes, entry)
		status.Pods = append(status.Pods, m.status.GetPods()...)
		if entry.GetReason() != sluicev1.Reason_REASON_CONDITION_NOT_MET { // Those pods are not this round's to move.
			report.AddCounts(status.GetCounts(), entry.GetCounts())
		}
		m.addWorkloads(status)
		for _, warning := range m.status.GetWarnings() {
			status.Warnings = append(status.Warnings, entry.GetName()+": "+warning)
		}
		if superseded(entry) {
			status.Warnings = append(status.Warnings, entry.GetName()+": not drained by this round: "+entry.GetMessage())
		}
		if entry.GetState() != sluicev1.State_STATE_SKIPPED {
			picked++
		}
		if entry.GetState() == sluicev1.State_STATE_SUCCEEDED {
			drained++
		}
	}
	if warning := undrainedWarning(status.GetNodes()); warning != "" {
		status.Warnings = slices.Insert(status.GetWarnings(), 0, warning)
	}
	slices.SortStableFunc(status.GetNodes(), func(a, b *sluicev1.NodeReport) int { return cmp.Compare(passedOver(a), passedOver(b)) })
	status.Nodes = status.GetNodes()[:min(len(status.GetNodes()), maxNodeReports)]
	status.Pods = report.Shortlist(status.GetPods())
	removal.SortWarnings(status.GetWarnings())
	status.Message = fmt.Sprintf("drained %d of this round's %d nodes; %d more were passed over", drained, picked, len(r.members)-picked)
	return status
}

// addWorkloads adds the node's part to a pool's status.
func (m *member) addWorkloads(status *sluicev1.Status) {
	if m.due() {
		status.Workloads = report.AppendWorkloads(status.GetWorkloads(), m.status.GetWorkloads())
	}
	// Two nodes may well wait for the same replacements, so these are not summed.
	if own := m.status.GetUnschedulable(); own.GetCount() > status.GetUnschedulable().GetCount() {
		status.Unschedulable = own
	}
}

func superseded(entry *sluicev1.NodeReport) bool {
	return entry.GetReason() == sluicev1.Reason_REASON_SUPERSEDED
}

func passedOver(entry *sluicev1.NodeReport) int {
	if entry.GetState() == sluicev1.State_STATE_SKIPPED {
		return 1
	}
	return 0
}

// conclude gives the pool the gravest of its nodes' results.
func (r *round) conclude(ctx context.Context) error {
	for bound := action.VerifiedFor; ctx.Err() == nil; bound *= 2 {
		forEach(ctx, r.members, rechecksAtOnce, func(m *member) error { return m.recheck(ctx) })
		if !slices.ContainsFunc(r.members, func(m *member) bool { return action.Stale(m.status, bound) }) {
			break
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a := r.attempt
	a.Progress = r.summary()
	first := func(state sluicev1.State, reasons ...sluicev1.Reason) *sluicev1.NodeReport {
		for _, entry := range a.Progress.GetNodes() {
			if entry.GetState() == state && (len(reasons) == 0 || slices.Contains(reasons, entry.GetReason())) {
				return entry
			}
		}
		return nil
	}
	if failed := first(sluicev1.State_STATE_FAILED); failed != nil {
		return halt.Failed(failed.GetReason(), "%s; %s: %s", a.Progress.GetMessage(), failed.GetName(), failed.GetMessage())
	}
	if first(sluicev1.State_STATE_CANCELED, sluicev1.Reason_REASON_UNSPECIFIED) != nil {
		return &halt.Error{State: sluicev1.State_STATE_CANCELED, Message: "canceled; nodes that were already drained stay cordoned, and the rest are restored"}
	}
	if first(sluicev1.State_STATE_SUCCEEDED) != nil {
		return nil
	}
	if taken := first(sluicev1.State_STATE_CANCELED); taken != nil {
		return &halt.Error{State: taken.GetState(), Reason: taken.GetReason(), Message: "no node was drained; " + taken.GetName() + ": " + taken.GetMessage()}
	}
	why := cmp.Or(
		first(sluicev1.State_STATE_SKIPPED, sluicev1.Reason_REASON_NO_ROOM),
		first(sluicev1.State_STATE_SKIPPED, sluicev1.Reason_REASON_CONDITION_NOT_MET),
		first(sluicev1.State_STATE_SKIPPED, sluicev1.Reason_REASON_POLICY),
		first(sluicev1.State_STATE_SKIPPED),
	)
	if why.GetReason() == sluicev1.Reason_REASON_POLICY {
		return halt.Failed(why.GetReason(), "%s", why.GetMessage())
	}
	return halt.Skipped(why.GetReason(), "no node was drained; %s: %s", why.GetName(), why.GetMessage())
}
