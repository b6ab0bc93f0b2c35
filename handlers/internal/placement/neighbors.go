package placement

import (
	"iter"
	"math"
	"slices"

	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// neighbors counts the pods that decide where one may go: by its own rules, and by theirs.
type neighbors struct {
	// attracting counts the pods that match every affinity term, and repelled those whose anti-affinity selects this one.
	attracting, shunned, repelled []*tally
	// attractsItself lets the first pod of a group that wants to be together start anywhere.
	attractsItself bool
	spreads        []spread
}

// tally counts some pods in each domain of a topology.
type tally struct {
	*topology
	counts  []int32
	total   int32
	counted func(*Pod) bool
}

// spread is a required topology spread constraint.
type spread struct {
	*tally
	// fewest is the count of the emptiest eligible domain, and room how far above that a domain may be.
	fewest, room int32
}

func (t *tally) add(pod *Pod, sign int32) {
	if domain := t.domains[pod.host]; domain >= 0 {
		t.counts[domain] += sign
		t.total += sign
	}
}

// at is the count in a node's domain, or -1 if the node lacks the label.
func (t *tally) at(h *host) int32 {
	if domain := t.domains[h.index]; domain >= 0 {
		return t.counts[domain]
	}
	return -1
}

// zeros returns zeroed scratch memory, which the next attempt uses again.
func (c *Cluster) zeros(n int) []int32 {
	if cap(c.scratch)-len(c.scratch) < n {
		c.scratch = make([]int32, 0, cap(c.scratch)+n)
	}
	lent := c.scratch[len(c.scratch) : len(c.scratch)+n]
	c.scratch = c.scratch[:len(c.scratch)+n]
	clear(lent)
	return lent
}

// count tallies the pods by the domains of a topology key. If only is set, it counts those for which that is true.
func (a *attempt) count(key string, pods iter.Seq[*Pod], only func(*Pod) bool) *tally {
	t := &tally{topology: a.topology(key)}
	t.counts = a.zeros(t.size)
	for pod := range pods {
		if only == nil || only(pod) {
			t.add(pod, 1)
		}
	}
	return t
}

// countSelected is count for the pods that a term selects. Preemption can take pods out of the result.
func (a *attempt) countSelected(term *snapshot.Term, only func(*Pod) bool) *tally {
	t := a.count(term.TopologyKey, a.selectedBy(term), only)
	t.counted = func(pod *Pod) bool { return a.selects(term, pod.Pod.Pod) && (only == nil || only(pod)) }
	return t
}

func (a *attempt) countNeighbors() {
	needs := a.pod.Needs
	attracts := func(pod *Pod) bool {
		return !slices.ContainsFunc(needs.Affinity, func(term *snapshot.Term) bool { return !a.selects(term, pod.Pod.Pod) })
	}
	a.attractsItself = attracts(&Pod{Pod: a.pod})
	for _, term := range needs.Affinity {
		a.attracting = append(a.attracting, a.countSelected(term, attracts))
	}
	for _, term := range needs.AntiAffinity {
		a.shunned = append(a.shunned, a.countSelected(term, nil))
	}
	for term := range a.repelling.Candidates(a.pod.Labels) {
		if a.selects(term, a.pod.Pod) {
			t := a.count(term.TopologyKey, a.present(a.holders[term], a.arrivedHolders[term]), nil)
			t.counted = func(pod *Pod) bool { return slices.Contains(pod.Needs.AntiAffinity, term) }
			a.repelled = append(a.repelled, t)
		}
	}
	var topologies []*topology
	for _, s := range needs.Spread {
		if s.Required {
			topologies = append(topologies, a.topology(s.TopologyKey))
		}
	}
	for _, s := range needs.Spread {
		if s.Required {
			a.spreads = append(a.spreads, a.countSpread(s, topologies))
		}
	}
}

// countSpread counts a cordoned node as a domain, as the scheduler does unless the constraint honors taints.
func (a *attempt) countSpread(s snapshot.Spread, topologies []*topology) spread {
	eligible := func(index int) bool {
		h, flags := a.hosts[index], a.verdicts.of[index]
		repels := flags&untolerated != 0 || (h.leaving || h.Spec.Unschedulable) && !a.verdicts.toleratesCordon
		if h.deleted || s.HonorsAffinity && flags&unmatched != 0 || s.HonorsTaints && repels {
			return false
		}
		return !slices.ContainsFunc(topologies, func(t *topology) bool { return t.domains[index] < 0 })
	}
	// An empty selector counts no pods here, unlike in an affinity term.
	t := a.countSelected(s.Term, func(pod *Pod) bool { return !s.Selector.Empty() && !a.Stopping(pod) && eligible(pod.host) })
	result := spread{tally: t, fewest: math.MaxInt32, room: s.MaxSkew}
	if s.Selector.Matches(a.pod.Labels) {
		result.room--
	}
	seen, domains := a.zeros(t.size), int32(0)
	for index, domain := range t.domains {
		if domain >= 0 && seen[domain] == 0 && eligible(index) {
			seen[domain], domains = 1, domains+1
			if result.fewest = min(result.fewest, t.counts[domain]); result.fewest == 0 {
				break
			}
		}
	}
	if domains < s.MinDomains {
		result.fewest = 0
	}
	return result
}

func (n *neighbors) neighborObjection(h *host) string {
	for _, s := range n.spreads {
		if count := s.at(h); count < 0 || count-min(s.fewest, count) > s.room {
			return "excluded by its topology spread constraints"
		}
	}
	first := n.attractsItself && !slices.ContainsFunc(n.attracting, func(t *tally) bool { return t.total > 0 })
	for _, t := range n.attracting {
		if count := t.at(h); count < 0 || count == 0 && !first {
			return "excluded by its pod affinity"
		}
	}
	for _, t := range n.shunned {
		if t.at(h) > 0 {
			return "excluded by its pod anti-affinity"
		}
	}
	for _, t := range n.repelled {
		if t.at(h) > 0 {
			return "excluded by another pod's anti-affinity"
		}
	}
	return ""
}

// recount takes a pod out of the tallies, or puts it back.
func (n *neighbors) recount(pod *Pod, sign int32) {
	for _, tallies := range [...][]*tally{n.attracting, n.shunned, n.repelled} {
		for _, t := range tallies {
			if t.counted(pod) {
				t.add(pod, sign)
			}
		}
	}
	for _, s := range n.spreads {
		if s.counted(pod) {
			s.add(pod, sign)
		}
	}
}

// constrainsDomains reports whether one other pod's move could close many nodes to this one.
func (a *attempt) constrainsDomains() bool {
	wide := func(t *tally) bool { return t.size < len(a.hosts) }
	return len(a.attracting) > 0 || slices.ContainsFunc(a.shunned, wide) || slices.ContainsFunc(a.repelled, wide) || len(a.spreads) > 0
}
