package chaos_test

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// podHistory is the cluster's side of the story. Only follow touches it while that runs.
type podHistory struct {
	client kubernetes.Interface
	// floors are the least Ready pods that workloads may ever have.
	floors  map[types.NamespacedName]int
	present map[types.NamespacedName]*corev1.Pod
	stays   map[types.NamespacedName]stay
	// breaches are when workloads first fell under their floors.
	breaches map[types.NamespacedName]time.Time
}

// A stay is a pod's time on a node.
type stay struct {
	node, app string
	// seen is when the pod was first seen there, so it was there by then.
	seen time.Time
}

func newPodHistory(client kubernetes.Interface) *podHistory {
	return &podHistory{
		client:   client,
		floors:   map[types.NamespacedName]int{},
		present:  map[types.NamespacedName]*corev1.Pod{},
		stays:    map[types.NamespacedName]stay{},
		breaches: map[types.NamespacedName]time.Time{},
	}
}

func (h *podHistory) guard(namespace, app string, floor int) {
	h.floors[types.NamespacedName{Namespace: namespace, Name: app}] = floor
}

// follow checks the budgets after every change. It is no informer, because that
// applies a new list pod by pod and so passes through states that never were.
func (h *podHistory) follow(ctx context.Context, t *testing.T) {
	pods := h.client.CoreV1().Pods(metav1.NamespaceAll)
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		list, err := pods.List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		clear(h.present)
		for i := range list.Items {
			h.put(&list.Items[i])
		}
		h.checkBudgets(t)
		watcher, err := pods.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
		if err != nil {
			continue
		}
		for event := range watcher.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				h.put(pod)
				if event.Type == watch.Deleted {
					delete(h.present, nameOf(pod))
				}
				h.checkBudgets(t)
			}
		}
	}
}

func (h *podHistory) put(pod *corev1.Pod) {
	h.present[nameOf(pod)] = pod
	if _, known := h.stays[nameOf(pod)]; !known && pod.Spec.NodeName != "" {
		h.stays[nameOf(pod)] = stay{node: pod.Spec.NodeName, app: pod.Labels[harness.AppLabel], seen: time.Now()}
	}
}

func (h *podHistory) checkBudgets(t *testing.T) {
	ready := map[types.NamespacedName]int{}
	for _, pod := range h.present {
		if pod.DeletionTimestamp == nil && harness.PodReady(pod) {
			ready[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Labels[harness.AppLabel]}]++
		}
	}
	for workload, floor := range h.floors {
		if ready[workload] < floor && h.breaches[workload].IsZero() {
			t.Errorf("BUDGET: at %s %s had %d Ready pods, under its minAvailable of %d, and no action there has a fallback",
				stamp(time.Now()), workload, ready[workload], floor)
			h.breaches[workload] = time.Now()
		}
	}
}

// explainBreaches logs who did what to a workload's pods just before it fell under its floor.
func (h *podHistory) explainBreaches(t *testing.T, requests localcluster.Requests) {
	t.Helper()
	for workload, at := range h.breaches {
		t.Logf("Before %s fell under its budget:\n%s", workload, requests.Since(at.Add(-15*time.Second)).Where(func(r localcluster.Request) bool {
			return r.Time.Before(at) && r.Resource == "pods" && r.Namespace == workload.Namespace && strings.HasPrefix(r.Name, workload.Name)
		}))
	}
}

func nameOf(pod *corev1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

func stamp(t time.Time) string { return t.UTC().Format("15:04:05.000") }
