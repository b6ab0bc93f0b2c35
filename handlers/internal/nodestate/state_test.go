package nodestate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func newNode(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: "u", CreationTimestamp: metav1.Unix(1, 0), Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec:       corev1.NodeSpec{Unschedulable: true},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

func TestAFingerprintChangesWithTheStateAndNothingElse(t *testing.T) {
	before := Of(newNode("n")).GetFingerprint()
	// Backends keep fingerprints while agents are replaced.
	if before != 0xa50f00df6d21389 {
		t.Errorf("the fingerprint is now %#x", before)
	}
	for name, c := range map[string]struct {
		edit    func(*corev1.Node)
		changes bool
	}{
		"name":        {func(n *corev1.Node) { n.Name = "m" }, true},
		"UID":         {func(n *corev1.Node) { n.UID = "v" }, true},
		"provider id": {func(n *corev1.Node) { n.Spec.ProviderID = "p" }, true},
		"zone":        {func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = "z" }, true},
		"ready":       {func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: model.UninitializedTaint}} }, true},
		"cordon":      {func(n *corev1.Node) { n.Spec.Unschedulable = false }, true},
		"boot id":     {func(n *corev1.Node) { n.Status.NodeInfo.BootID = "b" }, true},
		"action":      {func(n *corev1.Node) { n.Annotations[record.NodeKey] = `{"v":1,"action":"a"}` }, true},
		"creation":    {func(n *corev1.Node) { n.CreationTimestamp = metav1.Unix(2, 0) }, true},
		"heartbeat": {func(n *corev1.Node) {
			n.ResourceVersion, n.Status.Conditions[0].LastHeartbeatTime = "9", metav1.NewTime(time.Now())
		}, false},
		"soft taint": {func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "a", Effect: corev1.TaintEffectPreferNoSchedule}}
		}, false},
	} {
		node := newNode("n")
		c.edit(node)
		if changed := Of(node).GetFingerprint() != before; changed != c.changes {
			t.Errorf("%s: changed is %t", name, changed)
		}
	}
}

func TestALargePoolComesInAnswersThatFitAStatus(t *testing.T) {
	for _, providerID := range []string{"p", strings.Repeat("p", 5000)} {
		var nodes []*sluicev1.NodeState
		for i := range 2500 {
			node := newNode(fmt.Sprint("n", i))
			node.Spec.ProviderID = providerID
			nodes = append(nodes, Of(node))
		}
		var known []uint64
		for i := range uint64(spec.MaxKnown) {
			known = append(known, i)
		}
		outdated := slices.Clone(known)
		for more := true; more; outdated = nil {
			changes := Changes(nodes, known)
			if count := len(changes.GetNodes()); count == 0 || count > spec.MaxNodes || proto.Size(changes) > 500<<10 || !slices.Equal(changes.GetOutdated(), outdated) {
				t.Fatalf("got %d nodes and %d outdated, in %d bytes", count, len(changes.GetOutdated()), proto.Size(changes))
			}
			known, more = known[len(outdated):], changes.GetMore()
			for _, node := range changes.GetNodes() {
				known = append(known, node.GetFingerprint())
			}
		}
		if len(known) != len(nodes) || proto.Size(Changes(nodes, known)) > 0 {
			t.Errorf("%d of %d nodes are known", len(known), len(nodes))
		}
	}
}
