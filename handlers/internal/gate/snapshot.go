package gate

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
)

// nodeState is one node's part in the limits.
type nodeState struct {
	name, zone  string
	unavailable bool
	draining    bool
	// tainted is when Sluice last added a NoExecute taint that the node still has.
	tainted time.Time
}

func newNodeState(node *corev1.Node) (nodeState, bool) {
	r := record.OfNode(node)
	s := nodeState{name: node.Name, zone: model.Zone(node), unavailable: model.NodeUnavailable(node), draining: r.Draining}
	for _, taint := range node.Spec.Taints {
		if taint.TimeAdded != nil && slices.Contains(r.NoExecute, taint.Key) && taint.TimeAdded.After(s.tainted) {
			s.tainted = taint.TimeAdded.Time
		}
	}
	return s, true
}

// nodeSnapshot is the state of every node, from a consistent list. A watch could lag behind a cordon that was
// just written, and the same place under maxUnavailable would be given out twice.
type nodeSnapshot []nodeState

func takeSnapshot(ctx context.Context, api *kube.Client) (nodeSnapshot, error) {
	return kube.List(ctx, api, api.Nodes(""), newNodeState)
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
