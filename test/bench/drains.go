package main

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/test/harness"
)

// A workload is what runs on the node to drain, and how fast that should go.
type workload struct {
	name                  string
	deployments, replicas int32
	start, stop           time.Duration
	// budgeted gives each Deployment a PodDisruptionBudget (PDB) of maxUnavailable 1.
	budgeted bool

	// One of the two targets is set: how many times as fast as kubectl, or how
	// many times the floor at most.
	overKubectl, overFloor float64
}

var (
	small = workload{name: "small", deployments: 1, replicas: 10, stop: 200 * time.Millisecond, overKubectl: 3}
	dense = workload{name: "dense", deployments: 11, replicas: 10, stop: time.Second, overKubectl: 8}

	workloads = []workload{
		small,
		dense,
		{name: "budget", deployments: 1, replicas: 8, start: time.Second, stop: 200 * time.Millisecond, budgeted: true, overFloor: 1.12},
		{name: "mixed", deployments: 10, replicas: 4, start: 2 * time.Second, stop: time.Second, budgeted: true, overFloor: 1.18},
	}
)

func (w workload) pods() int { return int(w.deployments * w.replicas) }

// floor is the time that no drainer can beat: under a PDB, each eviction but
// the first waits for a replacement to start.
func (w workload) floor() time.Duration {
	if w.budgeted {
		return time.Duration(w.replicas-1)*w.start + w.stop
	}
	return w.stop
}

func (w workload) String() string {
	if w.budgeted {
		return fmt.Sprintf("%d × %d replicas under maxUnavailable 1, start %s, stop %s", w.deployments, w.replicas, w.start, w.stop)
	}
	return fmt.Sprintf("%d × %d replicas, stop %s", w.deployments, w.replicas, w.stop)
}

// deploy puts the workload on a new node, with a spare one for the replacements.
func (w workload) deploy(a *arena) (f *harness.Fixture, node string) {
	f = harness.NewFixture(a.t, a.Cluster)
	node, _ = f.Node("old"), f.Node("spare")
	app := func(i int32) string { return fmt.Sprint("app-", i) }
	for i := range w.deployments {
		f.Create(f.NewDeployment(app(i), node, w.replicas, harness.StartsIn(w.start), harness.StopsIn(w.stop)))
	}
	for i := range w.deployments {
		f.AwaitPods(app(i), node, w.replicas)
		if w.budgeted {
			f.Budget(app(i), app(i), harness.MaxUnavailable("1"))
		}
	}
	return f, node
}

// compare lets the contenders take turns, so that any drift of the machine's
// speed falls on all of them.
func (w workload) compare(t harness.TB, o options, r *results) {
	a := newArena(t, o, harness.AgentOptions{})
	c := comparison{}
	for range o.runs {
		for _, contender := range a.contenders {
			f, node := w.deploy(a)
			measured := c[contender]
			a.drain(contender, f, []string{node}, &measured)
			c[contender] = measured
		}
	}
	if r.Drains == nil {
		r.Drains = map[string]comparison{}
	}
	r.Drains[w.name] = c
}
