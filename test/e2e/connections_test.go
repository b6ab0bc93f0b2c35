package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

func isDryRun(r localcluster.Request) bool { return strings.Contains(r.URI, "dryRun") }

// labelRemovals returns the granted writes by which the agent took a label off a pod.
func (s *scene) labelRemovals(key string) localcluster.Requests {
	return s.requests().Of("patch", "pods").Where(func(r localcluster.Request) bool {
		return r.Code == http.StatusOK && strings.Contains(string(r.Body), `"`+key+`":null`)
	})
}

func (s *scene) awaitLabel(pod, key string, want bool) {
	s.t.Helper()
	harness.Eventually(s.t, "a change to the label "+key, func() bool { return (s.getPod(pod).Labels[key] != "") == want })
}

func (s *scene) awaitDisruptionsAllowed(budget string, want int32) {
	s.t.Helper()
	harness.Eventually(s.t, "the budget to be recounted", func() bool {
		got, err := s.client.PolicyV1().PodDisruptionBudgets(s.Namespace).Get(s.t.Context(), budget, metav1.GetOptions{})
		return err == nil && got.Status.DisruptionsAllowed == want
	})
}

// startConnectionDrain returns once web's old pod has left its Service, for longer than any test lasts.
func (s *scene) startConnectionDrain() (id string, old, replacement corev1.Pod) {
	s.t.Helper()
	old = s.onlyReadyPod()
	s.Service("web")
	s.Budget("web", "web", harness.MinAvailable("1"))
	id, replacement = s.startReplacing(&v1.DrainNode{SettleTime: seconds(0.1), ConnectionDrain: seconds(500)})
	s.setReady(replacement.Name, corev1.ConditionTrue)
	s.awaitLabel(old.Name, harness.AppLabel, false)
	return id, old, replacement
}

func TestTheOldPodStaysUntilItsReplacementHasSettled(t *testing.T) {
	s := newScene(t)
	s.onlyReadyPod()
	id, replacement := s.startReplacing(&v1.DrainNode{})

	ready := time.Now()
	s.setReady(replacement.Name, corev1.ConditionTrue)

	s.emptied(id, &v1.PodCounts{Evicted: 1})
	if after := s.evictions("web")[0].Time.Sub(ready); after < 2500*time.Millisecond {
		t.Errorf("evicted %s after the replacement turned Ready", after)
	}
}

func TestSettlingStartsOverIfTheReplacementStopsBeingReady(t *testing.T) {
	s := newScene(t)
	s.onlyReadyPod()
	// It is long, because the test has to get a word in before it is over.
	settle := seconds(10)
	id, replacement := s.startReplacing(&v1.DrainNode{SettleTime: settle})

	s.setReady(replacement.Name, corev1.ConditionTrue)
	s.Operator.WaitFor(t, id, "the settling wait", func(st *v1.Status) bool { return strings.Contains(st.GetMessage(), "proxies") })
	s.setReady(replacement.Name, corev1.ConditionFalse)
	s.Operator.WaitFor(t, id, "the wait to start over", func(st *v1.Status) bool { return strings.Contains(st.GetMessage(), "is not Ready") })
	ready := time.Now()
	s.setReady(replacement.Name, corev1.ConditionTrue)

	s.emptied(id, &v1.PodCounts{Evicted: 1})
	if after := s.evictions("web")[0].Time.Sub(ready); after < settle.AsDuration() {
		t.Errorf("evicted %s after the replacement last turned Ready", after)
	}
}

func TestConnectionDrainAsksTheBudgetThenLeavesTheServiceThenWaitsThenEvicts(t *testing.T) {
	s := newScene(t)
	s.blocker("web")
	fewestReady := s.serve("web", 1)
	// The selector is on the very label that the pod loses.
	d := &v1.DrainNode{ReplaceFirst: true, ConnectionDrain: seconds(1), PodSelector: "app=web"}
	s.run(dry(harness.Drain(s.node, d)), succeeded, noReason)
	s.wantNoWrites()

	status := s.emptied(s.startDrain(d), &v1.PodCounts{Evicted: 1})

	evictions, left := s.evictions("web"), s.labelRemovals(harness.AppLabel)
	if len(evictions) != 2 || len(left) != 1 || !isDryRun(evictions[0]) || evictions[0].Code != http.StatusCreated || isDryRun(evictions[1]) ||
		left[0].Time.Before(evictions[0].Time) || evictions[1].Time.Sub(left[0].Time) < time.Second {
		t.Errorf("got:\n%s", s.requests().Writes())
	}
	if fewestReady() == 0 || len(status.GetWarnings()) > 0 {
		t.Errorf("no endpoint was ready at one time, or it warned: %q", status.GetWarnings())
	}
	if pod := s.AwaitPods("web", s.spare, 1)[0]; len(pod.Annotations) > 0 {
		t.Errorf("the replacement is left with %v", pod.Annotations)
	}
}

