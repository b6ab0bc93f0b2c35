package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// slowStart makes a pod that is given back the one that its ReplicaSet keeps. Of two pods that turned
// Ready in the same second, it would remove either.
var slowStart = harness.StartsIn(3 * time.Second)

func readyOn(slice *discoveryv1.EndpointSlice) (nodes []string) {
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; ready != nil && *ready {
			nodes = append(nodes, *endpoint.NodeName)
		}
	}
	return nodes
}

// serve puts a Service in front of a workload. The function that it returns goes through every version of
// its EndpointSlice since, until all are ready on the spare node, and returns the fewest ready at any time.
func (s *scene) serve(app string, replicas int) (fewestReady func() int) {
	s.t.Helper()
	s.Service(app)
	api := s.client.DiscoveryV1().EndpointSlices(s.Namespace)
	options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + app}
	harness.Eventually(s.t, "ready endpoints", func() bool {
		list, err := api.List(s.t.Context(), options)
		harness.Check(s.t, err)
		ready := len(list.Items) == 1 && len(readyOn(&list.Items[0])) == replicas
		if ready {
			options.ResourceVersion = list.ResourceVersion
		}
		return ready
	})
	return func() int {
		options.TimeoutSeconds = new(int64(harness.Patience / time.Second))
		watcher, err := api.Watch(s.t.Context(), options)
		harness.Check(s.t, err)
		defer watcher.Stop()
		fewest := replicas
		for event := range watcher.ResultChan() {
			slice, ok := event.Object.(*discoveryv1.EndpointSlice)
			if !ok {
				s.t.Fatalf("the watch failed: %v", event.Object)
			}
			nodes := readyOn(slice)
			fewest = min(fewest, len(nodes))
			if slices.Equal(nodes, slices.Repeat([]string{s.spare}, replicas)) {
				return fewest
			}
		}
		s.t.Fatal("the endpoints never moved")
		return 0
	}
}

func (s *scene) wantNoneDetached(app string) {
	s.t.Helper()
	for _, pod := range s.Pods(app) {
		if _, noted := pod.Annotations["sluice/detached-from"]; noted || pod.Labels[hashLabel] == "" || pod.Labels["sluice/detached"] != "" {
			s.t.Errorf("pod %s is detached: %v, %v", pod.Name, pod.Labels, pod.Annotations)
		}
	}
}

// wantGivenBack checks that the old pod serves on, and waits for its ReplicaSet to remove the replacement.
func (s *scene) wantGivenBack(app string, old corev1.Pod) {
	s.t.Helper()
	s.awaitOnly(app, old)
	s.wantNone("evictions", s.evictions(""))
}

// awaitOnly waits until a pod is back with its owner, and every other is gone.
func (s *scene) awaitOnly(app string, old corev1.Pod) {
	s.t.Helper()
	s.wantNoneDetached(app)
	harness.Await(s.t, func() error {
		if pods := s.Pods(app); len(pods) != 1 || pods[0].UID != old.UID || metav1.GetControllerOf(&pods[0]) == nil {
			return fmt.Errorf("want only %s, with its owner; got %v", old.Name, pods)
		}
		return nil
	})
}

// startHopelessReplacement detaches a pod whose replacement has nowhere to go.
func (s *scene) startHopelessReplacement() (string, corev1.Pod) {
	s.t.Helper()
	old := s.Deployment("web", s.node, 1, s.onlyFits(s.node), slowStart)[0]
	id := s.startDrain(&v1.DrainNode{ReplaceFirst: true})
	s.Operator.WaitFor(s.t, id, "a replacement with no node", func(status *v1.Status) bool {
		return status.GetUnschedulable() != nil && strings.Contains(reportOf(status, "web").GetMessage(), "nodes are available")
	})
	return id, old
}

// onlyFits labels a node, and returns the option that confines pods to nodes with that label.
func (s *scene) onlyFits(node string) harness.PodOption {
	s.patchNode(node, `{"metadata":{"labels":{"disk":"ssd"}}}`)
	return func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector["disk"] = "ssd" }
}

