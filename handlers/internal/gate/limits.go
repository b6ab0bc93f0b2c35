package gate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/policy"
)

// limits is the part of a policy that can make an action wait, in a form that can be compared.
type limits struct {
	paused                              bool
	maxConcurrentDrains, maxUnavailable policy.Limit
	noExecutePerZonePerMinute           int
}

func limitsOf(p policy.Policy) limits {
	return limits{p.Paused, p.MaxConcurrentDrains, *cmp.Or(p.MaxUnavailable, &policy.Limit{}), p.NoExecutePerZonePerMinute}
}

// obstacle is a limit that keeps a request waiting. The zero value is none.
type obstacle struct {
	why string
	// until is set if time alone lifts it, and final if it is not to be waited for.
	until time.Time
	final bool
}

func (t *tally) obstacle(p policy.Policy, n need, now time.Time) obstacle {
	exceeded, slots := t.exceedsMaxUnavailable(p, n), p.MaxConcurrentDrains.Of(t.nodes)
	// Evenly spaced, as Kubernetes paces its own, so that no minute holds more than the limit.
	nextTurn := t.lastTaint[n.zone].Add(time.Minute / time.Duration(max(p.NoExecutePerZonePerMinute, 1)))
	switch {
	case p.Paused:
		return obstacle{why: "the policy is paused"}
	case exceeded != "" && n.poolLimit == nil:
		return obstacle{why: exceeded}
	case n.slot && !t.draining[n.node] && len(t.draining) >= slots:
		return obstacle{why: fmt.Sprintf("the policy's maxConcurrentDrains is %d, and is used up", slots)}
	case exceeded != "":
		return obstacle{why: exceeded, final: true}
	case n.turn && (t.tainting[n.zone] || now.Before(nextTurn)):
		return obstacle{until: nextTurn, why: fmt.Sprintf(
			"the policy's noExecutePerZonePerMinute is %d, and it is not yet this node's turn in zone %q", p.NoExecutePerZonePerMinute, n.zone)}
	default:
		return obstacle{}
	}
}

// exceedsMaxUnavailable applies the limits on unavailable nodes. A node that is already unavailable needs no place under them.
func (t *tally) exceedsMaxUnavailable(p policy.Policy, n need) string {
	if !n.unavailable || t.unavailable[n.node] {
		return ""
	}
	others := len(t.counted)
	if t.counted[n.node] {
		others--
	}
	exceeds := func(name string, limit *policy.Limit) string {
		if limit == nil || others < limit.Of(t.nodes) {
			return ""
		}
		return fmt.Sprintf("%s is %d, and at least that many nodes are cordoned, not Ready or otherwise unavailable", name, limit.Of(t.nodes))
	}
	return cmp.Or(exceeds("max_unavailable", n.poolLimit), exceeds("the policy's maxUnavailable", p.MaxUnavailable))
}

// countsNodes reports whether the need can be judged only with the cluster's nodes in view.
func countsNodes(p policy.Policy, n need) bool {
	return n.unavailable && (p.MaxUnavailable != nil || n.poolLimit != nil) || n.slot && p.MaxConcurrentDrains.Percent
}

// nodeState is one node's part in the limits.
type nodeState struct {
	name, zone            string
	uid, providerID       string
	unavailable, cordoned bool
	draining              bool
	// tainted is when Sluice last added a NoExecute taint that the node still has.
	tainted time.Time
}

func newNodeState(node *corev1.Node) (nodeState, bool) {
	r := record.OfNode(node)
	s := nodeState{name: node.Name, zone: model.Zone(node), unavailable: model.NodeUnavailable(node), draining: r.Draining}
	s.uid, s.providerID, s.cordoned = string(node.UID), node.Spec.ProviderID, node.Spec.Unschedulable
	for _, taint := range node.Spec.Taints {
		if taint.TimeAdded != nil && slices.Contains(r.NoExecute, taint.Key) && taint.TimeAdded.After(s.tainted) {
			s.tainted = taint.TimeAdded.Time
		}
	}
	return s, true
}

// tally is what counts against the limits at one moment.
type tally struct {
	nodes int
	// These hold node names. Counted is the unavailable ones, and those that have been promised a place.
	unavailable, counted, draining map[string]bool
	// lastTaint and tainting say when each zone last had a NoExecute taint, and whether one is being written.
	lastTaint map[string]time.Time
	tainting  map[string]bool
}

func (t *tally) add(n need) {
	if n.unavailable {
		t.counted[n.node] = true
	}
	if n.slot {
		t.draining[n.node] = true
	}
	if n.turn {
		t.tainting[n.zone] = true
	}
}
