package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/cloud"
	"github.com/sluice/sluice/test/harness"
)

const rolloutNodes, rolloutDeployments, rolloutReplicas, rolloutSurge = 12, 12, 6, 3

type rolloutRuns struct{ seconds, moves, fewestReady samples }

// measureRollout replaces a pool. Each run has a cluster of its own.
func measureRollout(t harness.TB, o options, r *results) {
	var ours, batches, sliding rolloutRuns
	for range o.runs {
		harness.Scope(t, func(t harness.TB) {
			ours.measure(t, o, sluice, func(a *arena, pool *cloud.Pool) {
				a.rollOut(pool, fmt.Sprint("--replace --max-unavailable 0 --canary 0 --max-surge ", rolloutSurge))
			})
		})
		if o.rivals {
			harness.Scope(t, func(t harness.TB) { batches.measure(t, o, kubectl, (*arena).kubectlInBatches) })
			harness.Scope(t, func(t harness.TB) {
				sliding.measure(t, o, kubectl, func(a *arena, pool *cloud.Pool) { a.kubectlReplace(pool, pool.Old) })
			})
		}
	}
	r.rollouts = append(r.rollouts,
		verdict{"rollout: time", fmt.Sprintf("%.1f s (%.1f to %.1f)", ours.seconds.median(), ours.seconds.min(), ours.seconds.max()), "", true},
		verdict{"rollout: moves for each pod, in the worst run", fmt.Sprintf("%.2f", ours.moves.max()), "at most 1.05", ours.moves.max() <= 1.05},
		verdict{"rollout: a Deployment's fewest Ready pods", fmt.Sprint(ours.fewestReady.min()), "at least 5, as its PDB requires", ours.fewestReady.min() >= rolloutReplicas-1},
	)
	against := func(what, target string, theirs rolloutRuns) verdict {
		ratio := theirs.seconds.median() / ours.seconds.median()
		return verdict{what, fmt.Sprintf("%.2f× (%.1f s, and %.2f moves)", ratio, theirs.seconds.median(), theirs.moves.median()), target, ratio >= 2.5}
	}
	if o.rivals {
		r.rollouts = append(r.rollouts,
			against("rollout: speed against a loop of kubectl drain, three at a time", "at least 2.5×", batches),
			against("rollout: the same if that starts a node as soon as one is done", "", sliding))
	}
}

func (r *rolloutRuns) measure(t harness.TB, o options, contender string, replace func(*arena, *cloud.Pool)) {
	a := newArena(t, o, harness.AgentOptions{})
	pool := cloud.NewPool(t, a.Cluster, rolloutNodes, 2*time.Second)
	deployOn(pool, rolloutDeployments, harness.StartsIn(time.Second), harness.StopsIn(500*time.Millisecond))
	fewestReady := pool.FewestPods()
	harness.Binary(t, "sluice") // Built before the clock starts.
	awaitIdle(t, a.Cluster)

	start := time.Now()
	replace(a, pool)
	r.seconds.add(time.Since(start).Seconds())

	granted := grantedEvictions(a.requests(contender, start))
	r.moves.add(float64(len(granted)) / (rolloutDeployments * rolloutReplicas))
	r.fewestReady.add(float64(fewestReady()))
	t.Logf("  %-8s %6.2f s %6d evictions", contender, r.seconds[len(r.seconds)-1], len(granted))
}

func deployOn(pool *cloud.Pool, deployments int, options ...harness.PodOption) {
	for i := range deployments {
		pool.Create(pool.NewDeployment(fmt.Sprint("app-", i), "", rolloutReplicas, options...))
	}
	for i := range deployments {
		app := fmt.Sprint("app-", i)
		pool.AwaitPods(app, "", rolloutReplicas)
		pool.Budget(app, app, harness.MaxUnavailable("1"))
	}
}

// rollOut runs the CLI as a user would, and checks that no old node is left.
func (a *arena) rollOut(pool *cloud.Pool, flags string) {
	env := []string{"SLUICE_SERVER=" + a.Server.Addr, "SLUICE_PLAINTEXT=true", "XDG_CONFIG_HOME=" + a.t.TempDir()}
	// As in the loop of kubectl, a machine takes no time to switch off.
	hook := cloud.Hook(a.t, func(task cloud.Task) error {
		if task.Kind == "remove" {
			return nil
		}
		return pool.Perform(task)
	})
	args := append([]string{"rollout", "start", "-l", pool.NodeSelector, "--hook", hook}, strings.Fields(flags)...)
	harness.Run(a.t, "", env, harness.Binary(a.t, "sluice"), args...)
	nodes, err := a.Cluster.Client.CoreV1().Nodes().List(a.t.Context(), metav1.ListOptions{LabelSelector: pool.NodeSelector})
	harness.Check(a.t, err)
	for _, node := range nodes.Items {
		if slices.Contains(pool.Old, node.Name) || len(nodes.Items) != len(pool.Old) {
			a.t.Fatalf("the rollout succeeded, and the pool has %d nodes, among them %s", len(nodes.Items), node.Name)
		}
	}
}

func (a *arena) kubectlInBatches(pool *cloud.Pool) {
	for batch := range slices.Chunk(pool.Old, rolloutSurge) {
		a.kubectlReplace(pool, batch)
	}
}

// kubectlReplace starts on the next node as soon as one is done. It waits for no workload.
func (a *arena) kubectlReplace(pool *cloud.Pool, nodes []string) {
	var group errgroup.Group
	group.SetLimit(rolloutSurge)
	for _, node := range nodes {
		group.Go(func() error {
			if err := pool.Perform(cloud.Task{Kind: "add", ID: node, Node: node}); err != nil {
				return err
			}
			if err := a.kubectlDrain(node); err != nil {
				return err
			}
			return a.Cluster.Client.CoreV1().Nodes().Delete(a.t.Context(), node, metav1.DeleteOptions{})
		})
	}
	harness.Check(a.t, group.Wait())
}

// measureRolloutCost replaces two pools under the same limits, with one pod on each node.
func measureRolloutCost(t harness.TB, _ options, r *results) {
	const few, many = 50, 500
	var server, agent, requests samples
	for _, size := range []int{few, many} {
		harness.Scope(t, func(t harness.TB) {
			a := newArena(t, options{}, harness.AgentOptions{})
			pool := cloud.NewPool(t, a.Cluster, size, 0)
			deployOn(pool, size/rolloutReplicas)
			serverPID, agentPID, start := a.Server.Process().PID(), a.Agent.Process().PID(), time.Now()
			serverCPU, agentCPU := cpuSeconds(t, serverPID), cpuSeconds(t, agentPID)
			a.rollOut(pool, "--replace --max-surge 5 --max-unavailable 0 --canary 0")
			server.add((cpuSeconds(t, serverPID) - serverCPU) * 1000 / float64(size))
			agent.add((cpuSeconds(t, agentPID) - agentCPU) * 1000 / float64(size))
			requests.add(float64(len(a.requests(sluice, start))) / float64(size))
			t.Logf("  %d nodes in %s", size, time.Since(start).Round(time.Second))
		})
	}
	compare := func(what, unit string, s samples) verdict {
		return verdict{
			fmt.Sprintf("rollout-cost: %s for each of %d nodes, against %d", what, many, few),
			fmt.Sprintf("%.2f× (%.1f%s against %.1f%s)", s[1]/s[0], s[1], unit, s[0], unit), "at most 2×", s[1] <= 2*s[0],
		}
	}
	r.rollouts = append(r.rollouts, compare("server's CPU time", " ms", server), compare("agent's CPU time", " ms", agent), compare("API requests", "", requests))
}
