package main

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// report renders the results as Markdown that also reads well in a terminal.
func (r results) report() string {
	times := table{{"Scenario", "Deployments", "Floor", "Sluice", "Tuned library", "kubectl drain"}}
	costs := table{{"Scenario", "Requests: Sluice", "Library", "kubectl", "CPU in Sluice's drain: agent", "Control plane and kwok"}}
	add := func(name, description, floor string, c comparison) {
		times = append(times, []string{name, description, floor, c.time(sluice), c.time(library), c.time(kubectl)})
		costs = append(costs, []string{
			name, c.requests(sluice), c.requests(library), c.requests(kubectl),
			fmt.Sprintf("%.2f s", c[sluice].AgentCPU.median()), fmt.Sprintf("%.2f s", c[sluice].ClusterCPU.median()),
		})
	}
	for _, w := range workloads {
		if c, ok := r.Drains[w.name]; ok {
			add(w.name, w.String(), fmt.Sprintf("%g s", w.floor().Seconds()), c)
		}
	}
	if r.Fleet != nil {
		add("fleet", fmt.Sprintf("%d nodes of %d pods at once, stop 1s", fleetNodes, fleetPods), "-", r.Fleet.Runs)
	}

	targets := table{{"Measure", "Result", "Target", ""}}
	for _, v := range r.verdicts() {
		targets = append(targets, []string{v.what, v.measured, v.target, v.outcome()})
	}
	return "Machine: " + r.Machine + ".\n" + times.String() + costs.String() + targets.String()
}

// time gives a rival's median also as a multiple of Sluice's.
func (c comparison) time(contender string) string {
	measured, ok := c[contender]
	if !ok {
		return "-"
	}
	s := measured.Seconds
	if contender == sluice && len(s) == 1 {
		return fmt.Sprintf("%.2f s (one run)", s[0])
	}
	if contender == sluice {
		return fmt.Sprintf("%.2f s (%.2f to %.2f)", s.median(), s.min(), s.max())
	}
	return fmt.Sprintf("%.2f s (%.2f×)", s.median(), s.median()/c[sluice].Seconds.median())
}

func (c comparison) requests(contender string) string {
	if measured, ok := c[contender]; ok {
		return fmt.Sprintf("%.0f", measured.Requests.median())
	}
	return "-"
}

// A table's first row is its heading.
type table [][]string

func (t table) String() string {
	if len(t) == 1 {
		return ""
	}
	widths, rule := make([]int, len(t[0])), make([]string, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
			rule[i] = strings.Repeat("-", widths[i])
		}
	}
	var b strings.Builder
	b.WriteString("\n")
	for _, row := range append(table{t[0], rule}, t[1:]...) {
		for i, cell := range row {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}
