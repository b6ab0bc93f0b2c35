package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
	"github.com/sluice/sluice/test/toolchain"
)

func TestGrpcurlDrainsThroughBothFallbackSteps(t *testing.T) {
	s := newScene(t)
	s.Deployment("free", s.node, 3)
	s.Deployment("guarded", s.node, 2)
	s.Budget("guarded", "guarded", harness.MaxUnavailable("0"))
	stuck := s.blocker("stuck", harness.StopsIn(forever))
	s.DaemonSet("daemon", s.node)
	grpcurl := func(method, request string) *v1.Action {
		out := harness.Run(t, "", nil, harness.Tool(t, toolchain.Grpcurl), "-plaintext", "-d", request, s.Server.Addr, "sluice.v1.OperatorService/"+method)
		var response v1.GetActionResponse
		harness.Check(t, protojson.Unmarshal([]byte(out), &response))
		return response.GetAction()
	}

	id := grpcurl("CreateAction", `{"cluster":"default","spec":{"nodeName":"`+s.node+
		`","note":"scale-in","drainNode":{"evictionTimeout":"3s","deleteTimeout":"6s","fallback":"FALLBACK_FORCE_DELETE"}}}`).GetId()
	want := &v1.PodCounts{Evicted: 3, Deleted: 2, ForceDeleted: 1, Left: 1}
	s.emptied(id, want)

	status := grpcurl("GetAction", `{"id":"`+id+`"}`).GetStatus()
	s.wantCounts(status, want)
	s.wantPod(status, "guarded", v1.Outcome_OUTCOME_DELETED, v1.Reason_REASON_DISRUPTION_BUDGET, "guarded")
	s.wantPod(status, "stuck", v1.Outcome_OUTCOME_FORCE_DELETED, v1.Reason_REASON_DISRUPTION_BUDGET, "stuck")
	s.wantWarning(status, "may still run")

	cordon, deletes := s.requests().Writes()[0], s.deletes(stuck.Name)
	if len(deletes) != 2 || s.optionsOf(deletes[0]).GracePeriodSeconds != nil || *s.optionsOf(deletes[1]).GracePeriodSeconds != 0 {
		t.Fatalf("want a delete with the pod's grace, then one with none; got:\n%s", deletes)
	}
	if after := deletes[0].Time.Sub(cordon.Time); after < 3*time.Second {
		t.Errorf("the fallback began %s after the cordon", after)
	}
	if after := deletes[1].Time.Sub(deletes[0].Time); after < 6*time.Second {
		t.Errorf("zero grace came %s after the delete", after)
	}
	if last := s.evictions(stuck.Name); last[len(last)-1].Done.Sub(cordon.Time) < 3*time.Second {
		t.Errorf("no eviction was tried once more at the timeout:\n%s", last)
	}
	for _, r := range append(s.evictions(""), s.deletes("")...) {
		if p := s.optionsOf(r).Preconditions; p == nil || p.UID == nil || *p.UID == "" {
			t.Errorf("no UID precondition: %s", r)
		}
	}
	s.wantText(s.eventsOn(s.node, "DrainStarted", "DrainBlocked", "DrainForced", "DrainSucceeded"), id, "scale-in")
	s.eventsOn(stuck.Name, "Deleted", "ForceDeleted")
}

func TestTheCordonAndItsRecordAreTheFirstWrite(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 2)

	id := s.startDrain(&v1.DrainNode{})
	status := s.emptied(id, &v1.PodCounts{Evicted: 2})

	var first corev1.Node
	harness.Check(t, json.Unmarshal(s.requests().Writes()[0].Body, &first))
	if !first.Spec.Unschedulable || !strings.Contains(first.Annotations[recordKey], id) {
		t.Errorf("the first write was %s", s.requests().Writes()[0].Body)
	}
	if !status.GetCordoned() || status.GetNodeUid() != string(s.GetNode(s.node).UID) {
		t.Errorf("the status does not describe the node: %v", status)
	}
}

