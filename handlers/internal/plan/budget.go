package plan

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Budget is what a drain needs to know of a PodDisruptionBudget.
type Budget struct {
	Namespace, Name, Version string
	Selector                 labels.Selector

	Allowed, Healthy, Desired, Expected int
	// Taken is the room that evictions already sent have used or may use, and Allowed does not show yet.
	Taken int
	// EvictsUnready is unhealthyPodEvictionPolicy: AlwaysAllow.
	EvictsUnready bool
	// Fault is why the disruption controller cannot work the budget out.
	Fault string
}

// Budgets returns the budgets of a namespace.
type Budgets func(namespace string) []Budget

// NewBudget digests a budget. Like the API server, it drops one whose selector it cannot read.
func NewBudget(pdb *policyv1.PodDisruptionBudget) (Budget, bool) {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	b := Budget{
		Namespace: pdb.Namespace, Name: pdb.Name, Version: pdb.ResourceVersion, Selector: selector,
		Healthy:  int(pdb.Status.CurrentHealthy),
		Desired:  int(pdb.Status.DesiredHealthy),
		Expected: int(pdb.Status.ExpectedPods),
	}
	// The API server refuses evictions until the status has caught up with the spec.
	if pdb.Status.ObservedGeneration >= pdb.Generation {
		b.Allowed = int(pdb.Status.DisruptionsAllowed)
	}
	if policy := pdb.Spec.UnhealthyPodEvictionPolicy; policy != nil {
		b.EvictsUnready = *policy == policyv1.AlwaysAllow
	}
	condition := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if condition != nil && condition.Reason == policyv1.SyncFailedReason {
		b.Fault = condition.Message
	}
	return b, err == nil
}

// Key names the budget across namespaces.
func (b *Budget) Key() string { return b.Namespace + "/" + b.Name }

// shut reports whether the budget would have no room even with every pod healthy.
func (b *Budget) shut() bool { return b.Allowed <= 0 && b.Expected > 0 && b.Desired >= b.Expected }

func (b *Budget) squeeze(pod *Pod) Squeeze {
	switch {
	case b.Allowed > 0 || b.waives(pod):
		return 0
	case b.shut():
		return Shut
	case b.Healthy >= b.Desired:
		return Full
	default:
		return 0
	}
}

// waives reports whether Kubernetes evicts this pod without taking room from the budget.
func (b *Budget) waives(pod *Pod) bool {
	return !pod.Ready && (b.EvictsUnready || b.Desired > 0 && b.Healthy >= b.Desired)
}

// selectsHash reports whether a detached pod would fall out of the budget.
func (b *Budget) selectsHash() bool {
	requirements, _ := b.Selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() == appsv1.DefaultDeploymentUniqueLabelKey
	})
}

// covering returns the budgets that an eviction of the pod consults, by name.
func covering(budgets []Budget, pod *Pod) []*Budget {
	if pod.Pending {
		return nil
	}
	var found []*Budget
	for i := range budgets {
		if budgets[i].Selector.Matches(pod.Labels) {
			found = append(found, &budgets[i])
		}
	}
	slices.SortFunc(found, func(a, b *Budget) int { return cmp.Compare(a.Name, b.Name) })
	return found
}
