package placement

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// Imagined is a node that has just joined, and is a copy of another.
type Imagined struct {
	Name string
	Like *snapshot.Node
}

// transientTaints are the prefixes of the taints that say what state a node is in, and not what it is for.
var transientTaints = []string{
	"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/",
	"ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler",
}

func (i Imagined) node() *snapshot.Node {
	node := &snapshot.Node{Allocatable: i.Like.Allocatable, Node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: i.Name, Labels: map[string]string{}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}}
	for key, value := range i.Like.Labels {
		// CSI drivers tie a local volume to its node by a label of their own.
		if value == i.Like.Name || value == i.Like.Labels[corev1.LabelHostname] {
			value = i.Name
		}
		node.Labels[key] = value
	}
	node.Labels[corev1.LabelHostname] = i.Name
	node.Spec.Taints = slices.DeleteFunc(slices.Clone(i.Like.Spec.Taints), func(taint corev1.Taint) bool {
		return slices.Contains(record.OfNode(i.Like.Node).NoExecute, taint.Key) ||
			slices.ContainsFunc(transientTaints, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
	})
	for _, pod := range i.Like.Pods {
		if (pod.OfDaemonSet() || pod.Mirror) && !pod.Terminating() {
			node.Pods = append(node.Pods, pod)
		}
	}
	return node
}
