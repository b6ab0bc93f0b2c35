package gate

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/record"
)

// standing is one node's part in the limits.
type standing struct {
	name, zone string
	out        bool
	draining   bool
	// tainted is when Sluice last added a NoExecute taint that the node still has.
	tainted time.Time
}

// Out reports whether a node is unavailable: not Ready or cordoned, whoever caused it, or emptied by a
// NoExecute taint of Sluice's.
func Out(node *corev1.Node) bool {
	return node.Spec.Unschedulable || kube.ReadyStatus(node) != corev1.ConditionTrue || len(record.OfNode(node).NoExecute) > 0
}

func newStanding(node *corev1.Node) (standing, bool) {
	r := record.OfNode(node)
	s := standing{name: node.Name, zone: kube.Zone(node), out: Out(node), draining: r.Draining}
	for _, taint := range node.Spec.Taints {
		if taint.TimeAdded != nil && slices.Contains(r.NoExecute, taint.Key) && taint.TimeAdded.After(s.tainted) {
			s.tainted = taint.TimeAdded.Time
		}
	}
	return s, true
}

// census is every node's standing, from a consistent list. A watch could lag behind a cordon that was
// just written, and the same room would be given out twice.
type census []standing

func takeCensus(ctx context.Context, api *kube.Client) (census, error) {
	return kube.List(ctx, api, api.Nodes(""), newStanding)
}

// tally is what counts against the limits at one moment.
type tally struct {
	nodes int
	// These hold node names. Down is those that are out now, and out adds those that have been promised room.
	down, out, draining map[string]bool
	// lastTaint and tainting say when each zone last had a NoExecute taint, and whether one is being written.
	lastTaint map[string]time.Time
	tainting  map[string]bool
}

func (t *tally) add(n need) {
	if n.room {
		t.out[n.node] = true
	}
	if n.slot {
		t.draining[n.node] = true
	}
	if n.turn {
		t.tainting[n.zone] = true
	}
}
