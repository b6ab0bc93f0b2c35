package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/handlers/internal/snapshot"
)

const (
	// enoughNodes ends the search for a pod, as the scheduler's percentageOfNodesToScore does in a large cluster.
	enoughNodes = 100

	nowhere = "no other node can take it: "
)

// Result is what became of a pod that was to be scheduled.
type Result struct {
	// Pod is nil if it found no node.
	Pod *Pod
	// Victims have been preempted, and are gone.
	Victims []*Pod
}

// attempt is one pod's search for a node.
type attempt struct {
	*Cluster
	pod      snapshot.Pod
	verdicts *verdicts
	requests []request
	volumes  volumeNeeds
	neighbors
}

// request is one resource. Its index is negative if no node has any.
type request struct {
	index  int
	amount int64
}

func (c *Cluster) attempt(pod snapshot.Pod) *attempt {
	a := &attempt{Cluster: c, pod: pod, verdicts: c.verdictsOn(pod.Needs.Nodes)}
	for _, r := range pod.Needs.Requests {
		index, known := c.resources[r.Name]
		if !known {
			index = -1
		}
		a.requests = append(a.requests, request{index, r.Amount})
	}
	c.scratch = c.scratch[:0]
	a.readVolumes()
	a.countNeighbors()
	return a
}

// Schedule puts a pod on the node that the scheduler would pick, by preemption if need be. The search
// starts at the named node, which the pod comes from.
func (c *Cluster) Schedule(pod snapshot.Pod, from string) Result {
	start := c.byName[from]
	if pod.Pinned && from != "" {
		return Result{Pod: c.put(pod, start)}
	}
	a := c.attempt(pod)
	if a.volumes.obstacle != "" {
		return Result{}
	}
	if c.chance.Rand != nil && !pod.IgnoresCordon {
		start = c.chance.Rand.IntN(len(c.hosts))
	}
	feasible := a.search(start)
	c.Contested = c.Contested || len(feasible) < enoughNodes || len(c.arrived) >= enoughNodes || a.constrainsDomains()
	if len(feasible) > 0 {
		return Result{Pod: c.put(pod, a.choose(feasible).index)}
	}
	if best := a.preempt(); best != nil {
		for _, victim := range best.victims {
			c.Remove(victim)
		}
		return Result{Pod: c.put(pod, best.host), Victims: best.victims}
	}
	return Result{}
}

// Explain says why a pod has found no node, and whether more capacity would help. It looks at every node, so
// it is not for each of a pod's tries.
func (c *Cluster) Explain(pod snapshot.Pod) (obstacle string, short bool) {
	return c.attempt(pod).explain()
}

// Locate says why no node that stays could take a pod in this one's place, or "". A node that would have
// to preempt anything but placeholders does not count. It changes nothing that lasts.
func (c *Cluster) Locate(pod *Pod) (obstacle string) {
	switch {
	case pod.Unmanaged():
		return "it has no controller"
	case pod.Pinned:
		return nowhere + "it names this one in nodeName"
	}
	c.edit(pod.host)
	c.gone[pod] = true
	defer delete(c.gone, pod)
	a := c.attempt(pod.Pod)
	staysAway := *a.verdicts
	staysAway.toleratesCordon, a.verdicts = false, &staysAway
	if a.volumes.obstacle != "" || len(a.search(0)) == 0 && !a.preempt().onlyPlaceholders() {
		obstacle, _ = a.explain()
	}
	return obstacle
}

func (a *attempt) search(start int) []*host {
	a.feasible = a.feasible[:0]
	for _, hosts := range [...][]*host{a.hosts[start:], a.hosts[:start]} {
		for _, h := range hosts {
			if a.fits(h) {
				if a.feasible = append(a.feasible, h); len(a.feasible) == enoughNodes {
					return a.feasible
				}
			}
		}
	}
	return a.feasible
}

// fits asks the cheapest filters first.
func (a *attempt) fits(h *host) bool {
	return a.open(h) && a.lacks(h) < 0 && a.objection(h) == ""
}

// open reports whether the node itself, whatever its pods, would take the pod.
func (a *attempt) open(h *host) bool {
	return a.verdicts.objection(h.index) == "" && !h.deleted && (!h.leaving || a.verdicts.toleratesCordon)
}

// lacks returns the place of the first request that does not fit, or -1.
func (a *attempt) lacks(h *host) int {
	for i, r := range a.requests {
		if r.index < 0 || r.amount > h.free[r.index] {
			return i
		}
	}
	return -1
}

// objection applies the filters other than open and lacks.
func (a *attempt) objection(h *host) string {
	if objection := a.volumeObjection(h); objection != "" {
		return objection
	}
	for _, wanted := range a.pod.Needs.Exclusive {
		for _, other := range h.pods {
			if !slices.ContainsFunc(other.Needs.Exclusive, wanted.Conflicts) {
				continue
			}
			if wanted.Disk != "" {
				return "already using disk " + wanted.Disk
			}
			return "already using host port " + strconv.Itoa(int(wanted.Port))
		}
	}
	return a.neighborObjection(h)
}

// explain counts the nodes that stay by their first objection.
func (a *attempt) explain() (obstacle string, short bool) {
	if a.volumes.obstacle != "" {
		return nowhere + a.volumes.obstacle, false
	}
	type tally struct {
		objection string
		nodes     int
	}
	var tallies []tally
	shortOf := make([]string, len(a.requests))
	for i, r := range a.pod.Needs.Requests {
		shortOf[i] = "short of free " + strings.Replace(string(r.Name), "cpu", "CPU", 1)
	}
	otherwise := false
	for _, h := range a.hosts {
		if h.leaving {
			continue
		}
		objection := a.verdicts.objection(h.index)
		if objection == "" {
			if objection = a.objection(h); objection == "" {
				objection, short = shortOf[max(a.lacks(h), 0)], true
			} else {
				otherwise = true
			}
		}
		i := slices.IndexFunc(tallies, func(t tally) bool { return t.objection == objection })
		if i < 0 {
			i, tallies = len(tallies), append(tallies, tally{objection: objection})
		}
		tallies[i].nodes++
	}
	slices.SortFunc(tallies, func(a, b tally) int { return cmp.Compare(a.objection, b.objection) })
	var parts []string
	for _, t := range tallies {
		if t.nodes == 1 {
			parts = append(parts, "1 node is "+t.objection)
		} else {
			parts = append(parts, fmt.Sprintf("%d nodes are %s", t.nodes, t.objection))
		}
	}
	return nowhere + cmp.Or(strings.Join(parts, "; "), "there is none"), short || !otherwise
}
