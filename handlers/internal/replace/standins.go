package replace

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/wake"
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
	// want is how many have to be available. It is recounted in the background, since a drain with a
	// hundred detached pods must not stand still for as many requests.
	want    atomic.Int32
	recount wake.Signal
	// satisfied is set while that many are Ready, and count is how many pods there were at the last look.
	satisfied atomic.Bool
	count     int
	stop      func()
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
	return &StandIns{api: api.WithPatience(recountEvery), changed: changed, watches: map[types.UID]*watch{}}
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
	w := s.watches[pod.UID]
	if w == nil {
		w = s.start(ctx, pod)
		s.watches[pod.UID] = w
	}
	pods, want := w.Items(), int(w.want.Load())
	if len(pods) < w.count || want == 0 && len(pods) > w.count {
		w.recount.Raise()
	}
	w.count = len(pods)
	switch err := w.Trouble(); {
	case want == 0:
		w.satisfied.Store(false)
		return plan.StandIn{Unwanted: true}
	case err != nil:
		return plan.StandIn{Why: err.Error()}
	default:
		return w.judge(pods, want, pod.Detached, time.Now())
	}
}

func (s *StandIns) start(ctx context.Context, pod *plan.Pod) *watch {
	r := pod.Detached
	w := &watch{Mirror: kube.NewMirror(s.api.Pods(pod.Namespace, r.Selector), elsewhere(pod), s.changed), recount: wake.New()}
	w.want.Store(int32(max(r.Want, 1)))
	w.Follow(ctx)
	ctx, cancel := context.WithCancel(ctx)
	var recounting sync.WaitGroup
	recounting.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.recount:
			case <-time.After(recountEvery):
				if w.satisfied.Load() {
					continue
				}
			}
			if workload, err := readWorkload(ctx, s.api, pod.Namespace, r); err == nil {
				w.want.Store(int32(min(max(r.Want, 1), workload.wanted())))
				s.changed()
			}
		}
	})
	w.stop = func() {
		cancel()
		w.Stop()
		recounting.Wait()
	}
	return w
}

// judge says from when enough pods are available, or why they are not.
func (w *watch) judge(pods []standIn, want int, r *record.Detached, now time.Time) plan.StandIn {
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
	if w.satisfied.Store(len(available) >= want); len(available) < want {
		return plan.StandIn{Why: cmp.Or(why, "none has been created yet")}
	}
	slices.SortFunc(available, time.Time.Compare)
	if from := available[want-1]; from.After(now) {
		return plan.StandIn{Available: from, Why: "it has yet to stay Ready for minReadySeconds"}
	}
	return plan.StandIn{Available: available[want-1]}
}

// Stop ends every watch.
func (s *StandIns) Stop() {
	for _, w := range s.watches {
		w.stop()
	}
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
