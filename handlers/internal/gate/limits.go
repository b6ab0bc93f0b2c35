package gate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/handlers/policy"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// obstacle is a limit that keeps a request waiting. The zero value is none.
type obstacle struct {
	// why names the rule, and seldom changes. Detail follows it, and may change with every node.
	why, detail string
	// until is when to look again, and notBefore is set if the wait is known to last until then.
	until     time.Time
	notBefore bool
	// final is set if the request is skipped, and does not wait.
	final bool
}

func (o obstacle) String() string { return o.why + o.detail }

// verdict is what becomes of a need now. With no obstacle and no error, it is admitted.
type verdict struct {
	obstacle
	err error
	// pass is set if that takes one of deadlineDrainsPerHour.
	pass bool
}

func (t *tally) verdict(n need) verdict {
	if t.policy.Paused {
		return verdict{obstacle: obstacle{why: "the policy is paused"}}
	}
	o := t.obstacle(n)
	switch {
	case o.why == "" && n.refusal == nil && !n.lateWithoutPass:
		return verdict{}
	case t.hasPassFor(n):
		return verdict{pass: true}
	case !n.mayPass(t.policy):
		return verdict{obstacle: o} // Any refusal is from an earlier policy. The action is checked again once it is admitted.
	case n.refusal != nil && t.countsErr != nil:
		return verdict{obstacle: t.noPass()}
	}
	switch none := t.noPass(); {
	case n.refusal != nil:
		return verdict{err: halt.Failed(sluicev1.Reason_REASON_POLICY, "%v; %s", n.refusal, none)}
	case o.why != "":
		o.detail += "; " + none.String()
		o.until, o.notBefore = wake.Earliest(o.until, none.until), false
	}
	return verdict{obstacle: o}
}

func (t *tally) hasPassFor(n need) bool {
	return n.mayPass(t.policy) && t.countsErr == nil && t.passes.fits(n.uid)
}

func (t *tally) noPass() obstacle {
	if t.countsErr != nil {
		return t.noCounts("deadlineDrainsPerHour")
	}
	return t.usedUp("deadlineDrainsPerHour", t.passes)
}

// obstacle applies every limit but the pause.
func (t *tally) obstacle(n need) obstacle {
	if o := t.closed(n); o.why != "" {
		o.final = n.poolLimit != nil
		return o
	}
	// A pool's node waits for a slot first, since the limits may have changed by the time that it has one.
	o := t.exceedsLimits(n)
	if o.why == "" || n.poolLimit != nil {
		if slot := t.noSlot(n); slot.why != "" {
			return slot
		}
	}
	if o.why != "" {
		o.final = n.poolLimit != nil
		return o
	}
	return t.noTurn(n)
}

// once builds a rule's obstacle only once, for all the requests that it holds back.
func (t *tally) once(rule string, word func() obstacle) obstacle {
	if _, worded := t.obstacles[rule]; !worded {
		t.obstacles[rule] = word()
	}
	return t.obstacles[rule]
}

func (t *tally) closed(n need) obstacle {
	if t.closure == nil || !n.starts {
		return obstacle{}
	}
	return t.once(t.closure.GetRule(), func() obstacle {
		why := fmt.Sprintf("the policy's %s let no disruptive action start", t.closure.GetRule())
		if t.closure.GetOpenTime() == nil {
			return obstacle{why: why + ", and no opening is ahead"}
		}
		opening := t.closure.GetOpenTime().AsTime()
		return obstacle{why: why + " until " + t.policy.Calendar().Format(opening), until: opening, notBefore: true}
	})
}

// exceedsLimits applies the limits on how many nodes may be taken out, with those first that take longest to lift.
func (t *tally) exceedsLimits(n need) obstacle {
	return cmp.Or(t.exceedsHourly(n), t.exceedsUnavailable(n), t.exceedsPending(n))
}

func (t *tally) exceedsHourly(n need) obstacle {
	switch {
	case !countsHourly(t.policy, n):
		return obstacle{}
	case t.countsErr != nil:
		return t.noCounts("maxNodesPerHour")
	case t.underWay[n.uid] || t.hourly.fits(n.uid):
		return obstacle{}
	}
	return t.usedUp("maxNodesPerHour", t.hourly)
}

func (t *tally) usedUp(rule string, q quota) obstacle {
	return t.once(rule, func() obstacle {
		names, until := q.usedUp(t.now)
		shown := until.Add(time.Minute - 1).Truncate(time.Minute)
		return obstacle{
			why:    fmt.Sprintf("the policy's %s is %d, and is used up", rule, q.limit),
			detail: fmt.Sprintf(" until %s, by %s", t.policy.Calendar().Format(shown), some(names)),
			until:  until,
		}
	})
}

