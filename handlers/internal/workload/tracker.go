// Package workload follows the controllers whose pods a drain moves: whether their new pods can start, and
// whether those are Ready.
package workload

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/wake"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A controller is read once the drain has waited this long for one of its pods, and then now and again.
const firstRead, readEvery = 3 * time.Second, 15 * time.Second

// Tracker is one action's view of its workloads. It belongs to one goroutine.
type Tracker struct {
	api         *kube.Client
	node        string
	changed     wake.Signal
	unscheduled *Unscheduled
	// stops end what has been started in the background.
	stops     []func()
	following bool

	awaited []*sluicev1.Workload
	watches map[scope]*kube.WatchCache[*corev1.Pod, replica]
	// recoveredBy has the pods with which each workload was last as ready as it has to be.
	recoveredBy map[model.Controller]sets.Set[types.UID]
	stalls      map[model.Controller]plan.Stall
	readAt      map[model.Controller]time.Time

	// mu guards what the background has found.
	mu      sync.Mutex
	pending *kube.WatchCache[*corev1.Pod, pendingPod]
	states  map[model.Controller]state
}

// NewTracker makes no request. Last has the workloads that an earlier attempt waited for. Pods on the node,
// which may be "", do not count. It raises changed whenever Observe has news.
func NewTracker(api *kube.Client, unscheduled *Unscheduled, node string, last []*sluicev1.Workload, changed wake.Signal) *Tracker {
	return &Tracker{
		api: api, node: node, changed: changed, unscheduled: unscheduled, awaited: last,
		watches:     map[scope]*kube.WatchCache[*corev1.Pod, replica]{},
		recoveredBy: map[model.Controller]sets.Set[types.UID]{},
		readAt:      map[model.Controller]time.Time{}, states: map[model.Controller]state{},
	}
}

// Observe says how the controllers stand, and when to ask again if nothing changes. The controllers come
// from plan.Drain.Controllers, or from Short.
func (t *Tracker) Observe(ctx context.Context, controllers map[model.Controller]time.Time, now time.Time) (workloads plan.Workloads, again time.Time) {
	if len(controllers) > 0 {
		t.followUnscheduled(ctx)
	}
	awaited := t.count()
	t.mu.Lock()
	defer t.mu.Unlock()
	stalls := map[model.Controller]plan.Stall{}
	for c, waitsSince := range controllers {
		if waitsSince.IsZero() {
			delete(t.states, c)
		} else {
			again = wake.Earliest(again, t.readIfDue(ctx, c, waitsSince, now))
		}
		if stall := t.stallOf(c); stall.Count > 0 {
			stall.Since = wake.Earliest(t.stalls[c].Since, now)
			stalls[c] = stall
		}
	}
	t.stalls = stalls
	return plan.Workloads{Stalls: stalls, Awaited: awaited}, again
}

// readIfDue returns when the controller is next to be read.
func (t *Tracker) readIfDue(ctx context.Context, c model.Controller, waitsSince, now time.Time) time.Time {
	due := waitsSince.Add(firstRead)
	if last := t.readAt[c]; last.After(waitsSince) {
		due = last.Add(readEvery)
	}
	if now.Before(due) {
		return due
	}
	t.readAt[c] = now
	t.stops = append(t.stops, wake.Go(ctx, func(ctx context.Context) { t.readState(ctx, c) }))
	return now.Add(readEvery)
}

func (t *Tracker) readState(ctx context.Context, c model.Controller) {
	// If this fails, the action only goes on waiting, and says less about why.
	if found, err := read(ctx, t.api.WithoutRetries(), c); err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.states[c] = found
		t.changed.Raise()
	}
}

// Stop ends every watch and read.
func (t *Tracker) Stop() {
	for _, stop := range slices.Backward(t.stops) {
		stop()
	}
}
