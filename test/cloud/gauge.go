package cloud

import (
	"context"
	"math"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/sluice/sluice/test/harness"
)

// FewestNodes watches the pool. It returns a function that says how few of its nodes have been Ready and schedulable at once.
func (p *Pool) FewestNodes() func() int {
	nodes, options := p.cluster.Client.CoreV1().Nodes(), metav1.ListOptions{LabelSelector: p.NodeSelector}
	list, err := nodes.List(p.t.Context(), options)
	harness.Check(p.t, err)
	return gauge(p.t, list.Items, list.ResourceVersion, func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
		from.LabelSelector = p.NodeSelector
		return nodes.Watch(ctx, from)
	}, func(node *corev1.Node) (group string, serves bool) {
		for _, condition := range node.Status.Conditions {
			serves = serves || condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		}
		return "", serves && !node.Spec.Unschedulable
	})
}

// FewestPods is FewestNodes for the Ready pods of whichever workload has had the fewest.
func (p *Pool) FewestPods() func() int {
	pods := p.cluster.Client.CoreV1().Pods(p.Namespace)
	list, err := pods.List(p.t.Context(), metav1.ListOptions{})
	harness.Check(p.t, err)
	return gauge(p.t, list.Items, list.ResourceVersion, pods.Watch, func(pod *corev1.Pod) (group string, serves bool) {
		return pod.Labels[harness.AppLabel], harness.PodReady(pod) && pod.DeletionTimestamp == nil
	})
}

// gauge counts after every event, in the order in which the API server stored them, so it misses no moment.
func gauge[T any, P interface {
	*T
	metav1.Object
	runtime.Object
}](t harness.TB, first []T, version string, open cache.WatchFuncWithContext, judge func(P) (group string, serves bool)) (fewest func() int) {
	var mu sync.Mutex
	serving, least := map[string]map[string]bool{}, math.MaxInt
	see := func(object P, deleted bool) {
		group, serves := judge(object)
		if serving[group] == nil {
			serving[group] = map[string]bool{}
		}
		if delete(serving[group], object.GetName()); serves && !deleted {
			serving[group][object.GetName()] = true
		}
	}
	measure := func() {
		mu.Lock()
		defer mu.Unlock()
		for _, members := range serving {
			least = min(least, len(members))
		}
	}
	for i := range first {
		see(&first[i], false)
	}
	measure()
	watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), version, &cache.ListWatch{WatchFuncWithContext: open})
	harness.Check(t, err)
	t.Cleanup(watcher.Stop)
	go func() {
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(P); ok {
				see(object, event.Type == watch.Deleted)
				measure()
			}
		}
	}()
	return func() int {
		select {
		case <-watcher.Done():
			t.Fatalf("the watch has ended, so a moment may have been missed")
		default:
		}
		mu.Lock()
		defer mu.Unlock()
		return least
	}
}
