package kube

import (
	"context"
	"encoding/json"

	"github.com/cenkalti/backoff/v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/halt"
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

// SameNode returns the error that skips an action unless now, which may be nil, is still the node
// that was seen before.
func SameNode(before, now *corev1.Node) error {
	switch {
	case now == nil:
		return halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "node %s has been deleted", before.Name)
	case now.UID != before.UID:
		return halt.Skipped(sluicev1.Reason_REASON_NODE_REPLACED,
			"node %s has been replaced: its UID is now %s, not %s", before.Name, now.UID, before.UID)
	}
	return nil
}

// EditNode lets edit change a copy of the node's labels, annotations, cordon and taints, and writes the
// difference under the node's resourceVersion. After a conflict, or an answer that was lost, it reads the
// node again and repeats, so edit must be idempotent. No difference, no write.
func (c *Client) EditNode(ctx context.Context, node *corev1.Node, edit func(*corev1.Node) error) (*corev1.Node, error) {
	var refused error
	stale := false
	result, err := call(ctx, c, patchNodes, func(ctx context.Context) (*corev1.Node, error) {
		if stale {
			now, err := c.core.Nodes().Get(ctx, node.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				now = nil
			} else if err != nil {
				return nil, err
			}
			if err := SameNode(node, now); err != nil {
				return nil, err
			}
			node = now
		}
		stale = true
		edited := node.DeepCopy()
		if refused = edit(edited); refused != nil {
			return nil, backoff.Permanent(refused)
		}
		return c.patchNode(ctx, node, edited)
	})
	if refused != nil {
		return nil, refused
	}
	return result, err
}

// metadataPatch is the metadata of a merge patch. A nil map value removes its key.
type metadataPatch struct {
	UID             types.UID                `json:"uid,omitempty"`
	ResourceVersion string                   `json:"resourceVersion,omitempty"`
	Labels          map[string]*string       `json:"labels,omitempty"`
	Annotations     map[string]*string       `json:"annotations,omitempty"`
	OwnerReferences *[]metav1.OwnerReference `json:"ownerReferences,omitempty"`
}

type nodeSpecPatch struct {
	Unschedulable *bool           `json:"unschedulable,omitempty"`
	Taints        *[]corev1.Taint `json:"taints,omitempty"`
}

func (c *Client) patchNode(ctx context.Context, from, to *corev1.Node) (*corev1.Node, error) {
	meta := metadataPatch{
		ResourceVersion: from.ResourceVersion,
		Labels:          difference(from.Labels, to.Labels),
		Annotations:     difference(from.Annotations, to.Annotations),
	}
	var spec nodeSpecPatch
	if from.Spec.Unschedulable != to.Spec.Unschedulable {
		spec.Unschedulable = &to.Spec.Unschedulable
	}
	if !equality.Semantic.DeepEqual(from.Spec.Taints, to.Spec.Taints) {
		spec.Taints = &to.Spec.Taints
	}
	if len(meta.Labels)+len(meta.Annotations) == 0 && spec == (nodeSpecPatch{}) {
		return from, nil
	}
	patch, err := json.Marshal(struct {
		Metadata metadataPatch `json:"metadata"`
		Spec     nodeSpecPatch `json:"spec,omitzero"`
	}{meta, spec})
	if err != nil {
		return nil, err
	}
	node, err := c.core.Nodes().Patch(ctx, from.Name, types.MergePatchType, patch,
		metav1.PatchOptions{FieldManager: record.FieldManager})
	if apierrors.IsNotFound(err) {
		return nil, SameNode(from, nil)
	}
	return node, err
}

func difference(from, to map[string]string) map[string]*string {
	changes := map[string]*string{}
	for key := range from {
		if _, kept := to[key]; !kept {
			changes[key] = nil
		}
	}
	for key, value := range to {
		if old, had := from[key]; !had || old != value {
			changes[key] = &value
		}
	}
	return changes
}

// LookAgainError marks a node's delete that may have been taken, or may be if it is sent again.
type LookAgainError struct{ Cause error }

func (e *LookAgainError) Error() string { return e.Cause.Error() }

// DeleteNode asks for exactly this version of the node to be deleted. It does not retry, because what
// the caller checked beforehand goes stale; it returns a LookAgainError instead.
func (c *Client) DeleteNode(ctx context.Context, node *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := c.core.RESTClient().Delete().Resource("nodes").Name(node.Name).MaxRetries(0).
		Body(&metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion},
		}).Do(ctx).Error()
	switch {
	case err == nil || apierrors.IsNotFound(err):
		return nil
	case transient(err):
		return &LookAgainError{explain(deleteNodes, err)}
	default:
		return explain(deleteNodes, err)
	}
}
