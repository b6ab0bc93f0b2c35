package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	ready    = v1.NodeCondition_NODE_CONDITION_READY
	rebooted = v1.NodeCondition_NODE_CONDITION_REBOOTED
	gone     = v1.NodeCondition_NODE_CONDITION_GONE
)

func waitFor(node string, wait *v1.WaitForNodes) *v1.ActionSpec {
	return &v1.ActionSpec{NodeName: node, Kind: &v1.ActionSpec_WaitForNodes{WaitForNodes: wait}}
}

// says waits until the action's message has the text.
func (s *scene) says(id, text string) {
	s.t.Helper()
	s.Operator.WaitFor(s.t, id, "the words "+text, func(status *v1.Status) bool { return strings.Contains(status.GetMessage(), text) })
}

func (s *scene) boot(id string) {
	s.t.Helper()
	_, err := s.client.CoreV1().Nodes().Patch(s.t.Context(), s.node, types.MergePatchType,
		[]byte(`{"status":{"nodeInfo":{"bootID":"`+id+`"}}}`), metav1.PatchOptions{}, "status")
	harness.Check(s.t, err)
}

func TestAWaitFollowsAMachineFromBeforeItJoinsUntilItIsGone(t *testing.T) {
	s := newScene(t)
	name, id := s.Namespace+"-new", "aws:///"+s.Namespace
	byName, byID := s.start(waitFor(name, &v1.WaitForNodes{Condition: ready})), s.start(by(id, waitFor("", &v1.WaitForNodes{Condition: ready})))
	three := s.start(waitFor("", &v1.WaitForNodes{Condition: ready, NodeSelector: s.NodeSelector, Count: 3}))
	s.says(byName, "there is no node")
	s.says(byID, "no node has the provider id")
	s.says(three, "2 of 3 nodes are ready")

	s.Node("new", providerID(id), func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Effect: corev1.TaintEffectNoSchedule}}
	})
	for _, wait := range []string{byName, byID, three} {
		s.says(wait, "uninitialized")
	}
	s.patchNode(name, `{"spec":{"taints":null}}`)
	for wait, want := range map[string]int{byName: 1, byID: 1, three: 3} {
		if nodes := s.result(wait, succeeded, noReason).GetNodes(); len(nodes) != want || nodes[0].GetProviderId() != id {
			t.Errorf("got %v", nodes)
		}
	}

	byName, byID = s.start(waitFor(name, &v1.WaitForNodes{Condition: gone})), s.start(by(id, waitFor("", &v1.WaitForNodes{Condition: gone})))
	s.says(byName, "still exists")
	s.says(byID, "still exists")
	s.run(harness.Delete(name, &v1.DeleteNode{}), succeeded, noReason)
	s.result(byName, succeeded, noReason)
	s.result(byID, succeeded, noReason)
}

func TestAWaitKeepsItsBootIDAcrossARestartAndIgnoresAPause(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{Policy: "paused: true", Args: []string{"--max-actions=1"}})
	s.boot("first")
	reboot := s.start(waitFor(s.node, &v1.WaitForNodes{Condition: rebooted}))
	s.says(reboot, "first")
	other := s.start(waitFor(s.spare, &v1.WaitForNodes{Condition: gone}))
	s.says(other, "still exists")

	s.Agent.Stop(t)
	s.boot("second")
	s.Agent.Start(t)

	s.wantText(s.result(reboot, succeeded, noReason).GetMessage(), "second")
	s.Operator.Cancel(t, other)
	s.result(other, canceled, noReason)
}

func TestReadsPassFullSlotsAndABusyNode(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{Args: []string{"--max-actions=1"}})
	s.blocker("db")
	s.held(s.startDrain(&v1.DrainNode{}), "db", v1.Reason_REASON_DISRUPTION_BUDGET)
	backlog := s.start(harness.Cordon(s.spare))

	response, err := s.Operator.Client.InspectNodes(t.Context(), &v1.InspectNodesRequest{
		Cluster: s.Operator.Cluster, Query: &v1.InspectNodes{NodeSelector: s.NodeSelector},
	})
	harness.Check(t, err)
	s.run(waitFor(s.node, &v1.WaitForNodes{Condition: ready}), succeeded, noReason)
	s.run(dry(harness.Uncordon(s.node, &v1.UncordonNode{})), succeeded, noReason)

	if len(response.GetPage().GetNodes()) != 2 || s.Operator.Get(t, backlog).GetAttempts() != 0 {
		t.Errorf("got {%v}, or the cordon ran beyond --max-actions", response)
	}
}
