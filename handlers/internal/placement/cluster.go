package placement

import (
	"cmp"
	"iter"
	"math/rand/v2"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// Chance settles what the scheduler leaves to chance. The zero value takes the first of the best nodes.
type Chance struct {
	// Rand, if set, breaks ties.
	Rand *rand.Rand
	// AnyNode ignores the scores, which a real scheduler may weigh differently. It needs Rand.
	AnyNode bool
}

// Cluster is an Index with one plan's changes. It is not safe for concurrent use.
type Cluster struct {
	*Index
	// PDBs returns the PDBs of a pod as they now stand, for preemption.
	PDBs func(*model.Pod) []*model.PDB
	// Contested is set once a pod has had so few nodes to choose from that another order could leave it none.
	Contested bool

	storage *snapshot.Storage
	chance  Chance
	// hosts are the Index's own until they are changed.
	hosts          []*host
	gone, stopping map[*Pod]bool
	// arrived has the pods that have been placed. The maps are its part of the Index's maps of the same names.
	arrived        []*Pod
	arrivedByLabel map[snapshot.Label][]*Pod
	arrivedByOwner map[types.UID][]*Pod
	arrivedByClaim map[types.NamespacedName][]*Pod
	arrivedHolders map[*snapshot.Term][]*Pod
	arrivedMatches map[*snapshot.Term]*selection
	// changes counts the pods that have come, begun to stop or gone, and changedAt has that count as of each
	// pod's last change. Openings counts the changes that may let any pod in.
	changes, openings int
	changedAt         map[*Pod]int
	charged           map[*snapshot.Quota]snapshot.Resources
	// scratch and feasible are the memory of the attempt under way.
	scratch  []int32
	feasible []*host
}

// selection is those of the first few arrivals that a term selects. If under is set, only arrivals with that label count.
type selection struct {
	under *snapshot.Label
	seen  int
	pods  []*Pod
}

// New starts a plan. Storage has to have the claims of the pods that will be placed.
func New(x *Index, storage *snapshot.Storage, chance Chance) *Cluster {
	return &Cluster{
		Index: x, PDBs: x.view.Covering, storage: storage, chance: chance, hosts: slices.Clone(x.hosts),
		gone: map[*Pod]bool{}, changedAt: map[*Pod]int{}, stopping: map[*Pod]bool{}, charged: map[*snapshot.Quota]snapshot.Resources{},
		arrivedByOwner: map[types.UID][]*Pod{}, arrivedByClaim: map[types.NamespacedName][]*Pod{},
		arrivedHolders: map[*snapshot.Term][]*Pod{}, arrivedMatches: map[*snapshot.Term]*selection{}, arrivedByLabel: map[snapshot.Label][]*Pod{},
	}
}

func (h *host) clone(owner *Cluster) *host {
	other := *h
	other.pods, other.free, other.owner = slices.Clone(h.pods), slices.Clone(h.free), owner
	return &other
}

func (c *Cluster) edit(index int) *host {
	if c.hosts[index].owner != c {
		c.hosts[index] = c.hosts[index].clone(c)
	}
	return c.hosts[index]
}

// Cordon marks nodes as leaving. Pending pods that would have gone there look for another, and it returns
// those that find none.
func (c *Cluster) Cordon(names ...string) (stuck []snapshot.Pod) {
	var displaced []snapshot.Pod
	for _, name := range names {
		h := c.edit(c.byName[name])
		h.leaving = true
		for _, pod := range slices.Clone(h.pods) {
			if pod.Node == "" {
				c.takeOff(pod)
				displaced = append(displaced, pod.Pod)
			}
		}
	}
	return c.scheduleWaiting(displaced)
}

// scheduleWaiting places the pods that exist and have no node, since they are ahead of any replacement.
func (c *Cluster) scheduleWaiting(pods []snapshot.Pod) (stuck []snapshot.Pod) {
	type replica struct {
		needs *snapshot.Needs
		owner types.UID
	}
	hopeless := map[replica]bool{}
	for _, pod := range slices.SortedStableFunc(slices.Values(pods), func(a, b snapshot.Pod) int { return cmp.Compare(b.Needs.Priority, a.Needs.Priority) }) {
		// Where another scheduler, or the one of devices, has left a pod pending, it may have its reasons.
		needs, like := pod.Needs, replica{pod.Needs, pod.Owner.UID}
		if needs.Gated || needs.Scheduler != "" || needs.Devices || pod.Terminating() {
			continue
		}
		if hopeless[like] || c.Schedule(pod, "").Pod == nil {
			stuck, hopeless[like] = append(stuck, pod), len(pod.Claims) == 0 && !pod.Unmanaged()
		}
	}
	return stuck
}

// DeleteNode takes a node and its remaining pods out of the cluster.
func (c *Cluster) DeleteNode(name string) {
	h := c.edit(c.byName[name])
	for _, pod := range slices.Clone(h.pods) {
		c.Remove(pod)
	}
	h.deleted = true
	c.openings++
}

// PodsOn returns a node's pods that have not finished, which the caller must not change.
func (c *Cluster) PodsOn(name string) []*Pod { return c.hosts[c.byName[name]].pods }

// NodeOf returns the node that a pod is on, and whether that will go on running it.
func (c *Cluster) NodeOf(pod *Pod) (name string, stays bool) {
	h := c.hosts[pod.host]
	return h.Name, !h.leaving && !model.NodeUnavailable(h.Node.Node)
}

// Stop marks a pod as terminating. It keeps its place until Remove.
func (c *Cluster) Stop(pod *Pod) {
	c.edit(pod.host)
	c.stopping[pod] = true
	c.noteChange(pod)
}

// Stopping reports whether a pod has been told to go.
func (c *Cluster) Stopping(pod *Pod) bool {
	return c.hosts[pod.host].owner == c && c.stopping[pod] || pod.Terminating()
}

// Remove takes a pod off its node and out of its quotas.
func (c *Cluster) Remove(pod *Pod) {
	if !c.gone[pod] {
		c.takeOff(pod)
		c.chargeQuotas(pod.Pod, -1)
	}
}

// Change puts another version of a pod in its place.
func (c *Cluster) Change(pod *Pod, to *model.Pod) *Pod {
	c.takeOff(pod)
	return c.put(snapshot.Pod{Pod: to, Needs: pod.Needs}, pod.host)
}

func (c *Cluster) takeOff(pod *Pod) {
	h := c.edit(pod.host)
	c.drop(h, pod)
	c.gone[pod] = true
	c.noteChange(pod)
	if !h.leaving || pod.IgnoresCordon {
		c.openings++
	}
}

func (c *Cluster) put(on snapshot.Pod, index int) *Pod {
	pod := &Pod{on, index}
	c.add(c.edit(index), pod)
	c.noteChange(pod)
	c.arrived = append(c.arrived, pod)
	for key, value := range pod.Labels {
		label := snapshot.Label{Key: key, Value: value}
		c.arrivedByLabel[label] = append(c.arrivedByLabel[label], pod)
	}
	c.arrivedByOwner[pod.Owner.UID] = append(c.arrivedByOwner[pod.Owner.UID], pod)
	for _, term := range pod.Needs.AntiAffinity {
		c.arrivedHolders[term] = append(c.arrivedHolders[term], pod)
	}
	for _, name := range pod.Claims {
		key := types.NamespacedName{Namespace: pod.Namespace, Name: name}
		c.arrivedByClaim[key] = append(c.arrivedByClaim[key], pod)
	}
	return pod
}

// present yields the pods of both lists that have not gone.
func (c *Cluster) present(indexed, arrived []*Pod) iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		for _, pods := range [...][]*Pod{indexed, arrived} {
			for _, pod := range pods {
				if (c.hosts[pod.host].owner != c || !c.gone[pod]) && !yield(pod) {
					return
				}
			}
		}
	}
}

