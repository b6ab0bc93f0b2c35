package kube

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/wake"
)

// requestTimeout outlasts the slowest admission webhook that Kubernetes allows.
const requestTimeout = 35 * time.Second

// Evict sends one eviction. A nil grace means the pod's own. Like the other calls that return an
// Answer it never retries, since that is the planner's decision.
func (c *Client) Evict(ctx context.Context, pod *plan.Pod, grace *int64) plan.Answer {
	return c.evict(ctx, pod, deleteOptions(pod, grace))
}

// TryEviction asks whether an eviction would be granted now, and changes nothing.
func (c *Client) TryEviction(ctx context.Context, pod *plan.Pod) plan.Answer {
	options := deleteOptions(pod, nil)
	options.DryRun = []string{metav1.DryRunAll}
	return c.evict(ctx, pod, options)
}

func (c *Client) evict(ctx context.Context, pod *plan.Pod, options *metav1.DeleteOptions) plan.Answer {
	return once(ctx, evictPods, func(ctx context.Context) error {
		request := c.core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0)
		// Admission webhooks learn of a dry run from the query, not from the body.
		return request.VersionedParams(&metav1.CreateOptions{DryRun: options.DryRun}, scheme.ParameterCodec).
			Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}).
			Do(ctx).Error()
	})
}

// Delete deletes a pod past its budget. It first sets the DisruptionTarget condition, as an eviction
// would, so that a Job's failure policy sees a disruption and not a crash.
func (c *Client) Delete(ctx context.Context, pod *plan.Pod, grace *int64) plan.Answer {
	if fail := grace != nil && *grace == 0 && !pod.Finished; fail || !pod.Disrupted {
		answer := once(ctx, markPods, func(ctx context.Context) error { return c.markDisrupted(ctx, pod, fail) })
		if answer.Kind != plan.Granted {
			return answer
		}
	}
	return once(ctx, deletePods, func(ctx context.Context) error { return c.deletePod(ctx, pod, grace) })
}

// Remove deletes, with zero grace, a pod whose node is gone.
func (c *Client) Remove(ctx context.Context, pod *plan.Pod) error {
	if pod.Workload() {
		if err := c.settle(ctx, markPods, func(ctx context.Context) error { return c.markDisrupted(ctx, pod, true) }); err != nil {
			return err
		}
	}
	return c.settle(ctx, deletePods, func(ctx context.Context) error { return c.deletePod(ctx, pod, new(int64(0))) })
}

// Pod reads this very pod, or nil if it is gone.
func (c *Client) Pod(ctx context.Context, pod *plan.Pod) (*corev1.Pod, error) {
	found, err := List(ctx, c, c.PodNamed(pod.Namespace, pod.Name), func(p *corev1.Pod) (*corev1.Pod, bool) { return p, p.UID == pod.UID })
	if len(found) == 0 {
		return nil, err
	}
	return found[0], err
}

// EditPod writes how two copies of a pod differ in labels, annotations and owners, provided that the pod
// has not changed since it was read. Once that is granted, edited is the pod as it now is.
func (c *Client) EditPod(ctx context.Context, read, edited *corev1.Pod) plan.Answer {
	return c.editPod(ctx, read, edited, nil)
}

// TryEditPod asks whether EditPod would be granted now, and changes nothing.
func (c *Client) TryEditPod(ctx context.Context, read, edited *corev1.Pod) plan.Answer {
	return c.editPod(ctx, read, edited.DeepCopy(), []string{metav1.DryRunAll})
}

func (c *Client) editPod(ctx context.Context, read, edited *corev1.Pod, dryRun []string) plan.Answer {
	patch := podPatch{Metadata: metadataPatch{
		UID: read.UID, ResourceVersion: read.ResourceVersion, OwnerReferences: &edited.OwnerReferences,
		Labels: difference(read.Labels, edited.Labels), Annotations: difference(read.Annotations, edited.Annotations),
	}}
	return once(ctx, patchPods, func(ctx context.Context) error {
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		var written corev1.Pod
		err = c.core.RESTClient().Patch(types.MergePatchType).Namespace(read.Namespace).Resource("pods").Name(read.Name).
			VersionedParams(&metav1.PatchOptions{FieldManager: record.FieldManager, DryRun: dryRun}, scheme.ParameterCodec).
			MaxRetries(0).Body(body).Do(ctx).Into(&written)
		if err == nil {
			*edited = written
		}
		return err
	})
}