func TestReplaceFirstKeepsAnEndpointReadyThroughout(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		replicas, want int
		budget         harness.BudgetOption
	}{
		"one replica, no budget":         {1, 1, nil},
		"one replica, minAvailable 1":    {1, 1, harness.MinAvailable("1")},
		"one replica, minAvailable 100%": {1, 1, harness.MinAvailable("100%")},
		"one replica, maxUnavailable 0":  {1, 1, harness.MaxUnavailable("0")},
		"every replica here, no budget":  {3, 1, nil},
		"two replicas, minAvailable 2":   {2, 2, harness.MinAvailable("2")},
		"two replicas, maxUnavailable 0": {2, 2, harness.MaxUnavailable("0")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Deployment("web", s.node, int32(c.replicas), harness.StartsIn(500*time.Millisecond))
			if c.budget != nil {
				s.Budget("web", "web", c.budget)
			}
			fewestReady := s.serve("web", c.replicas)

			s.emptied(s.startDrain(&v1.DrainNode{ReplaceFirst: true, ProtectUnmanaged: true}), &v1.PodCounts{Evicted: int32(c.replicas)})

			if fewest := fewestReady(); fewest < c.want {
				t.Errorf("at one time only %d endpoints were ready", fewest)
			}
			s.wantNoneDetached("web")
			s.wantNone("writes to the Deployment", s.requests().Writes().Where(func(r localcluster.Request) bool { return r.Group == "apps" }))
		})
	}
}

// This also shows that the watch in the test above can see an outage.
func TestWithoutReplaceFirstTheServiceGoesDown(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1, harness.StartsIn(3*time.Second))
	fewestReady := s.serve("web", 1)

	s.emptied(s.startDrain(&v1.DrainNode{}), &v1.PodCounts{Evicted: 1})

	if fewest := fewestReady(); fewest != 0 {
		t.Errorf("%d endpoints stayed ready", fewest)
	}
}

func TestReplaceFirstWaitsForMinReadySeconds(t *testing.T) {
	s := newScene(t)
	deployment := s.NewDeployment("web", s.node, 1)
	deployment.Spec.MinReadySeconds = 3
	s.createOnNode(deployment)

	s.emptied(s.startDrain(&v1.DrainNode{ReplaceFirst: true}), &v1.PodCounts{Evicted: 1})

	// A condition's time is in whole seconds.
	if after := s.evictions("web")[0].Time.Sub(s.requests().Of("patch", "pods")[0].Time); after < 2*time.Second {
		t.Errorf("evicted %s after the detach", after)
	}
}

// createOnNode makes an edited one-replica Deployment run on the node.
func (s *scene) createOnNode(deployment *appsv1.Deployment) {
	s.t.Helper()
	s.onlyFits(s.node)(&deployment.Spec.Template)
	s.Create(deployment)
	s.AwaitPods(deployment.Name, s.node, 1)
	s.onlyFits(s.spare)
}

func TestReplaceFirstIsNotUsedWhileAReplicaServesElsewhere(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1)
	s.scaleOntoSpare("web")

	status := s.emptied(s.startDrain(&v1.DrainNode{ReplaceFirst: true}), &v1.PodCounts{Evicted: 1})

	s.wantNone("detaches", s.requests().Of("patch", "pods"))
	if len(status.GetWarnings()) > 0 {
		t.Errorf("got %q", status.GetWarnings())
	}
}

// scaleOntoSpare gives a one-replica Deployment on the node a second replica on the spare one.
func (s *scene) scaleOntoSpare(app string) {
	s.t.Helper()
	s.adminCordons()
	harness.Eventually(s.t, "the cordon's taint", func() bool { return len(s.GetNode(s.node).Spec.Taints) > 0 })
	s.patchDeployment(app, `{"spec":{"replicas":2}}`)
	s.AwaitPods(app, s.spare, 1)
}

func (s *scene) patchDeployment(app, patch string) {
	s.t.Helper()
	_, err := s.client.AppsV1().Deployments(s.Namespace).Patch(s.t.Context(), app, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Check(s.t, err)
}

func TestTwoDrainsDoNotEachTrustInTheOthersReplica(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1, harness.StartsIn(time.Second))
	s.scaleOntoSpare("web")
	fewestReady := s.serve("web", 2)
	first, second := s.node, s.spare
	s.spare = s.Node("third")

	ids := []string{s.start(harness.Drain(second, &v1.DrainNode{ReplaceFirst: true})), s.start(harness.Drain(first, &v1.DrainNode{ReplaceFirst: true}))}

	for _, id := range ids {
		s.result(id, succeeded, noReason)
	}
	if fewestReady() == 0 {
		t.Error("at one time no endpoint was ready")
	}
}

