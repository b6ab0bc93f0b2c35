// Package placement is a model of the default scheduler and of quota admission. It says where a new pod
// would run, or why it would not. It reads no clock, and only IndexOf makes requests.
//
// An Index is made once from a snapshot and is shared. A Cluster is one plan's changes to it, and is cheap.
package placement

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// maxVerdicts bounds the memory of Index.verdicts, at two bytes a node each.
const maxVerdicts = 1024

// Pod is a pod on a node.
type Pod struct {
	snapshot.Pod
	host int
}

// host is a node as the scheduler sees it.
type host struct {
	*snapshot.Node
	index int
	pods  []*Pod
	// free goes by Index.resources. Capacity and scored are CPU and memory, as scoring counts them.
	free             []int64
	capacity, scored [2]int64
	// lowest is no higher than the priority of any of its pods.
	lowest int32
	limits map[string]int
	// preferNoSchedule is set if it has a PreferNoSchedule taint.
	preferNoSchedule bool

	leaving, deleted bool
	// owner is the Cluster that may change this copy, or nil for the Index's own.
	owner *Cluster
}

// Index is a snapshot, arranged for scheduling. Pods that were pending are on the nodes that they would get.
type Index struct {
	view    *snapshot.Cluster
	details *snapshot.Details
	hosts   []*host
	byName  map[string]int
	// resources numbers those that any node has.
	resources map[corev1.ResourceName]int
	all       []*Pod
	byOwner   map[types.UID][]*Pod
	byClaim   map[types.NamespacedName][]*Pod
	byLabel   func() map[snapshot.Label][]*Pod
	// repelling has every required anti-affinity term, and holders the pods that have it.
	repelling snapshot.SelectorIndex[*snapshot.Term]
	holders   map[*snapshot.Term][]*Pod

	// lowest is the lowest priority of any pod.
	lowest int32
	// Stuck are the pending pods that no node can take as things stand. Arriving counts, for each PDB, the
	// pending pods that one can.
	Stuck    []snapshot.Pod
	Arriving map[*model.PDB]int

	mu         sync.Mutex
	verdicts   map[*snapshot.NodeRules]*verdicts
	topologies map[string]*topology
	matches    map[*snapshot.Term][]*Pod
}

// IndexOf returns the index that a snapshot's readers share or, with imagined nodes, one of the caller's own.
func IndexOf(ctx context.Context, api *kube.Client, view *snapshot.Cluster, imagined ...Imagined) (*Index, error) {
	details, err := view.Details(ctx, api)
	if err != nil {
		return nil, err
	}
	build := func() (*Index, error) { return newIndex(view, details, imagined), nil }
	if len(imagined) > 0 {
		return build()
	}
	return snapshot.Derive(ctx, view, "placement", build)
}

// Details returns those that the index was made with.
func (x *Index) Details() *snapshot.Details { return x.details }

func newIndex(view *snapshot.Cluster, details *snapshot.Details, imagined []Imagined) *Index {
	var hosts []*host
	for _, node := range view.Nodes {
		hosts = append(hosts, &host{Node: node, limits: details.Storage.Limits[node.Name]})
	}
	for _, added := range imagined {
		hosts = append(hosts, &host{Node: added.node(), limits: details.Storage.Limits[added.Like.Name]})
	}
	x := arrange(view, details, hosts, func(h *host) []snapshot.Pod {
		// A pod that is stopping makes way before long, unless it is overdue.
		return slices.DeleteFunc(slices.Clone(h.Pods), func(pod snapshot.Pod) bool {
			return pod.Finished || pod.Terminating() && pod.DueBy.After(view.Began) && !model.Unreachable(h.Node.Node)
		})
	})
	c := New(x, details.Storage, Chance{})
	stuck := c.scheduleWaiting(view.Unscheduled)
	if len(c.arrived) > 0 {
		x = arrange(view, details, c.hosts, func(h *host) (pods []snapshot.Pod) {
			for _, pod := range h.pods {
				pods = append(pods, pod.Pod)
			}
			return pods
		})
	}
	x.Stuck, x.Arriving = stuck, map[*model.PDB]int{}
	for pod := range c.present(nil, c.arrived) {
		for _, pdb := range view.Covering(pod.Pod.Pod) {
			x.Arriving[pdb]++
		}
	}
	return x
}

