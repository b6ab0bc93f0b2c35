package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func (s *scene) startDelete(d *v1.DeleteNode) string { return s.start(harness.Delete(s.node, d)) }

func (s *scene) wantNodeGone() {
	s.t.Helper()
	if _, err := s.client.CoreV1().Nodes().Get(s.t.Context(), s.node, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		s.t.Errorf("the node is still there: %v", err)
	}
}

func (s *scene) holdNode() {
	s.patchNode(s.node, `{"metadata":{"finalizers":["example.com/machine"]}}`)
}
func (s *scene) releaseNode() { s.patchNode(s.node, `{"metadata":{"finalizers":null}}`) }

func isNodeDelete(r *http.Request) bool {
	return r.Method == http.MethodDelete && strings.HasPrefix(r.URL.Path, "/api/v1/nodes/")
}

func TestDeleteCordonsThenDeletesByUIDThenClearsThePodsAway(t *testing.T) {
	s := newScene(t)
	uid := s.GetNode(s.node).UID
	s.mirrorPod("static")
	done := s.Pod("done", s.node)
	s.finish(done.Name)

	s.emptied(s.startDelete(&v1.DeleteNode{}), &v1.PodCounts{Left: 2})

	s.wantNodeGone()
	writes := s.requests().Writes().WithoutConflicts()
	if len(writes) != 4 || !strings.Contains(string(writes[0].Body), `"unschedulable":true`) || writes[1].Verb != "delete" ||
		*s.optionsOf(writes[1]).Preconditions.UID != uid || *s.optionsOf(s.deletes("done")[0]).Preconditions.UID != done.UID {
		t.Errorf("want a cordon, the node's delete by UID, and two pods' deletes by UID; got:\n%s", writes)
	}
	if pods := s.PodsOn(s.node); len(pods) > 0 {
		t.Errorf("%s is still there", pods[0].Name)
	}
}

func TestDeleteRefusesABusyNodeWhateverItsReadiness(t *testing.T) {
	s := newScene(t)
	s.Pod("app", s.node, harness.StopsIn(forever))
	refused := func() {
		t.Helper()
		s.wantText(s.result(s.startDelete(&v1.DeleteNode{}), failed, v1.Reason_REASON_NODE_NOT_EMPTY).GetMessage(), "/app", "allow_running_pods")
	}

	refused()
	s.KillKubelet(s.node)
	refused()
	harness.Check(t, s.client.CoreV1().Pods(s.Namespace).Delete(t.Context(), "app", metav1.DeleteOptions{}))
	refused() // A terminating pod may still be running.

	s.wantNoWrites()
}

func TestAPodThatLandsAtTheCordonStopsTheDeleteAndTheCordonIsUndone(t *testing.T) {
	s, set := newProxiedScene(t)
	var landed atomic.Bool
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodPatch && !landed.Swap(true) {
			if _, err := s.client.CoreV1().Pods(s.Namespace).Create(t.Context(), s.NewPod("racer", s.node), metav1.CreateOptions{}); err != nil {
				t.Error(err)
			}
		}
		return false
	})

	s.result(s.startDelete(&v1.DeleteNode{}), failed, v1.Reason_REASON_NODE_NOT_EMPTY)

	s.wantPristine()
	s.wantNone("deletes", s.requests().Of("delete", "nodes"))
}

func TestDeleteDrainsFirstAndOnlyGoesOnIfThatEmptiesTheNode(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	s.Pod("stays", s.node, harness.Annotation("sluice/drain", "skip"))

	s.result(s.startDelete(&v1.DeleteNode{Drain: &v1.DrainNode{EvictionTimeout: seconds(0.5)}}), failed, v1.Reason_REASON_DISRUPTION_BUDGET)
	s.deleteBudget("db")
	s.result(s.startDelete(&v1.DeleteNode{Drain: &v1.DrainNode{}}), failed, v1.Reason_REASON_NODE_NOT_EMPTY)
	s.wantNone("deletes", s.requests().Of("delete", "nodes"))
	s.wantCordoned(true)

	s.patchPod("stays", `{"metadata":{"annotations":null}}`)
	s.emptied(s.startDelete(&v1.DeleteNode{Drain: &v1.DrainNode{}}), &v1.PodCounts{Evicted: 1})
	s.wantNodeGone()
}

func TestAllowRunningPodsRemovesThemWithTheNode(t *testing.T) {
	s := newScene(t)
	s.blocker("db", harness.StopsIn(forever))

	status := s.emptied(s.startDelete(&v1.DeleteNode{AllowRunningPods: true}), &v1.PodCounts{ForceDeleted: 1})

	s.wantWarning(status, "may still run")
	s.wantNodeGone()
}