// Kubernetes does not recount a budget for a pod that has lost its label.
func TestABudgetStopsCountingAPodThatHasLeftItsService(t *testing.T) {
	s := newScene(t)
	id, _, replacement := s.startConnectionDrain()

	s.awaitDisruptionsAllowed("web", 0)

	if err := s.TryEviction(replacement.Name); err == nil {
		t.Error("the only pod in the Service can be evicted")
	}
	s.cancel(id)
}

func TestPodsThatShareABudgetDoNotLeaveTheirServicesOnOneDisruption(t *testing.T) {
	t.Parallel()
	for name, settle := range map[string]float64{
		"soon":                                   0.1,
		"once refused evictions are being tried": 31,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			for _, app := range []string{"a", "b"} {
				s.Deployment(app, s.node, 1, harness.Label("tier", "shared"))
				s.Service(app)
			}
			// With both replacements, four pods are healthy.
			s.Budget("shared", "", harness.MinAvailable("3"), func(b *policyv1.PodDisruptionBudgetSpec) {
				b.Selector.MatchLabels = map[string]string{"tier": "shared"}
			})

			status := s.drain(&v1.DrainNode{ReplaceFirst: true, SettleTime: seconds(settle), ConnectionDrain: seconds(1), EvictionTimeout: seconds(settle + 15)},
				failed, v1.Reason_REASON_DISRUPTION_BUDGET)

			if left := s.labelRemovals(harness.AppLabel); len(left) != 1 || status.GetCounts().GetEvicted() != 1 {
				t.Errorf("got {%v} after:\n%s", status, s.requests().Writes())
			}
		})
	}
}

func TestAPlainDrainPutsAPodBackIntoItsBudgetBeforeEvictingIt(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	_, old, replacement := s.startConnectionDrain()
	s.Agent.Kill()
	s.setReady(replacement.Name, corev1.ConditionFalse)
	s.awaitDisruptionsAllowed("web", 0)
	s.Stack = harness.Shared(t)

	s.run(dry(harness.Drain(s.node, &v1.DrainNode{})), failed, v1.Reason_REASON_DISRUPTION_BUDGET)
	s.drain(&v1.DrainNode{EvictionTimeout: seconds(5)}, failed, v1.Reason_REASON_DISRUPTION_BUDGET)

	s.awaitOnly("web", old)
}

func TestAPodStaysInItsServiceWhileItsEvictionWouldBeRefused(t *testing.T) {
	t.Parallel()
	for reason, refuse := range map[v1.Reason]func(*scene, string){
		v1.Reason_REASON_DISRUPTION_BUDGET: func(s *scene, _ string) { s.Budget("web", "web", harness.MinAvailable("2")) },
		v1.Reason_REASON_WEBHOOK:           func(s *scene, pod string) { s.webhook(pod, http.StatusForbidden) },
	} {
		t.Run(reason.String(), func(t *testing.T) {
			s := newScene(t)
			refuse(s, s.Deployment("web", s.node, 1)[0].Name)
			s.Service("web")
			id := s.startDrain(&v1.DrainNode{ReplaceFirst: true, ConnectionDrain: seconds(1)})

			s.held(id, "web", reason)
			harness.Eventually(t, "a refused dry run", func() bool { return len(s.evictions("web").Where(isDryRun)) > 0 })
			s.cancel(id)

			s.wantNone("removals from the Service", s.labelRemovals(harness.AppLabel))
		})
	}
}

func TestAPodRejoinsItsServiceIfItsReplacementFails(t *testing.T) {
	s := newScene(t)
	id, old, replacement := s.startConnectionDrain()

	s.setReady(replacement.Name, corev1.ConditionFalse)

	s.awaitLabel(old.Name, harness.AppLabel, true)
	s.cancel(id)
	s.awaitOnly("web", old)
}

