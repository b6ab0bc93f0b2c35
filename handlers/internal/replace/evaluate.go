// Package replace moves a Deployment's pod by starting its replacement first.
//
// Removing the pod's pod-template-hash label makes its ReplicaSet let go of it and start another, while
// Services still route to it. Once the new pod has settled the old one is evicted as usual, so its PDB
// keeps the last word. The Deployment is never edited, so autoscalers and GitOps have nothing to undo.
// Putting the label back reverses it all, but has the ReplicaSet delete a pod: see GiveBack.
package replace

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
)

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// Objects is what the decision to replace a pod first reads: live for a drain, and from a snapshot for a
// prediction. An object that does not exist is nil.
type Objects interface {
	ReplicaSet(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error)
	Deployment(ctx context.Context, namespace, name string) (*appsv1.Deployment, error)
	Claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error)
	ServicesIn(ctx context.Context, namespace string) ([]*corev1.Service, error)
}

// Decide says whether a pod's replacement should come first. It returns the pod's Deployment if so; or the
// obstacle, if that is needed but unsafe; or neither, if it is not needed. Spared says whether another
// replica of the Deployment is Ready on a node that stays, and is always asked before a yes.
func Decide(ctx context.Context, objects Objects, step plan.Step, spared func(*appsv1.Deployment, *appsv1.ReplicaSet) (bool, error)) (_ *appsv1.Deployment, obstacle string, err error) {
	pod := step.Pod
	if pod.OfRollout() {
		return nil, "it belongs to an Argo Rollout, whose Services and traffic routing would drop a detached pod", nil
	}
	deployment, set, err := ownersOf(ctx, objects, pod)
	if err != nil {
		return nil, "", err
	}
	if deployment == nil {
		return nil, "it belongs to no Deployment", nil
	}
	if replicas(deployment.Spec.Replicas) == 0 {
		return nil, "", nil
	}
	safe, err := spared(deployment, set)
	// Failed pods count among a PDB's expected ones, so its status alone can hide that it never allows a disruption.
	neverAllows := step.PDBState == model.NeverAllows || step.PDBState == model.AtMinimum && step.Required >= replicas(deployment.Spec.Replicas)
	if err != nil || safe && !neverAllows {
		return nil, "", err
	}
	if obstacle = obstacleIn(deployment, set, step); obstacle == "" {
		obstacle, err = obstacleAround(ctx, objects, pod, set)
	}
	if obstacle != "" || err != nil {
		return nil, obstacle, err
	}
	return deployment, "", nil
}

// Evaluate is Decide from live reads. In place of the Deployment it returns the record to detach the pod with.
func Evaluate(ctx context.Context, api *kube.Client, step plan.Step) (detachment *record.Detached, obstacle string, err error) {
	needed, obstacle, err := Decide(ctx, api, step, func(deployment *appsv1.Deployment, set *appsv1.ReplicaSet) (_ bool, err error) {
		var ready []string
		if detachment, ready, err = survey(ctx, api, step.Pod, deployment, set); err != nil {
			return false, err
		}
		return anyStays(ctx, api, ready)
	})
	if needed == nil {
		return nil, obstacle, err
	}
	return detachment, "", nil
}

// survey lists the Deployment's replicas. It returns the record to detach the pod with, and the nodes of the
// others that are Ready.
func survey(ctx context.Context, api *kube.Client, pod *model.Pod, deployment *appsv1.Deployment, set *appsv1.ReplicaSet) (detachment *record.Detached, ready []string, err error) {
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return nil, nil, fmt.Errorf("selector of Deployment %s: %w", deployment.Name, err)
	}
	// Asking for the hash label keeps detached pods from standing in for each other.
	attached := selector.String() + "," + hashLabel
	detachment = &record.Detached{
		Hash: pod.Labels[hashLabel], ReplicaSet: set.Name, ReplicaSetUID: set.UID,
		Selector: attached, MinReadySeconds: deployment.Spec.MinReadySeconds,
		// Creation times are in whole seconds, and the replacement may be created in the same second as the ReplicaSet.
		Deployment: deployment.Name, DeploymentUID: deployment.UID, SurplusAfter: set.CreationTimestamp.Add(-time.Second),
	}
	siblings, err := listReplicas(ctx, api, pod.Namespace, detachment)
	if err != nil {
		return nil, nil, err
	}
	for _, sibling := range siblings {
		if sibling.Spec.NodeName != pod.Node && !readySince(sibling).IsZero() {
			ready = append(ready, sibling.Spec.NodeName)
		}
		if created := sibling.CreationTimestamp.Time; sibling.UID != pod.UID && created.After(detachment.SurplusAfter) {
			detachment.SurplusAfter = created
		}
	}
	detachment.Want = len(ready) + 1
	return detachment, ready, nil
}

