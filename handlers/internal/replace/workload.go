package replace

import (
	"cmp"
	"context"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/record"
)

// workload is what has become of a detached pod's owners. Either is nil if it is gone.
type workload struct {
	deployment *appsv1.Deployment
	set        *appsv1.ReplicaSet
}

// readWorkload reads a detached pod's owners, and ignores other objects that have taken their names since.
func readWorkload(ctx context.Context, api *kube.Client, namespace string, r *record.Detached) (workload, error) {
	set, err := api.ReplicaSet(ctx, namespace, r.ReplicaSet)
	if err != nil {
		return workload{}, err
	}
	deployment, err := api.Deployment(ctx, namespace, deploymentName(r))
	if err != nil {
		return workload{}, err
	}
	related := set != nil && deployment != nil && metav1.IsControlledBy(set, deployment)
	sameSet := set != nil && set.UID == r.ReplicaSetUID
	sameDeployment := deployment != nil && (deployment.UID == r.DeploymentUID || r.DeploymentUID == "")

	var w workload
	if sameDeployment || sameSet && related {
		w.deployment = deployment
	}
	if sameSet || sameDeployment && related {
		w.set = set
	}
	return w, nil
}

// wanted is how many replicas the workload asks for.
func (w workload) wanted() int {
	switch {
	case w.deployment != nil:
		return replicas(w.deployment.Spec.Replicas)
	case w.set != nil && metav1.GetControllerOfNoCopy(w.set) == nil:
		return w.setWants() // Its Deployment was deleted with --cascade=orphan.
	default:
		return 0
	}
}

func (w workload) setWants() int {
	if w.set == nil {
		return 0
	}
	return replicas(w.set.Spec.Replicas)
}

// current reports whether the ReplicaSet is the one that its Deployment wants to run. The templates show a
// rollout at once, where the Deployment's status lags.
func (w workload) current() bool {
	if w.deployment == nil || w.set == nil {
		return w.set != nil
	}
	wanted, have := w.deployment.Spec.Template.DeepCopy(), w.set.Spec.Template.DeepCopy()
	delete(wanted.Labels, hashLabel)
	delete(have.Labels, hashLabel)
	return equality.Semantic.DeepEqual(wanted, have)
}

// listReplicas lists the Deployment's attached pods that are not on their way out.
func listReplicas(ctx context.Context, api *kube.Client, namespace string, r *record.Detached) ([]*corev1.Pod, error) {
	return kube.List(ctx, api, api.Pods(namespace, r.Selector), func(pod *corev1.Pod) (*corev1.Pod, bool) { return pod, isReplica(pod, r) })
}

// isReplica reports whether a pod is an active one of the same Deployment. Matching its selector is not
// enough: selectors overlap, as those of a canary or of a chart's other component often do.
func isReplica(pod *corev1.Pod, r *record.Detached) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	active := pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
	return active && owner != nil && (owner.UID == r.ReplicaSetUID || owner.Name == deploymentName(r)+"-"+pod.Labels[hashLabel])
}

func deploymentName(r *record.Detached) string {
	return cmp.Or(r.Deployment, strings.TrimSuffix(r.ReplicaSet, "-"+r.Hash))
}

func replicas(count *int32) int { return int(ptr.Deref(count, 1)) }

// readySince is zero unless the pod is serving and not on its way out.
func readySince(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil {
			return cmp.Or(condition.LastTransitionTime.Time, pod.CreationTimestamp.Time)
		}
	}
	return time.Time{}
}

// availableAt is when a pod that has been Ready since then counts as available. With no minReadySeconds
// that is zero: Ready is enough, whatever the kubelet's clock says.
func availableAt(ready time.Time, r *record.Detached) time.Time {
	if r.MinReadySeconds == 0 {
		return time.Time{}
	}
	return ready.Add(time.Duration(r.MinReadySeconds) * time.Second)
}