// settle repeats a write until it is done or the pod is gone.
func (c *Client) settle(ctx context.Context, right Right, write func(context.Context) error) error {
	_, err := call(ctx, c, right, func(ctx context.Context) (struct{}, error) {
		if err := write(ctx); err != nil && !podIsGone(err) {
			return struct{}{}, err
		}
		return struct{}{}, nil
	})
	return err
}

// podIsGone recognises a missing pod, and a failed UID precondition as deletes and patches word it.
func podIsGone(err error) bool {
	return apierrors.IsNotFound(err) ||
		apierrors.IsConflict(err) && strings.Contains(err.Error(), "UID in") ||
		apierrors.IsInvalid(err) && strings.Contains(err.Error(), "metadata.uid")
}

func deleteOptions(pod *plan.Pod, grace *int64) *metav1.DeleteOptions {
	return &metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &pod.UID}}
}

func (c *Client) deletePod(ctx context.Context, pod *plan.Pod, grace *int64) error {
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
func (c *Client) markDisrupted(ctx context.Context, pod *plan.Pod, fail bool) error {
	status := &corev1.PodStatus{Conditions: []corev1.PodCondition{{
		Type:               corev1.DisruptionTarget,
		Status:             corev1.ConditionTrue,
		Reason:             plan.DeletionReason,
		Message:            "Sluice is deleting the pod to empty its node",
		LastTransitionTime: metav1.Now(),
	}}}
	if fail {
		status.Phase, status.Reason = corev1.PodFailed, plan.DeletionReason
	}
	body, err := json.Marshal(podPatch{Metadata: metadataPatch{UID: pod.UID}, Status: status})
	if err != nil {
		return err
	}
	return c.core.RESTClient().Patch(types.StrategicMergePatchType).
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("status").
		Param("fieldManager", record.FieldManager).MaxRetries(0).Body(body).Do(ctx).Error()
}

// once sends a request and reads its answer.
func once(ctx context.Context, right Right, request func(context.Context) error) plan.Answer {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := request(ctx)
	if lacksRight(err) {
		return plan.Answer{Kind: plan.Forbidden, Message: explain(right, err).Error()}
	}
	return answerOf(err)
}

// Persist repeats work, which reads afresh what it writes, until it is granted, a webhook refuses it, a
// right is missing or the client's patience runs out.
func (c *Client) Persist(ctx context.Context, work func(context.Context) (plan.Answer, error)) error {
	var denial Denial
	for pause, giveUp := newBackoff(), time.Now().Add(c.patience); ; {
		answer, err := work(ctx)
		if err != nil || answer.Kind == plan.Granted {
			return err
		}
		if denial.Lasts(answer.Kind == plan.Forbidden) || answer.Kind == plan.WebhookRefused || time.Now().After(giveUp) {
			return halt.Failed(answer.Reason(), "%s", answer.Message)
		}
		if err := wake.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}

func answerOf(err error) plan.Answer {
	if err == nil {
		return plan.Answer{Kind: plan.Granted}
	}
	answer := plan.Answer{Kind: plan.Unavailable, Message: err.Error()}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		answer.RetryAfter = time.Duration(seconds) * time.Second
	}
	switch {
	case deniedBy(err) != "":
		answer.Kind, answer.By = plan.WebhookRefused, deniedBy(err)
	case unreachableWebhook(err) != "":
		answer.Kind, answer.By = plan.WebhookDown, unreachableWebhook(err)
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause),
		apierrors.IsInternalError(err) && strings.Contains(err.Error(), "more than one PodDisruptionBudget"),
		apierrors.IsForbidden(err) && strings.HasPrefix(err.Error(), "poddisruptionbudget"):
		answer.Kind = plan.BudgetRefused
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		answer.Kind = plan.NamespaceTerminating
	}
	return answer
}