func arrange(view *snapshot.Cluster, details *snapshot.Details, from []*host, podsOf func(*host) []snapshot.Pod) *Index {
	x := &Index{
		view: view, details: details, lowest: math.MaxInt32, byName: make(map[string]int, len(from)), resources: map[corev1.ResourceName]int{},
		byOwner: map[types.UID][]*Pod{}, byClaim: map[types.NamespacedName][]*Pod{},
		repelling: snapshot.SelectorIndex[*snapshot.Term]{}, holders: map[*snapshot.Term][]*Pod{},
		verdicts: map[*snapshot.NodeRules]*verdicts{}, topologies: map[string]*topology{}, matches: map[*snapshot.Term][]*Pod{},
	}
	x.byLabel = sync.OnceValue(x.indexLabels)
	for _, h := range from {
		for _, r := range h.Allocatable {
			if _, known := x.resources[r.Name]; !known {
				x.resources[r.Name] = len(x.resources)
			}
		}
		for i := range h.Pods {
			x.learnTerms(h.Pods[i])
		}
	}
	for _, pod := range view.Unscheduled {
		x.learnTerms(pod)
		x.lowest = min(x.lowest, pod.Needs.Priority)
	}
	for i, old := range from {
		h := &host{Node: old.Node, index: i, limits: old.limits, free: make([]int64, len(x.resources)), lowest: math.MaxInt32, capacity: scoredOf(old.Allocatable)}
		for _, r := range h.Allocatable {
			h.free[x.resources[r.Name]] = r.Amount
		}
		h.preferNoSchedule = slices.ContainsFunc(h.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
		x.hosts, x.byName[h.Name] = append(x.hosts, h), i
		for _, pod := range podsOf(old) {
			x.settle(h, &Pod{pod, i})
		}
	}
	return x
}

func (x *Index) learnTerms(pod snapshot.Pod) {
	for _, term := range pod.Needs.AntiAffinity {
		if _, known := x.holders[term]; !known {
			x.holders[term] = nil
			x.repelling.Add(term.Selector, term)
		}
	}
}

func (x *Index) settle(h *host, pod *Pod) {
	x.add(h, pod)
	x.lowest = min(x.lowest, pod.Needs.Priority)
	x.all, x.byOwner[pod.Owner.UID] = append(x.all, pod), append(x.byOwner[pod.Owner.UID], pod)
	for _, term := range pod.Needs.AntiAffinity {
		x.holders[term] = append(x.holders[term], pod)
	}
	for _, name := range pod.Claims {
		key := types.NamespacedName{Namespace: pod.Namespace, Name: name}
		x.byClaim[key] = append(x.byClaim[key], pod)
	}
}

func (x *Index) add(h *host, pod *Pod) {
	h.pods, h.lowest = append(h.pods, pod), min(h.lowest, pod.Needs.Priority)
	x.charge(h, pod, 1)
}

func (x *Index) drop(h *host, pod *Pod) {
	h.pods = slices.DeleteFunc(h.pods, func(other *Pod) bool { return other == pod })
	x.charge(h, pod, -1)
}

func (x *Index) charge(h *host, pod *Pod, sign int64) {
	for _, r := range pod.Needs.Requests {
		if i, known := x.resources[r.Name]; known {
			h.free[i] -= sign * r.Amount
		}
	}
	for i, amount := range scoredOf(pod.Needs.Scored) {
		h.scored[i] += sign * amount
	}
}

func scoredOf(r snapshot.Resources) [2]int64 {
	return [2]int64{r.Of(corev1.ResourceCPU), r.Of(corev1.ResourceMemory)}
}

func (x *Index) indexLabels() map[snapshot.Label][]*Pod {
	byLabel := map[snapshot.Label][]*Pod{}
	for _, pod := range x.all {
		for key, value := range pod.Labels {
			label := snapshot.Label{Key: key, Value: value}
			byLabel[label] = append(byLabel[label], pod)
		}
	}
	return byLabel
}

// remember keeps what any plan has worked out for the others. Two may do the same work at once.
func remember[K comparable, V any](x *Index, kept map[K]V, key K, limit int, work func() V) V {
	x.mu.Lock()
	value, known := kept[key]
	x.mu.Unlock()
	if known {
		return value
	}
	value = work()
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(kept) >= limit {
		clear(kept)
	}
	kept[key] = value
	return value
}

// selects takes a selector of namespaces whose labels could not be read to match them all.
func (x *Index) selects(term *snapshot.Term, pod *model.Pod) bool {
	inNamespace := slices.Contains(term.Namespaces, pod.Namespace) ||
		term.NamespaceSelector != nil && (x.details.NamespacesUnread != "" || term.NamespaceSelector.Matches(x.details.Namespaces[pod.Namespace]))
	return inNamespace && term.Selector.Matches(pod.Labels)
}

func (x *Index) selected(term *snapshot.Term) []*Pod {
	return remember(x, x.matches, term, math.MaxInt, func() (pods []*Pod) {
		candidates := x.all
		for _, label := range snapshot.RequiredLabels(term.Selector) {
			if with := x.byLabel()[label]; len(with) < len(candidates) {
				candidates = with
			}
		}
		for _, pod := range candidates {
			if x.selects(term, pod.Pod.Pod) {
				pods = append(pods, pod)
			}
		}
		return pods
	})
}

// topology numbers the values of a node label.
type topology struct {
	// domains has each host's number, or -1 if it lacks the label.
	domains []int32
	size    int
}

func (x *Index) topology(key string) *topology {
	return remember(x, x.topologies, key, math.MaxInt, func() *topology {
		t, numbers := &topology{domains: make([]int32, len(x.hosts))}, map[string]int32{}
		for i, h := range x.hosts {
			value, has := h.Labels[key]
			if _, known := numbers[value]; has && !known {
				numbers[value] = int32(len(numbers))
			}
			t.domains[i] = numbers[value]
			if !has {
				t.domains[i] = -1
			}
		}
		t.size = len(numbers)
		return t
	})
}

// verdicts is what each node's labels, taints and conditions say to pods with the same rules.
type verdicts struct {
	// of has, for each host, flags and above them the place of its objection.
	of         []uint16
	objections []string
	// toleratesCordon lets a pod onto a node that is leaving.
	toleratesCordon bool
}

const (
	unmatched = 1 << iota
	untolerated
	flagBits = iota

	excluded    = "excluded by its node selector or affinity"
	unavailable = "cordoned or not Ready"
)

func (v *verdicts) objection(host int) string { return v.objections[v.of[host]>>flagBits] }

func (x *Index) verdictsOn(rules *snapshot.NodeRules) *verdicts {
	return remember(x, x.verdicts, rules, maxVerdicts, func() *verdicts {
		cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
		v := &verdicts{
			of: make([]uint16, len(x.hosts)), objections: []string{""},
			toleratesCordon: scheduling.TolerationsTolerateTaint(logr.Discard(), rules.Tolerations, cordon, true),
		}
		places := map[string]uint16{"": 0}
		for i, h := range x.hosts {
			flags, objection := v.judge(rules, h.Node.Node)
			if _, known := places[objection]; !known {
				places[objection] = uint16(min(len(v.objections), math.MaxUint16>>flagBits))
				v.objections = append(v.objections, objection)
			}
			v.of[i] = places[objection]<<flagBits | flags
		}
		return v
	})
}

func (v *verdicts) judge(rules *snapshot.NodeRules, node *corev1.Node) (flags uint16, objection string) {
	if matches, err := rules.Affinity.Match(node); !matches || err != nil {
		flags, objection = unmatched, excluded
	}
	// A pod that tolerates a node which is not Ready may be put there, but would not run.
	if node.Spec.Unschedulable && !v.toleratesCordon || model.ReadyStatus(node) != corev1.ConditionTrue {
		objection = cmp.Or(objection, unavailable)
	}
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	if taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, rules.Tolerations, repels, true); found {
		flags, objection = flags|untolerated, cmp.Or(objection, "tainted with "+taint.Key+", which it does not tolerate")
	}
	return flags, objection
}