// Replicas yields a controller's pods that are on a node, or about to be.
func (c *Cluster) Replicas(owner types.UID) iter.Seq[*Pod] {
	return c.present(c.byOwner[owner], c.arrivedByOwner[owner])
}

func (c *Cluster) usersOf(claim types.NamespacedName) iter.Seq[*Pod] {
	return c.present(c.byClaim[claim], c.arrivedByClaim[claim])
}

func (c *Cluster) selectedBy(term *snapshot.Term) iter.Seq[*Pod] {
	return c.present(c.selected(term), c.arrivalsOf(term))
}

func (c *Cluster) arrivalsOf(term *snapshot.Term) []*Pod {
	s := c.arrivedMatches[term]
	if s == nil {
		s = &selection{}
		required := snapshot.RequiredLabels(term.Selector)
		if len(required) > 0 {
			s.under = new(slices.MinFunc(required, func(a, b snapshot.Label) int { return cmp.Compare(len(c.byLabel()[a]), len(c.byLabel()[b])) }))
		}
		c.arrivedMatches[term] = s
	}
	candidates := c.arrived
	if s.under != nil {
		candidates = c.arrivedByLabel[*s.under]
	}
	for ; s.seen < len(candidates); s.seen++ {
		if pod := candidates[s.seen]; c.selects(term, pod.Pod.Pod) {
			s.pods = append(s.pods, pod)
		}
	}
	return s.pods
}

// Moment is a point in a Cluster's history.
type Moment struct{ changes, openings int }

// Now returns the present Moment.
func (c *Cluster) Now() Moment { return Moment{c.changes, c.openings} }

// MayFit reports whether anything has happened since a pod found no node that could give it one.
func (c *Cluster) MayFit(pod snapshot.Pod, since Moment) bool {
	switch {
	case c.openings > since.openings:
		return true
	case c.changes == since.changes:
		return false
	case pod.IgnoresCordon:
		return true
	}
	// Thousands of pods may wait while thousands of others move, so each looks only at those that concern it.
	changed := func(indexed, arrived []*Pod) bool {
		since := func(other *Pod) bool { return c.hosts[other.host].owner == c && c.changedAt[other] > since.changes }
		return slices.ContainsFunc(indexed, since) || slices.ContainsFunc(arrived, since)
	}
	selectsChanged := func(term *snapshot.Term) bool { return changed(c.selected(term), c.arrivalsOf(term)) }
	for term := range c.repelling.Candidates(pod.Labels) {
		if c.selects(term, pod.Pod) && changed(c.holders[term], c.arrivedHolders[term]) {
			return true
		}
	}
	needs := pod.Needs
	return slices.ContainsFunc(needs.Affinity, selectsChanged) || slices.ContainsFunc(needs.AntiAffinity, selectsChanged) ||
		slices.ContainsFunc(needs.Spread, func(s snapshot.Spread) bool { return s.Required && selectsChanged(s.Term) }) ||
		slices.ContainsFunc(pod.Claims, func(name string) bool {
			key := types.NamespacedName{Namespace: pod.Namespace, Name: name}
			return changed(c.byClaim[key], c.arrivedByClaim[key])
		})
}

func (c *Cluster) noteChange(pod *Pod) {
	c.changes++
	c.changedAt[pod] = c.changes
}
