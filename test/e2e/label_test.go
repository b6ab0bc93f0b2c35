package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

func label(node string, set map[string]string, remove ...string) *v1.ActionSpec {
	return &v1.ActionSpec{NodeName: node, Kind: &v1.ActionSpec_LabelNode{LabelNode: &v1.LabelNode{Set: set, Remove: remove}}}
}

func TestLabelsChangeInOneWriteAndOnlyAsThePolicyAllows(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{Policy: "writableLabelPrefixes: [example.com/, sluice/, kubernetes.io/]\nmaxFallback: none"})
	s.patchNode(s.node, `{"metadata":{"labels":{"example.com/old":"1","example.com/logs":"on","sluice/skip-drain":"true"}}}`)
	s.DaemonSet("logs", s.node, func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector["example.com/logs"] = "on" })
	fresh := map[string]string{"example.com/new": ""}
	for _, forbidden := range []*v1.ActionSpec{
		label(s.node, fresh, "sluice/skip-drain"), label(s.node, map[string]string{"sluice/skip-drain": "false"}),
		label(s.node, fresh, corev1.LabelHostname), label(s.node, map[string]string{"other.io/a": "b"}),
		label(s.node, nil, "example.com/logs"), label(s.node, map[string]string{"example.com/logs": "off"}),
	} {
		s.run(forbidden, failed, v1.Reason_REASON_POLICY)
	}
	s.run(dry(label(s.node, fresh, "example.com/old")), succeeded, noReason)
	s.wantNoWrites()

	s.run(label(s.node, fresh, "example.com/old"), succeeded, noReason)
	s.wantText(s.run(label(s.node, fresh, "example.com/old"), succeeded, noReason).GetMessage(), "already")

	labels := s.GetNode(s.node).Labels
	writes := s.ownWrites().WithoutConflicts().Where(func(r localcluster.Request) bool { return r.Resource == "nodes" })
	if _, set := labels["example.com/new"]; !set || labels["example.com/old"] != "" || len(writes) != 1 {
		t.Errorf("the node has %v, after:\n%s", labels, s.ownWrites())
	}
}