func (t *tally) noCounts(rule string) obstacle {
	return obstacle{why: fmt.Sprintf("the policy's %s cannot be counted", rule), detail: ": " + t.countsErr.Error(), until: t.now.Add(countsRetry)}
}

// exceedsUnavailable applies the limits on unavailable nodes. A node that is already unavailable needs no place under them.
func (t *tally) exceedsUnavailable(n need) obstacle {
	if !n.unavailable || t.unavailable[n.node] {
		return obstacle{}
	}
	full := func(counted map[string]bool, limit int) bool {
		return len(counted) > limit || len(counted) == limit && !counted[n.node]
	}
	exceeded := func(rule string, counted map[string]bool, limit int) obstacle {
		return t.once(rule+strconv.Itoa(limit), func() obstacle {
			return obstacle{
				why:    fmt.Sprintf("%s is %d, and at least that many nodes are cordoned, not Ready or otherwise unavailable", rule, limit),
				detail: ": " + some(slices.Collect(maps.Keys(counted))),
			}
		})
	}
	if limit := n.poolLimit; limit != nil && full(t.counted, limit.Of(t.nodes)) {
		return exceeded("max_unavailable", t.counted, limit.Of(t.nodes))
	}
	if limit := t.policy.MaxUnavailable; limit != nil && full(t.counted, limit.Of(t.nodes)) {
		return exceeded("the policy's maxUnavailable", t.counted, limit.Of(t.nodes))
	}
	for i, g := range t.groups {
		rule := t.policy.Limits[i]
		if limit := rule.MaxUnavailable.Of(len(g.members)); g.members[n.node] && full(g.counted, limit) {
			return exceeded(fmt.Sprintf("in the policy's limits, maxUnavailable for %q", rule.Nodes), g.counted, limit)
		}
	}
	return obstacle{}
}

// exceedsPending lets an action take over a drain that is running, which is no new drain.
func (t *tally) exceedsPending(n need) obstacle {
	switch {
	case !countsPending(t.policy, n) || t.draining[n.node]:
		return obstacle{}
	case t.pendingErr != nil:
		return obstacle{why: "the policy's maxPendingPods cannot be counted", detail: ": " + t.pendingErr.Error(), until: t.now.Add(countsFreshFor)}
	case t.pending <= *t.policy.MaxPendingPods:
		return obstacle{}
	}
	return t.once("maxPendingPods", func() obstacle {
		return obstacle{
			why:    fmt.Sprintf("the policy's maxPendingPods is %d, and more pods than that are unschedulable", *t.policy.MaxPendingPods),
			detail: fmt.Sprintf(": %d now", t.pending),
		}
	})
}

func (t *tally) noSlot(n need) obstacle {
	slots := t.policy.MaxConcurrentDrains.Of(t.nodes)
	if !n.slot || t.draining[n.node] || len(t.draining) < slots {
		return obstacle{}
	}
	return t.once("maxConcurrentDrains", func() obstacle {
		return obstacle{
			why:    fmt.Sprintf("the policy's maxConcurrentDrains is %d, and is used up", slots),
			detail: " by " + some(slices.Collect(maps.Keys(t.draining))),
		}
	})
}

func (t *tally) noTurn(n need) obstacle {
	// Evenly spaced, as Kubernetes paces its own, so that no minute holds more than the limit.
	perMinute := t.policy.NoExecutePerZonePerMinute
	nextTurn := t.lastTaint[n.zone].Add(time.Minute / time.Duration(max(perMinute, 1)))
	if !n.turn || !t.tainting[n.zone] && !t.now.Before(nextTurn) {
		return obstacle{}
	}
	return obstacle{until: nextTurn, why: fmt.Sprintf(
		"the policy's noExecutePerZonePerMinute is %d, and it is not yet this node's turn in zone %q", perMinute, n.zone)}
}

// some lists a few of the names.
func some(names []string) string {
	const shown = 3
	slices.Sort(names)
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// countsNodes reports whether the need can be judged only with the cluster's nodes in view.
func countsNodes(p policy.Policy, n need) bool {
	return n.unavailable && (p.MaxUnavailable != nil || len(p.Limits) > 0 || n.poolLimit != nil) || n.slot && p.MaxConcurrentDrains.Percent
}

func countsHourly(p policy.Policy, n need) bool {
	return p.MaxNodesPerHour > 0 && n.starts && n.uid != ""
}

func countsPending(p policy.Policy, n need) bool { return p.MaxPendingPods != nil && n.startsDrain }
