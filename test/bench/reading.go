package main

import (
	"fmt"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

// listing times the CLI, through the server and the agent, beside the two commands that kubectl needs to say as much.
func (l *large) listing(t harness.TB) {
	s, _ := l.start(t, "{}")
	cli, kubectl := harness.Binary(t, "sluice"), harness.Tool(t, toolchain.Kubectl)
	env := []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + l.cluster.Admin.Kubeconfig}
	harness.Run(t, "", env, kubectl, "get", "namespaces") // Fills its discovery cache.

	began := time.Now()
	table := harness.Run(t, "", env, cli, "nodes", "--server", s.Server.Addr, "--plaintext", "--cluster", s.Operator.Cluster)
	ours := time.Since(began).Seconds()
	harness.Run(t, "", env, kubectl, "get", "nodes")
	harness.Run(t, "", env, kubectl, "get", "pods", "-A")
	theirs := time.Since(began).Seconds() - ours

	for i := range l.nodes {
		if !strings.Contains(table, "\n"+nodeName(i)+" ") {
			t.Fatalf("sluice nodes does not list %s", nodeName(i))
		}
	}
	l.add(t, verdict{"`sluice nodes`, against `kubectl get nodes` and `kubectl get pods -A`", fmt.Sprintf("%.1f s against %.1f s", ours, theirs), "no longer", ours <= theirs})
}

func (l *large) plans(t harness.TB) {
	s, pid := l.start(t, "{}")
	cost := func(nodes int) float64 {
		plan := &sluicev1.PlanRemoval{}
		for i := range nodes {
			plan.Nodes = append(plan.Nodes, nodeName(i))
		}
		before := cpuSeconds(t, pid)
		status := s.Operator.Run(t, harness.Plan(plan)).GetStatus()
		if moves := int(status.GetPlan().GetMoveCount()); moves != nodes*replicasPerNode {
			t.Fatalf("the plan for %d nodes moves %d pods, and ended as %s: %s", nodes, moves, status.GetState(), status.GetMessage())
		}
		return cpuSeconds(t, pid) - before
	}
	one, many := cost(1), cost(100)
	l.add(t, verdict{"Agent's CPU for a plan of 100 nodes, against one", fmt.Sprintf("%.1f×", many/one), "at most 3×", many <= 3*one})
}
