package snapshot

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/model"
)

// compactor keeps one copy of what objects have in common. Replicas differ in little but their names, so a
// pod then takes a few hundred bytes of its ten thousand.
type compactor struct {
	texts  map[string]string
	labels map[string]labels.Set
	needs  map[string]*Needs
	rules  map[string]*NodeRules
	terms  map[string]*Term
	owners map[model.Owner]model.Owner

	selectsNamespaces bool
}

func newCompactor() *compactor {
	return &compactor{
		texts: map[string]string{}, labels: map[string]labels.Set{}, needs: map[string]*Needs{},
		rules: map[string]*NodeRules{}, terms: map[string]*Term{}, owners: map[model.Owner]model.Owner{},
	}
}

// first returns the value that was first made under this key.
func first[K comparable, V any](seen map[K]V, key K, value func() V) V {
	kept, known := seen[key]
	if !known {
		kept = value()
		seen[key] = kept
	}
	return kept
}

// encoded is a key under which equal objects meet.
func encoded(object interface{ Marshal() ([]byte, error) }) string {
	key, _ := object.Marshal() // It has just been decoded from the same encoding.
	return string(key)
}

func (c *compactor) text(text string) string {
	return first(c.texts, text, func() string { return text })
}

func (c *compactor) labelSet(set map[string]string) labels.Set {
	compact := make(labels.Set, len(set))
	for key, value := range set {
		compact[c.text(key)] = c.text(value)
	}
	return compact
}

func (c *compactor) node(whole *corev1.Node) (*Node, bool) {
	node := model.TrimNode(whole)
	node.Name, node.Labels = c.text(node.Name), c.labelSet(node.Labels)
	return &Node{Node: node, Allocatable: newResources(whole.Status.Allocatable)}, true
}

func (c *compactor) pod(whole *corev1.Pod) (Pod, bool) {
	pod, _ := model.NewPod(whole)
	trimmed := schedulingPod(whole, pod.OfDaemonSet())
	needs := first(c.needs, encoded(trimmed), func() *Needs { return c.newNeeds(trimmed) })
	pod.Namespace, pod.Node, pod.Tolerations = c.text(pod.Namespace), c.text(pod.Node), needs.Nodes.Tolerations
	pod.Labels = first(c.labels, pod.Labels.String(), func() labels.Set { return c.labelSet(pod.Labels) })
	pod.Owner = first(c.owners, pod.Owner, func() model.Owner { return pod.Owner })
	return Pod{pod, needs}, true
}
