package gate

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/handlers/policy"
)

// obstacle says which limit leaves no room for a need, or "". If time alone lifts it, until says when.
func (t *tally) obstacle(p policy.Policy, n need, now time.Time) (why string, until time.Time) {
	if p.Paused {
		return "the policy is paused", time.Time{}
	}
	if why := t.lacksRoom("the policy's maxUnavailable", p.MaxUnavailable, n); why != "" {
		return why, time.Time{}
	}
	if most := p.MaxConcurrentDrains.Of(t.nodes); n.slot && !t.draining[n.node] && len(t.draining) >= most {
		return fmt.Sprintf("the policy's maxConcurrentDrains is %d, and is used up", most), time.Time{}
	}
	if !n.turn {
		return "", time.Time{}
	}
	// Evenly spaced, as Kubernetes paces its own, so that no minute holds more than the limit.
	next := t.lastTaint[n.zone].Add(time.Minute / time.Duration(max(p.NoExecutePerZonePerMinute, 1)))
	if t.tainting[n.zone] || now.Before(next) {
		return fmt.Sprintf("the policy's noExecutePerZonePerMinute is %d, and it is not yet this node's turn in zone %q",
			p.NoExecutePerZonePerMinute, n.zone), next
	}
	return "", time.Time{}
}

// lacksRoom applies a limit on unavailable nodes, which may be nil. A node that is already out needs no room.
func (t *tally) lacksRoom(name string, limit *policy.Limit, n need) string {
	if limit == nil || !n.room || t.out[n.node] || len(t.out) < limit.Of(t.nodes) {
		return ""
	}
	return fmt.Sprintf("%s is %d, and at least that many nodes are cordoned or not Ready", name, limit.Of(t.nodes))
}

// needsCensus reports whether the need can be judged only with the cluster's nodes in view.
func needsCensus(p policy.Policy, n need) bool {
	return n.room && p.MaxUnavailable != nil || n.slot && p.MaxConcurrentDrains.Percent
}
