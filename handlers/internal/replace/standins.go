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
	"github.com/sluice/sluice/handlers/internal/record"
)

// recountEvery is how often a Deployment that owes a replacement is checked for having shrunk or gone. It
// is also checked whenever it loses a pod.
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
	// want is how many have to be available, and count how many there were at the last look.
	want, count int
	recountAt   time.Time
	reminder    *time.Timer
	// seenReady is when each was first seen Ready. A kubelet's clock is another machine's, and in whole seconds.
	seenReady map[standIn]time.Time
}

// standIn is a pod of the same Deployment that is not on the node.
type standIn struct {
	uid        types.UID
	readySince time.Time
	// waitsFor says why it is not Ready.
	waitsFor string
}

// NewStandIns makes no request. It calls changed whenever Observe has news.
func NewStandIns(api *kube.Client, changed func()) *StandIns {
	return &StandIns{api: api.WithPatience(time.Second), changed: changed, watches: map[types.UID]*watch{}}
}

// Observe keeps one watch for each detached pod, and tells how its replacement stands.
func (s *StandIns) Observe(ctx context.Context, pods []*plan.Pod, tell func(*plan.Pod, plan.StandIn)) {
	needed := map[types.UID]bool{}
	for _, pod := range pods {
		if pod.Detached != nil && !pod.Terminating() {
			needed[pod.UID] = true
			tell(pod, s.look(ctx, pod))
		}
	}
	for uid, w := range s.watches {
		if !needed[uid] {
			w.stop()
			delete(s.watches, uid)
		}
	}
}

func (s *StandIns) look(ctx context.Context, pod *plan.Pod) plan.StandIn {
	r, w := pod.Detached, s.watches[pod.UID]
	if w == nil {
		w = &watch{
			Mirror: kube.NewMirror(s.api.Pods(pod.Namespace, r.Selector), elsewhere(pod), s.changed),
			want:   max(r.Want, 1), recountAt: time.Now().Add(recountEvery), reminder: time.AfterFunc(recountEvery, s.changed),
		}
		w.Follow(ctx)
		s.watches[pod.UID] = w
	}
	pods := w.Items()
	if !time.Now().Before(w.recountAt) || len(pods) < w.count || w.want == 0 && len(pods) > w.count {
		if workload, err := readWorkload(ctx, s.api, pod.Namespace, r); err == nil {
			w.want = min(max(r.Want, 1), workload.wanted())
		}
		w.recountAt = time.Now().Add(recountEvery)
		w.reminder.Reset(recountEvery)
	}
	w.count = len(pods)
	switch err := w.Trouble(); {
	case w.want == 0:
		return plan.StandIn{Unwanted: true}
	case err != nil:
		return plan.StandIn{Why: err.Error()}
	default:
		return w.judge(pods, r, time.Now())
	}
}

// judge says from when enough pods are available, or why they are not.
func (w *watch) judge(pods []standIn, r *record.Detached, now time.Time) plan.StandIn {
	var (
		available []time.Time
		why       string
	)
	seenReady := map[standIn]time.Time{}
	for _, pod := range pods {
		if pod.readySince.IsZero() {
			why = max(why, pod.waitsFor) // Any one, but always the same.
			continue
		}
		seenReady[pod] = cmp.Or(w.seenReady[pod], now)
		available = append(available, slices.MaxFunc([]time.Time{seenReady[pod], availableAt(pod.readySince, r)}, time.Time.Compare))
	}
	w.seenReady = seenReady
	if len(available) < w.want {
		return plan.StandIn{Why: cmp.Or(why, "none has been created yet")}
	}
	slices.SortFunc(available, time.Time.Compare)
	if from := available[w.want-1]; from.After(now) {
		return plan.StandIn{Available: from, Why: "it has yet to stay Ready for minReadySeconds"}
	}
	return plan.StandIn{Available: available[w.want-1]}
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

func elsewhere(old *plan.Pod) kube.Digest[*corev1.Pod, standIn] {
	return func(pod *corev1.Pod) (standIn, bool) {
		s := standIn{uid: pod.UID, readySince: readySince(pod), waitsFor: pod.Name + " is not Ready"}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				s.waitsFor = pod.Name + " has no node: " + condition.Message
			}
		}
		return s, isReplica(pod, old.Detached) && pod.Spec.NodeName != old.Node
	}
}
