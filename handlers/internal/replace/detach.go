package replace

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
)

// Argo CD prunes an object that carries an application's label and is not in Git, unless this says not to.
const syncOptionsKey, noPrune = "argocd.argoproj.io/sync-options", "Prune=false"

// Detach has the pod's ReplicaSet start its replacement, provided that the pod has not changed. The
// Deployment becomes the pod's owner, but not its controller: the pod goes when the Deployment does, and
// tools that prune ownerless objects leave it alone.
func Detach(ctx context.Context, api *kube.Client, pod *model.Pod, r record.Detached) (plan.Answer, error) {
	live, err := api.Pod(ctx, pod)
	if err != nil || live == nil || live.ResourceVersion != pod.Version {
		return plan.Answer{}, cmp.Or(err, kube.ErrPodChanged)
	}
	edited := live.DeepCopy()
	delete(edited.Labels, hashLabel)
	edited.Labels[record.DetachedLabel] = "true"
	edited.OwnerReferences = append(withoutOwners(edited, r), metav1.OwnerReference{
		APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment", Name: r.Deployment, UID: r.DeploymentUID,
	})
	if r.SyncOptions = live.Annotations[syncOptionsKey]; !strings.Contains(r.SyncOptions, noPrune) {
		metav1.SetMetaDataAnnotation(&edited.ObjectMeta, syncOptionsKey, strings.TrimPrefix(r.SyncOptions+","+noPrune, ","))
	}
	if err := r.WriteTo(edited); err != nil {
		return plan.Answer{}, err
	}
	err = api.EditPod(ctx, live, edited)
	if kube.Is(err, model.WebhookRefused) {
		return plan.Answer{Obstacle: "its label may not be removed: " + err.Error()}, nil
	}
	return plan.Answer{Detached: true}, err
}

// reattached returns a copy of the pod with Detach undone. The label alone would have it adopted; the
// owner reference has it collected if its ReplicaSet, which may be nil, has been deleted meanwhile.
func reattached(pod *corev1.Pod, r record.Detached, set *appsv1.ReplicaSet) *corev1.Pod {
	pod = pod.DeepCopy()
	metav1.SetMetaDataLabel(&pod.ObjectMeta, hashLabel, r.Hash)
	maps.Copy(pod.Labels, r.ServiceLabels)
	delete(pod.Labels, record.DetachedLabel)
	delete(pod.Annotations, record.DetachedKey)
	switch {
	case r.SyncOptions != "":
		pod.Annotations[syncOptionsKey] = r.SyncOptions
	case r.DeploymentUID != "": // The first release did not touch the annotation.
		delete(pod.Annotations, syncOptionsKey)
	}
	pod.OwnerReferences = withoutOwners(pod, r)
	if metav1.GetControllerOfNoCopy(pod) == nil {
		owner := metav1.OwnerReference{
			APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "ReplicaSet", Name: r.ReplicaSet, UID: r.ReplicaSetUID, Controller: new(true),
		}
		if set != nil {
			owner.UID = set.UID
		}
		pod.OwnerReferences = append(pod.OwnerReferences, owner)
	}
	return pod
}

// withoutOwners returns the pod's owners other than its ReplicaSet and its Deployment.
func withoutOwners(pod *corev1.Pod, r record.Detached) []metav1.OwnerReference {
	return slices.DeleteFunc(pod.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.UID == r.ReplicaSetUID || owner.UID == r.DeploymentUID
	})
}

// readDetached reads a pod live. The record is nil if the pod is gone, or no longer detached.
func readDetached(ctx context.Context, api *kube.Client, pod *model.Pod) (*corev1.Pod, *record.Detached, error) {
	live, err := api.Pod(ctx, pod)
	if live == nil {
		return nil, nil, err
	}
	digest, _ := model.NewPod(live)
	return live, digest.Detached, model.CheckRecords(digest)
}

// DetachedOn lists a node's detached pods.
func DetachedOn(ctx context.Context, api *kube.Client, node string) ([]*model.Pod, error) {
	return kube.List(ctx, api, api.PodsOn(node), onlyDetached)
}

func onlyDetached(pod *corev1.Pod) (*model.Pod, bool) {
	if record.OfPod(pod) == nil {
		return nil, false
	}
	return model.NewPod(pod)
}