func TestCancelPutsAPodBackIntoItsServiceWellBeforeItsReplacementGoes(t *testing.T) {
	s := newScene(t)
	id, old, replacement := s.startConnectionDrain()

	s.cancel(id)

	s.awaitOnly("web", old)
	rejoined := about(s.requests().Of("patch", "pods"), old.Name).Where(func(r localcluster.Request) bool {
		return strings.Contains(string(r.Body), `"app":"web"`)
	})
	if evictions := s.evictions(replacement.Name); len(evictions) != 1 || evictions[0].Time.Sub(rejoined[0].Time) < 2*time.Second {
		t.Errorf("got:\n%s", s.requests().Writes())
	}
}

func TestASuccessorAsksTheBudgetAgainForAPodThatHasLeftItsService(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	id, old, _ := s.startConnectionDrain()
	s.Agent.Stop(t)
	s.deleteBudget("web")
	s.Budget("stricter", "web", harness.MinAvailable("2"))

	s.Agent.Start(t)

	s.awaitLabel(old.Name, harness.AppLabel, true)
	s.held(id, old.Name, v1.Reason_REASON_DISRUPTION_BUDGET)
	s.cancel(id)
}

func TestALabelThatANetworkPolicySelectsOnIsNotRemoved(t *testing.T) {
	t.Parallel()
	// Policies of any namespace can count, so each case has a label of its own.
	selects := func(s *scene) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"tier": s.Namespace}}
	}
	for name, c := range map[string]struct {
		elsewhere bool
		spec      func(*scene) networkingv1.NetworkPolicySpec
		service   []string
		removes   string
	}{
		"as its own pods": {false, func(s *scene) networkingv1.NetworkPolicySpec {
			return networkingv1.NetworkPolicySpec{PodSelector: *selects(s)}
		}, []string{"tier"}, ""},
		"as a peer, from another namespace": {true, func(s *scene) networkingv1.NetworkPolicySpec {
			return networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{{
				From: []networkingv1.NetworkPolicyPeer{{PodSelector: selects(s), NamespaceSelector: &metav1.LabelSelector{}}},
			}}}
		}, []string{"tier"}, ""},
		"but only in another namespace": {true, func(s *scene) networkingv1.NetworkPolicySpec {
			return networkingv1.NetworkPolicySpec{PodSelector: *selects(s)}
		}, []string{"tier"}, "tier"},
		"but the Service has another": {false, func(s *scene) networkingv1.NetworkPolicySpec {
			return networkingv1.NetworkPolicySpec{PodSelector: *selects(s)}
		}, []string{"tier", "track"}, "track"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			pod := s.Deployment("web", s.node, 1, harness.Label("tier", s.Namespace), harness.Label("track", "stable"))[0]
			selector := map[string]string{}
			for _, key := range c.service {
				selector[key] = pod.Labels[key]
			}
			s.Create(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.ServiceSpec{Selector: selector, Ports: []corev1.ServicePort{{Port: 80}}}})
			home := s.Fixture
			if c.elsewhere {
				home = harness.NewFixture(t, s.Cluster)
			}
			home.Create(&networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "guard"}, Spec: c.spec(s)})
			d := &v1.DrainNode{ReplaceFirst: true, SettleTime: seconds(0.1), ConnectionDrain: seconds(0.1)}

			forecast := s.run(dry(harness.Drain(s.node, d)), succeeded, noReason)
			status := s.emptied(s.startDrain(d), &v1.PodCounts{Evicted: 1})

			for _, status := range []*v1.Status{forecast, status} {
				if warned := hasWarning(status, "cannot leave its Services", "tier", home.Namespace+"/guard"); warned != (c.removes == "") {
					t.Errorf("got the warnings %q", status.GetWarnings())
				}
			}
			for _, key := range []string{"tier", "track"} {
				if removed := len(s.labelRemovals(key)) > 0; removed != (key == c.removes) {
					t.Errorf("the label %s was removed: %t", key, removed)
				}
			}
		})
	}
}

func TestWithoutTheRightToListNetworkPoliciesAPodOnlySettles(t *testing.T) {
	s, set := newProxiedScene(t)
	s.blocker("web")
	s.Service("web")
	set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		refused := strings.HasSuffix(r.URL.Path, "/networkpolicies")
		if refused {
			refuse(w, `networkpolicies is forbidden: User "agent" cannot list resource "networkpolicies" at the cluster scope`)
		}
		return refused
	})

	status := s.emptied(s.startDrain(&v1.DrainNode{ReplaceFirst: true, ConnectionDrain: seconds(500)}), &v1.PodCounts{Evicted: 1})

	s.wantWarning(status, "cannot leave its Services", "list networkpolicies", "rbac.replaceFirst")
	s.wantNone("removals from the Service", s.labelRemovals(harness.AppLabel))
}
