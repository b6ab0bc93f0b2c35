package placement

import (
	"math"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
)

// The weights of the default scheduler's scoring plugins. Each plugin gives a node up to 100 points.
const (
	taintWeight, nodeAffinityWeight, spreadWeight, podAffinityWeight = 3, 2, 2, 2
	fullMarks                                                        = 100
)

// defaultSpread is the maxSkew of the constraints that the scheduler gives to replicas which have none.
var defaultSpread = []struct {
	key     string
	maxSkew int32
}{{corev1.LabelHostname, 3}, {corev1.LabelTopologyZone, 5}}

// choose ranks the nodes as the default scheduler does, except that it knows nothing of their images, or of
// other pods' preferences.
func (a *attempt) choose(hosts []*host) *host {
	switch {
	case len(hosts) == 1:
		return hosts[0]
	case a.chance.AnyNode:
		return hosts[a.chance.Rand.IntN(len(hosts))]
	}
	scores, needs := a.zeros(len(hosts)), a.pod.Needs
	wanted := scoredOf(needs.Scored)
	for i, h := range hosts {
		scores[i] = resourceScore(h, wanted)
	}
	// add scales a plugin's raw scores by their lowest and highest.
	raw := a.zeros(len(hosts))
	add := func(weight int32, score func(*host) int32, scale func(score, lowest, highest int32) int32) {
		for i, h := range hosts {
			raw[i] = score(h)
		}
		if lowest, highest := slices.Min(raw), slices.Max(raw); lowest < highest {
			for i := range hosts {
				scores[i] += weight * scale(raw[i], lowest, highest)
			}
		}
	}
	add(taintWeight, a.untoleratedSoftTaints, func(s, _, highest int32) int32 { return -fullMarks * s / highest })
	add(spreadWeight, a.crowding(hosts), func(s, lowest, highest int32) int32 { return fullMarks * (highest + lowest - s) / highest })
	add(podAffinityWeight, a.podAffinityScore(), func(s, lowest, highest int32) int32 { return fullMarks * (s - lowest) / (highest - lowest) })
	if needs.Prefers != nil {
		add(nodeAffinityWeight, func(h *host) int32 { return int32(needs.Prefers.Score(h.Node.Node)) },
			func(s, _, highest int32) int32 { return fullMarks * s / highest })
	}
	best, ties := 0, 1
	for i := 1; i < len(hosts); i++ {
		if scores[i] > scores[best] {
			best, ties = i, 1
		} else if scores[i] == scores[best] && a.chance.Rand != nil {
			if ties++; a.chance.Rand.IntN(ties) == 0 {
				best = i
			}
		}
	}
	return hosts[best]
}

// resourceScore favors the node that would have most left, and CPU and memory in balance.
func resourceScore(h *host, wanted [2]int64) int32 {
	var used [2]float64
	for i, capacity := range h.capacity {
		used[i] = min(float64(h.scored[i]+wanted[i])/float64(max(capacity, 1)), 1)
	}
	return int32(fullMarks*(1-(used[0]+used[1])/2)) + int32(fullMarks*(1-math.Abs(used[0]-used[1])/2))
}

// untoleratedSoftTaints counts the PreferNoSchedule taints that the pod does not tolerate.
func (a *attempt) untoleratedSoftTaints(h *host) (count int32) {
	if !h.preferNoSchedule {
		return 0
	}
	for _, taint := range h.Spec.Taints {
		if taint.Effect == corev1.TaintEffectPreferNoSchedule && !scheduling.TolerationsTolerateTaint(logr.Discard(), a.pod.Needs.Nodes.Tolerations, &taint, true) {
			count++
		}
	}
	return count
}

// crowding is higher where the pod's soft spread constraints count more pods.
func (a *attempt) crowding(hosts []*host) func(*host) int32 {
	type constraint struct {
		*tally
		weight  float64
		maxSkew int32
	}
	var constraints []constraint
	add := func(t *tally, maxSkew int32) {
		constraints = append(constraints, constraint{t, math.Log(float64(min(t.size, len(hosts)) + 2)), maxSkew})
	}
	running := func(pod *Pod) bool { return !a.Stopping(pod) }
	for _, s := range a.pod.Needs.Spread {
		if !s.Required {
			add(a.countSelected(s.Term, running), s.MaxSkew)
		}
	}
	if owner := a.pod.Owner; len(a.pod.Needs.Spread) == 0 && slices.Contains([]string{"ReplicaSet", "StatefulSet", "ReplicationController"}, owner.Kind) {
		for _, s := range defaultSpread {
			add(a.count(s.key, a.Replicas(owner.UID), func(pod *Pod) bool { return running(pod) && pod.Detached == nil }), s.maxSkew)
		}
	}
	return func(h *host) int32 {
		score := 0.0
		for _, c := range constraints {
			if count := c.at(h); count >= 0 {
				score += float64(count)*c.weight + float64(c.maxSkew-1)
			}
		}
		return int32(math.Round(score))
	}
}

// podAffinityScore sums the pod's preferred affinity and anti-affinity.
func (a *attempt) podAffinityScore() func(*host) int32 {
	terms := a.pod.Needs.PreferredPods
	tallies := make([]*tally, len(terms))
	for i, term := range terms {
		tallies[i] = a.countSelected(term.Term, nil)
	}
	return func(h *host) (score int32) {
		for i, t := range tallies {
			score += terms[i].Weight * max(t.at(h), 0)
		}
		return score
	}
}
