package gate

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/workload"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxStoredName keeps the counts small. A name is stored only to be shown.
const maxStoredName = 63

// Ticket is an admitted request's share of the limits. Its methods accept a nil Ticket.
type Ticket struct {
	gate *Gate
	need need
	// limits are those that it was admitted under.
	limits *policy.Policy
	// pass is set if it holds one of deadlineDrainsPerHour. SharesCount and sharesDrain are set if it has
	// its place under maxNodesPerHour or maxPendingPods from an action that is at work on the same node.
	pass, sharesCount, sharesDrain bool
	// passStored is set for a resumed drain whose pass an earlier attempt has stored.
	passStored bool
	// used is set once the node may have been changed. It is written under the gate's mutex.
	used bool

	// bookedAt is when Book last succeeded.
	bookedAt time.Time
	// stamps are the times of the counts that it has tried to store, and replaced those that the node had before.
	stamps   []time.Time
	replaced struct{ node, pass record.Count }
}

// limitsOf returns the part of a policy that can make an action wait.
func limitsOf(p policy.Policy) *policy.Policy {
	return &policy.Policy{
		Paused: p.Paused, MaxConcurrentDrains: p.MaxConcurrentDrains, MaxUnavailable: p.MaxUnavailable, NoExecutePerZonePerMinute: p.NoExecutePerZonePerMinute,
		MaxNodesPerHour: p.MaxNodesPerHour, Limits: p.Limits, MaxPendingPods: p.MaxPendingPods, DeadlineDrainsPerHour: p.DeadlineDrainsPerHour,
	}
}

// Covers reports whether the ticket is still good for a request. The request may have grown since it was
// admitted, the policy's limits may have changed, and its window may have closed.
func (t *Ticket) Covers(r Request) bool {
	if t == nil {
		return false
	}
	p := t.gate.policy()
	n := r.need(p)
	return n.within(t.need) && reflect.DeepEqual(t.limits, limitsOf(p)) &&
		(t.pass || n.refusal == nil && (!n.starts || p.Calendar().OpenAt(time.Now())))
}

// Book stores the ticket's part of the hourly counts, which has to come before the node is changed. It returns
// false if the request has to be judged again. Call it after every wait: a backend could otherwise hold a
// confirmation back until the count had lapsed, or until pods were pending.
func (t *Ticket) Book(ctx context.Context, api *kube.Client) (ok bool, err error) {
	if countsPending(*t.limits, t.need) && !t.pass && !t.sharesDrain {
		if pending, err := workload.CountUnschedulable(ctx, api, t.gate.unscheduled); err != nil || pending > *t.limits.MaxPendingPods {
			return false, err
		}
	}
	hourly := countsHourly(*t.limits, t.need)
	if !hourly && (!t.pass || t.passStored) || time.Since(t.bookedAt) < countsFreshFor {
		return true, nil
	}
	err = t.gate.counts.edit(ctx, api, func(counts record.Counts) { ok = t.addTo(counts, hourly) })
	switch {
	case err == nil && ok:
		t.bookedAt = time.Now()
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case err != nil:
		reason := halt.From(err).Reason
		if reason == sluicev1.Reason_REASON_INTERNAL { // What is stored cannot be read.
			reason = sluicev1.Reason_REASON_POLICY
		}
		return false, halt.Failed(reason, "the action did not start, because the policy's hourly counts cannot be stored: %v", err)
	}
	return ok, nil
}

// addTo adds the ticket's node to the counts. It checks the limits once more,
// because another agent may have used them meanwhile.
func (t *Ticket) addTo(counts record.Counts, hourly bool) (fits bool) {
	uid := t.need.uid
	if t.pass && !(quota{t.limits.DeadlineDrainsPerHour, counts.Passes}).fits(uid) ||
		hourly && !t.pass && !t.sharesCount && !(quota{t.limits.MaxNodesPerHour, counts.Nodes}).fits(uid) {
		return false
	}
	own := record.Count{Name: spec.Clip(t.need.node, maxStoredName), Time: time.Now().UTC()}
	put := func(counts map[string]record.Count, replaced *record.Count) {
		if !t.wrote(counts[uid]) {
			*replaced = counts[uid]
		}
		counts[uid] = own
	}
	if hourly {
		put(counts.Nodes, &t.replaced.node)
	}
	if t.pass {
		put(counts.Passes, &t.replaced.pass)
	}
	t.stamps = append(t.stamps, own.Time)
	return true
}

func (t *Ticket) wrote(count record.Count) bool {
	return slices.ContainsFunc(t.stamps, count.Time.Equal)
}

// refund takes the ticket's counts back, unless a later action has made them its own. If that fails they
// stay for their hour, which errs on the safe side.
func (t *Ticket) refund() {
	ctx, cancel := context.WithTimeout(context.Background(), countsTimeout)
	defer cancel()
	restore := func(counts map[string]record.Count, replaced record.Count) {
		if uid := t.need.uid; t.wrote(counts[uid]) {
			counts[uid] = replaced
			if replaced.Time.IsZero() {
				delete(counts, uid)
			}
		}
	}
	_ = t.gate.counts.edit(ctx, t.gate.api, func(counts record.Counts) {
		restore(counts.Nodes, t.replaced.node)
		restore(counts.Passes, t.replaced.pass)
	})
	t.stamps = nil
}

// Use says that the node has been changed, or may have been. Its hourly counts then stay.
func (t *Ticket) Use() {
	if t != nil {
		t.gate.mu.Lock()
		defer t.gate.mu.Unlock()
		t.used = true
	}
}

// Tainted spends the zone's turn. A ticket that is released without it passes the turn on.
func (t *Ticket) Tainted() {
	if t != nil && t.need.turn {
		t.gate.mu.Lock()
		defer t.gate.mu.Unlock()
		t.gate.lastTaint[t.need.zone] = time.Now()
	}
}

// Release ends the ticket's claim. The node keeps its place if another ticket is for it too.
func (t *Ticket) Release() {
	if t == nil {
		return
	}
	if len(t.stamps) > 0 && !t.used {
		t.refund()
	}
	g := t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.tickets, t)
	if t.need.slot && g.inherited[t.need.node] && !g.draining(t.need.node) {
		delete(g.inherited, t.need.node)
	}
	g.admissionLoop.notify()
}

// draining needs g.mu.
func (g *Gate) draining(node string) bool {
	for ticket := range g.tickets {
		if ticket.need.slot && ticket.need.node == node {
			return true
		}
	}
	return false
}