func TestSuccessWaitsForBindingsUnderWay(t *testing.T) {
	s := newScene(t)

	action := s.Operator.Run(t, harness.Drain(s.node, &v1.DrainNode{}))

	if took := action.GetFinishTime().AsTime().Sub(s.requests().Writes()[0].Time); took < 500*time.Millisecond || !action.GetStatus().GetSafeToPowerOff() {
		t.Errorf("%s after the cordon: %v", took, action.GetStatus())
	}
}

func TestDaemonSetMirrorAndFinishedPodsAreLeft(t *testing.T) {
	s := newScene(t)
	s.DaemonSet("daemon", s.node)
	s.mirrorPod("static")
	s.finish(s.Pod("done", s.node, emptyDir).Name)

	status := s.emptied(s.startDrain(&v1.DrainNode{ProtectUnmanaged: true, ProtectLocalData: true}), &v1.PodCounts{Left: 3})

	s.wantPod(status, "daemon", v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_DAEMON_SET)
	s.wantPod(status, "static", v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_MIRROR_POD)
	s.wantPod(status, "done", v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_FINISHED)
	s.wantNone("evictions", s.evictions(""))
}

func TestWithoutAFallbackABlockedDrainFailsNamingTheBudget(t *testing.T) {
	s := newScene(t)
	s.blocker("db")

	status := s.drain(&v1.DrainNode{EvictionTimeout: seconds(2)}, failed, v1.Reason_REASON_DISRUPTION_BUDGET)

	s.wantText(status.GetMessage(), "timed out", "PDB db", "stays cordoned")
	s.wantPod(status, "db", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_DISRUPTION_BUDGET, "db")
	s.wantNone("deletes", s.deletes(""))
	s.wantCordoned(true)
	s.eventsOn(s.node, "DrainFailed")
}

func TestEvictionsFollowTheBudgetWithoutPolling(t *testing.T) {
	s := newScene(t)
	const replicas = 6
	s.Deployment("web", s.node, replicas, harness.StartsIn(200*time.Millisecond))
	s.Budget("web", "web", harness.MaxUnavailable("2"))

	s.emptied(s.startDrain(&v1.DrainNode{}), &v1.PodCounts{Evicted: replicas})

	// A view that lags can cost a refusal now and then; trying every pod, or polling, would cost more.
	if refused := s.evictions("").Where(func(r localcluster.Request) bool { return r.Code != http.StatusCreated }); len(refused) >= replicas/2 {
		t.Errorf("evictions were sent without room:\n%s", refused)
	}
}

func TestOneReplicaUnderMinAvailablePointsAtReplaceFirst(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{}) // A shared watch on PDBs could be behind, and the advice is decided at the first look.
	s.blocker("db")

	id := s.startDrain(&v1.DrainNode{})

	report := s.wantPod(s.held(id, "db", v1.Reason_REASON_DISRUPTION_BUDGET), "db", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_DISRUPTION_BUDGET, "db")
	s.wantText(report.GetRemedy(), "replace_first")
	if report.GetSince() == nil {
		t.Error("the report does not say since when")
	}
	harness.Eventually(t, "one real attempt", func() bool { return len(s.evictions("db")) > 0 })
	s.deleteBudget("db")
	s.emptied(id, &v1.PodCounts{Evicted: 1})
}

func TestOverlappingBudgetsAreBothNamed(t *testing.T) {
	s := newScene(t)
	s.Deployment("free", s.node, 1)
	s.Deployment("both", s.node, 1)
	s.Budget("one", "both", harness.MaxUnavailable("1"))
	s.Budget("two", "both", harness.MaxUnavailable("1"))

	id := s.startDrain(&v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})

	status := s.Operator.WaitFor(t, id, "the free pod to go", func(st *v1.Status) bool { return st.GetCounts().GetEvicted() == 1 }).GetStatus()
	s.wantPod(status, "both", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_OVERLAPPING_BUDGETS, "one", "two")
	harness.Eventually(t, "the API server's refusal", func() bool { return len(s.evictions("both")) > 0 })
	s.deleteBudget("two")
	s.emptied(id, &v1.PodCounts{Evicted: 2})
	s.wantNone("deletes", s.deletes(""))
}

