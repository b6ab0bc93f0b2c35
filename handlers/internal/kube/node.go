package kube

import (
	"cmp"
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
)

// EditNode lets edit change a copy of the node's labels, annotations, cordon and taints, and writes the
// difference under the node's resourceVersion. After a conflict, or an answer that was lost, it reads the
// node again and repeats, so edit must be idempotent. No difference, no write. After an error it returns
// the node as it last read it.
func (c *Client) EditNode(ctx context.Context, node *corev1.Node, edit func(*corev1.Node) error) (*corev1.Node, error) {
	stale := false
	err := c.call(ctx, func(ctx context.Context, _ func()) error {
		if stale {
			now, err := c.core.Nodes().Get(ctx, node.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return model.SameNode(node, nil)
			}
			if err := cmp.Or(classify(getNodes, err), model.SameNode(node, now)); err != nil {
				return err
			}
			node = now
		}
		stale = true
		edited := node.DeepCopy()
		if err := edit(edited); err != nil {
			return err
		}
		written, err := c.patchNode(ctx, node, edited)
		if err == nil {
			node = written
		}
		return err
	})
	return node, err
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
		return nil, model.SameNode(from, nil)
	}
	return node, classify(patchNodes, err)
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

// DeleteNode asks for exactly this version of the node to be deleted. It does not retry, because what the
// caller checked beforehand goes stale. After a transient Error the delete may or may not have been taken.
func (c *Client) DeleteNode(ctx context.Context, node *corev1.Node) error {
	return once(ctx, deleteNodes, func(ctx context.Context) error {
		return unlessGone(c.core.RESTClient().Delete().Resource("nodes").Name(node.Name).MaxRetries(0).
			Body(&metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion}}).
			Do(ctx).Error(), apierrors.IsNotFound)
	})
}
