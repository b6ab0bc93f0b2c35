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

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// filter says why a host cannot take a pod, or "".
type filter func(*snapshot.Node) string

// Place finds the pod a node, and keeps its capacity there for later calls. If there is none it says why.
func (c *Cluster) Place(ctx context.Context, leaving *model.Pod) (obstacle string, err error) {
	pods := c.podsOn(c.draining)
	i := slices.IndexFunc(pods, func(pod snapshot.Pod) bool { return pod.UID == leaving.UID })
	if i < 0 || c.placed[leaving.UID] {
		return "", nil
	}
	pod := pods[i]
	if leaving.Pinned {
		return "no other node can take it: it names this one in nodeName", nil
	}
	byVolume, err := c.volumeFilter(ctx, leaving)
	if err != nil {
		return "", err
	}
	filters := []filter{nodeFilter(pod.Needs), byVolume, c.affinityFilter(pod), c.resourceFilter(pod.Needs)}
	objections := map[string]int{}
	for _, h := range c.snapshot.Nodes {
		if c.leaving[h.Name] {
			continue
		}
		objection := firstObjection(filters, h)
		if objection == "" {
			c.arrived[h] = append(c.arrived[h], pod)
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

func firstObjection(filters []filter, h *snapshot.Node) string {
	for _, objects := range filters {
		if objection := objects(h); objection != "" {
			return objection
		}
	}
	return ""
}

func nodeFilter(needs *snapshot.Needs) filter {
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	return func(h *snapshot.Node) string {
		if matches, err := needs.Nodes.Match(h.Node); !matches || err != nil {
			return "excluded by its node selector or affinity"
		}
		if h.Spec.Unschedulable || model.ReadyStatus(h.Node) != corev1.ConditionTrue {
			return "cordoned or not Ready"
		}
		if taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), h.Spec.Taints, needs.Tolerations, repels, true); found {
			return "tainted with " + taint.Key + ", which it does not tolerate"
		}
		return ""
	}
}

func (c *Cluster) resourceFilter(needs *snapshot.Needs) filter {
	return func(h *snapshot.Node) string {
		requested := h.Requested
		for _, pod := range c.arrived[h] {
			requested = requested.Plus(pod.Needs.Requests)
		}
		for _, need := range needs.Requests {
			if requested.Of(need.Name)+need.Amount > h.Allocatable.Of(need.Name) {
				return "short of free " + strings.Replace(string(need.Name), "cpu", "CPU", 1)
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
		if claim == nil || claim.Spec.VolumeName == "" || metav1.IsControlledBy(claim, &metav1.ObjectMeta{UID: pod.UID}) {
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
	return func(h *snapshot.Node) string {
		for _, volume := range confined {
			if reaches, err := scheduling.MatchNodeSelectorTerms(h.Node, volume.Spec.NodeAffinity.Required); !reaches || err != nil {
				return "out of reach of volume " + volume.Name
			}
		}
		return ""
	}, nil
}

// affinityFilter applies the pod's required anti-affinity. Affinity is not applied: the pods that it asks
// for may be leaving with it.
func (c *Cluster) affinityFilter(pod snapshot.Pod) filter {
	type domain struct{ key, value string }
	taken := map[domain]bool{}
	terms := pod.Needs.AntiAffinity
	for _, term := range terms {
		shunned := matcher(pod, term)
		for _, h := range c.snapshot.Nodes {
			if value, has := h.Labels[term.TopologyKey]; has && !c.leaving[h.Name] && (slices.ContainsFunc(h.Pods, shunned) || slices.ContainsFunc(c.arrived[h], shunned)) {
				taken[domain{term.TopologyKey, value}] = true
			}
		}
	}
	return func(h *snapshot.Node) string {
		for _, term := range terms {
			if value, has := h.Labels[term.TopologyKey]; has && taken[domain{term.TopologyKey, value}] {
				return "excluded by its pod anti-affinity"
			}
		}
		return ""
	}
}

// matcher takes a term with a namespace selector to mean every namespace.
func matcher(pod snapshot.Pod, term corev1.PodAffinityTerm) func(snapshot.Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	namespaces := term.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{pod.Namespace}
	}
	return func(r snapshot.Pod) bool {
		return err == nil && !r.Finished && (term.NamespaceSelector != nil || slices.Contains(namespaces, r.Namespace)) && selector.Matches(r.Labels)
	}
}
