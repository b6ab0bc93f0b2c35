package placement

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/sluice/sluice/handlers/internal/model"
)

// filter says why a host cannot take a pod, or "".
type filter func(*host) string

// Place finds the pod a node, and keeps its capacity there for later calls. If there is none it says why.
func (c *Cluster) Place(ctx context.Context, leaving *model.Pod) (obstacle string, err error) {
	pod := c.leaving[leaving.UID]
	if pod == nil || c.placed[pod.UID] {
		return "", nil
	}
	if leaving.Pinned {
		return "no other node can take it: it names this one in nodeName", nil
	}
	byVolume, err := c.volumeFilter(ctx, leaving)
	if err != nil {
		return "", err
	}
	needs := requests(pod)
	filters := []filter{nodeFilter(pod), byVolume, c.affinityFilter(pod), resourceFilter(needs)}
	objections := map[string]int{}
	for _, h := range c.hosts {
		objection := firstObjection(filters, h)
		if objection == "" {
			h.add(resident{pod.Namespace, pod.Labels}, needs)
			c.placed[pod.UID] = true
			return "", nil
		}
		objections[objection]++
	}
	if len(objections) == 0 {
		return "no other node can take it: there is none", nil
	}
	var parts []string
	for _, objection := range slices.Sorted(maps.Keys(objections)) {
		nodes := "1 node is "
		if count := objections[objection]; count > 1 {
			nodes = fmt.Sprintf("%d nodes are ", count)
		}
		parts = append(parts, nodes+objection)
	}
	return "no other node can take it: " + strings.Join(parts, "; "), nil
}

func firstObjection(filters []filter, h *host) string {
	for _, objects := range filters {
		if objection := objects(h); objection != "" {
			return objection
		}
	}
	return ""
}

func nodeFilter(pod *corev1.Pod) filter {
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	return func(h *host) string {
		if matches, err := required.Match(h.node); !matches || err != nil {
			return "excluded by its node selector or affinity"
		}
		if h.node.Spec.Unschedulable || model.ReadyStatus(h.node) != corev1.ConditionTrue {
			return "cordoned or not Ready"
		}
		if taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), h.node.Spec.Taints, pod.Spec.Tolerations, repels, true); found {
			return "tainted with " + taint.Key + ", which it does not tolerate"
		}
		return ""
	}
}

func resourceFilter(needs corev1.ResourceList) filter {
	names := slices.Sorted(maps.Keys(needs))
	return func(h *host) string {
		for _, name := range names {
			if need := needs[name]; !need.IsZero() && need.Cmp(h.free[name]) > 0 {
				return "short of free " + strings.Replace(string(name), "cpu", "CPU", 1)
			}
		}
		return ""
	}
}

// volumeFilter keeps a pod with the nodes that can reach its volumes: one, for a local volume.
func (c *Cluster) volumeFilter(ctx context.Context, pod *model.Pod) (filter, error) {
	var confined []*corev1.PersistentVolume
	for _, name := range pod.Claims {
		claim, err := c.api.Claim(ctx, pod.Namespace, name)
		if err != nil {
			return nil, err
		}
		// An ephemeral volume goes with its pod, and the next pod gets a new one.
		if claim == nil || claim.Spec.VolumeName == "" || metav1.IsControlledBy(claim, c.leaving[pod.UID]) {
			continue
		}
		volume, err := c.api.Volume(ctx, claim.Spec.VolumeName)
		if err != nil {
			return nil, err
		}
		if volume != nil && volume.Spec.NodeAffinity != nil && volume.Spec.NodeAffinity.Required != nil {
			confined = append(confined, volume)
		}
	}
	return func(h *host) string {
		for _, volume := range confined {
			if reaches, err := scheduling.MatchNodeSelectorTerms(h.node, volume.Spec.NodeAffinity.Required); !reaches || err != nil {
				return "out of reach of volume " + volume.Name
			}
		}
		return ""
	}, nil
}

// affinityFilter applies the pod's required anti-affinity. Affinity is not applied: the pods that it asks
// for may be leaving with it.
func (c *Cluster) affinityFilter(pod *corev1.Pod) filter {
	type domain struct{ key, value string }
	taken := map[domain]bool{}
	var terms []corev1.PodAffinityTerm
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		terms = affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	for _, term := range terms {
		shunned := matcher(pod, term)
		for _, h := range c.hosts {
			if value, has := h.node.Labels[term.TopologyKey]; has && slices.ContainsFunc(h.residents, shunned) {
				taken[domain{term.TopologyKey, value}] = true
			}
		}
	}
	return func(h *host) string {
		for _, term := range terms {
			if value, has := h.node.Labels[term.TopologyKey]; has && taken[domain{term.TopologyKey, value}] {
				return "excluded by its pod anti-affinity"
			}
		}
		return ""
	}
}

// matcher takes a term with a namespace selector to mean every namespace.
func matcher(pod *corev1.Pod, term corev1.PodAffinityTerm) func(resident) bool {
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	namespaces := term.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{pod.Namespace}
	}
	return func(r resident) bool {
		return err == nil && (term.NamespaceSelector != nil || slices.Contains(namespaces, r.namespace)) && selector.Matches(r.labels)
	}
}
