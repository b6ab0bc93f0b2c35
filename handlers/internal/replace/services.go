package replace

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
)

const (
	// recountKey is put on a pod and taken off again, to have its PDB recounted.
	recountKey = "sluice/recount"
	// recountTimeout is how long the disruption controller gets for that.
	recountTimeout = time.Minute
)

// EvaluateServices decides, without writing, which labels a pod has to lose to leave all its Services. It
// returns those, or the obstacle, or neither if no Service selects the pod.
//
// The pod has to leave its PDB too. That would otherwise count it as healthy while it serves nobody, and
// allow the same disruption again.
func EvaluateServices(ctx context.Context, api Objects, policies *NetworkPolicies, step plan.Step) (remove labels.Set, obstacle string, err error) {
	pod := step.Pod
	services, err := api.ServicesIn(ctx, pod.Namespace)
	var selectors []labels.Selector
	for _, service := range services {
		if selector := labels.SelectorFromSet(service.Spec.Selector); !selector.Empty() && selector.Matches(pod.Labels) {
			selectors = append(selectors, selector)
		}
	}
	if len(selectors) == 0 {
		return nil, "", err
	}
	for _, pdb := range step.Covering {
		selectors = append(selectors, pdb.Selector)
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
func chooseLabel(ctx context.Context, policies *NetworkPolicies, pod *model.Pod, removed labels.Set, selector labels.Selector) (key, obstacle string, err error) {
	obstacle = "its PDB would go on counting it, whichever label it lost"
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		after := without(without(pod.Labels, removed), labels.Set{key: ""})
		if selector.Matches(after) {
			continue
		}
		switch policy, err := policies.affectedBy(ctx, pod.Namespace, pod.Labels, after); {
		case kube.Is(err, model.Forbidden):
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

// Disconnect takes a detached pod out of its Services and its PDB. For its clients that is the
// disruption, so a dry-run eviction has to be granted first. That spends nothing: the caller has to hold a
// claim on the PDB until Disconnect returns, by when the PDB has been recounted.
func Disconnect(ctx context.Context, api *kube.Client, policies *NetworkPolicies, step plan.Step) (plan.Answer, error) {
	remove, obstacle, err := EvaluateServices(ctx, api, policies, step)
	if failure, ok := errors.AsType[*kube.Error](err); ok && failure.Kind != model.Forbidden {
		return plan.Answer{Kind: model.Unavailable, Message: err.Error()}, nil // These reads give up sooner than the drain should.
	}
	if len(remove) == 0 {
		return plan.Answer{Obstacle: obstacle}, err
	}
	live, r, err := readDetached(ctx, api, step.Pod)
	if err != nil || r == nil || live.ResourceVersion != step.Pod.Version {
		return plan.Answer{}, cmp.Or(err, kube.ErrPodChanged)
	}
	if err := api.TryEviction(ctx, step.Pod); err != nil || step.ExpectDenied {
		return plan.Answer{Kind: model.PDBRefused, Message: "another pod is using the PDB's disruption"}, err
	}
	edited := live.DeepCopy()
	edited.Labels, r.ServiceLabels = without(live.Labels, remove), remove
	if err := r.WriteTo(edited); err != nil {
		return plan.Answer{}, err
	}
	if err = api.EditPod(ctx, live, edited); kube.Is(err, model.WebhookRefused) {
		return plan.Answer{Obstacle: "its label may not be removed: " + err.Error()}, nil
	}
	// A write whose answer was lost may have landed all the same.
	for _, pdb := range step.Covering {
		if err := recount(ctx, api.WithRetryTimeout(recountTimeout), pdb); err != nil {
			return plan.Answer{Obstacle: "PDB " + pdb.Name + " could not be recounted: " + err.Error()},
				api.Retry(ctx, func() error { return Reconnect(ctx, api, step.Pod) })
		}
	}
	return plan.Answer{Disconnected: true}, err
}

// recount returns once a PDB counts no more healthy pods than it has. Kubernetes does not recount one
// for a pod that loses its label, nor when that pod is deleted. The PDB would go on allowing a disruption
// that has already been made, and the next eviction would take the replacement.
func recount(ctx context.Context, api *kube.Client, pdb *model.PDB) error {
	touched := false
	return api.Retry(ctx, func() error {
		live, err := kube.List(ctx, api, api.PDBNamed(pdb.Namespace, pdb.Name), model.NewPDB)
		if len(live) == 0 {
			return err
		}
		pods, err := kube.List(ctx, api, api.Pods(pdb.Namespace, live[0].Selector.String()), kube.Whole[*corev1.Pod])
		if len(pods) == 0 {
			return err // There is no pod left that it could fail to protect.
		}
		healthy := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return readySince(pod).IsZero() })
		// After a try that failed halfway, the annotation has yet to come off.
		marked := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !metav1.HasAnnotation(pod.ObjectMeta, recountKey) })
		if live[0].Healthy <= len(healthy) && len(marked) == 0 {
			return nil
		}
		if !touched || len(marked) > 0 {
			if err := touchOne(ctx, api, append(marked, pods...)); err != nil {
				return err
			}
			touched = true
		}
		return kube.Outdated("the disruption controller has not updated the PDB")
	})
}

// touchOne changes the first pod that no webhook protects, and changes it back.
func touchOne(ctx context.Context, api *kube.Client, pods []*corev1.Pod) (err error) {
	for _, pod := range pods {
		touched := pod.DeepCopy()
		metav1.SetMetaDataAnnotation(&touched.ObjectMeta, recountKey, "true")
		if err = api.EditPod(ctx, pod, touched); err == nil {
			restored := touched.DeepCopy()
			delete(restored.Annotations, recountKey)
			return api.EditPod(ctx, touched, restored)
		} else if !kube.Is(err, model.WebhookRefused) {
			break
		}
	}
	return err
}

// Reconnect puts a detached pod back into its Services.
func Reconnect(ctx context.Context, api *kube.Client, pod *model.Pod) error {
	live, r, err := readDetached(ctx, api, pod)
	if err != nil || r == nil || len(r.ServiceLabels) == 0 {
		return err
	}
	return reconnect(ctx, api, live, *r)
}

func reconnect(ctx context.Context, api *kube.Client, pod *corev1.Pod, r record.Detached) error {
	edited := pod.DeepCopy()
	edited.Labels, r.ServiceLabels = labels.Merge(pod.Labels, r.ServiceLabels), nil
	if err := r.WriteTo(edited); err != nil {
		return err
	}
	return api.EditPod(ctx, pod, edited)
}