// ownersOf returns a nil Deployment if the pod has none.
func ownersOf(ctx context.Context, api Objects, pod *model.Pod) (*appsv1.Deployment, *appsv1.ReplicaSet, error) {
	set, err := api.ReplicaSet(ctx, pod.Namespace, pod.Owner.Name)
	if err != nil || set == nil || set.UID != pod.Owner.UID {
		return nil, nil, err
	}
	owner := metav1.GetControllerOfNoCopy(set)
	if owner == nil || owner.Kind != "Deployment" {
		return nil, nil, nil
	}
	deployment, err := api.Deployment(ctx, pod.Namespace, owner.Name)
	if err != nil || deployment == nil || deployment.UID != owner.UID {
		return nil, nil, err
	}
	return deployment, set, nil
}

// anyStays reports whether one of the nodes will go on running its replica. A cordoned one does not count:
// two drains would each evict their replica, trusting in the other's.
func anyStays(ctx context.Context, api *kube.Client, nodes []string) (bool, error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		node, err := api.Node(ctx, name)
		if err != nil {
			return false, err
		}
		if node != nil && !model.NodeUnavailable(node) {
			return true, nil
		}
	}
	return false, nil
}

// obstacleIn looks at the workload itself.
func obstacleIn(deployment *appsv1.Deployment, set *appsv1.ReplicaSet, step plan.Step) string {
	strategy := deployment.Spec.Strategy
	_, selectsHash := set.Spec.Selector.MatchLabels[hashLabel]
	switch {
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its Deployment's strategy is Recreate, which rules out two copies"
	case strategy.RollingUpdate != nil && isZero(strategy.RollingUpdate.MaxSurge):
		return "its Deployment has maxSurge: 0, which rules out an extra copy"
	case deployment.Status.UpdatedReplicas < deployment.Status.Replicas:
		return "a rollout of its Deployment is under way"
	case !selectsHash:
		return "its ReplicaSet does not select on " + hashLabel + ", so would not let go of it"
	case step.PDBOnHash != "":
		return "PDB " + step.PDBOnHash + " selects on " + hashLabel
	case step.Pod.IgnoresCordon:
		return "it tolerates the cordon or names its node, so its replacement could land on the same one"
	default:
		return ""
	}
}

func isZero(surge *intstr.IntOrString) bool {
	scaled, err := intstr.GetScaledValueFromIntOrPercent(surge, 100, true)
	return err == nil && scaled == 0
}

// obstacleAround looks at the pod's devices, volumes and Services.
func obstacleAround(ctx context.Context, api Objects, pod *model.Pod, set *appsv1.ReplicaSet) (string, error) {
	for _, claim := range set.Spec.Template.Spec.ResourceClaims {
		if name := claim.ResourceClaimName; name != nil {
			return "its ResourceClaim " + *name + " keeps its devices on this node for as long as the pod runs", nil
		}
	}
	for _, volume := range set.Spec.Template.Spec.Volumes {
		single, err := singleAttach(ctx, api, pod.Namespace, volume.VolumeSource)
		if single || err != nil {
			return "its volume " + volume.Name + " attaches to one node at a time", err
		}
	}
	services, err := api.ServicesIn(ctx, pod.Namespace)
	for _, service := range services {
		if service.Spec.Selector[hashLabel] == pod.Labels[hashLabel] {
			return "Service " + service.Name + " selects on " + hashLabel, nil
		}
	}
	return "", err
}

func singleAttach(ctx context.Context, api Objects, namespace string, v corev1.VolumeSource) (bool, error) {
	if v.PersistentVolumeClaim == nil {
		return v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil || v.Cinder != nil ||
			v.VsphereVolume != nil || v.PortworxVolume != nil || v.ISCSI != nil || v.FC != nil || v.RBD != nil, nil
	}
	claim, err := api.Claim(ctx, namespace, v.PersistentVolumeClaim.ClaimName)
	if err != nil || claim == nil {
		return true, err
	}
	modes := claim.Spec.AccessModes
	return !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}), nil
}
