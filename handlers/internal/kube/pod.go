package kube

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
)

// requestTimeout outlasts the slowest admission webhook that Kubernetes allows.
const requestTimeout = 35 * time.Second

// Evict sends one eviction. A nil grace means the pod's own. Like the other calls that return an
// Answer it never retries, since that is the planner's decision, and its error ends the action.
func (c *Client) Evict(ctx context.Context, pod *plan.Pod, grace *int64) (plan.Answer, error) {
	return once(ctx, evictPods, func(ctx context.Context) error {
		return c.core.RESTClient().Post().
			Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
			Body(&policyv1.Eviction{
				ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
				DeleteOptions: deleteOptions(pod, grace),
			}).Do(ctx).Error()
	})
}

// Delete deletes a pod past its budget. It first sets the DisruptionTarget condition, as an eviction
// would, so that a Job's failure policy sees a disruption and not a crash.
func (c *Client) Delete(ctx context.Context, pod *plan.Pod, grace *int64) (plan.Answer, error) {
	if !pod.Disrupted {
		answer, err := once(ctx, markPods, func(ctx context.Context) error { return c.markDisrupted(ctx, pod) })
		if err != nil || answer.Kind != plan.Granted {
			return answer, err
		}
	}
	return once(ctx, deletePods, func(ctx context.Context) error { return c.deletePod(ctx, pod, grace) })
}

// Remove deletes, with zero grace, a pod whose node is gone.
func (c *Client) Remove(ctx context.Context, pod *plan.Pod) error {
	return c.settle(ctx, deletePods, func(ctx context.Context) error {
		if pod.Workload() && !pod.Disrupted {
			if err := c.markDisrupted(ctx, pod); err != nil {
				return err
			}
		}
		return c.deletePod(ctx, pod, new(int64(0)))
	})
}

// Detach makes the pod's ReplicaSet let go of it, provided that the pod has not changed.
func (c *Client) Detach(ctx context.Context, pod *plan.Pod, r record.Detached) (plan.Answer, error) {
	text, err := r.Encode()
	if err != nil {
		return plan.Answer{}, err
	}
	return once(ctx, patchPods, func(ctx context.Context) error {
		return c.patchPod(ctx, pod, podPatch{Metadata: metadataPatch{
			UID:             pod.UID,
			ResourceVersion: pod.Version,
			Labels:          map[string]*string{appsv1.DefaultDeploymentUniqueLabelKey: nil, record.DetachedLabel: new("true")},
			Annotations:     map[string]*string{record.DetachedKey: &text},
		}})
	})
}

// Reattach gives a detached pod back. The label alone would have it adopted; the owner reference has it
// collected if its ReplicaSet has been deleted meanwhile.
func (c *Client) Reattach(ctx context.Context, pod *plan.Pod) error {
	r := pod.Detached
	return c.settle(ctx, patchPods, func(ctx context.Context) error {
		return c.patchPod(ctx, pod, podPatch{Metadata: metadataPatch{
			UID:         pod.UID,
			Labels:      map[string]*string{appsv1.DefaultDeploymentUniqueLabelKey: &r.Hash, record.DetachedLabel: nil},
			Annotations: map[string]*string{record.DetachedKey: nil},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "ReplicaSet",
				Name: r.ReplicaSet, UID: r.ReplicaSetUID, Controller: new(true),
			}},
		}})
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

func (c *Client) markDisrupted(ctx context.Context, pod *plan.Pod) error {
	return c.patchPod(ctx, pod, podPatch{
		Metadata: metadataPatch{UID: pod.UID},
		Status: &corev1.PodStatus{Conditions: []corev1.PodCondition{{
			Type:               corev1.DisruptionTarget,
			Status:             corev1.ConditionTrue,
			Reason:             plan.DeletionReason,
			Message:            "Sluice is deleting the pod to empty its node",
			LastTransitionTime: metav1.Now(),
		}}},
	}, "status")
}

func (c *Client) patchPod(ctx context.Context, pod *plan.Pod, patch podPatch, subresource ...string) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return c.core.RESTClient().Patch(types.StrategicMergePatchType).
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource(subresource...).
		Param("fieldManager", record.FieldManager).MaxRetries(0).Body(body).Do(ctx).Error()
}

// once sends a request and reads its answer. Only a missing right is an error.
func once(ctx context.Context, right Right, request func(context.Context) error) (plan.Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := request(ctx)
	if err != nil && lacksRight(err) {
		return plan.Answer{}, explain(right, err)
	}
	return answerOf(err), nil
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
