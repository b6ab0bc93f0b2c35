package replace

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
)

// StandIns watches the replacements of a node's detached pods. It looks at the pods themselves: just after
// a detach, the ReplicaSet's status still counts the old pod as available.
type StandIns struct {
	api     *kube.Client
	changed func()
	watches map[types.UID]*kube.Mirror[*corev1.Pod, standIn]
}

// standIn is a pod of the same Deployment that is not on the node.
type standIn struct {
	readySince time.Time
	// waitsFor says why it is not Ready.
	waitsFor string
}

// NewStandIns makes no request. It calls changed whenever Observe has news.
func NewStandIns(api *kube.Client, changed func()) *StandIns {
	return &StandIns{api: api, changed: changed, watches: map[types.UID]*kube.Mirror[*corev1.Pod, standIn]{}}
}

// Observe keeps one watch for each detached pod, and tells from when its replacement is available.
func (s *StandIns) Observe(ctx context.Context, pods []*plan.Pod, tell func(pod *plan.Pod, from time.Time, why string)) {
	needed := map[types.UID]bool{}
	for _, pod := range pods {
		if pod.Detached == nil || pod.Terminating() {
			continue
		}
		needed[pod.UID] = true
		if s.watches[pod.UID] == nil {
			s.watches[pod.UID] = kube.NewMirror(s.api.Pods(pod.Namespace, pod.Detached.Selector), elsewhere(pod.Node), s.changed)
			s.watches[pod.UID].Follow(ctx)
		}
		from, why := available(s.watches[pod.UID].Items(), pod.Detached.Want)
		if !from.IsZero() && pod.Detached.MinReadySeconds > 0 {
			from = from.Add(time.Duration(pod.Detached.MinReadySeconds) * time.Second)
		} else if !from.IsZero() {
			from = time.Now() // Ready is enough, whatever the kubelet's clock says.
		}
		tell(pod, from, why)
	}
	for uid, watch := range s.watches {
		if !needed[uid] {
			watch.Stop()
			delete(s.watches, uid)
		}
	}
}

// Stop ends every watch.
func (s *StandIns) Stop() {
	for _, watch := range s.watches {
		watch.Stop()
	}
}

// available returns since when want pods have been Ready, or why they are not.
func available(pods []standIn, want int) (since time.Time, why string) {
	var ready []time.Time
	for _, pod := range pods {
		if pod.readySince.IsZero() {
			why = max(why, pod.waitsFor) // Any one, but always the same.
		} else {
			ready = append(ready, pod.readySince)
		}
	}
	if len(ready) < max(want, 1) {
		return time.Time{}, cmp.Or(why, "none has been created yet")
	}
	slices.SortFunc(ready, time.Time.Compare)
	return ready[max(want, 1)-1], "it has yet to stay Ready for minReadySeconds"
}

func elsewhere(node string) kube.Digest[*corev1.Pod, standIn] {
	return func(pod *corev1.Pod) (standIn, bool) {
		s := standIn{readySince: readySince(pod), waitsFor: pod.Name + " is not Ready"}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				s.waitsFor = pod.Name + " has no node: " + condition.Message
			}
		}
		return s, pod.Spec.NodeName != node && pod.DeletionTimestamp == nil
	}
}

// readySince is zero unless the pod is serving and not on its way out.
func readySince(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
			return cmp.Or(condition.LastTransitionTime.Time, pod.CreationTimestamp.Time)
		}
	}
	return time.Time{}
}
