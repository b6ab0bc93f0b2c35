package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
)

const (
	// surplusWait is how long a ReplicaSet gets to remove its surplus.
	surplusWait = 5 * time.Second
	surplusPoll = 100 * time.Millisecond
	// surplusLinger is how much of that wait is left once the action has been told to stop.
	surplusLinger = time.Second
	// givenBackAtOnce bounds the requests in flight.
	givenBackAtOnce = 8
)

// situation is all that decides whether a detached pod can be given back. A ReplicaSet deletes whatever it
// has too many of, without asking any PDB, so giving back is judged like any other removal of a pod.
type situation struct {
	// serving is set if the pod shows Ready, and nodeReady if its node does.
	serving, nodeReady bool
	// current is set unless a rollout is moving away from the pod's ReplicaSet.
	current bool
	// wanted and available count for the whole Deployment, setWants and readyInSet for the pod's
	// ReplicaSet. The detached pod is not among them.
	wanted, available, setWants, readyInSet int
}

// whyKeep says why the pod has to stay detached for now, or "".
func (s situation) whyKeep() string {
	switch {
	case s.wanted == 0 || !s.serving:
		return ""
	case !s.nodeReady:
		return "it still shows Ready on a node that is not, so its ReplicaSet might keep it and delete a healthy replica"
	case s.current && (s.setWants >= s.wanted || s.readyInSet < s.setWants):
		return ""
	case s.available >= s.wanted:
		return ""
	default:
		// Even a ReplicaSet that still wants it may be scaled down before its status counts the pod.
		return fmt.Sprintf("its ReplicaSet is being scaled down, and its Deployment has only %d of %d other replicas available", s.available, s.wanted)
	}
}

// displacesReadyPod reports whether giving the pod back leaves a Ready one to be evicted. During a rollout
// none is: the Deployment would take the gap for an unhealthy replica, and scale the ReplicaSet down.
func (s situation) displacesReadyPod() bool {
	return s.serving && s.current && s.wanted > 0 && s.setWants > 0 && s.readyInSet >= s.setWants
}

// GiveBack returns detached pods to their ReplicaSets, as far as that costs no Deployment a Ready replica
// that it wants. It returns a warning for each pod that stays detached, for a later call to try again.
func GiveBack(ctx context.Context, api *kube.Client, pods ...*model.Pod) (warnings []string, err error) {
	kept, errs := make([]string, len(pods)), make([]error, len(pods))
	var group errgroup.Group
	group.SetLimit(givenBackAtOnce)
	// Pods that have left their Services share one wait for proxies. Any that is missed here gets its own.
	if disconnected := slices.DeleteFunc(slices.Clone(pods), func(pod *model.Pod) bool { return !pod.Disconnected() }); len(disconnected) > 0 {
		for _, pod := range disconnected {
			group.Go(func() error { return Reconnect(ctx, api, pod) })
		}
		_ = group.Wait()
		if err := clock.Sleep(ctx, spec.DefaultSettleTime); err != nil {
			return nil, err
		}
	}
	for i, pod := range pods {
		group.Go(func() error {
			errs[i] = halt.Contain(func() error {
				return api.Retry(ctx, func() (err error) {
					kept[i], err = tryGiveBack(ctx, api, pod)
					return err
				})
			})
			return nil
		})
	}
	_ = group.Wait() // Each pod keeps its own error.
	for i, pod := range pods {
		if why := kept[i]; why != "" {
			warnings = append(warnings, fmt.Sprintf(
				"%s: stays detached from its ReplicaSet, because %s; an agent, or the next uncordon, gives it back once that is safe", pod, why))
		}
	}
	return warnings, errors.Join(errs...)
}

