package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

const (
	detachedKey = "sluice/detached-from"
	syncOptions = "argocd.argoproj.io/sync-options"
)

// onlyReadyPod is a one-replica Deployment named web, whose later pods turn Ready only when the test says so.
func (s *scene) onlyReadyPod(options ...harness.PodOption) corev1.Pod {
	s.t.Helper()
	pod := s.Deployment("web", s.node, 1, append(options, harness.Unready())...)[0]
	s.setReady(pod.Name, corev1.ConditionTrue)
	return pod
}

func (s *scene) setReady(pod string, status corev1.ConditionStatus) {
	s.t.Helper()
	s.patchPod(pod, readyPatch(status), "status")
}

func readyPatch(status corev1.ConditionStatus) string {
	return fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status)
}

// startReplacing returns once web's pod is detached, with the replacement that runs on the spare node.
func (s *scene) startReplacing(d *v1.DrainNode) (id string, replacement corev1.Pod) {
	s.t.Helper()
	d.ReplaceFirst = true
	return s.startDrain(d), s.AwaitPods("web", s.spare, 1)[0]
}

func (s *scene) getPod(name string) *corev1.Pod {
	s.t.Helper()
	pod, err := s.client.CoreV1().Pods(s.Namespace).Get(s.t.Context(), name, metav1.GetOptions{})
	harness.Check(s.t, err)
	return pod
}

// rollOut changes web's pod template, and returns the first pod of the new revision once it runs.
func (s *scene) rollOut(revision string) (pod corev1.Pod) {
	s.t.Helper()
	s.patchDeployment("web", `{"spec":{"template":{"metadata":{"labels":{"revision":"`+revision+`"}}}}}`)
	harness.Eventually(s.t, "a pod of revision "+revision, func() bool {
		for _, pod = range s.Pods("web") {
			if pod.Labels["revision"] == revision && pod.Status.Phase == corev1.PodRunning {
				return true
			}
		}
		return false
	})
	return pod
}

func TestTheOnlyReadyPodServesOnWhenARolloutHasLeftItsReplicaSetBehind(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		revisions []string
		end       func(s *scene, id string) *v1.Status
	}{
		"canceled after two rollouts": {[]string{"2", "3"}, (*scene).cancel},
		// A second one would have the ReplicaSet scaled down before it has counted the pod.
		"canceled after one": {[]string{"2"}, (*scene).cancel},
		"uncordoned after two": {[]string{"2", "3"}, func(s *scene, id string) *v1.Status {
			s.adminUncordons()
			return s.result(id, failed, v1.Reason_REASON_UNCORDONED)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			old := s.onlyReadyPod()
			s.Budget("web", "web", harness.MinAvailable("1"))
			id, newest := s.startReplacing(&v1.DrainNode{})
			for _, revision := range c.revisions {
				newest = s.rollOut(revision)
			}

			s.wantWarning(c.end(s, id), old.Name, "stays detached")
			s.wantWarning(s.uncordon(false, succeeded, noReason), old.Name, "stays detached")

			if pod := s.getPod(old.Name); pod.DeletionTimestamp != nil || pod.Labels[hashLabel] != "" {
				t.Fatalf("want the old pod serving and detached; got %v", pod.ObjectMeta)
			}
			s.setReady(newest.Name, corev1.ConditionTrue)
			harness.Eventually(t, "only the newest pod is left", func() bool {
				pods := s.Pods("web")
				return len(pods) == 1 && pods[0].UID == newest.UID
			})
			s.wantNone("evictions", s.evictions(""))
		})
	}
}

func TestADetachedPodHasAnOwnerAndIsNotForArgoCDToPrune(t *testing.T) {
	t.Parallel()
	for own, whileDetached := range map[string]string{"": "Prune=false", "Replace=true": "Replace=true,Prune=false", "Prune=false": "Prune=false"} {
		t.Run("its own sync options are "+own, func(t *testing.T) {
			s := newScene(t)
			old := s.onlyReadyPod(func(p *corev1.PodTemplateSpec) {
				if own != "" {
					p.Annotations[syncOptions] = own
				}
			})
			id, _ := s.startReplacing(&v1.DrainNode{})

			pod := s.getPod(old.Name)
			if owners := pod.OwnerReferences; len(owners) != 1 || owners[0].Kind != "Deployment" || metav1.GetControllerOf(pod) != nil ||
				pod.Annotations[syncOptions] != whileDetached {
				t.Errorf("while detached: %v", pod.ObjectMeta)
			}
			s.cancel(id)

			s.wantGivenBack("web", old)
			pod = s.getPod(old.Name)
			if got, set := pod.Annotations[syncOptions]; len(pod.OwnerReferences) != 1 || got != own || set != (own != "") {
				t.Errorf("given back: %v", pod.ObjectMeta)
			}
		})
	}
}

func TestADetachedPodThatVanishesEarlyIsAWarning(t *testing.T) {
	s := newScene(t)
	old := s.onlyReadyPod()
	id, _ := s.startReplacing(&v1.DrainNode{})

	harness.Check(t, s.client.CoreV1().Pods(s.Namespace).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))

	s.wantWarning(s.emptied(id, &v1.PodCounts{Vanished: 1}), old.Name, "before its replacement")
}

