package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestAPoolReportsUnavailableNodesThatStillHavePodsAndCanDrainThem(t *testing.T) {
	s := newScene(t)
	blue := harness.NodeLabel("blue", s.Namespace)
	cordoned, notReady, empty := s.Node("cordoned", blue), s.Node("not-ready", blue), s.Node("empty", blue)
	s.Deployment("web", cordoned, 1)
	s.Deployment("api", notReady, 1)
	s.patchNode(cordoned, `{"spec":{"unschedulable":true}}`)
	s.patchNode(empty, `{"spec":{"unschedulable":true}}`)
	s.SetNodeReady(notReady, corev1.ConditionFalse)
	pool := &v1.DrainPool{NodeSelector: "blue=" + s.Namespace, MaxUnavailable: "100%"}

	status := s.run(harness.DrainPool(pool), skipped, v1.Reason_REASON_CONDITION_NOT_MET)
	if s.wantWarning(status, cordoned, notReady); len(status.GetNodes()) != 2 {
		t.Errorf("got %v", status.GetNodes())
	}
	s.Node("fresh", blue)
	s.wantWarning(s.run(harness.DrainPool(pool), succeeded, noReason), cordoned, notReady)

	pool.IncludeUnavailable, pool.MaxUnavailable = true, "1"
	for _, node := range s.run(harness.DrainPool(pool), succeeded, noReason).GetNodes() {
		if !node.GetSafeToPowerOff() || len(s.PodsOn(node.GetName())) > 0 {
			t.Errorf("got {%v}", node)
		}
	}
	pool.IncludeUnavailable = false
	s.wantText(s.run(harness.DrainPool(pool), skipped, v1.Reason_REASON_NODE_NOT_FOUND).GetMessage(), "the 4 that are cordoned")
}

func TestAPoolLetsGoOfEachNodeThatItHasFinished(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	pool := s.start(harness.DrainPool(&v1.DrainPool{NodeSelector: s.NodeSelector, MaxUnavailable: "100%"}))
	s.Operator.WaitFor(t, pool, "a drained node", func(status *v1.Status) bool {
		return slices.ContainsFunc(status.GetNodes(), (*v1.NodeReport).GetSafeToPowerOff)
	})

	s.run(harness.Delete(s.spare, &v1.DeleteNode{}), succeeded, noReason)
	behind := s.start(harness.Delete(s.node, &v1.DeleteNode{}))
	s.says(behind, pool)
	listed, err := s.Operator.Client.ListActions(t.Context(), &v1.ListActionsRequest{Cluster: s.Operator.Cluster, NodeName: s.spare})
	if harness.Check(t, err); len(listed.GetActions()) != 2 || listed.GetActions()[1].GetId() != pool {
		t.Errorf("the finished node lists {%v}", listed)
	}

	s.deleteBudget("db")
	s.result(pool, succeeded, noReason)
	s.result(behind, succeeded, noReason)
}

func TestAPoolTakesBackItsWordOnANodeThatIsUncordonedWhileItRuns(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	pool := s.start(harness.DrainPool(&v1.DrainPool{NodeSelector: s.NodeSelector, MaxUnavailable: "100%"}))
	anySafe := func(status *v1.Status) bool {
		return slices.ContainsFunc(status.GetNodes(), (*v1.NodeReport).GetSafeToPowerOff)
	}
	s.Operator.WaitFor(t, pool, "a drained node", anySafe)

	s.run(harness.Uncordon(s.spare, &v1.UncordonNode{}), succeeded, noReason)

	s.Operator.WaitFor(t, pool, "no safe node", func(status *v1.Status) bool { return !anySafe(status) })
	s.run(harness.Cordon(s.spare), succeeded, noReason)
	s.deleteBudget("db")
	s.result(pool, failed, v1.Reason_REASON_UNCORDONED)
}
