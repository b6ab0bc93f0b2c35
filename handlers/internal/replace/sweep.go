package replace

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/clock"
)

const (
	heartbeatEvery = 20 * time.Second
	// orphanAfter leaves time for a crashed agent's action to be delivered again.
	orphanAfter = 2 * time.Minute
	// unrenewedOrphanAfter takes its place for a drain of the first release, which has no heartbeat.
	unrenewedOrphanAfter = time.Hour
	sweepEvery           = 20 * time.Second
	// sweepTimeout is short because an action on the pod's node waits for the sweeper.
	sweepTimeout = 5 * time.Second
)

// KeepRecordFresh renews the heartbeat in the record of a node that the action drains, until stop. That keeps
// the sweeper of an agent in another process off the drain's detached pods.
func KeepRecordFresh(ctx context.Context, api *kube.Client, node *corev1.Node, action string) (stop func()) {
	return wake.Go(ctx, func(ctx context.Context) {
		for clock.Sleep(ctx, heartbeatEvery) == nil {
			// The drain itself reports whatever is wrong with the node.
			node, _ = api.EditNode(ctx, node, func(node *corev1.Node) error {
				r := record.OfNode(node)
				if r.StageOf(action) != record.Draining || r.TooNew() {
					return nil
				}
				r.Heartbeat = time.Now()
				return r.WriteTo(node)
			})
		}
	})
}

// Sweeper gives back the detached pods that no drain is seeing to: those of a drain that has died, and
// those that had to stay detached when their drain ended.
type Sweeper struct {
	api *kube.Client
	log logrus.FieldLogger

	mu    sync.Mutex
	holds map[*hold]bool
	// visiting is the pod that is being given back, if any. visited is signalled when that is over.
	visiting *model.Pod
	visited  *sync.Cond
}

type hold struct{ action, node string }

func (h *hold) covers(pod *model.Pod) bool {
	return pod != nil && (h.action == pod.Detached.Action || h.node == pod.Node)
}

// orphan is what the sweeper remembers of a pod that no action of this agent holds.
type orphan struct {
	// heartbeat is from its node's record, and has not changed since.
	heartbeat, since time.Time
	warned           string
}

// NewSweeper makes no request.
func NewSweeper(api *kube.Client, log logrus.FieldLogger) *Sweeper {
	s := &Sweeper{api: api.WithRetryTimeout(sweepTimeout), log: log, holds: map[*hold]bool{}}
	s.visited = sync.NewCond(&s.mu)
	return s
}

// Hold keeps the sweeper off an action's pods and, unless node is "", off that node's, until release. It
// waits for a pod that is being given back: a drain that evicted it just as its ReplicaSet removed the
// replacement would leave neither.
func (s *Sweeper) Hold(action, node string) (release func()) {
	h := &hold{action, node}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds[h] = true
	for h.covers(s.visiting) {
		s.visited.Wait()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.holds, h)
	}
}

// claim fails if an action holds the pod.
func (s *Sweeper) claim(pod *model.Pod) (release func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h := range s.holds {
		if h.covers(pod) {
			return nil, false
		}
	}
	s.visiting = pod
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.visiting = nil
		s.visited.Broadcast()
	}, true
}

// Run sweeps until ctx ends.
func (s *Sweeper) Run(ctx context.Context) {
	ticks := time.Tick(sweepEvery)
	var orphans map[types.UID]*orphan
	for {
		orphans = s.sweep(ctx, orphans, time.Now())
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// sweep takes the orphans of the last sweep, and returns those of this one.
func (s *Sweeper) sweep(ctx context.Context, before map[types.UID]*orphan, now time.Time) map[types.UID]*orphan {
	pods, err := kube.List(ctx, s.api, s.api.Pods(corev1.NamespaceAll, record.DetachedLabel).Cached(), onlyDetached)
	if err != nil {
		if ctx.Err() == nil {
			s.log.WithError(err).Warn("Cannot look for abandoned detached pods")
		}
		return before
	}
	orphans := map[types.UID]*orphan{}
	for _, pod := range pods {
		release, ok := s.claim(pod)
		if !ok {
			continue
		}
		if orphans[pod.UID] = before[pod.UID]; orphans[pod.UID] == nil {
			orphans[pod.UID] = &orphan{since: now}
		}
		s.visit(ctx, pod, orphans[pod.UID], now)
		release()
	}
	return orphans
}

// visit gives the pod back if its time has come, and warns once of each reason why it cannot.
func (s *Sweeper) visit(ctx context.Context, pod *model.Pod, o *orphan, now time.Time) {
	var warnings []string
	due, err := s.due(ctx, pod, o, now)
	if due {
		warnings, err = GiveBack(ctx, s.api, pod)
	}
	if err != nil {
		warnings = []string{fmt.Sprintf("%s: cannot be given back to its ReplicaSet, and stays detached: %v", pod, err)}
	}
	log := s.log.WithFields(logrus.Fields{"action": pod.Detached.Action, "node": pod.Node, "pod": pod.String()})
	switch warning := strings.Join(warnings, ""); {
	case ctx.Err() != nil:
	case warning == "" && due:
		log.Info("Gave a detached pod back to its ReplicaSet")
	case warning != "" && warning != o.warned:
		o.warned = warning
		log.WithField("detail", warning).Warn("A pod stays detached from its ReplicaSet")
		events := s.api.Events(log, pod.Detached.Action, "")
		events.OnPod(ctx, pod, "StillDetached", warning)
		events.Flush()
	}
}

// due reports whether the pod's node shows no drain that may still be alive, such as one in another process.
func (s *Sweeper) due(ctx context.Context, pod *model.Pod, o *orphan, now time.Time) (bool, error) {
	node, err := s.api.Node(ctx, pod.Node)
	if node == nil {
		return false, err // Kubernetes is about to collect the pod, and its replacement is all that there is.
	}
	r := record.OfNode(node)
	if !r.Heartbeat.Equal(o.heartbeat) {
		o.heartbeat, o.since = r.Heartbeat, now
	}
	switch {
	case r.TooNew():
		return false, &record.TooNewError{Key: record.NodeKey, Object: "its node"}
	case !r.Draining:
		o.since = now
		return true, nil
	case r.Heartbeat.IsZero():
		return now.Sub(o.since) >= unrenewedOrphanAfter, nil
	default:
		return now.Sub(o.since) >= orphanAfter, nil
	}
}
