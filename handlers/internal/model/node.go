package model

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// ReadyStatus is the status of the node's Ready condition. A node without one is Unknown.
func ReadyStatus(node *corev1.Node) corev1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status
		}
	}
	return corev1.ConditionUnknown
}

// Unreachable reports whether the node's kubelet has stopped reporting. One that reports that it is not
// Ready, as in a graceful shutdown, still stops pods and says when they are gone.
func Unreachable(node *corev1.Node) bool { return ReadyStatus(node) == corev1.ConditionUnknown }

// NodeUnavailable reports whether a node cannot be relied on to go on running its pods: it is not Ready,
// cordoned, being deleted, emptied by a NoExecute taint of Sluice's, or has the taint that an autoscaler
// sets in place of a cordon. Such a node counts against maxUnavailable, and its replicas do not spare a
// Deployment a replacement.
func NodeUnavailable(node *corev1.Node) bool {
	return ReadyStatus(node) != corev1.ConditionTrue || node.Spec.Unschedulable || node.DeletionTimestamp != nil ||
		len(record.OfNode(node).NoExecute) > 0 || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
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
