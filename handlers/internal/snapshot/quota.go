package snapshot

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// QuotaUse is a pod as a ResourceQuota sees it.
type QuotaUse struct {
	// Amounts go by the names that Quota uses.
	Amounts Resources
	// Unset are the requests and limits that some container leaves out. A quota on one of them refuses the pod.
	Unset         []corev1.ResourceName
	priorityClass string
	// These put the pod in the scopes of the same names.
	bestEffort, terminating, crossNamespace bool
}

// Quota is a ResourceQuota. Its resources go by one name each: pods, requests.X or limits.X. CPU is in millicores.
type Quota struct {
	Namespace, Name string
	// Hard keeps its zeros.
	Hard, Used Resources
	scopes     []corev1.ScopedResourceSelectorRequirement
}

func (c *compactor) quotaUse(pod *corev1.Pod, requests corev1.ResourceList) QuotaUse {
	spec, amounts := &pod.Spec, corev1.ResourceList{}
	for name, quantity := range requests {
		amounts[quotaName(name)] = quantity
	}
	for name, quantity := range resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}) {
		amounts["limits."+name] = quantity
	}
	use := QuotaUse{Amounts: newResources(amounts), priorityClass: spec.PriorityClassName, terminating: spec.ActiveDeadlineSeconds != nil}
	for i := range use.Amounts {
		use.Amounts[i].Name = corev1.ResourceName(c.text(string(use.Amounts[i].Name)))
	}
	use.bestEffort = spec.Resources == nil
	for _, container := range slices.Concat(spec.Containers, spec.InitContainers) {
		r := container.Resources
		for _, set := range []struct {
			name corev1.ResourceName
			from corev1.ResourceList
			key  corev1.ResourceName
		}{
			{corev1.ResourceRequestsCPU, r.Requests, corev1.ResourceCPU}, {corev1.ResourceRequestsMemory, r.Requests, corev1.ResourceMemory},
			{corev1.ResourceLimitsCPU, r.Limits, corev1.ResourceCPU}, {corev1.ResourceLimitsMemory, r.Limits, corev1.ResourceMemory},
		} {
			quantity, given := set.from[set.key]
			use.bestEffort = use.bestEffort && quantity.IsZero()
			if !given && spec.Resources == nil && !slices.Contains(use.Unset, set.name) {
				use.Unset = append(use.Unset, set.name)
			}
		}
	}
	use.crossNamespace = crossesNamespaces(spec.Affinity)
	return use
}

func crossesNamespaces(affinity *corev1.Affinity) bool {
	var terms []corev1.PodAffinityTerm
	add := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
		terms = append(terms, required...)
		for _, term := range preferred {
			terms = append(terms, term.PodAffinityTerm)
		}
	}
	if affinity != nil && affinity.PodAffinity != nil {
		add(affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if affinity != nil && affinity.PodAntiAffinity != nil {
		add(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	return slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil })
}

// quotaName picks one of the names that a quota may give a resource.
func quotaName(name corev1.ResourceName) corev1.ResourceName {
	switch {
	case name == corev1.ResourcePods || name == "count/pods":
		return corev1.ResourcePods
	case strings.HasPrefix(string(name), "requests.") || strings.HasPrefix(string(name), "limits."):
		return name
	default:
		return "requests." + name
	}
}

// newQuota goes by the status, as admission does.
func newQuota(whole *corev1.ResourceQuota) *Quota {
	q := &Quota{Namespace: whole.Namespace, Name: whole.Name}
	for _, name := range slices.Sorted(maps.Keys(whole.Status.Hard)) {
		as := quotaName(name)
		q.Hard = append(q.Hard, Resource{as, amountOf(as, whole.Status.Hard[name])})
		q.Used = append(q.Used, Resource{as, amountOf(as, whole.Status.Used[name])})
	}
	for _, scope := range whole.Spec.Scopes {
		q.scopes = append(q.scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if whole.Spec.ScopeSelector != nil {
		q.scopes = append(q.scopes, whole.Spec.ScopeSelector.MatchExpressions...)
	}
	return q
}

// Covers reports whether a pod of the quota's namespace is in all its scopes.
func (q *Quota) Covers(pod *QuotaUse) bool {
	return !slices.ContainsFunc(q.scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool { return !pod.in(scope) })
}

func (u *QuotaUse) in(scope corev1.ScopedResourceSelectorRequirement) bool {
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating:
		return u.terminating == (scope.ScopeName == corev1.ResourceQuotaScopeTerminating)
	case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort:
		return u.bestEffort == (scope.ScopeName == corev1.ResourceQuotaScopeBestEffort)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return u.crossNamespace
	case corev1.ResourceQuotaScopePriorityClass:
		if scope.Operator == corev1.ScopeSelectorOpIn || scope.Operator == corev1.ScopeSelectorOpNotIn {
			return slices.Contains(scope.Values, u.priorityClass) == (scope.Operator == corev1.ScopeSelectorOpIn)
		}
		return (u.priorityClass != "") == (scope.Operator == corev1.ScopeSelectorOpExists)
	default:
		return false // The scope is not one of pods.
	}
}
