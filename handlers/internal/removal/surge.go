package removal

import (
	"iter"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/replace"
)

// surge is a detached pod that waits until its Deployment has enough Ready pods on other nodes. It keeps its
// place on its node and in its quotas meanwhile.
type surge struct {
	pod *placement.Pod
	// sets are the Deployment's ReplicaSets.
	sets     []types.UID
	want     int
	minReady time.Duration
	// told is what the drain last heard, and nil until the world has settled once.
	told *plan.Replacement
}

func (w *world) Ask(step plan.Step) (plan.Answer, error) {
	pod := w.residents[step.Pod.UID]
	switch {
	case pod == nil:
		return plan.Answer{}, nil
	case step.Op == plan.Examine:
		return w.examine(step), nil
	case step.Op == plan.Locate:
		return plan.Answer{Obstacle: w.cluster.Locate(pod)}, nil
	}
	objects, err := w.View.Workloads(w.ctx, w.API, w.storage)
	if err != nil {
		return plan.Answer{}, err
	}
	if step.Op == plan.Disconnect {
		remove, obstacle, err := replace.EvaluateServices(w.ctx, objects, w.networkPolicies(), step)
		return plan.Answer{Disconnected: len(remove) > 0, Obstacle: obstacle}, err
	}
	s := &surge{}
	deployment, obstacle, err := replace.Decide(w.ctx, objects, step, func(deployment *appsv1.Deployment, set *appsv1.ReplicaSet) (spared bool, _ error) {
		if s.sets = objects.SetsOf(deployment.UID); len(s.sets) == 0 {
			s.sets = []types.UID{set.UID}
		}
		for sibling := range w.readyElsewhere(s, pod.Node) {
			if _, stays := w.cluster.NodeOf(sibling); stays {
				return true, nil
			}
		}
		return false, nil
	})
	if deployment == nil {
		return plan.Answer{Obstacle: obstacle}, err
	}
	s.want, s.minReady = 1, time.Duration(deployment.Spec.MinReadySeconds)*time.Second
	for range w.readyElsewhere(s, pod.Node) {
		s.want++
	}
	// Drains that detach at the same moment may each count the other's pod.
	for _, other := range w.surges {
		if other.told == nil && other.pod.Ready && slices.Contains(s.sets, other.pod.Owner.UID) && (w.chance.Rand == nil || w.chance.Rand.IntN(2) == 0) {
			s.want++
		}
	}
	s.want = min(s.want, int(ptr.Deref(deployment.Spec.Replicas, 1)))
	w.replace(pod, pod.Node).ready = true
	s.pod = w.cluster.Change(pod, detachedCopy(pod.Pod.Pod))
	w.residents[pod.UID], w.surges, w.changed = s.pod, append(w.surges, s), true
	return plan.Answer{Detached: true}, nil
}

// resumeSurge takes on a pod that an earlier drain has detached. Its replacement may exist already.
func (w *world) resumeSurge(pod *placement.Pod) {
	s := &surge{pod: pod, sets: []types.UID{pod.Owner.UID}, want: max(pod.Detached.Want, 1)}
	w.surges, w.changed = append(w.surges, s), true
	attached := 0
	for _, sibling := range slices.Collect(w.cluster.Replicas(pod.Owner.UID)) {
		if sibling.Detached != nil || sibling.Node == pod.Node || sibling.Terminating() {
			continue
		}
		attached++
		if sibling.Pending {
			started := *sibling.Pod.Pod
			started.Ready, started.Pending = true, false
			if changed := w.cluster.Change(sibling, &started); w.isLeaving[sibling.Node] {
				w.residents[sibling.UID] = changed
			}
			w.recount(&started, +1)
		}
	}
	if attached < s.want {
		w.replace(pod, pod.Node).ready = true
	}
}

func (w *world) readyElsewhere(s *surge, node string) iter.Seq[*placement.Pod] {
	return func(yield func(*placement.Pod) bool) {
		for _, set := range s.sets {
			for pod := range w.cluster.Replicas(set) {
				if pod.Ready && pod.Detached == nil && pod.Node != node && !w.cluster.Stopping(pod) && !yield(pod) {
					return
				}
			}
		}
	}
}

// followSurges tells the drains of replacements that have become available, or no longer are.
func (w *world) followSurges(now time.Time) {
	w.surges = slices.DeleteFunc(w.surges, func(s *surge) bool { return w.residents[s.pod.UID] != s.pod || w.cluster.Stopping(s.pod) })
	for _, s := range w.surges {
		ready := 0
		for range w.readyElsewhere(s, s.pod.Node) {
			ready++
		}
		replacement := plan.Replacement{Available: now.Add(s.minReady)}
		switch {
		case ready < s.want:
			replacement = plan.Replacement{Why: "its Deployment's other pods are not Ready"}
			if i := slices.IndexFunc(w.waiting, func(m *move) bool { return slices.Contains(s.sets, m.old.Owner.UID) }); i >= 0 {
				replacement.Why = w.explain(w.waiting[i])
			}
		case s.told != nil && !s.told.Available.IsZero():
			continue
		case s.minReady > 0:
			replacement.Why = "it has yet to stay Ready for minReadySeconds"
		}
		if s.told == nil || *s.told != replacement {
			s.told, w.news = &replacement, append(w.news, plan.Change{Pod: s.pod.Pod.Pod, Replacement: &replacement})
		}
	}
}

// detachedCopy is the pod as its ReplicaSet has let go of it.
func detachedCopy(pod *model.Pod) *model.Pod {
	detached := *pod
	detached.Labels = maps.Clone(pod.Labels)
	delete(detached.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
	detached.Detached = &record.Detached{Hash: pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]}
	return &detached
}
