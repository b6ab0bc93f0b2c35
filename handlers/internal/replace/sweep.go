package replace

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
)

const (
	// orphanAfter leaves time for a crashed agent's action to be delivered again.
	orphanAfter = 2 * time.Minute
	sweepEvery  = 20 * time.Second
	// sweepPatience is short because drains wait for a sweep's write.
	sweepPatience = 5 * time.Second
)

// Sweeper sees to it that no detached pod outlives its action.
type Sweeper struct {
	api *kube.Client
	log logrus.FieldLogger

	mu    sync.Mutex
	holds map[*hold]bool
}

type hold struct{ action, node string }

// NewSweeper makes no request.
func NewSweeper(api *kube.Client, log logrus.FieldLogger) *Sweeper {
	return &Sweeper{api: api.WithPatience(sweepPatience), log: log, holds: map[*hold]bool{}}
}

// Hold keeps the sweeper off an action's pods and, unless node is "", off that node's, until release.
func (s *Sweeper) Hold(action, node string) (release func()) {
	h := &hold{action, node}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds[h] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.holds, h)
	}
}

// Run sweeps until ctx ends.
func (s *Sweeper) Run(ctx context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	var unheld map[types.UID]time.Time
	for {
		unheld = s.sweep(ctx, unheld, time.Now())
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// sweep takes and returns since when each detached pod has been held by no action.
func (s *Sweeper) sweep(ctx context.Context, before map[types.UID]time.Time, now time.Time) map[types.UID]time.Time {
	pods, err := detachedAnywhere(ctx, s.api)
	if err != nil {
		if ctx.Err() == nil {
			s.log.WithError(err).Warn("Cannot look for abandoned detached pods")
		}
		return before
	}
	unheld := map[types.UID]time.Time{}
	for _, pod := range pods {
		since, known := before[pod.UID]
		if !known {
			since = now
		}
		if s.visit(ctx, pod, now.Sub(since) >= orphanAfter) {
			unheld[pod.UID] = since
		}
	}
	return unheld
}

// visit reports whether the pod is unheld, and gives it back if it is due. It keeps the lock meanwhile: a
// drain that evicted the pod just as its ReplicaSet removed the surplus replacement would leave neither.
func (s *Sweeper) visit(ctx context.Context, pod *plan.Pod, due bool) (unheld bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h := range s.holds {
		if h.action == pod.Detached.Action || h.node == pod.Node {
			return false
		}
	}
	if !due {
		return true
	}
	log := s.log.WithFields(logrus.Fields{"action": pod.Detached.Action, "node": pod.Node, "pod": pod.String()})
	live, err := DetachedOn(ctx, s.api, pod.Node)
	if err == nil {
		err = Reattach(ctx, s.api, slices.DeleteFunc(live, func(other *plan.Pod) bool { return other.UID != pod.UID }))
	}
	if err != nil {
		log.WithError(err).Warn("Cannot give an abandoned pod back to its ReplicaSet")
	} else {
		log.Info("Gave an abandoned pod back to its ReplicaSet")
	}
	return true
}
