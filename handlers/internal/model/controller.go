package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Controller is what keeps a workload's pods running. For a Deployment's pods it is the Deployment, and not
// one of its ReplicaSets, so that it stays the same through a rollout. With no Kind, there is none.
type Controller struct{ Namespace, Kind, Name string }

func (c Controller) String() string { return c.Kind + " " + c.Namespace + "/" + c.Name }

// ControllerOf goes by the pod alone: a Deployment names its ReplicaSets after itself and their hash label.
func ControllerOf(pod *corev1.Pod) Controller {
	owner := cmp.Or(metav1.GetControllerOfNoCopy(pod), &metav1.OwnerReference{})
	return newController(pod.Namespace, owner.Kind, owner.Name, pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
}

// Controller is ControllerOf, also for a pod that has been detached.
func (p *Pod) Controller() Controller {
	hash := p.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	if p.Detached != nil {
		hash = p.Detached.Hash
	}
	return newController(p.Namespace, p.Owner.Kind, p.Owner.Name, hash)
}

func newController(namespace, kind, name, hash string) Controller {
	if deployment, named := strings.CutSuffix(name, "-"+hash); named && kind == "ReplicaSet" {
		return Controller{namespace, "Deployment", deployment}
	}
	return Controller{namespace, kind, name}
}

// OfJob reports whether the pod's controller is a Job.
func (p *Pod) OfJob() bool { return p.Owner.Kind == "Job" }

// JobFailure says why evicting that many of a Job's pods would fail the Job, or one of its indexes, for good.
// It returns "" if the Job would start them again.
func JobFailure(job *batchv1.Job, pods int) string {
	for _, rule := range ptr.Deref(job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if !slices.ContainsFunc(rule.OnPodConditions, func(c batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
			return c.Type == corev1.DisruptionTarget && c.Status != corev1.ConditionFalse
		}) {
			continue
		}
		if rule.Action == batchv1.PodFailurePolicyActionIgnore {
			return ""
		}
		if rule.Action != batchv1.PodFailurePolicyActionCount {
			return fmt.Sprintf("its podFailurePolicy answers a disruption with %s", rule.Action)
		}
		break
	}
	const defaultBackoffLimit = 6
	limit := ptr.Deref(job.Spec.BackoffLimit, defaultBackoffLimit)
	switch {
	case ptr.Deref(job.Spec.BackoffLimitPerIndex, 1) == 0:
		return "its backoffLimitPerIndex is 0, and an eviction counts as a failure"
	case int(job.Status.Failed)+pods > int(limit):
		return fmt.Sprintf("its backoffLimit is %d, and an eviction counts as a failure", limit)
	default:
		return ""
	}
}
