package replace

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
)

// surplusTimeout bounds evictSurplus, which must not keep a pod from being given back.
const surplusTimeout = 5 * time.Second

// evictSurplus evicts the Ready replacement of a pod that is about to be given back. Its ReplicaSet would
// otherwise delete it, some time later and without spending from the budget; a drain that evicted the old
// pod in between would be granted that, and leave neither. Evicted, the replacement is followed by a pod
// that is not Ready yet, and the ReplicaSet removes that one.
//
// If this fails or is refused, the surplus is left to the ReplicaSet after all.
func evictSurplus(ctx context.Context, api *kube.Client, old *plan.Pod) {
	if !old.Ready || old.Terminating() {
		return // The replacement is the one to keep.
	}
	ctx, cancel := context.WithTimeout(ctx, surplusTimeout)
	defer cancel()
	set, err := api.ReplicaSet(ctx, old.Namespace, old.Detached.ReplicaSet)
	if err != nil || set == nil || set.UID != old.Detached.ReplicaSetUID {
		return
	}
	ready, err := kube.List(ctx, api, api.Pods(old.Namespace, old.Detached.Selector), func(pod *corev1.Pod) (*corev1.Pod, bool) {
		return pod, metav1.IsControlledBy(pod, set) && !readySince(pod).IsZero()
	})
	if err != nil || len(ready) < max(replicas(set.Spec.Replicas), 1) {
		return
	}
	newest, _ := plan.NewPod(slices.MaxFunc(ready, func(a, b *corev1.Pod) int { return readySince(a).Compare(readySince(b)) }))
	_, _ = api.Evict(ctx, newest, nil)
}
