package replace

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
)

const (
	// recountKey is put on a pod and taken off again, to have its budget recounted.
	recountKey = "sluice/recount"
	// recountPatience is how long the disruption controller gets for that.
	recountPatience = time.Minute
)

// StudyServices decides, without writing, which labels a pod has to lose to leave all its Services. It
// returns those, or the obstacle, or neither if no Service selects the pod.
//
// The pod has to leave its budget too. That would otherwise count it as healthy while it serves nobody, and
// allow the same disruption again.
func StudyServices(ctx context.Context, api *kube.Client, policies *NetworkPolicies, step plan.Step) (remove labels.Set, obstacle string, err error) {
	pod := step.Pod
	services, err := api.Services(ctx, pod.Namespace)
	var selectors []labels.Selector
	for _, service := range services {
		if selector := labels.SelectorFromSet(service.Spec.Selector); !selector.Empty() && selector.Matches(pod.Labels) {
			selectors = append(selectors, selector)
		}
	}
	if len(selectors) == 0 {
		return nil, "", err
	}
	for _, budget := range step.Covering {
		selectors = append(selectors, budget.Selector)
	}
	remove = labels.Set{}
	for _, selector := range selectors {
		if !selector.Matches(without(pod.Labels, remove)) {
			continue
		}
		key, obstacle, err := chooseLabel(ctx, policies, pod, remove, selector)
		if key == "" {
			return nil, obstacle, err
		}
		remove[key] = pod.Labels[key]
	}
	return remove, "", nil
}

// chooseLabel picks one more label to remove, so that the selector no longer matches the pod, and no
// NetworkPolicy treats it differently.
func chooseLabel(ctx context.Context, policies *NetworkPolicies, pod *plan.Pod, removed labels.Set, selector labels.Selector) (key, obstacle string, err error) {
	obstacle = "its budget would go on counting it, whichever label it lost"
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		after := without(without(pod.Labels, removed), labels.Set{key: ""})
		if selector.Matches(after) {
			continue
		}
		switch policy, err := policies.affectedBy(ctx, pod.Namespace, pod.Labels, after); {
		case kube.IsForbidden(err):
			return "", "NetworkPolicies cannot be checked: " + err.Error(), nil
		case err != nil:
			return "", "", err
		case policy == "":
			return key, "", nil
		default:
			obstacle = "it would lose the label " + key + ", on which NetworkPolicy " + policy + " selects"
		}
	}
	return "", obstacle, nil
}

func without(set, removed labels.Set) labels.Set {
	set = maps.Clone(set)
	maps.DeleteFunc(set, func(key, _ string) bool { return removed.Has(key) })
	return set
}

// Disconnect takes a detached pod out of its Services and its budget. For its clients that is the
// disruption, so a dry-run eviction has to be granted first. That spends nothing: the caller has to hold a
// claim on the budget until Disconnect returns, by when the budget has been recounted.
func Disconnect(ctx context.Context, api *kube.Client, policies *NetworkPolicies, step plan.Step) (plan.Answer, error) {
	remove, obstacle, err := StudyServices(ctx, api, policies, step)
	switch {
	case err != nil && !kube.IsForbidden(err):
		return plan.Answer{Kind: plan.Unavailable, Message: err.Error()}, nil
	case len(remove) == 0:
		return plan.Answer{Kind: plan.Granted, Obstacle: obstacle}, err
	}
	live, r, err := readDetached(ctx, api, step.Pod)
	if err != nil || r == nil || live.ResourceVersion != step.Pod.Version {
		return outdated, err
	}
	switch answer := api.TryEviction(ctx, step.Pod); {
	case answer.Kind != plan.Granted:
		return answer, nil
	case step.LongShot:
		return plan.Answer{Kind: plan.BudgetRefused, Message: "another pod is using the budget's disruption"}, nil
	}
	edited := live.DeepCopy()
	edited.Labels, r.ServiceLabels = without(live.Labels, remove), remove
	if err := r.WriteTo(edited); err != nil {
		return plan.Answer{}, err
	}
	answer := api.EditPod(ctx, live, edited)
	if answer.Kind == plan.WebhookRefused {
		return plan.Answer{Kind: plan.Granted, Obstacle: "its label may not be removed: " + answer.Message}, nil
	}
	// A write whose answer was lost may have landed all the same.
	for _, budget := range step.Covering {
		if err := recount(ctx, api.WithPatience(recountPatience), budget); err != nil {
			answer := plan.Answer{Kind: plan.Granted, Obstacle: "budget " + budget.Name + " could not be recounted: " + err.Error()}
			return answer, api.Persist(ctx, func(ctx context.Context) (plan.Answer, error) { return Reconnect(ctx, api, step.Pod) })
		}
	}
	answer.Disconnected = answer.Kind == plan.Granted
	return answer, nil
}

// recount returns once a budget counts no more healthy pods than it has. Kubernetes does not recount one
// for a pod that loses its label, nor when that pod is deleted. The budget would go on allowing a disruption
// that has already been made, and the next eviction would take the replacement.
func recount(ctx context.Context, api *kube.Client, budget *plan.Budget) error {
	touched := false
	return api.Persist(ctx, func(ctx context.Context) (plan.Answer, error) {
		live, err := kube.List(ctx, api, api.BudgetNamed(budget.Namespace, budget.Name), plan.NewBudget)
		if len(live) == 0 {
			return granted, err
		}
		pods, err := kube.List(ctx, api, api.Pods(budget.Namespace, live[0].Selector.String()), kube.Whole[*corev1.Pod])
		if len(pods) == 0 {
			return granted, err // There is no pod left that it could fail to protect.
		}
		healthy := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return readySince(pod).IsZero() })
		// After a try that failed halfway, the annotation has yet to come off.
		marked := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !metav1.HasAnnotation(pod.ObjectMeta, recountKey) })
		if live[0].Healthy <= len(healthy) && len(marked) == 0 {
			return granted, nil
		}
		if !touched || len(marked) > 0 {
			if answer := touchOne(ctx, api, append(marked, pods...)); answer.Kind != plan.Granted {
				return answer, nil
			}
			touched = true
		}
		return plan.Answer{Kind: plan.Unavailable, Message: "the disruption controller has not updated it"}, nil
	})
}

// touchOne changes the first pod that no webhook protects, and changes it back.
func touchOne(ctx context.Context, api *kube.Client, pods []*corev1.Pod) (answer plan.Answer) {
	for _, pod := range pods {
		touched := pod.DeepCopy()
		metav1.SetMetaDataAnnotation(&touched.ObjectMeta, recountKey, "true")
		if answer = api.EditPod(ctx, pod, touched); answer.Kind == plan.Granted {
			restored := touched.DeepCopy()
			delete(restored.Annotations, recountKey)
			return api.EditPod(ctx, touched, restored)
		} else if answer.Kind != plan.WebhookRefused {
			break
		}
	}
	return answer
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