func TestWhereReplaceFirstIsUnsafeThePodIsDrainedTheOrdinaryWay(t *testing.T) {
	t.Parallel()
	edited := func(edit func(*scene, *appsv1.Deployment)) func(*scene) {
		return func(s *scene) {
			deployment := s.NewDeployment("web", s.node, 1)
			edit(s, deployment)
			s.createOnNode(deployment)
		}
	}
	for why, setUp := range map[string]func(*scene){
		"Recreate": edited(func(_ *scene, d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }),
		"maxSurge: 0": edited(func(_ *scene, d *appsv1.Deployment) {
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("0%"))}
		}),
		"one node at a time": edited(func(s *scene, d *appsv1.Deployment) {
			_, mounts := s.volume("data")
			mounts(&d.Spec.Template)
		}),
		"could land on the same one": edited(func(_ *scene, d *appsv1.Deployment) { toleratesAll(&d.Spec.Template) }),
		"Service canary selects on": func(s *scene) {
			pod := s.Deployment("web", s.node, 1)[0]
			s.Create(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "canary"}, Spec: corev1.ServiceSpec{Selector: pod.Labels, Ports: []corev1.ServicePort{{Port: 80}}}})
		},
		"PDB canary selects on": func(s *scene) {
			pod := s.Deployment("web", s.node, 1)[0]
			s.Budget("canary", "web", harness.MaxUnavailable("1"), func(b *policyv1.PodDisruptionBudgetSpec) { b.Selector.MatchLabels = pod.Labels })
		},
		"a rollout": func(s *scene) {
			s.Deployment("web", s.node, 1)
			s.patchDeployment("web", `{"spec":{"template":{"spec":{"nodeSelector":{"no":"such-node"}}}}}`)
			harness.Eventually(s.t, "the rollout to show", func() bool {
				d, err := s.client.AppsV1().Deployments(s.Namespace).Get(s.t.Context(), "web", metav1.GetOptions{})
				return err == nil && d.Status.Replicas == 2
			})
		},
	} {
		t.Run(why, func(t *testing.T) {
			s := newScene(t)
			setUp(s)

			status := s.drain(&v1.DrainNode{ReplaceFirst: true}, succeeded, noReason)

			s.wantWarning(status, "cannot be replaced first", why)
			s.wantNone("detaches", s.requests().Of("patch", "pods"))
			if status.GetCounts().GetEvicted() != 1 {
				t.Errorf("got %v", status)
			}
		})
	}
}

func TestWithNoReplacementTheOldPodServesUntilTheTimeoutAndIsGivenBack(t *testing.T) {
	s := newScene(t)
	old := s.Deployment("web", s.node, 1, s.onlyFits(s.node))[0]

	s.drain(&v1.DrainNode{ReplaceFirst: true, EvictionTimeout: seconds(4)}, failed, v1.Reason_REASON_REPLACEMENT)

	s.wantGivenBack("web", old)
	if patches := s.requests().Of("patch", "pods"); len(patches) < 2 {
		t.Errorf("want a detach and its undoing; got:\n%s", patches)
	}
}

func TestCancelGivesADetachedPodBack(t *testing.T) {
	s := newScene(t)
	id, old := s.startHopelessReplacement()

	s.cancel(id)

	s.wantGivenBack("web", old)
}

// Left to the ReplicaSet, the replacement would go without spending the room that it made, and the next
// drain could spend that on the old pod.
func TestAReadyReplacementLeavesThroughItsBudgetWhenThePodIsGivenBack(t *testing.T) {
	s := newScene(t)
	deployment := s.NewDeployment("web", s.node, 1, slowStart)
	deployment.Spec.MinReadySeconds = 500 // It keeps the drain waiting with both pods Ready.
	s.Create(deployment)
	old := s.AwaitPods("web", s.node, 1)[0]
	s.Budget("web", "web", harness.MinAvailable("1"))
	id := s.startDrain(&v1.DrainNode{ReplaceFirst: true})
	replacement := s.AwaitPods("web", s.spare, 1)[0]
	harness.Eventually(t, "room in the budget", func() bool {
		budget, err := s.client.PolicyV1().PodDisruptionBudgets(s.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
		return err == nil && budget.Status.DisruptionsAllowed == 1
	})

	s.cancel(id)

	if got := s.evictions(""); len(got) != 1 || got[0].Name != replacement.Name || got[0].Code != 201 {
		t.Errorf("want only %s evicted; got:\n%s", replacement.Name, got)
	}
	s.awaitOnly("web", old)
}

func TestAKilledAgentsSuccessorSeesToItsDetachedPod(t *testing.T) {
	t.Parallel()
	crash := func(t *testing.T) (s *scene, id string, old corev1.Pod) {
		t.Helper()
		t.Parallel()
		cluster, server := harness.SharedCluster(t), harness.StartServer(t, harness.ServerOptions{Args: []string{"--lease-duration=6s"}})
		agent := harness.StartAgent(t, cluster, harness.AgentOptions{Server: server.Addr})
		s = sceneOn(t, &harness.Stack{Cluster: cluster, Server: server, Agent: agent, Operator: server.Operator(t, harness.DefaultCluster)})
		id, old = s.startHopelessReplacement()
		agent.Kill()
		return s, id, old
	}
	t.Run("by finishing", func(t *testing.T) {
		s, id, _ := crash(t)
		s.Agent.Start(t)
		s.onlyFits(s.spare)
		s.emptied(id, &v1.PodCounts{Evicted: 1})
		s.wantNoneDetached("web")
	})
	t.Run("by giving it back", func(t *testing.T) {
		s, id, old := crash(t)
		s.Operator.Cancel(t, id)
		s.Agent.Start(t)
		s.result(id, canceled, noReason)
		s.wantGivenBack("web", old)
	})
}

func TestWithoutTheRightToPatchPodsReplaceFirstSaysWhatToGrant(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{NoReplaceFirst: true})
	s.Deployment("web", s.node, 1)

	status := s.drain(&v1.DrainNode{ReplaceFirst: true}, failed, v1.Reason_REASON_FORBIDDEN)

	s.wantText(status.GetMessage(), "patch pods", "rbac.replaceFirst")
	s.wantNone("evictions", s.evictions(""))
}

