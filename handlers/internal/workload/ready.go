package workload

import (
	"context"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const readsAtOnce = 8

// replica is a pod on another node that nobody is removing.
type replica struct {
	controller model.Controller
	uid        types.UID
	ready      bool
}

// scope is the pods that one watch follows. A controller whose selector cannot be read needs its whole namespace.
type scope struct{ namespace, selector string }

func scopeOf(w *sluicev1.Workload) scope { return scope{w.GetNamespace(), w.GetSelector()} }

// Await adds the controllers of pods that are about to be moved to those that are waited for, and reports
// whether any was new, or needs more Ready pods than before. That has to be in a stored status before one of
// its pods goes: another attempt could not tell it from the node.
func (t *Tracker) Await(ctx context.Context, api *kube.Client, pods []*model.Pod) (news bool, err error) {
	readyHere := map[model.Controller]int32{}
	for _, pod := range pods {
		if c := pod.Controller(); c.Kind != "" && !pod.RunsOnce {
			readyHere[c] += servingCount(pod)
		}
	}
	for i, w := range t.awaited {
		c := plan.ControllerOf(w)
		here, stays := readyHere[c]
		if !stays {
			continue
		}
		delete(readyHere, c)
		// Another drain's replacement may have turned Ready since, and must not pass for this one's.
		if wanted := t.capped(w, here+t.readyElsewhere(w)); wanted > w.GetReadyWanted() {
			delete(t.recoveredBy, c)
			raised := proto.CloneOf(w)
			raised.ReadyWanted = wanted
			t.awaited, news = slices.Concat(t.awaited[:i], []*sluicev1.Workload{raised}, t.awaited[i+1:]), true
		}
	}
	var added []*sluicev1.Workload
	group := newGroup()
	for c, ready := range readyHere {
		w := &sluicev1.Workload{Namespace: c.Namespace, Kind: c.Kind, Name: c.Name, ReadyWanted: ready}
		added = append(added, w)
		group.Go(func() error {
			// Without the selector, the wait costs more and does not notice a scale-down.
			found, _ := read(ctx, api.WithoutRetries(), c)
			w.Selector = found.selector
			return nil
		})
	}
	_ = group.Wait()
	if err := t.watch(ctx, api, slices.Concat(t.awaited, added)); err != nil {
		return false, err
	}
	for _, w := range added {
		w.ReadyWanted += t.readyElsewhere(w)
	}
	slices.SortFunc(added, func(a, b *sluicev1.Workload) int {
		return strings.Compare(plan.ControllerOf(a).String(), plan.ControllerOf(b).String())
	})
	t.awaited = slices.Concat(t.awaited, added)
	return news || len(added) > 0, nil
}

func newGroup() *errgroup.Group {
	var group errgroup.Group
	group.SetLimit(readsAtOnce)
	return &group
}

// servingCount is 1 for a pod that is Ready and not terminating. It is 0 for a detached pod, whose replacement is counted in its place.
func servingCount(pod *model.Pod) int32 {
	if pod.Ready && !pod.Terminating() && !pod.Finished && pod.Detached == nil {
		return 1
	}
	return 0
}

// watch makes sure that each workload's pods are followed.
func (t *Tracker) watch(ctx context.Context, api *kube.Client, workloads []*sluicev1.Workload) error {
	// The drained node's pods never count. This watch could still show one as Ready after it has gone.
	elsewhere := func(whole *corev1.Pod) (replica, bool) {
		pod, _ := model.NewPod(whole)
		return replica{pod.Controller(), pod.UID, servingCount(pod) > 0}, pod.Node != t.node && !pod.Terminating() && pod.Detached == nil
	}
	group := newGroup()
	for _, w := range workloads {
		if s := scopeOf(w); t.watches[s] == nil {
			cache := kube.NewWatchCache(t.api.Pods(s.namespace, s.selector), elsewhere, t.changed.Raise)
			t.watches[s], t.stops = cache, append(t.stops, cache.Stop)
			group.Go(func() error {
				defer cache.Follow(ctx)
				return cache.List(ctx, api)
			})
		}
	}
	return group.Wait()
}

// replicas yields the workload's pods on other nodes.
func (t *Tracker) replicas(w *sluicev1.Workload) iter.Seq[replica] {
	return func(yield func(replica) bool) {
		cache, controller := t.watches[scopeOf(w)], plan.ControllerOf(w)
		if cache == nil {
			return
		}
		for _, r := range cache.Items() {
			if r.controller == controller && !yield(r) {
				return
			}
		}
	}
}

func (t *Tracker) readyElsewhere(w *sluicev1.Workload) (count int32) {
	for r := range t.replicas(w) {
		if r.ready {
			count++
		}
	}
	return count
}

// recovered counts a workload's Ready pods. Once they have been enough, one that fails counts against it again, but
// not one that is removed: that is for its own drain to wait for, or drains that share workloads would all end together.
func (t *Tracker) recovered(w *sluicev1.Workload, wanted int32) int32 {
	c := plan.ControllerOf(w)
	ready, unready := sets.New[types.UID](), sets.New[types.UID]()
	for r := range t.replicas(w) {
		if r.ready {
			ready.Insert(r.uid)
		} else {
			unready.Insert(r.uid)
		}
	}
	if ready.Len() >= int(wanted) {
		t.recoveredBy[c] = ready
	}
	return int32(max(ready.Len(), min(t.recoveredBy[c].Difference(unready).Len(), int(wanted))))
}

// capped limits a number of Ready pods to the replicas that the controller was last seen to want.
func (t *Tracker) capped(w *sluicev1.Workload, ready int32) int32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A controller that was not there to begin with only looks like one of the kinds that can be read.
	if s := t.states[plan.ControllerOf(w)]; s.known && w.GetSelector() != "" {
		return min(ready, s.replicas)
	}
	return ready
}

// count brings the awaited workloads up to date. It changes none that a status may hold.
func (t *Tracker) count() []*sluicev1.Workload {
	t.awaited = slices.Clone(t.awaited)
	for i, w := range t.awaited {
		wanted := t.capped(w, w.GetReadyWanted())
		ready := t.recovered(w, wanted)
		if ready != w.GetReady() || wanted != w.GetReadyWanted() {
			t.awaited[i] = proto.CloneOf(w)
			t.awaited[i].Ready, t.awaited[i].ReadyWanted = ready, wanted
		}
	}
	return t.awaited
}
