package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

func providerID(id string) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Spec.ProviderID = id }
}

// machine gives the scene's node a provider id.
func (s *scene) machine() string {
	id := "aws:///zone/" + s.node
	s.patchNode(s.node, `{"spec":{"providerID":"`+id+`"}}`)
	return id
}

func by(id string, spec *v1.ActionSpec) *v1.ActionSpec {
	spec.ProviderId = id
	return spec
}

func TestEveryKindFindsItsNodeByProviderID(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{Policy: "writableLabelPrefixes: [example.com/]"})
	id := s.machine()
	for _, spec := range []*v1.ActionSpec{
		harness.Cordon(""), harness.Uncordon("", &v1.UncordonNode{}), label("", map[string]string{"example.com/a": "b"}),
		harness.Taint("", &v1.TaintNode{Remove: []*v1.Taint{{Key: "a"}}}), waitFor("", &v1.WaitForNodes{Condition: ready}),
		dry(harness.Drain("", &v1.DrainNode{})), harness.Drain("", &v1.DrainNode{}), harness.Delete("", &v1.DeleteNode{}),
	} {
		if status := s.run(by(id, spec), succeeded, noReason); status.GetNodeName() != s.node {
			t.Errorf("{%v} found %q", spec, status.GetNodeName())
		}
	}
	s.wantText(s.run(by(id, harness.Cordon("")), skipped, v1.Reason_REASON_NODE_NOT_FOUND).GetMessage(), id)

	a, b := s.Node("a", providerID(id)), s.Node("b", providerID(id))
	s.wantText(s.run(by(id, harness.Cordon("")), failed, v1.Reason_REASON_CONDITION_NOT_MET).GetMessage(), a, b)
	if s.GetNode(a).Spec.Unschedulable || s.GetNode(b).Spec.Unschedulable {
		t.Error("one of two nodes with the provider id was cordoned")
	}
}

func TestANodeHasOneActionAtATimeHoweverItIsNamedAndAcrossARestart(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	id := s.machine()
	s.blocker("db")
	named := s.startDrain(&v1.DrainNode{})
	s.held(named, "db", v1.Reason_REASON_DISRUPTION_BUDGET)
	found := s.start(by(id, harness.Drain("", &v1.DrainNode{})))
	s.wantText(s.waitsAs(found, v1.Reason_REASON_NO_ROOM).GetMessage(), named)

	s.Operator.Cancel(t, named)
	s.held(found, "db", v1.Reason_REASON_DISRUPTION_BUDGET)
	uncordon := s.start(harness.Uncordon(s.node, &v1.UncordonNode{}))
	s.says(uncordon, found)
	twin := s.Node("twin", providerID(id))
	s.Agent.Stop(t)
	s.Agent.Start(t)
	s.deleteBudget("db")

	if status := s.result(found, succeeded, noReason); status.GetNodeName() != s.node || s.GetNode(twin).Spec.Unschedulable {
		t.Errorf("got {%v}", status)
	}
	s.result(uncordon, succeeded, noReason)
	s.wantCordoned(false)
}

func TestManyNoticesShareOneListOfNodes(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.Agent.Stop(t)
	const notices = 30
	var ids []string
	for i := range notices {
		id := fmt.Sprint("aws:///", s.Namespace, "/", i)
		s.Node(fmt.Sprint(i), providerID(id))
		ids = append(ids, s.start(by(id, harness.Cordon(""))))
	}
	s.Agent.Start(t)
	for _, id := range ids {
		s.result(id, succeeded, noReason)
	}
	lists := s.Agent.Requests(t).Where(func(r localcluster.Request) bool { return r.Verb == "list" && r.Resource == "nodes" })
	if len(lists) == 0 || len(lists) > 2 {
		t.Errorf("%d notices listed the nodes %d times", notices, len(lists))
	}
}