func TestAnotherDeploymentsPodIsNoReplicaThoughTheSelectorMatches(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1)
	worker := s.NewDeployment("web", "", 1, harness.Label("component", "worker"), func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = s.spare })
	worker.Name, worker.Spec.Selector.MatchLabels["component"] = "web-worker", "worker"
	s.Create(worker)
	s.AwaitPods("web", s.spare, 1)

	status := s.emptied(s.startDrain(&v1.DrainNode{ReplaceFirst: true}), &v1.PodCounts{Evicted: 1})

	s.wantPod(status, "web", v1.Outcome_OUTCOME_EVICTED, v1.Reason_REASON_REPLACEMENT)
}

func TestAReplicaOnADoomedNodeIsNotReliedOn(t *testing.T) {
	t.Parallel()
	for name, doom := range map[string]func(*scene){
		"not Ready": func(s *scene) { s.SetNodeReady(s.spare, corev1.ConditionFalse) },
		"tainted by an autoscaler": func(s *scene) {
			s.patchNode(s.spare, `{"spec":{"taints":[{"key":"karpenter.sh/disrupted","effect":"NoSchedule"}]}}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Deployment("web", s.node, 1)
			s.scaleOntoSpare("web")
			s.Node("third")
			doom(s)

			status := s.emptied(s.startDrain(&v1.DrainNode{ReplaceFirst: true}), &v1.PodCounts{Evicted: 1})

			s.wantPod(status, "web", v1.Outcome_OUTCOME_EVICTED, v1.Reason_REASON_REPLACEMENT)
		})
	}
}

func TestTheReplacementIsKeptIfTheNodeIsDeletedMidDrain(t *testing.T) {
	s := newScene(t)
	deployment := s.NewDeployment("web", s.node, 1)
	deployment.Spec.MinReadySeconds = 500
	s.createOnNode(deployment)
	id := s.startDrain(&v1.DrainNode{ReplaceFirst: true})
	s.AwaitPods("web", s.spare, 1)

	harness.Check(t, s.client.CoreV1().Nodes().Delete(t.Context(), s.node, metav1.DeleteOptions{}))

	s.result(id, skipped, v1.Reason_REASON_NODE_NOT_FOUND)
	s.wantNone("evictions", s.evictions(""))
	if patches := s.requests().Of("patch", "pods"); len(patches.Where(func(r localcluster.Request) bool { return r.Code == http.StatusOK })) != 1 {
		t.Errorf("want the detach alone; got:\n%s", patches)
	}
}

func TestASlowLookAtOneDeploymentDoesNotHoldUpTheDrain(t *testing.T) {
	s, set := newProxiedScene(t)
	s.onlyReadyPod()
	s.Pod("job", s.node, harness.Annotation("sluice/drain", "wait"))
	id, _ := s.startReplacing(&v1.DrainNode{})
	looking, evicted := make(chan bool, 100), make(chan struct{})
	var gaveUp atomic.Bool
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		switch {
		case isEviction(r) && strings.Contains(r.URL.Path, "/job/"):
			close(evicted)
		case strings.Contains(r.URL.Path, "/replicasets/"):
			looking <- true
			select {
			case <-evicted:
			case <-r.Context().Done():
				gaveUp.Store(true)
			}
		}
		return false
	})

	<-looking
	s.patchPod("job", `{"metadata":{"annotations":null}}`)

	if <-evicted; gaveUp.Load() {
		t.Error("the other pod was evicted only after that look had timed out")
	}
	s.cancel(id)
}
