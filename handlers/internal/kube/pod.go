package kube

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
)

// requestTimeout outlasts the slowest admission webhook that Kubernetes allows.
const requestTimeout = 35 * time.Second

// Evict sends one eviction. A nil grace means the pod's own. Like Delete and EditPod it
// never retries, since that is the planner's decision.
func (c *Client) Evict(ctx context.Context, pod *model.Pod, grace *int64) error {
	return c.evict(ctx, pod, deleteOptions(pod, grace))
}

// TryEviction asks whether an eviction would be granted now, and changes nothing.
func (c *Client) TryEviction(ctx context.Context, pod *model.Pod) error {
	options := deleteOptions(pod, nil)
	options.DryRun = []string{metav1.DryRunAll}
	return c.evict(ctx, pod, options)
}

func (c *Client) evict(ctx context.Context, pod *model.Pod, options *metav1.DeleteOptions) error {
	return once(ctx, evictPods, func(ctx context.Context) error {
		request := c.core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0)
		// Admission webhooks learn of a dry run from the query, not from the body.
		return request.VersionedParams(&metav1.CreateOptions{DryRun: options.DryRun}, c.core.ParameterCodec).
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}).
			Do(ctx).Error()
	})
}

// Delete deletes a pod without asking its PDB. It first sets the DisruptionTarget condition, as an eviction
// would, so that a Job's failure policy sees a disruption and not a crash.
func (c *Client) Delete(ctx context.Context, pod *model.Pod, grace *int64) error {
	if fail := grace != nil && *grace == 0 && !pod.Finished; fail || !pod.Disrupted {
		if err := once(ctx, markPods, func(ctx context.Context) error { return c.markDisrupted(ctx, pod, fail) }); err != nil {
			return err
		}
	}
	return once(ctx, deletePods, func(ctx context.Context) error { return c.deletePod(ctx, pod, grace) })
}

// DeleteUrgently is Delete for a pod whose machine is about to go. It does without the condition if that cannot be set at once.
func (c *Client) DeleteUrgently(ctx context.Context, pod *model.Pod, grace *int64) error {
	if !pod.Disrupted {
		marking, cancel := context.WithTimeout(ctx, time.Second)
		_ = c.markDisrupted(marking, pod, false)
		cancel()
	}
	return once(ctx, deletePods, func(ctx context.Context) error { return c.deletePod(ctx, pod, grace) })
}

// Remove deletes, with zero grace, a pod whose node is gone. It retries until the pod is gone too.
func (c *Client) Remove(ctx context.Context, pod *model.Pod) error {
	return c.call(ctx, func(ctx context.Context, _ func()) error {
		if pod.Workload() {
			if err := unlessGone(c.markDisrupted(ctx, pod, true), podIsGone); err != nil {
				return classify(markPods, err)
			}
		}
		return classify(deletePods, unlessGone(c.deletePod(ctx, pod, new(int64(0))), podIsGone))
	})
}

// Pod reads this very pod, or nil if it is gone.
func (c *Client) Pod(ctx context.Context, pod *model.Pod) (*corev1.Pod, error) {
	found, err := List(ctx, c, c.podNamed(pod.Namespace, pod.Name), func(p *corev1.Pod) (*corev1.Pod, bool) { return p, p.UID == pod.UID })
	if len(found) == 0 {
		return nil, err
	}
	return found[0], err
}

// EditPod writes how two copies of a pod differ in labels, annotations and owners, provided that the pod
// has not changed since it was read. Once that is granted, edited is the pod as it now is.
func (c *Client) EditPod(ctx context.Context, read, edited *corev1.Pod) error {
	return c.editPod(ctx, read, edited, nil)
}

// TryEditPod asks whether EditPod would be granted now, and changes nothing.
func (c *Client) TryEditPod(ctx context.Context, read, edited *corev1.Pod) error {
	return c.editPod(ctx, read, edited.DeepCopy(), []string{metav1.DryRunAll})
}

func (c *Client) editPod(ctx context.Context, read, edited *corev1.Pod, dryRun []string) error {
	patch := podPatch{Metadata: metadataPatch{
		UID: read.UID, ResourceVersion: read.ResourceVersion, OwnerReferences: &edited.OwnerReferences,
		Labels: difference(read.Labels, edited.Labels), Annotations: difference(read.Annotations, edited.Annotations),
	}}
	err := once(ctx, patchPods, func(ctx context.Context) error {
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		var written corev1.Pod
		err = c.core.RESTClient().Patch(types.MergePatchType).Namespace(read.Namespace).Resource("pods").Name(read.Name).
			VersionedParams(&metav1.PatchOptions{FieldManager: record.FieldManager, DryRun: dryRun}, c.core.ParameterCodec).
			MaxRetries(0).Body(body).Do(ctx).Into(&written)
		if err == nil {
			*edited = written
		}
		return err
	})
	if failure, ok := errors.AsType[*Error](err); ok && podIsGone(failure.Err) {
		return ErrPodChanged
	}
	return err
}

// podIsGone recognises a missing pod, and a failed UID precondition as deletes and patches word it.
func podIsGone(err error) bool {
	return apierrors.IsNotFound(err) ||
		apierrors.IsConflict(err) && strings.Contains(err.Error(), "UID in") ||
		apierrors.IsInvalid(err) && strings.Contains(err.Error(), "metadata.uid")
}

func deleteOptions(pod *model.Pod, grace *int64) *metav1.DeleteOptions {
	return &metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &pod.UID}}
}

func (c *Client) deletePod(ctx context.Context, pod *model.Pod, grace *int64) error {
	return c.core.RESTClient().Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		MaxRetries(0).Body(deleteOptions(pod, grace)).Do(ctx).Error()
}

type podPatch struct {
	Metadata metadataPatch     `json:"metadata"`
	Status   *corev1.PodStatus `json:"status,omitempty"`
}

// markDisrupted can also fail the pod, as Kubernetes' pod garbage collector does before it deletes one with
// zero grace. No kubelet will, and a Job with a podFailurePolicy neither lets go of a pod nor starts
// another until the pod's phase is terminal.
func (c *Client) markDisrupted(ctx context.Context, pod *model.Pod, fail bool) error {
	status := &corev1.PodStatus{Conditions: []corev1.PodCondition{{
		Type:               corev1.DisruptionTarget,
		Status:             corev1.ConditionTrue,
		Reason:             model.DeletionReason,
		Message:            "Sluice is deleting the pod to empty its node",
		LastTransitionTime: metav1.Now(),
	}}}
	if fail {
		status.Phase, status.Reason = corev1.PodFailed, model.DeletionReason
	}
	body, err := json.Marshal(podPatch{Metadata: metadataPatch{UID: pod.UID}, Status: status})
	if err != nil {
		return err
	}
	return c.core.RESTClient().Patch(types.StrategicMergePatchType).
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("status").
		Param("fieldManager", record.FieldManager).MaxRetries(0).Body(body).Do(ctx).Error()
}

// once sends a request, with no retry.
func once(ctx context.Context, right Right, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return classify(right, request(ctx))
}

func unlessGone(err error, isGone func(error) bool) error {
	if err != nil && isGone(err) {
		return nil
	}
	return err
}
