package snapshot

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
)

// Term selects pods, and groups nodes by a label. Equal terms are the same pointer.
type Term struct {
	Selector labels.Selector
	// A pod matches in one of Namespaces, or in one whose labels NamespaceSelector, which may be nil, matches.
	Namespaces        []string
	NamespaceSelector labels.Selector
	TopologyKey       string
}

// WeightedTerm is a preference.
type WeightedTerm struct {
	*Term
	Weight int32
}

// Spread is a topology spread constraint with its defaults filled in.
type Spread struct {
	*Term
	MaxSkew, MinDomains int32
	// Required is whenUnsatisfiable: DoNotSchedule.
	Required                     bool
	HonorsAffinity, HonorsTaints bool
}

func (c *compactor) readTerms(pod *corev1.Pod, needs *Needs) {
	affinity := ptr.Deref(pod.Spec.Affinity, corev1.Affinity{})
	read := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm, sign int32) (terms []*Term) {
		for _, term := range required {
			terms = append(terms, c.term(pod.Namespace, term))
		}
		for _, term := range preferred {
			needs.PreferredPods = append(needs.PreferredPods, WeightedTerm{c.term(pod.Namespace, term.PodAffinityTerm), sign * term.Weight})
		}
		return terms
	}
	if a := affinity.PodAffinity; a != nil {
		needs.Affinity = read(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution, 1)
	}
	if a := affinity.PodAntiAffinity; a != nil {
		needs.AntiAffinity = read(a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution, -1)
	}
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		// The API server merges matchLabelKeys into an affinity term's selector, but into this one only from 1.34 on.
		selector := constraint.LabelSelector.DeepCopy()
		for _, key := range constraint.MatchLabelKeys {
			if value, set := pod.Labels[key]; set && selector != nil {
				metav1.AddLabelToSelector(selector, key, value)
			}
		}
		needs.Spread = append(needs.Spread, Spread{
			Term:    c.term(pod.Namespace, corev1.PodAffinityTerm{LabelSelector: selector, TopologyKey: constraint.TopologyKey}),
			MaxSkew: constraint.MaxSkew, MinDomains: ptr.Deref(constraint.MinDomains, 1),
			Required:       constraint.WhenUnsatisfiable == corev1.DoNotSchedule,
			HonorsAffinity: ptr.Deref(constraint.NodeAffinityPolicy, "") != corev1.NodeInclusionPolicyIgnore,
			HonorsTaints:   ptr.Deref(constraint.NodeTaintsPolicy, "") == corev1.NodeInclusionPolicyHonor,
		})
	}
}

func (c *compactor) term(namespace string, term corev1.PodAffinityTerm) *Term {
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		term.Namespaces = []string{namespace}
	}
	return first(c.terms, encoded(&term), func() *Term {
		t := &Term{Selector: selectorOf(term.LabelSelector), Namespaces: term.Namespaces, TopologyKey: term.TopologyKey}
		if term.NamespaceSelector != nil {
			t.NamespaceSelector = selectorOf(term.NamespaceSelector)
			c.selectsNamespaces = c.selectsNamespaces || !t.NamespaceSelector.Empty()
		}
		return t
	})
}

// selectorOf takes a selector that cannot be read to match nothing. The API server refuses those.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
		return parsed
	}
	return labels.Nothing()
}

// Label is one key with its value.
type Label struct{ Key, Value string }

// RequiredLabels returns the labels that everything which the selector matches must have.
func RequiredLabels(selector labels.Selector) []Label {
	var required []Label
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if values := r.ValuesUnsorted(); len(values) == 1 && slices.Contains([]selection.Operator{selection.Equals, selection.In}, r.Operator()) {
			required = append(required, Label{r.Key(), values[0]})
		}
	}
	return required
}

// SelectorIndex finds the few of many selectors that may match a pod, without trying them all.
type SelectorIndex[T any] map[Label][]T

// Add files a value under one label that its selector requires: the one with the fewest values so far.
func (x SelectorIndex[T]) Add(selector labels.Selector, value T) {
	var under Label // For a selector that requires none.
	for i, label := range RequiredLabels(selector) {
		if i == 0 || len(x[label]) < len(x[under]) {
			under = label
		}
	}
	x[under] = append(x[under], value)
}

// Candidates yields, in no fixed order, every value whose selector matches the labels, and some others.
func (x SelectorIndex[T]) Candidates(set labels.Set) iter.Seq[T] {
	return func(yield func(T) bool) {
		stops := func(value T) bool { return !yield(value) }
		if len(x) == 0 || slices.ContainsFunc(x[Label{}], stops) {
			return
		}
		for key, value := range set {
			if slices.ContainsFunc(x[Label{key, value}], stops) {
				return
			}
		}
	}
}