func TestTheFallbackTakesOverlappingBudgetsForARefusal(t *testing.T) {
	s := newScene(t)
	s.Deployment("both", s.node, 1)
	s.Budget("one", "both", harness.MaxUnavailable("1"))
	s.Budget("two", "both", harness.MaxUnavailable("1"))

	status := s.emptied(s.startDrain(&v1.DrainNode{EvictionTimeout: seconds(1), Fallback: v1.Fallback_FALLBACK_DELETE}), &v1.PodCounts{Deleted: 1})

	s.wantPod(status, "both", v1.Outcome_OUTCOME_DELETED, v1.Reason_REASON_OVERLAPPING_BUDGETS, "one", "two")
}

func TestUnreadyPodsGoWhereKubernetesAllowsIt(t *testing.T) {
	s := newScene(t)
	s.Deployment("lenient", s.node, 2, harness.Unready())
	s.Budget("lenient", "lenient", harness.MinAvailable("1"), alwaysAllow)
	s.Deployment("strict", s.node, 1, harness.Unready())
	s.Budget("strict", "strict", harness.MinAvailable("1"))
	s.Create(s.NewPod("pending", s.node, harness.StartsIn(forever), harness.Label(harness.AppLabel, "strict")))

	id := s.startDrain(&v1.DrainNode{})

	status := s.Operator.WaitFor(t, id, "three pods to go", func(st *v1.Status) bool { return st.GetCounts().GetEvicted() == 3 }).GetStatus()
	report := s.wantPod(status, "strict", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_DISRUPTION_BUDGET, "strict")
	s.wantText(report.GetMessage(), "unhealthyPodEvictionPolicy")
	s.cancel(id)
}

func TestAFreePodIsNotStuckBehindBlockedOnes(t *testing.T) {
	s := newScene(t)
	const blocked = 260 // More than a status lists.
	for i := range blocked {
		s.Create(s.NewPod(fmt.Sprintf("a-%03d", i), s.node, harness.Label(harness.AppLabel, "a")))
	}
	s.AwaitPods("a", s.node, blocked)
	s.Budget("a", "a", harness.MinAvailable(fmt.Sprint(blocked)))
	s.Pod("z-free", s.node)

	id := s.startDrain(&v1.DrainNode{})

	status := s.Operator.WaitFor(t, id, "the free pod to go", func(st *v1.Status) bool { return st.GetCounts().GetEvicted() == 1 }).GetStatus()
	s.wantCounts(status, &v1.PodCounts{Remaining: blocked, Evicted: 1})
	if len(status.GetPods()) != 250 || status.GetPods()[0].GetName() != "a-000" {
		t.Errorf("want 250 reports, blocked ones first and by name; got %d, from %v", len(status.GetPods()), status.GetPods()[0])
	}
	// Requests that are sent together may arrive in any order.
	const together = 64
	if before := len(s.evictions("a-")) - len(s.evictions("a-").Since(s.evictions("z-free")[0].Time)); before > together {
		t.Errorf("%d blocked pods were tried before the free one", before)
	}
	s.cancel(id)
}

func TestAPodInATerminatingNamespaceIsWaitedFor(t *testing.T) {
	s := newScene(t)
	s.Pod("app", s.node, harness.StopsIn(forever))
	harness.Check(t, s.client.CoreV1().Namespaces().Delete(t.Context(), s.Namespace, metav1.DeleteOptions{}))
	// The namespace controller waits some seconds before it starts, and evictions are refused meanwhile.
	harness.Eventually(t, "evictions to be refused", func() bool { return apierrors.IsForbidden(s.TryEviction("app")) })

	id := s.startDrain(&v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})

	s.Operator.WaitFor(t, id, "the namespace to delete the pod", func(st *v1.Status) bool {
		return reportOf(st, "app").GetOutcome() == v1.Outcome_OUTCOME_TERMINATING
	})
	s.stop("app")
	s.emptied(id, &v1.PodCounts{Vanished: 1})
	s.wantNone("deletes", s.deletes(""))
}