func TestADetachedPodGoesAtOnceWhenItsDeploymentWantsNone(t *testing.T) {
	t.Parallel()
	deleteDeployment := func(s *scene) {
		harness.Check(s.t, s.client.AppsV1().Deployments(s.Namespace).Delete(s.t.Context(), "web", metav1.DeleteOptions{}))
	}
	for name, change := range map[string]func(*scene){
		"scaled to zero": func(s *scene) { s.patchDeployment("web", `{"spec":{"replicas":0}}`) },
		"deleted":        deleteDeployment,
		"deleted and created again": func(s *scene) {
			deleteDeployment(s)
			s.Create(s.NewDeployment("web", s.spare, 1, harness.Unready()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			old := s.onlyReadyPod()
			s.Budget("web", "web", harness.MinAvailable("1"))
			id, _ := s.startReplacing(&v1.DrainNode{EvictionTimeout: seconds(40)})

			change(s)

			// A pod that has been given back is evicted like any other. If that request lands just after the
			// controller's delete, it is granted, because no PDB protects a pod that is terminating.
			want := &v1.PodCounts{Vanished: 1}
			if s.Operator.Wait(t, id).GetStatus().GetCounts().GetEvicted() > 0 {
				want = &v1.PodCounts{Evicted: 1}
			}
			s.emptied(id, want)
			s.deletedBy("kube-controller-manager", old.Name)
			s.wantNone("deletes", s.deletes(""))
		})
	}
}

// readyButNotAvailable keeps a drain waiting with both the old pod and its replacement Ready.
func readyButNotAvailable(d *appsv1.Deployment) { d.Spec.MinReadySeconds = 500 }

func TestGivingBackEvictsNothingUnlessThePodCanBePatched(t *testing.T) {
	s, set := newProxiedScene(t)
	deployment := s.NewDeployment("web", s.node, 1)
	readyButNotAvailable(deployment)
	s.createOnNode(deployment)
	id, _ := s.startReplacing(&v1.DrainNode{})
	set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		refused := r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/pods/")
		if refused {
			refuse(w, `admission webhook "labels.example.com" denied the request`)
		}
		return refused
	})

	s.Operator.Cancel(t, id)

	s.wantWarning(s.Operator.Wait(t, id).GetStatus(), "detached", "labels.example.com")
	s.wantNone("evictions", s.evictions(""))
}

func TestGivingBackEvictsNoPodThatWasThereBeforeTheDetach(t *testing.T) {
	s := newScene(t)
	old := s.onlyReadyPod()
	s.scaleOntoSpare("web")
	sibling := s.AwaitPods("web", s.spare, 1)[0]
	s.setReady(sibling.Name, corev1.ConditionTrue)
	s.Budget("web", "web", harness.MinAvailable("2"))
	id := s.startDrain(&v1.DrainNode{ReplaceFirst: true, SettleTime: seconds(500)})
	s.AwaitPods("web", s.spare, 2)
	// The ReplicaSet removes the replacement, and so leaves only the sibling to be taken for surplus.
	s.patchDeployment("web", `{"spec":{"replicas":1}}`)
	s.AwaitPods("web", s.spare, 1)

	s.cancel(id)

	s.wantNone("evictions", s.evictions(""))
	if pods := s.AwaitPods("web", "", 1); pods[0].UID != old.UID && pods[0].UID != sibling.UID {
		t.Errorf("neither Ready pod is left, but %s", pods[0].Name)
	}
}

func TestAPodsRecordFromALaterReleaseIsRefused(t *testing.T) {
	s := newScene(t)
	s.Pod("app", s.node, harness.Label("sluice/detached", "true"),
		harness.Annotation(detachedKey, `{"v":2,"hash":"h","replicaSet":"web-h","replicaSetUID":"u","selector":"app=web"}`))

	for _, spec := range []*v1.ActionSpec{harness.Drain(s.node, &v1.DrainNode{}), harness.Uncordon(s.node, &v1.UncordonNode{})} {
		s.wantText(s.run(spec, failed, v1.Reason_REASON_UNSUPPORTED).GetMessage(), detachedKey, "/app", "upgrade")
	}

	// The agent's sweeper may have posted an event about the pod.
	s.wantNone("writes", s.requests().Writes().Where(func(r localcluster.Request) bool { return r.Resource != "events" }))
}

func TestAReplaceFirstDrainKeepsItsNodesRecordFresh(t *testing.T) {
	s := newScene(t)
	s.onlyReadyPod()
	id, _ := s.startReplacing(&v1.DrainNode{})
	first := s.GetNode(s.node).Annotations[recordKey]
	s.wantText(first, "heartbeat")

	harness.Eventually(t, "a new heartbeat", func() bool { return s.GetNode(s.node).Annotations[recordKey] != first })

	s.cancel(id)
	s.wantPristine()
}
