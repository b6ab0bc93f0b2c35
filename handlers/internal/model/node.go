package model

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// ReadyStatus is the status of the node's Ready condition. A node without one is Unknown.
func ReadyStatus(node *corev1.Node) corev1.ConditionStatus { return readyCondition(node).Status }

// readyCondition has only the status, and since when it has held.
func readyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return corev1.NodeCondition{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}
		}
	}
	return corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}
}

// SilentFor is for how long the node's Ready condition has been Unknown. It is zero if the condition does not say.
func SilentFor(node *corev1.Node, now time.Time) time.Duration {
	if c := readyCondition(node); c.Status == corev1.ConditionUnknown && !c.LastTransitionTime.IsZero() {
		return now.Sub(c.LastTransitionTime.Time)
	}
	return 0
}

// UninitializedTaint is on a new node until its cloud provider's controller has seen to it.
const UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// NodeReady reports whether the node is Ready, and its cloud provider has initialized it.
func NodeReady(node *corev1.Node) bool {
	return ReadyStatus(node) == corev1.ConditionTrue &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == UninitializedTaint })
}

// Unreachable reports whether the node's kubelet has stopped reporting. One that reports that it is not
// Ready, as in a graceful shutdown, still stops pods and says when they are gone.
func Unreachable(node *corev1.Node) bool { return ReadyStatus(node) == corev1.ConditionUnknown }

// NodeUnavailable reports whether a node cannot be relied on to go on running its pods: it is not Ready,
// cordoned, being deleted, emptied by a NoExecute taint of Sluice's, or has the taint that an autoscaler
// sets in place of a cordon. Such a node counts against maxUnavailable, and its replicas do not spare a
// Deployment a replacement.
func NodeUnavailable(node *corev1.Node) bool {
	return ReadyStatus(node) != corev1.ConditionTrue || node.Spec.Unschedulable || len(record.OfNode(node).NoExecute) > 0 || BeingRemoved(node)
}

// BeingRemoved reports whether the node is being deleted, or an autoscaler has marked it for that.
func BeingRemoved(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == "karpenter.sh/disrupted" || t.Key == "ToBeDeletedByClusterAutoscaler"
	})
}

// Zone names the node's zone. Nodes without topology labels share the zone "".
func Zone(node *corev1.Node) string {
	region, zone := node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelTopologyZone]
	if region == "" && zone == "" {
		region, zone = node.Labels[corev1.LabelFailureDomainBetaRegion], node.Labels[corev1.LabelFailureDomainBetaZone]
	}
	if region == "" {
		return zone
	}
	return region + "/" + zone
}

// clusterAPIMachineKey is the annotation by which Cluster API names a Node's Machine.
const clusterAPIMachineKey = "cluster.x-k8s.io/machine"

// MachineManager names the controller that takes the deletion of this Node, which may be nil, as its cue to
// do away with the machine. It returns "" if there is none.
func MachineManager(node *corev1.Node) string {
	switch {
	case node == nil:
		return ""
	case slices.Contains(node.Finalizers, "karpenter.sh/termination"):
		return "Karpenter"
	case node.Annotations[clusterAPIMachineKey] != "":
		return "Cluster API"
	default:
		return ""
	}
}

// TrimNode returns a node with only the fields that the policy and the rules here read, for keeping thousands in memory. Images,
// managed fields and other tools' annotations are most of a Node. The result shares maps with the original.
func TrimNode(node *corev1.Node) *corev1.Node {
	trimmed := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, Labels: node.Labels, Finalizers: node.Finalizers,
			CreationTimestamp: node.CreationTimestamp, DeletionTimestamp: node.DeletionTimestamp,
			ManagedFields: record.CordonManagers(node),
		},
		Spec: corev1.NodeSpec{ProviderID: node.Spec.ProviderID, Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{readyCondition(node)},
			NodeInfo:   corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID, KubeletVersion: node.Status.NodeInfo.KubeletVersion},
		},
	}
	for _, key := range append([]string{record.NodeKey, clusterAPIMachineKey}, nodeOptOutKeys...) {
		if value, set := node.Annotations[key]; set {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	return trimmed
}

// NodeChangedError says that a node is no longer as an action left it.
type NodeChangedError struct {
	// Reason is NODE_NOT_FOUND, NODE_REPLACED or UNCORDONED.
	Reason  sluicev1.Reason
	Message string
}

func (e *NodeChangedError) Error() string { return e.Message }

// SameNode returns a NodeChangedError unless now, which may be nil, is still the node that was seen before.
func SameNode(before, now *corev1.Node) error {
	switch {
	case now == nil:
		return &NodeChangedError{sluicev1.Reason_REASON_NODE_NOT_FOUND, "node " + before.Name + " has been deleted"}
	case now.UID != before.UID:
		return &NodeChangedError{sluicev1.Reason_REASON_NODE_REPLACED,
			fmt.Sprintf("node %s has been replaced: its UID is now %s, not %s", before.Name, now.UID, before.UID)}
	}
	return nil
}

// StillCordoned is SameNode for a node that also has to be cordoned.
func StillCordoned(before, now *corev1.Node) error {
	if err := SameNode(before, now); err != nil || now.Spec.Unschedulable {
		return err
	}
	return &NodeChangedError{sluicev1.Reason_REASON_UNCORDONED, "someone uncordoned node " + now.Name + ", so the action stopped"}
}