func TestAStatefulSetPodRecreatedElsewhereIsLeftAlone(t *testing.T) {
	s := newScene(t)
	old := s.StatefulSet("db", s.node, 1)[0]
	slow := s.Pod("slow", s.node, harness.StopsIn(forever))
	id := s.startDrain(&v1.DrainNode{Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})

	reborn := s.AwaitPods("db", s.spare, 1)[0]
	s.held(id, "slow", v1.Reason_REASON_TERMINATING)
	s.stop(slow.Name)

	s.emptied(id, &v1.PodCounts{Evicted: 2})
	if reborn.Name != old.Name || len(s.evictions("db")) != 1 || s.AwaitPods("db", s.spare, 1)[0].UID != reborn.UID {
		t.Errorf("the new %s was touched:\n%s", reborn.Name, s.evictions("db"))
	}
}

func TestAPodThatComesBackIsEvictedOnceAndLeft(t *testing.T) {
	t.Parallel()
	for name, sticks := range map[string]func(node string) harness.PodOption{
		"by tolerating the cordon": func(node string) harness.PodOption {
			return func(p *corev1.PodTemplateSpec) { toleratesAll(p); p.Spec.NodeSelector[corev1.LabelHostname] = node }
		},
		"by naming its node": func(node string) harness.PodOption {
			return func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = node }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			old := s.Deployment("sticky", s.node, 1, sticks(s.node), harness.StopsIn(forever))[0]
			id := s.startDrain(&v1.DrainNode{})
			s.held(id, old.Name, v1.Reason_REASON_TERMINATING)
			back := s.AwaitPods("sticky", s.node, 1)[0]
			s.stop(old.Name)

			status := s.result(id, succeeded, noReason)

			s.wantCounts(status, &v1.PodCounts{Evicted: 1, Left: 1})
			s.wantPod(status, back.Name, v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_RETURNED)
			if status.GetSafeToPowerOff() || len(s.evictions("")) != 1 {
				t.Errorf("safe to power off: %t, after:\n%s", status.GetSafeToPowerOff(), s.evictions(""))
			}
		})
	}
}

func TestAPodThatArrivesMidDrainIsEvictedToo(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	id := s.startDrain(&v1.DrainNode{})
	s.held(id, "db", v1.Reason_REASON_DISRUPTION_BUDGET)

	s.Create(s.NewPod("late", s.node))
	s.deleteBudget("db")

	s.emptied(id, &v1.PodCounts{Evicted: 2})
}

func TestNoSuccessUntilSlowPodsAreGone(t *testing.T) {
	s := newScene(t)
	s.Pod("slow", s.node, harness.StopsIn(forever))
	s.Pod("leaving", s.node, harness.StopsIn(forever))
	harness.Check(t, s.client.CoreV1().Pods(s.Namespace).Delete(t.Context(), "leaving", metav1.DeleteOptions{}))
	id := s.startDrain(&v1.DrainNode{})
	s.held(id, "slow", v1.Reason_REASON_TERMINATING)

	// A real kubelet marks a pod finished before it has unmounted its volumes and removed it.
	s.finish("slow")
	s.stop("leaving")
	status := s.Operator.WaitFor(t, id, "one pod to go", func(st *v1.Status) bool { return st.GetCounts().GetVanished() == 1 }).GetStatus()
	s.wantCounts(status, &v1.PodCounts{Remaining: 1, Vanished: 1})
	s.stop("slow")

	s.emptied(id, &v1.PodCounts{Evicted: 1, Vanished: 1})
	s.wantNone("evictions of a terminating pod", s.evictions("leaving"))
}
