package replace

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/wake"
)

// recountEvery is how often a Deployment that owes a replacement is checked for having shrunk or gone. It
// is also checked whenever it loses a pod.
const recountEvery = 5 * time.Second

// Replacements watches the replacements of a node's detached pods. It looks at the pods themselves: just after
// a detach, the ReplicaSet's status still counts the old pod as available.
type Replacements struct {
	api     *kube.Client
	changed func()
	watches map[types.UID]*watch
}

// watch follows the replicas of one detached pod's Deployment.
type watch struct {
	*kube.WatchCache[*corev1.Pod, candidate]
	// want is how many have to be available. It is recounted in the background, since a drain with a
	// hundred detached pods must not stand still for as many requests.
	want    atomic.Int32
	recount wake.Signal
	// satisfied is set while that many are Ready, and count is how many pods there were at the last look.
	satisfied atomic.Bool
	count     int
	stop      func()
	// seenReady is when each was first seen Ready. A kubelet's clock is another machine's, and in whole seconds.
	seenReady map[candidate]time.Time
}

// candidate is a pod of the same Deployment that is not on the node.
type candidate struct {
	uid        types.UID
	readySince time.Time
	// waitsFor says why it is not Ready.
	waitsFor string
}

// NewReplacements makes no request. It calls changed whenever Observe has news.
func NewReplacements(api *kube.Client, changed func()) *Replacements {
	return &Replacements{api: api.WithRetryTimeout(recountEvery), changed: changed, watches: map[types.UID]*watch{}}
}

// Observe keeps one watch for each detached pod, and tells how its replacement stands.
func (s *Replacements) Observe(ctx context.Context, pods []*model.Pod, tell func(*model.Pod, plan.Replacement)) {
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

func (s *Replacements) look(ctx context.Context, pod *model.Pod) plan.Replacement {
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
	switch err := w.Err(); {
	case want == 0:
		w.satisfied.Store(false)
		return plan.Replacement{Unwanted: true}
	case err != nil:
		return plan.Replacement{Why: err.Error()}
	default:
		return w.judge(pods, want, pod.Detached, time.Now())
	}
}

func (s *Replacements) start(ctx context.Context, pod *model.Pod) *watch {
	r := pod.Detached
	w := &watch{WatchCache: kube.NewWatchCache(s.api.Pods(pod.Namespace, r.Selector), elsewhere(pod), s.changed), recount: wake.New()}
	w.want.Store(int32(max(r.Want, 1)))
	w.Follow(ctx)
	stopRecounting := wake.Go(ctx, func(ctx context.Context) {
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
		stopRecounting()
		w.Stop()
	}
	return w
}

// judge says from when enough pods are available, or why they are not.
func (w *watch) judge(pods []candidate, want int, r *record.Detached, now time.Time) plan.Replacement {
	var (
		available []time.Time
		why       string
	)
	seenReady := map[candidate]time.Time{}
	for _, pod := range pods {
		if pod.readySince.IsZero() {
			why = max(why, pod.waitsFor) // Any one, but always the same.
			continue
		}
		seenReady[pod] = cmp.Or(w.seenReady[pod], now)
		available = append(available, slices.MaxFunc([]time.Time{seenReady[pod], availableAt(pod.readySince, r)}, time.Time.Compare))
	}
	w.seenReady = seenReady
	w.satisfied.Store(len(available) >= want)
	if len(available) < want {
		return plan.Replacement{Why: cmp.Or(why, "none has been created yet")}
	}
	slices.SortFunc(available, time.Time.Compare)
	if from := available[want-1]; from.After(now) {
		return plan.Replacement{Available: from, Why: "it has yet to stay Ready for minReadySeconds"}
	}
	return plan.Replacement{Available: available[want-1]}
}

// Stop ends every watch.
func (s *Replacements) Stop() {
	for _, w := range s.watches {
		w.stop()
	}
}

func elsewhere(old *model.Pod) kube.Digest[*corev1.Pod, candidate] {
	return func(pod *corev1.Pod) (candidate, bool) {
		s := candidate{uid: pod.UID, readySince: readySince(pod), waitsFor: pod.Name + " is not Ready"}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				s.waitsFor = pod.Name + " has no node: " + condition.Message
			}
		}
		return s, isReplica(pod, old.Detached) && pod.Spec.NodeName != old.Node
	}
}
