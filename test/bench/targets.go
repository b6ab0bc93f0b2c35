package main

import "fmt"

// A verdict compares one measurement with its target.
type verdict struct {
	what, measured, target string
	met                    bool
}

func (v verdict) outcome() string {
	switch {
	case v.target == "":
		return ""
	case v.met:
		return "met"
	default:
		return "**missed**"
	}
}

func (r results) verdicts() []verdict {
	var all []verdict
	for _, w := range workloads {
		if c, ok := r.Drains[w.name]; ok {
			all = append(all, w.verdicts(c)...)
		}
	}
	if r.Blocked != nil {
		all = append(all, r.Blocked.verdict())
	}
	if r.Latency != nil {
		all = append(all,
			latencyVerdict("CreateAction to the cordon, with an idle agent", r.Latency.CreateToCordon, 50),
			latencyVerdict("A PDB allowing it to the eviction", r.Latency.BudgetToEviction, 100),
			latencyVerdict("The last pod going to the caller having the result", r.Latency.LastPodToResult, 100))
	}
	if r.Fleet != nil {
		all = append(all, r.Fleet.verdicts()...)
	}
	if r.Idle != nil {
		all = append(all, idleVerdicts(r.Idle[0], r.Idle[1])...)
	}
	if r.Scale != nil {
		few, many := r.Scale[0].Runs.AgentCPU.median(), r.Scale[1].Runs.AgentCPU.median()
		all = append(all, verdict{
			fmt.Sprintf("Agent's CPU time for a node of %d pods, against %d", r.Scale[1].Pods, r.Scale[0].Pods),
			fmt.Sprintf("%.1f× (%.0f ms against %.0f ms)", many/few, many*1000, few*1000), "about 10×: at most 11×", many/few <= 11,
		})
	}
	return append(all, r.rollouts...)
}

func (w workload) verdicts(c comparison) []verdict {
	var all []verdict
	ours := c[sluice].Seconds
	if w.overFloor > 0 {
		ratio := ours.median() / w.floor().Seconds()
		all = append(all, verdict{w.name + ": time against the floor", fmt.Sprintf("%.3f×", ratio), fmt.Sprintf("at most %g×", w.overFloor), ratio <= w.overFloor})
	}
	if theirs, ok := c[kubectl]; ok && w.overKubectl > 0 {
		ratio := theirs.Seconds.median() / ours.median()
		all = append(all, verdict{w.name + ": speed against kubectl", fmt.Sprintf("%.1f×", ratio), fmt.Sprintf("at least %g×", w.overKubectl), ratio >= w.overKubectl})
	}
	if theirs, ok := c[library]; ok {
		behind, noise := ours.median()-theirs.Seconds.median(), max(ours.spread(), theirs.Seconds.spread())
		all = append(all, verdict{w.name + ": time against the library", fmt.Sprintf("%+.2f s", behind), fmt.Sprintf("at most the noise, %+.2f s", noise), behind <= noise})
	}
	requests, limit := c[sluice].Requests.max(), 1.5*float64(w.pods())+15
	return append(all, verdict{w.name + ": API requests in the worst run", fmt.Sprint(requests), fmt.Sprintf("at most %g", limit), requests <= limit})
}

func (r blockedResult) verdict() verdict {
	perPod := func(contender string) float64 { return float64(r.Requests[contender]) / float64(r.Pods) }
	measured := fmt.Sprintf("%.1f", perPod(sluice))
	if _, ok := r.Requests[kubectl]; ok {
		measured += fmt.Sprintf(" (kubectl: %.1f)", perPod(kubectl))
	}
	return verdict{fmt.Sprintf("API requests per pod, with %d pods blocked for a minute", r.Pods), measured, "at most 4", perPod(sluice) <= 4}
}

func latencyVerdict(what string, s samples, limitMS float64) verdict {
	return verdict{
		what, fmt.Sprintf("%.1f ms (worst of %d: %.1f ms)", s.median()*1000, len(s), s.max()*1000),
		fmt.Sprintf("median under %g ms", limitMS), s.median()*1000 < limitMS,
	}
}

func (r fleetResult) verdicts() []verdict {
	return []verdict{
		{"fleet: watches on PDBs", fmt.Sprint(r.BudgetWatches.max()), "1", r.BudgetWatches.max() == 1},
		{
			"fleet: the worst-served node's progress when half of all pods are evicted",
			fmt.Sprintf("%.0f%%", r.LeastServed.median()*100), "at least 25%; 50% is perfectly fair", r.LeastServed.median() >= 0.25,
		},
		{"fleet: agent's peak memory", fmt.Sprintf("%.1f MiB", r.PeakMemory.max()), "under 100 MiB", r.PeakMemory.max() < 100},
	}
}

func idleVerdicts(few, many idleResult) []verdict {
	fresh, used := many.Fresh.median(), many.AfterDrain.median()
	growth := max(fresh/few.Fresh.median(), used/few.AfterDrain.median())
	return []verdict{
		{
			fmt.Sprintf("Agent's idle memory, with %d pods in the cluster", many.Pods),
			fmt.Sprintf("%.1f MiB; %.1f MiB after a drain", fresh, used), "under 40 MiB", max(fresh, used) < 40,
		},
		{
			fmt.Sprintf("The same with %d pods", few.Pods),
			fmt.Sprintf("%.1f MiB; %.1f MiB after a drain", few.Fresh.median(), few.AfterDrain.median()), "the line above is within 5%", growth < 1.05,
		},
	}
}
