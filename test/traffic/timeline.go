//go:build linux && realnodes

package traffic

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/sluice/sluice/test/harness"
)

// Event is a step of a move. One from the API has the time at which a watch
// delivered it, which is about when kube-proxy and the kubelet heard of it too.
type Event struct {
	Time time.Time
	What string
}

type timeline struct {
	old      *corev1.Pod
	cancel   context.CancelFunc
	watchers sync.WaitGroup

	mu     sync.Mutex
	events []Event
}

func (w *WebServer) watch(t harness.TB, old *corev1.Pod) *timeline {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	l := &timeline{old: old, cancel: cancel}
	pods, err := w.sluice.Client.CoreV1().Pods(old.Namespace).Watch(ctx, metav1.ListOptions{})
	harness.Check(t, err)
	endpoints, err := w.sluice.Client.DiscoveryV1().EndpointSlices(old.Namespace).Watch(ctx, metav1.ListOptions{})
	harness.Check(t, err)
	for _, changes := range []watch.Interface{pods, endpoints} {
		l.watchers.Go(func() {
			for change := range changes.ResultChan() {
				switch object := change.Object.(type) {
				case *corev1.Pod:
					l.notePod(object)
				case *discoveryv1.EndpointSlice:
					l.noteEndpoints(object)
				}
			}
		})
	}
	return l
}

func (l *timeline) notePod(pod *corev1.Pod) {
	isOld := pod.UID == l.old.UID
	for what, happened := range map[string]bool{
		"the old pod was detached from its ReplicaSet": isOld && pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == "",
		"the old pod lost the Service's label":         isOld && pod.Labels[harness.AppLabel] == "",
		"the old pod was told to stop":                 isOld && pod.DeletionTimestamp != nil,
		"the replacement was created":                  !isOld,
		"the replacement turned Ready":                 !isOld && harness.PodReady(pod),
	} {
		if happened {
			l.add(time.Now(), what)
		}
	}
}

func (l *timeline) noteEndpoints(slice *discoveryv1.EndpointSlice) {
	var states []string
	for _, endpoint := range slice.Endpoints {
		pod, state := "replacement", "not ready"
		if endpoint.TargetRef.UID == l.old.UID {
			pod = "old pod"
		}
		if *endpoint.Conditions.Terminating {
			state = "terminating"
		} else if *endpoint.Conditions.Ready {
			state = "ready"
		}
		states = append(states, pod+" "+state)
	}
	slices.Sort(states)
	l.add(time.Now(), fmt.Sprintf("EndpointSlice: [%s]", strings.Join(states, ", ")))
}

// add keeps only the first time that a thing happened.
func (l *timeline) add(at time.Time, what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.ContainsFunc(l.events, func(e Event) bool { return e.What == what }) {
		l.events = append(l.events, Event{at, what})
	}
}

func (l *timeline) stop() []Event {
	l.cancel()
	l.watchers.Wait()
	return l.events
}
