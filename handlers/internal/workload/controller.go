package workload

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

// state is what a controller's own object says.
type state struct {
	// known is set for the kinds that the agent can read. One that has been deleted wants no replicas.
	known    bool
	replicas int32
	selector string
	// failure is why it cannot create pods, as under a full ResourceQuota, and missing how many it lacks.
	failure string
	missing int
}

func read(ctx context.Context, api *kube.Client, c model.Controller) (state, error) {
	switch c.Kind {
	case "Deployment":
		d, err := api.Deployment(ctx, c.Namespace, c.Name)
		if d == nil {
			return state{known: true}, err
		}
		s := newState(d.Spec.Replicas, d.Status.Replicas, d.Spec.Selector)
		for _, condition := range d.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				s.failure = condition.Message
			}
		}
		return s, nil
	case "ReplicaSet":
		set, err := api.ReplicaSet(ctx, c.Namespace, c.Name)
		if set == nil {
			return state{known: true}, err
		}
		s := newState(set.Spec.Replicas, set.Status.Replicas, set.Spec.Selector)
		for _, condition := range set.Status.Conditions {
			if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == corev1.ConditionTrue {
				s.failure = condition.Message
			}
		}
		return s, nil
	case "StatefulSet":
		set, err := api.StatefulSet(ctx, c.Namespace, c.Name)
		if set == nil {
			return state{known: true}, err
		}
		return newState(set.Spec.Replicas, set.Status.Replicas, set.Spec.Selector), nil
	default:
		return state{}, nil
	}
}

func newState(wanted *int32, created int32, selector *metav1.LabelSelector) state {
	replicas := ptr.Deref(wanted, 1)
	return state{known: true, replicas: replicas, missing: int(replicas - created), selector: metav1.FormatLabelSelector(selector)}
}
