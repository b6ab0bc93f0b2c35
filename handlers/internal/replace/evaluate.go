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

// Evaluate decides, without writing, whether a pod's replacement should come first. It returns the record to
// detach it with; or the obstacle, if that is needed but unsafe; or neither, if it is not needed.
// Replicas on the nodes in leaving, which a dry run has not cordoned, are not relied on.
func Evaluate(ctx context.Context, api *kube.Client, step plan.Step, leaving ...string) (detachment *record.Detached, obstacle string, err error) {
	pod := step.Pod
	deployment, set, err := ownersOf(ctx, api, pod)
	if err != nil {
		return nil, "", err
	}
	if deployment == nil {
		return nil, "it belongs to no Deployment", nil
	}
	if replicas(deployment.Spec.Replicas) == 0 {
		return nil, "", nil
	}
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return nil, "", fmt.Errorf("selector of Deployment %s: %w", deployment.Name, err)
	}
	// Asking for the hash label keeps detached pods from standing in for each other.
	attached := selector.String() + "," + hashLabel
	detachment = &record.Detached{
		Hash: pod.Labels[hashLabel], ReplicaSet: set.Name, ReplicaSetUID: set.UID,
		Selector: attached, MinReadySeconds: deployment.Spec.MinReadySeconds,
		// Creation times are in whole seconds, and the replacement may share its with the ReplicaSet.
		Deployment: deployment.Name, DeploymentUID: deployment.UID, SurplusAfter: set.CreationTimestamp.Add(-time.Second),
	}
	siblings, err := listReplicas(ctx, api, pod.Namespace, detachment)
	if err != nil {
		return nil, "", err
	}
	var ready []string // Their nodes.
	for _, sibling := range siblings {
		if sibling.Spec.NodeName != pod.Node && !readySince(sibling).IsZero() {
			ready = append(ready, sibling.Spec.NodeName)
		}
		if created := sibling.CreationTimestamp.Time; sibling.UID != pod.UID && created.After(detachment.SurplusAfter) {
			detachment.SurplusAfter = created
		}
	}
	detachment.Want = len(ready) + 1
	// Failed pods count among a PDB's expected ones, so its status alone can hide that it never allows a disruption.
	if neverAllows := step.PDBState == model.NeverAllows || step.PDBState == model.AtMinimum && step.Required >= replicas(deployment.Spec.Replicas); !neverAllows {
		if safe, err := anyStays(ctx, api, ready, leaving); safe || err != nil {
			return nil, "", err
		}
	}
	if obstacle = obstacleIn(deployment, set, step); obstacle == "" {
		obstacle, err = obstacleAround(ctx, api, pod, set)
	}
	if obstacle != "" || err != nil {
		return nil, obstacle, err
	}
	return detachment, "", nil
}

// ownersOf returns a nil Deployment if the pod has none.
func ownersOf(ctx context.Context, api *kube.Client, pod *model.Pod) (*appsv1.Deployment, *appsv1.ReplicaSet, error) {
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
func anyStays(ctx context.Context, api *kube.Client, nodes, leaving []string) (bool, error) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		node, err := api.Node(ctx, name)
		if err != nil {
			return false, err
		}
		if node != nil && !model.NodeUnavailable(node) && !slices.Contains(leaving, name) {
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

// obstacleAround looks at the pod's volumes and Services.
func obstacleAround(ctx context.Context, api *kube.Client, pod *model.Pod, set *appsv1.ReplicaSet) (string, error) {
	for _, volume := range set.Spec.Template.Spec.Volumes {
		single, err := singleAttach(ctx, api, pod.Namespace, volume.VolumeSource)
		if single || err != nil {
			return "its volume " + volume.Name + " attaches to one node at a time", err
		}
	}
	services, err := kube.List(ctx, api, api.Services(pod.Namespace), kube.Whole[*corev1.Service])
	for _, service := range services {
		if service.Spec.Selector[hashLabel] == pod.Labels[hashLabel] {
			return "Service " + service.Name + " selects on " + hashLabel, nil
		}
	}
	return "", err
}

func singleAttach(ctx context.Context, api *kube.Client, namespace string, v corev1.VolumeSource) (bool, error) {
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