// tryGiveBack goes by live reads alone: anything may have happened to the Deployment since the detach.
func tryGiveBack(ctx context.Context, api *kube.Client, pod *model.Pod) (kept string, err error) {
	live, r, err := readDetached(ctx, api, pod)
	if err != nil || r == nil {
		return "", err
	}
	if len(r.ServiceLabels) > 0 {
		// Proxies have to route to it again before its replacement may go.
		if err := reconnect(ctx, api, live, *r); err != nil {
			return "", err
		}
		if err := clock.Sleep(ctx, spec.DefaultSettleTime); err != nil {
			return "", err
		}
		return tryGiveBack(ctx, api, pod)
	}
	node, nodeErr := api.Node(ctx, pod.Node)
	others, listErr := listReplicas(ctx, api, pod.Namespace, r)
	w, err := readWorkload(ctx, api, pod.Namespace, r)
	if err := cmp.Or(nodeErr, listErr, err); err != nil {
		return "", err
	}
	readyInSet := slices.DeleteFunc(w.inSet(others), func(other *corev1.Pod) bool { return readySince(other).IsZero() })
	s := situation{
		serving: !readySince(live).IsZero(), nodeReady: node != nil && model.ReadyStatus(node) == corev1.ConditionTrue, current: w.current(),
		wanted: w.wanted(), available: countAvailable(others, r), setWants: w.setWants(), readyInSet: len(readyInSet),
	}
	if why := s.whyKeep(); why != "" {
		return why, nil
	}
	if surplus := firstCreatedAfter(readyInSet, r.SurplusAfter); surplus != nil && s.displacesReadyPod() {
		if err := evictSurplus(ctx, api, live, *r, w, surplus); err != nil {
			return "", err
		}
	}
	if err = api.EditPod(ctx, live, reattached(live, *r, w.set)); (err == nil || ctx.Err() != nil) && s.serving {
		awaitNoSurplus(ctx, api, pod.Namespace, r, w)
	}
	return "", err
}

// Release gives back a pod whose Deployment wants no replicas, so that its ReplicaSet or the garbage
// collector removes it, as it would have with no drain.
func Release(ctx context.Context, api *kube.Client, pod *model.Pod) error {
	live, r, err := readDetached(ctx, api, pod)
	if err != nil || r == nil {
		return err
	}
	w, err := readWorkload(ctx, api, pod.Namespace, r)
	if err != nil || w.wanted() > 0 {
		return cmp.Or(err, kube.ErrPodChanged)
	}
	return api.EditPod(ctx, live, reattached(live, *r, w.set))
}

// evictSurplus evicts the Ready replacement of a pod that is about to be given back. Its ReplicaSet would
// otherwise delete it without spending from the PDB; whoever evicted the old pod just then would be
// granted that, and leave neither. Evicted, the replacement is followed by a pod that is not Ready yet, and
// the ReplicaSet removes that one. If the eviction is refused, the surplus is left to the ReplicaSet after all.
//
// Once it is granted, pod is as it now is.
func evictSurplus(ctx context.Context, api *kube.Client, pod *corev1.Pod, r record.Detached, w workload, surplus *corev1.Pod) error {
	if err := api.TryEditPod(ctx, pod, reattached(pod, r, w.set)); err != nil {
		return err
	}
	// The pod's resourceVersion lets only one caller past this write, and no later one finds a surplus.
	read := pod.DeepCopy()
	r.SurplusAfter = time.Time{}
	if err := r.WriteTo(pod); err != nil {
		return err
	}
	if err := api.EditPod(ctx, read, pod); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, surplusWait)
	defer cancel()
	victim, _ := model.NewPod(surplus)
	_ = api.Evict(ctx, victim, nil)
	return nil
}

// awaitNoSurplus keeps the node's next drain from relying on a replica that is about to be deleted. It outlasts
// its context by a moment, because that drain may be what has stopped this one.
func awaitNoSurplus(caller context.Context, api *kube.Client, namespace string, r *record.Detached, w workload) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), surplusWait)
	defer cancel()
	defer context.AfterFunc(caller, func() { time.AfterFunc(surplusLinger, cancel) })()
	for {
		pods, err := listReplicas(ctx, api, namespace, r)
		if err != nil || len(w.inSet(pods)) <= w.setWants() || clock.Sleep(ctx, surplusPoll) != nil {
			return
		}
	}
}

// inSet returns those of the pods that belong to the ReplicaSet.
func (w workload) inSet(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return w.set == nil || !metav1.IsControlledBy(pod, w.set) })
}

func countAvailable(pods []*corev1.Pod, r *record.Detached) (count int) {
	for _, pod := range pods {
		if ready := readySince(pod); !ready.IsZero() && time.Now().After(availableAt(ready, r)) {
			count++
		}
	}
	return count
}

// firstCreatedAfter returns nil if there is no such pod, or the time is zero.
func firstCreatedAfter(pods []*corev1.Pod, after time.Time) (first *corev1.Pod) {
	for _, pod := range pods {
		if !after.IsZero() && pod.CreationTimestamp.After(after) && (first == nil || pod.CreationTimestamp.Before(&first.CreationTimestamp)) {
			first = pod
		}
	}
	return first
}
