package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestACordonMovesNoPodAndAnUncordonUndoesIt(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1)
	s.run(dry(harness.Cordon(s.node)), succeeded, noReason)
	s.wantNoWrites()

	status := s.run(harness.Cordon(s.node), succeeded, noReason)

	s.wantCordoned(true)
	s.wantNone("evictions", s.evictions("web"))
	s.eventsOn(s.node, "CordonSucceeded")
	if !status.GetCordoned() || status.GetSafeToPowerOff() {
		t.Errorf("got {%v}", status)
	}

	s.run(harness.Uncordon(s.node, &v1.UncordonNode{}), succeeded, noReason)

	s.wantCordoned(false)
	if left := s.GetNode(s.node).Annotations["sluice/record"]; left != "" {
		t.Errorf("the record stays: %s", left)
	}
}

func TestACordonOutlastsACanceledDrain(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	s.run(harness.Cordon(s.node), succeeded, noReason)
	id := s.startDrain(&v1.DrainNode{})
	s.held(id, "db", v1.Reason_REASON_DISRUPTION_BUDGET)

	s.cancel(id)

	s.wantCordoned(true)
	s.wantText(s.run(harness.Cordon(s.node), succeeded, noReason).GetMessage(), "already cordoned")
	s.run(harness.Uncordon(s.node, &v1.UncordonNode{}), succeeded, noReason)
	s.wantCordoned(false)
}

func TestACordonDoesNotTakeOverSomeoneElses(t *testing.T) {
	s := newScene(t)
	s.adminCordons()

	s.wantWarning(s.run(harness.Cordon(s.node), succeeded, noReason), "someone else", "any_cordon")

	s.wantNoWrites()
	s.run(harness.Uncordon(s.node, &v1.UncordonNode{}), skipped, v1.Reason_REASON_CONDITION_NOT_MET)
	s.wantCordoned(true)
}

func TestCordonsWaitForMaxUnavailable(t *testing.T) {
	s := alone(t, "maxUnavailable: 3")
	const cordons = 30
	s.SetNodeReady(s.spare, corev1.ConditionFalse)
	var nodes []string
	for i := range cordons {
		nodes = append(nodes, s.Node(fmt.Sprint(i)))
	}
	mostUnavailable := s.watchNodes()
	s.run(harness.Cordon(nodes[0]), succeeded, noReason)
	s.run(harness.Cordon(nodes[1]), succeeded, noReason)
	var waiting []string
	for _, node := range nodes[2:] {
		id := s.start(harness.Cordon(node))
		s.wantText(s.waitsAs(id, v1.Reason_REASON_NO_ROOM).GetMessage(), "maxUnavailable is 3")
		waiting = append(waiting, id)
	}

	s.cancel(waiting[0])
	s.patchNode(nodes[0], `{"spec":{"unschedulable":null}}`)

	s.result(waiting[1], succeeded, noReason)
	s.waitsAs(waiting[2], v1.Reason_REASON_NO_ROOM)
	if most := mostUnavailable(); most != 3 || s.GetNode(nodes[2]).Spec.Unschedulable {
		t.Errorf("%d nodes were unavailable at once, or the canceled cordon was made", most)
	}
}