func TestClearingPodsAwayStopsIfTheNameComesBack(t *testing.T) {
	s, set := newProxiedScene(t)
	s.Pod("app", s.node)
	set(func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
		if !isNodeDelete(r) {
			return false
		}
		answer := httptest.NewRecorder()
		forward.ServeHTTP(answer, r)
		if _, err := s.client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.node}}, metav1.CreateOptions{}); err != nil {
			t.Error(err)
		}
		w.WriteHeader(answer.Code)
		return true
	})

	status := s.result(s.startDelete(&v1.DeleteNode{AllowRunningPods: true}), succeeded, noReason)

	if status.GetSafeToPowerOff() {
		t.Error("safe to power off, though the machine has registered again")
	}
	s.wantText(status.GetMessage(), "registered again")
	s.wantNone("deletes", s.deletes(""))
}

func TestADeletedNodeWithAVolumeStillAttachedIsNotCalledSafe(t *testing.T) {
	s := newScene(t)
	s.attach(s.Namespace+"-data", s.node)

	if status := s.result(s.startDelete(&v1.DeleteNode{}), succeeded, noReason); status.GetSafeToPowerOff() {
		t.Errorf("got %v", status)
	}
}

func TestANodesFinalizerIsNamedAndNeverStripped(t *testing.T) {
	s := newScene(t)
	s.holdNode()

	status := s.result(s.startDelete(&v1.DeleteNode{Drain: &v1.DrainNode{DeleteTimeout: seconds(1)}}), failed, v1.Reason_REASON_FINALIZER)

	s.wantText(status.GetMessage(), "example.com/machine")
	if node := s.GetNode(s.node); len(node.Finalizers) != 1 || !node.Spec.Unschedulable {
		t.Errorf("want the node cordoned, with its finalizer: %v", node)
	}
}

func TestADeleteWarnsOfAControllerThatWillTerminateTheMachine(t *testing.T) {
	t.Parallel()
	for controller, metadata := range map[string]string{
		"Karpenter":   `{"finalizers":["karpenter.sh/termination"]}`,
		"Cluster API": `{"finalizers":["example.com/machine"],"annotations":{"cluster.x-k8s.io/machine":"worker-1"}}`,
	} {
		t.Run(controller, func(t *testing.T) {
			s := newScene(t)
			s.patchNode(s.node, `{"metadata":`+metadata+`}`)
			s.wantWarning(s.run(dry(harness.Delete(s.node, &v1.DeleteNode{})), succeeded, noReason), controller, "terminate")

			id := s.startDelete(&v1.DeleteNode{})
			s.wantText(s.waitsAs(id, v1.Reason_REASON_FINALIZER).GetMessage(), "up to 20m")
			s.releaseNode()

			s.wantWarning(s.emptied(id, &v1.PodCounts{}), controller, "terminate")
		})
	}
}

func TestOnceTheDeleteIsSentItIsTooLateToCancel(t *testing.T) {
	s := newScene(t)
	s.holdNode()
	id := s.startDelete(&v1.DeleteNode{})
	s.waitsAs(id, v1.Reason_REASON_FINALIZER)

	s.Operator.Cancel(t, id)
	s.releaseNode()

	s.emptied(id, &v1.PodCounts{})
}

func TestARedeliveredDeleteWhoseNodeIsGoneHasSucceeded(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.holdNode()
	s.mirrorPod("static")
	id := s.startDelete(&v1.DeleteNode{})
	s.waitsAs(id, v1.Reason_REASON_FINALIZER)
	s.Agent.Stop(t)

	s.releaseNode()
	s.Operator.Cancel(t, id)
	s.Agent.Start(t)

	if status := s.result(id, succeeded, noReason); !status.GetSafeToPowerOff() || status.GetNodeUid() == "" || len(s.PodsOn(s.node)) > 0 {
		t.Errorf("got %v", status)
	}
}

func TestANodeThatSomeoneElseDeletedMidDrainIsNotCalledSafe(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	// The finalizer keeps Kubernetes from collecting the pod of the missing node before the test is over.
	s.blocker("db", finalizer("example.com/keep"))
	id := s.startDelete(&v1.DeleteNode{Drain: &v1.DrainNode{}})
	s.held(id, "db", v1.Reason_REASON_DISRUPTION_BUDGET)
	s.Agent.Stop(t)

	harness.Check(t, s.client.CoreV1().Nodes().Delete(t.Context(), s.node, metav1.DeleteOptions{}))
	s.Agent.Start(t)

	if status := s.result(id, succeeded, noReason); status.GetSafeToPowerOff() {
		t.Errorf("got %v", status)
	}
	s.wantNone("deletes", s.deletes(""))
}
