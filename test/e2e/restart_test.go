package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// poolOf drains these nodes at once, whatever else is out in the shared cluster.
func poolOf(d *v1.DrainNode, nodes ...string) *v1.ActionSpec {
	return harness.DrainPool(&v1.DrainPool{
		NodeSelector: corev1.LabelHostname + " in (" + strings.Join(nodes, ",") + ")", MaxUnavailable: "100%", Drain: d,
	})
}

func TestARestartLosesNoneOfAPoolsForcedPodsAndWarnings(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	slow := s.Node("slow")
	s.Pod("hung", s.node, harness.StopsIn(forever))
	s.Pod("bare", slow, harness.Annotation("sluice/drain-order", "soon"))
	s.attach(s.Namespace+"-data", slow)
	id := s.start(poolOf(&v1.DrainNode{EvictionTimeout: seconds(1), DeleteTimeout: seconds(1), Fallback: forceFallback}, s.node, slow))
	before := s.Operator.WaitFor(t, id, "one node drained and one waiting", func(st *v1.Status) bool {
		return len(nodesIn(st, succeeded, noReason)) == 1 && len(nodesIn(st, v1.State_STATE_RUNNING, v1.Reason_REASON_VOLUME_ATTACHED)) == 1
	}).GetStatus()
	s.wantWarning(before, "zero grace")
	s.wantWarning(before, "/bare", "not an integer")

	s.Agent.Stop(t)
	s.detach(s.Namespace + "-data")
	s.Agent.Start(t)

	after := s.result(id, succeeded, noReason)
	if diff := cmp.Diff(before.GetPods(), after.GetPods(), protocmp.Transform()) + cmp.Diff(before.GetWarnings(), after.GetWarnings()); diff != "" {
		t.Errorf("(-before the restart +after):\n%s", diff)
	}
	s.wantCounts(after, before.GetCounts())
}

func TestARestartLosesNoWarningAboutAPodThatIsGone(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	deployment := s.NewDeployment("web", s.node, 1)
	deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	s.createOnNode(deployment)
	s.attach(s.Namespace+"-data", s.node)
	id := s.startDrain(&v1.DrainNode{ReplaceFirst: true})
	before := s.waitsAs(id, v1.Reason_REASON_VOLUME_ATTACHED)
	s.wantWarning(before, "Recreate")

	s.Agent.Stop(t)
	s.detach(s.Namespace + "-data")
	s.Agent.Start(t)

	if diff := cmp.Diff(before.GetWarnings(), s.emptied(id, &v1.PodCounts{Evicted: 1}).GetWarnings()); diff != "" {
		t.Errorf("(-before the restart +after):\n%s", diff)
	}
}

func TestARestartJustAfterRestoringKeepsTheCauseOfTheFailure(t *testing.T) {
	t.Parallel()
	restoring := &v1.DrainNode{EvictionTimeout: seconds(2), RestoreOnFailure: true}
	for name, spec := range map[string]func(node string) *v1.ActionSpec{
		"a drain":  func(node string) *v1.ActionSpec { return harness.Drain(node, restoring) },
		"a delete": func(node string) *v1.ActionSpec { return harness.Delete(node, &v1.DeleteNode{Drain: restoring}) },
		"a pool":   func(node string) *v1.ActionSpec { return poolOf(restoring, node) },
	} {
		t.Run(name, func(t *testing.T) {
			s, set := newProxiedScene(t, "--lease-duration=8s")
			s.blocker("db")
			want := s.run(spec(s.node), failed, v1.Reason_REASON_DISRUPTION_BUDGET)
			killed := make(chan struct{})
			kill := sync.OnceFunc(func() {
				s.Agent.Kill()
				close(killed)
			})
			set(func(w http.ResponseWriter, r *http.Request, forward http.Handler) bool {
				if r.Method != http.MethodPatch || !strings.Contains(peek(r), `"unschedulable":false`) {
					return false
				}
				answer := httptest.NewRecorder()
				if forward.ServeHTTP(answer, r); answer.Code == http.StatusOK {
					kill()
				}
				w.WriteHeader(answer.Code)
				return true
			})

			id := s.start(spec(s.node))
			<-killed
			s.Agent.Start(t)

			got := s.result(id, failed, v1.Reason_REASON_DISRUPTION_BUDGET)
			if diff := cmp.Diff(want, got, protocmp.Transform(), protocmp.IgnoreFields(&v1.PodReport{}, "since")); diff != "" {
				t.Errorf("(-with no restart +with one):\n%s", diff)
			}
			s.wantPristine()
		})
	}
}
