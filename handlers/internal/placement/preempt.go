package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/handlers/internal/model"
)

// preemption is the pods that would have to go for one node to take a pod.
type preemption struct {
	host    int
	victims []*Pod
	// cost is what the scheduler ranks by, in order: victims whose PDB allows no disruption, the highest
	// priority among the victims, and the sum of their priorities, each made positive.
	cost [3]int64
}

// onlyPlaceholders reports whether there is a preemption, and its victims only hold spare capacity.
func (p *preemption) onlyPlaceholders() bool { return p != nil && p.cost[0] == 0 && p.cost[1] < 0 }

// preempt returns the cheapest way to make room, or nil.
func (a *attempt) preempt() (best *preemption) {
	if a.pod.Needs.NeverPreempts || a.pod.Needs.Priority <= a.lowest {
		return nil
	}
	found, ties := 0, 0
	for _, h := range a.hosts {
		if h.lowest >= a.pod.Needs.Priority || !a.open(h) {
			continue
		}
		p := a.victimsOn(h)
		if p == nil {
			continue
		}
		order := -1
		if best != nil {
			order = slices.Compare(p.cost[:], best.cost[:])
		}
		if order < 0 {
			best, ties = p, 1
		} else if order == 0 {
			if ties++; a.chance.Rand != nil && a.chance.Rand.IntN(ties) == 0 {
				best = p
			}
		}
		if found++; found == enoughNodes {
			break
		}
	}
	return best
}

// victimsOn takes every pod of lower priority off a copy of the node, and puts back as many as leave room.
func (a *attempt) victimsOn(actual *host) *preemption {
	var lower []*Pod
	for _, pod := range actual.pods {
		if pod.Needs.Priority < a.pod.Needs.Priority {
			lower = append(lower, pod)
		}
	}
	h := actual.clone(nil)
	takeOff := func(pod *Pod) {
		a.drop(h, pod)
		a.recount(pod, -1)
	}
	for _, pod := range lower {
		takeOff(pod)
	}
	var p *preemption
	off := lower
	if a.fits(h) {
		p = &preemption{host: h.index, cost: [3]int64{1: math.MinInt32}}
		guarded := a.sortForReprieve(lower)
		for _, pod := range lower {
			a.add(h, pod)
			a.recount(pod, 1)
			if !a.fits(h) {
				takeOff(pod)
				p.add(pod, guarded[pod])
			}
		}
		off = p.victims
	}
	for _, pod := range off {
		a.recount(pod, 1)
	}
	return p
}

func (p *preemption) add(victim *Pod, guarded bool) {
	priority := int64(victim.Needs.Priority)
	if guarded {
		p.cost[0]++
	}
	p.victims, p.cost[1], p.cost[2] = append(p.victims, victim), max(p.cost[1], priority), p.cost[2]+priority-math.MinInt32
}

// sortForReprieve puts first the pods whose PDB has no disruption left for them, and then goes by priority.
func (a *attempt) sortForReprieve(pods []*Pod) (guarded map[*Pod]bool) {
	if r := a.chance.Rand; r != nil { // In place of their start times.
		r.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	}
	slices.SortStableFunc(pods, func(a, b *Pod) int { return cmp.Compare(b.Needs.Priority, a.Needs.Priority) })
	guarded, used := map[*Pod]bool{}, map[*model.PDB]int{}
	var first, rest []*Pod
	for _, pod := range pods {
		for _, pdb := range a.PDBs(pod.Pod.Pod) {
			used[pdb]++
			guarded[pod] = guarded[pod] || used[pdb] > pdb.Allowed
		}
		if guarded[pod] {
			first = append(first, pod)
		} else {
			rest = append(rest, pod)
		}
	}
	copy(pods, append(first, rest...))
	return guarded
}
