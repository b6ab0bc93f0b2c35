package main

import (
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/harness"
)

// measureIdle reads a newly started agent's memory, before and after a drain,
// in a cluster that has ever more pods elsewhere.
func measureIdle(t harness.TB, o options, r *results) {
	const rest = 3 * time.Second
	o.rivals = false
	a := newArena(t, o, harness.AgentOptions{})
	crowd := harness.NewFixture(t, a.Cluster)
	elsewhere := crowd.Node("elsewhere")
	crowd.KillKubelet(elsewhere) // Saves kwok from starting them all.

	present := 0
	for _, pods := range []int{1000, 10000} {
		var group errgroup.Group
		group.SetLimit(16)
		for ; present < pods; present++ {
			pod := crowd.NewPod(fmt.Sprint("p", present), elsewhere)
			group.Go(func() error {
				_, err := a.Cluster.Client.CoreV1().Pods(crowd.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
				return err
			})
		}
		harness.Check(t, group.Wait())

		result := idleResult{Pods: pods}
		for range o.runs {
			a.Agent.Stop(t)
			a.Agent.Start(t)
			a.Agent.AwaitReady(t)
			time.Sleep(rest)
			result.Fresh.add(residentMiB(t, a.Agent.Process().PID()))

			f, node := small.deploy(a)
			a.drain(sluice, f, []string{node}, &runs{})
			time.Sleep(rest)
			result.AfterDrain.add(residentMiB(t, a.Agent.Process().PID()))
		}
		r.Idle = append(r.Idle, result)
	}
}

// measureScale reads the agent's CPU time for a dense node, and for one with ten
// times the pods.
func measureScale(t harness.TB, o options, r *results) {
	o.rivals = false
	a := newArena(t, o, harness.AgentOptions{})
	huge := dense
	huge.replicas *= 10
	for _, w := range []workload{dense, huge} {
		result := scaleResult{Pods: w.pods()}
		for range o.runs {
			f, node := w.deploy(a)
			a.drain(sluice, f, []string{node}, &result.Runs)
		}
		r.Scale = append(r.Scale, result)
	}
}
