package replace

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
)

// recountKey is put on a pod and taken off again, to have its budget recounted.
const recountKey = "sluice/recount"

// StudyServices decides, without writing, which labels a pod has to lose to leave all its Services. It
// returns those, or the obstacle, or neither if no Service selects the pod.
func StudyServices(ctx context.Context, api *kube.Client, policies *NetworkPolicies, step plan.Step) (remove labels.Set, obstacle string, err error) {
	pod := step.Pod
	services, err := api.Services(ctx, pod.Namespace)
	if err != nil {
		return nil, "", err
	}
	remove = labels.Set{}
	for _, service := range services {
		if len(service.Spec.Selector) == 0 || !labels.SelectorFromSet(service.Spec.Selector).Matches(without(pod.Labels, remove)) {
			continue
		}
		key, obstacle, err := chooseLabel(ctx, policies, step, remove, service)
		if key == "" {
			return nil, obstacle, err
		}
		remove[key] = pod.Labels[key]
	}
	return remove, "", nil
}

// chooseLabel picks one of a Service's labels that the pod can lose with no effect on a NetworkPolicy. It
// prefers one that takes the pod out of its budget too, which should not count a pod that serves nobody.
func chooseLabel(ctx context.Context, policies *NetworkPolicies, step plan.Step, removed labels.Set, service corev1.Service) (key, obstacle string, err error) {
	for _, candidate := range slices.Sorted(maps.Keys(service.Spec.Selector)) {
		after := without(without(step.Pod.Labels, removed), labels.Set{candidate: ""})
		policy, err := policies.affectedBy(ctx, step.Pod.Namespace, step.Pod.Labels, after)
		switch {
		case kube.IsForbidden(err):
			return "", "NetworkPolicies cannot be checked: " + err.Error(), nil
		case err != nil:
			return "", "", err
		case policy != "":
			obstacle = "it would lose the label " + candidate + ", on which NetworkPolicy " + policy + " selects"
		case leftBudget(step, after) != nil:
			return candidate, "", nil
		case key == "":
			key = candidate
		}
	}
	return key, obstacle, nil
}

func without(set, removed labels.Set) labels.Set {
	set = maps.Clone(set)
	maps.DeleteFunc(set, func(key, _ string) bool { return removed.Has(key) })
	return set
}

// leftBudget returns the selector of a budget that covers the step's pod and would not with these labels.
func leftBudget(step plan.Step, after labels.Set) labels.Selector {
	for _, selector := range step.BudgetSelectors {
		if !selector.Matches(after) {
			return selector
		}
	}
	return nil
}

// Disconnect takes a detached pod out of its Services. For its clients that is the disruption, and it may
// take the pod out of its budget as well, so a dry-run eviction has to be granted first.
func Disconnect(ctx context.Context, api *kube.Client, policies *NetworkPolicies, step plan.Step) (plan.Answer, error) {
	remove, obstacle, err := StudyServices(ctx, api, policies, step)
	if len(remove) == 0 {
		return plan.Answer{Kind: plan.Granted, Obstacle: obstacle}, err
	}
	live, r, err := readDetached(ctx, api, step.Pod)
	if err != nil || r == nil || live.ResourceVersion != step.Pod.Version {
		return outdated, err
	}
	if answer := api.TryEviction(ctx, step.Pod); answer.Kind != plan.Granted {
		return answer, nil
	}
	edited := live.DeepCopy()
	edited.Labels, r.ServiceLabels = without(live.Labels, remove), remove
	if err := r.WriteTo(edited); err != nil {
		return plan.Answer{}, err
	}
	switch answer := api.EditPod(ctx, live, edited); answer.Kind {
	case plan.Granted:
	case plan.WebhookRefused:
		return plan.Answer{Kind: plan.Granted, Obstacle: "its label may not be removed: " + answer.Message}, nil
	default:
		return answer, nil
	}
	budget := leftBudget(step, edited.Labels)
	if budget != nil {
		err = recount(ctx, api, step.Pod.Namespace, budget)
	}
	return plan.Answer{Kind: plan.Granted, Disconnected: true, LeftBudget: budget != nil}, err
}

// recount has Kubernetes work out a budget again, by touching one of its pods. It does not do so for a pod
// that loses its label, nor when that pod is deleted. The budget would go on allowing a disruption that
// has already been made, and the next eviction would take the replacement.
func recount(ctx context.Context, api *kube.Client, namespace string, budget labels.Selector) error {
	return api.Persist(ctx, func(ctx context.Context) (plan.Answer, error) {
		pods, err := kube.List(ctx, api, api.Pods(namespace, budget.String()), kube.Whole[*corev1.Pod])
		if len(pods) == 0 {
			return granted, err
		}
		// After a try that failed halfway, only the second write is left to do.
		pod := pods[max(slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return metav1.HasAnnotation(pod.ObjectMeta, recountKey) }), 0)]
		touched := pod.DeepCopy()
		metav1.SetMetaDataAnnotation(&touched.ObjectMeta, recountKey, "true")
		if answer := api.EditPod(ctx, pod, touched); answer.Kind != plan.Granted {
			return answer, nil
		}
		restored := touched.DeepCopy()
		delete(restored.Annotations, recountKey)
		return api.EditPod(ctx, touched, restored), nil
	})
}

// Reconnect puts a detached pod back into its Services.
func Reconnect(ctx context.Context, api *kube.Client, pod *plan.Pod) (plan.Answer, error) {
	live, r, err := readDetached(ctx, api, pod)
	if err != nil || r == nil || len(r.ServiceLabels) == 0 {
		return granted, err
	}
	return reconnect(ctx, api, live, *r)
}

func reconnect(ctx context.Context, api *kube.Client, pod *corev1.Pod, r record.Detached) (plan.Answer, error) {
	edited := pod.DeepCopy()
	edited.Labels, r.ServiceLabels = labels.Merge(pod.Labels, r.ServiceLabels), nil
	if err := r.WriteTo(edited); err != nil {
		return plan.Answer{}, err
	}
	return api.EditPod(ctx, pod, edited), nil
}
