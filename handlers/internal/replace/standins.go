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

// recountEvery is how often a Deployment that owes a replacement is checked for having shrunk or gone.
const recountEvery = 5 * time.Second

// StandIns watches the replacements of a node's detached pods. It looks at the pods themselves: just after
// a detach, the ReplicaSet's status still counts the old pod as available.
type StandIns struct {
	api     *kube.Client
	changed func()
	watches map[types.UID]*watch
}

// watch follows the replicas of one detached pod's Deployment.
type watch struct {
	*kube.Mirror[*corev1.Pod, standIn]
	want      int
	recountAt time.Time
	reminder  *time.Timer
}

// standIn is a pod of the same Deployment that is not on the node.
type standIn struct {
	readySince time.Time
	// waitsFor says why it is not Ready.
	waitsFor string
}

// NewStandIns makes no request. It calls changed whenever Observe has news.
func NewStandIns(api *kube.Client, changed func()) *StandIns {
	return &StandIns{api: api.WithPatience(time.Second), changed: changed, watches: map[types.UID]*watch{}}
}

// Observe keeps one watch for each detached pod, and tells from when its replacement is available.
func (s *StandIns) Observe(ctx context.Context, pods []*plan.Pod, tell func(pod *plan.Pod, from time.Time, why string)) {
	needed := map[types.UID]bool{}
	for _, pod := range pods {
		if pod.Detached != nil && !pod.Terminating() {
			needed[pod.UID] = true
			from, why := s.look(ctx, pod)
			tell(pod, from, why)
		}
	}
	for uid, w := range s.watches {
		if !needed[uid] {
			w.stop()
			delete(s.watches, uid)
		}
	}
}

func (s *StandIns) look(ctx context.Context, pod *plan.Pod) (from time.Time, why string) {
	r, w := pod.Detached, s.watches[pod.UID]
	if w == nil {
		w = &watch{
			Mirror: kube.NewMirror(s.api.Pods(pod.Namespace, r.Selector), elsewhere(pod), s.changed),
			want:   max(r.Want, 1), recountAt: time.Now().Add(recountEvery), reminder: time.AfterFunc(recountEvery, s.changed),
		}
		w.Follow(ctx)
		s.watches[pod.UID] = w
	}
	if !time.Now().Before(w.recountAt) {
		if most, err := s.wanted(ctx, pod); err == nil {
			w.want = min(max(r.Want, 1), most)
		}
		w.recountAt = time.Now().Add(recountEvery)
		w.reminder.Reset(recountEvery)
	}
	if w.want == 0 {
		return time.Now(), ""
	}
	from, why = available(w.Items(), w.want)
	switch {
	case from.IsZero():
		return from, why
	case r.MinReadySeconds == 0:
		return time.Now(), "" // Ready is enough, whatever the kubelet's clock says.
	default:
		return from.Add(time.Duration(r.MinReadySeconds) * time.Second), why
	}
}

// wanted is how many replicas the pod's workload still asks for.
func (s *StandIns) wanted(ctx context.Context, pod *plan.Pod) (int, error) {
	deployment, err := s.api.Deployment(ctx, pod.Namespace, deploymentName(pod.Detached))
	if deployment != nil {
		return replicas(deployment.Spec.Replicas), nil
	}
	if err != nil {
		return 0, err
	}
	set, err := s.api.ReplicaSet(ctx, pod.Namespace, pod.Detached.ReplicaSet)
	if set != nil {
		return replicas(set.Spec.Replicas), nil
	}
	return 0, err
}

// Stop ends every watch.
func (s *StandIns) Stop() {
	for _, w := range s.watches {
		w.stop()
	}
}

func (w *watch) stop() {
	w.reminder.Stop()
	w.Stop()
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
	if len(ready) < want {
		return time.Time{}, cmp.Or(why, "none has been created yet")
	}
	slices.SortFunc(ready, time.Time.Compare)
	return ready[want-1], "it has yet to stay Ready for minReadySeconds"
}

func elsewhere(old *plan.Pod) kube.Digest[*corev1.Pod, standIn] {
	return func(pod *corev1.Pod) (standIn, bool) {
		s := standIn{readySince: readySince(pod), waitsFor: pod.Name + " is not Ready"}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				s.waitsFor = pod.Name + " has no node: " + condition.Message
			}
		}
		return s, isReplica(pod, old.Detached) && pod.Spec.NodeName != old.Node && pod.DeletionTimestamp == nil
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
