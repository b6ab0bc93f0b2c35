package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

const fleetNodes, fleetPods, fleetBudgetedPods = 50, 30, 2

// measureFleet drains many nodes at once. Each run has a cluster of its own,
// because thousands of pods from earlier runs would slow the later ones.
func measureFleet(t harness.TB, o options, r *results) {
	r.Fleet = &fleetResult{Runs: comparison{}}
	contenders := []string{sluice}
	if o.rivals {
		contenders = append(contenders, kubectl)
	}
	for range o.runs {
		for _, contender := range contenders {
			harness.Scope(t, func(t harness.TB) { r.Fleet.measure(t, o, contender) })
		}
	}
}

func (r *fleetResult) measure(t harness.TB, o options, contender string) {
	a := newArena(t, o, harness.AgentOptions{
		Policy: fmt.Sprint("maxConcurrentDrains: ", fleetNodes),
		Args:   []string{fmt.Sprint("--max-actions=", fleetNodes)},
	})
	f := harness.NewFixture(t, a.Cluster)
	nodes, nodeOf := deployFleet(f)

	measured := r.Runs[contender]
	d := a.drain(contender, f, nodes, &measured)
	r.Runs[contender] = measured
	if contender == sluice {
		r.BudgetWatches.add(float64(len(a.Agent.Requests(t).Of("watch", "poddisruptionbudgets"))))
		r.PeakMemory.add(peakMiB(t, a.Agent.Process().PID()))
		r.LeastServed.add(leastServed(d.requests, nodeOf))
		r.FirstDone.add(d.done.min())
	}
}

// deployFleet returns the nodes to drain, and the node of each pod.
func deployFleet(f *harness.Fixture) (nodes []string, nodeOf map[string]string) {
	spare := f.Node("spare")
	for i := range fleetNodes {
		nodes = append(nodes, f.Node(fmt.Sprint("n", i)))
	}
	for _, node := range nodes {
		// Replacements must not land on a node whose cordon is a moment late.
		ownOrSpare := func(p *corev1.PodTemplateSpec) {
			p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node, spare}},
				}}},
			}
		}
		f.Create(f.NewDeployment(node+"-free", node, fleetPods-fleetBudgetedPods, harness.StopsIn(time.Second), ownOrSpare))
		f.Create(f.NewDeployment(node+"-held", node, fleetBudgetedPods, harness.StopsIn(time.Second), ownOrSpare))
	}
	nodeOf = map[string]string{}
	for _, node := range nodes {
		free, held := f.AwaitPods(node+"-free", node, fleetPods-fleetBudgetedPods), f.AwaitPods(node+"-held", node, fleetBudgetedPods)
		for _, pod := range append(free, held...) {
			nodeOf[pod.Name] = node
		}
		f.Budget(node, node+"-held", harness.MaxUnavailable("1"))
	}
	return nodes, nodeOf
}

// leastServed is near 0.5 if the nodes take turns, and 0 if one is kept waiting
// until half of the work is done.
func leastServed(requests localcluster.Requests, nodeOf map[string]string) float64 {
	granted := grantedEvictions(requests)
	total, served := map[string]float64{}, map[string]float64{}
	for _, node := range nodeOf {
		total[node]++
		served[node] = 0
	}
	for _, r := range granted[:len(granted)/2] {
		served[nodeOf[r.Name]] += 1 / total[nodeOf[r.Name]]
	}
	return slices.Min(slices.Collect(maps.Values(served)))
}
