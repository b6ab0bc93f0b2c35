package gate

import (
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/base/spec"
)

// need is what a request takes from the policy's limits.
type need struct {
	node, uid, zone string
	// unavailable is set if it needs a place under maxUnavailable and limits, slot if it needs one under
	// maxConcurrentDrains, and turn if it needs its zone's turn under noExecutePerZonePerMinute.
	unavailable, slot, turn bool
	// starts is set if something disruptive is about to begin, which takes an open window and one of
	// maxNodesPerHour. With startsDrain it also takes few enough pending pods.
	starts, startsDrain bool
	// resumed is set if the node's record shows that the action has already started.
	resumed   bool
	poolLimit *policy.Limit

	// deadline is zero if there is none. Refusal is why the policy forbids the drain unless it has a pass, and
	// lateWithoutPass is set for a resumed one that may go on without a pass, but would then miss its deadline.
	deadline        time.Time
	refusal         error
	lateWithoutPass bool
}

func (r Request) need(p policy.Policy) need {
	if r.Node == nil {
		return need{starts: r.Drain != nil, startsDrain: r.Drain != nil}
	}
	paced := len(r.noExecute()) > 0 && !r.Swap
	n := need{
		node: r.Node.Name, uid: string(r.Node.UID), zone: model.Zone(r.Node), resumed: r.resumed(),
		unavailable: r.Cordons || paced, slot: r.Drain != nil, turn: paced, poolLimit: r.PoolLimit,
	}
	n.starts = r.disruptive() && !n.resumed
	n.startsDrain = n.starts && (r.Drain != nil || r.PoolLimit != nil)
	if r.hasDeadline() {
		n.deadline = r.Drain.Deadline
	}
	if r.mayPass(p) {
		p = r.forNode(p)
		n.refusal, n.lateWithoutPass = checkDrain(p, r), n.resumed && r.evictsFor(p) < p.MinEvictionTimeout
	}
	return n
}

// disruptive reports whether the request takes a node out of service, or removes pods from it.
func (r Request) disruptive() bool {
	switch {
	case r.Kind == spec.KindCordon:
		return !r.Node.Spec.Unschedulable
	case r.Cordons, r.Drain != nil, r.Kills, r.outOfService(), len(r.Deselected) > 0:
		return true
	default:
		return len(r.noExecute()) > 0 && (!r.Swap || len(r.tainted()) > 0)
	}
}

// resumed reports whether the action has already started. It goes by the node's record, which a backend cannot write.
// A backend can use an action's id again, though, so the record must also show that this very work was
// begun, and has not ended.
func (r Request) resumed() bool {
	if r.Action == "" || !r.Node.Spec.Unschedulable {
		return false
	}
	stored, deletes := record.OfNode(r.Node), r.Kind == spec.KindDelete
	switch stage := stored.StageOf(r.Action); {
	case stage == record.NotCordoned, deletes && !stored.Deletes:
		return false
	case r.Drain == nil:
		return deletes
	default:
		return stage == record.Draining || len(model.Where(r.Pods, r.Drain.Stops)) == 0
	}
}

// free reports whether nothing but a pause can hold the need back.
func (n need) free() bool { return !n.unavailable && !n.slot && !n.turn && !n.starts }

// within reports whether what was granted for another need is enough for this one.
func (n need) within(granted need) bool {
	return (granted.unavailable || !n.unavailable) && (granted.slot || !n.slot) && (granted.turn || !n.turn) &&
		(granted.starts || !n.starts) && (granted.startsDrain || !n.startsDrain)
}

// mayPass reports whether the need could be given one of deadlineDrainsPerHour.
func (n need) mayPass(p policy.Policy) bool {
	return mayPass(p, n.deadline)
}

// mayPass is false for a deadline that outlasts the pass's count. Otherwise the passes of many hours could all be
// spent in the same moment.
func mayPass(p policy.Policy, deadline time.Time) bool {
	return p.DeadlineDrainsPerHour > 0 && !deadline.IsZero() && time.Until(deadline) <= record.CountsLast
}
