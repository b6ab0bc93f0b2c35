package replace

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
)

// Detach has the pod's ReplicaSet start its replacement.
func Detach(ctx context.Context, api *kube.Client, pod *plan.Pod, detachment record.Detached) (plan.Answer, error) {
	answer, err := api.Detach(ctx, pod, detachment)
	if answer.Kind == plan.WebhookRefused {
		return plan.Answer{Kind: plan.Granted, Obstacle: "its label may not be removed: " + answer.Message}, nil
	}
	answer.Detached = answer.Kind == plan.Granted
	return answer, err
}

// detachedAnywhere lists the cluster's detached pods, perhaps a little late.
func detachedAnywhere(ctx context.Context, api *kube.Client) ([]*plan.Pod, error) {
	return kube.List(ctx, api, api.Pods(corev1.NamespaceAll, record.DetachedLabel).Cached(), onlyDetached)
}

// DetachedOn lists a node's detached pods.
func DetachedOn(ctx context.Context, api *kube.Client, node string) ([]*plan.Pod, error) {
	return kube.List(ctx, api, api.PodsOn(node), onlyDetached)
}

func onlyDetached(pod *corev1.Pod) (*plan.Pod, bool) {
	if record.OfPod(pod) == nil {
		return nil, false
	}
	return plan.NewPod(pod)
}

// Reattach gives detached pods back to their ReplicaSets, which then remove the surplus.
func Reattach(ctx context.Context, api *kube.Client, pods []*plan.Pod) error {
	for _, pod := range pods {
		node, err := api.Node(ctx, pod.Node)
		switch {
		case err != nil:
			return err
		case node == nil:
			continue // It still shows Ready, but is about to be collected: the replacement is all that there is.
		case kube.ReadyStatus(node) == corev1.ConditionTrue:
			evictSurplus(ctx, api, pod)
		}
		if err := api.Reattach(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}
