// Package chaos_test sends mixed actions through the real programs while it
// kills the agent, the server and the API server, breaks the link and uncordons
// nodes, and then holds what they reported against what happened in the cluster.
//
// A seed fixes the actions and the faults, but not how they interleave. Without
// flags the run is short; "make chaos" is the full one.
package chaos_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/test/faultlink"
	"github.com/sluice/sluice/test/harness"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the actions and the faults")
	minActions = flag.Int("actions", 40, "send at least this many actions")
	rounds     = flag.Int("rounds", 1, "cause each kind of fault this many times")
	groupCount = flag.Int("groups", 3, "groups of three nodes, each with its own workloads and stream of actions")
	without    = flag.String("without", "", "build the programs without a safeguard, to see the run fail: eviction, termination-wait, reattach or late-result")
)

// A world is everything that one run starts.
type world struct {
	cluster *harness.Cluster
	server  *harness.Server
	// Agents reach the server over link and then uplink, so that one's mending does not end the other's fault.
	link, uplink *faultlink.Link
	agents       []*harness.Agent
	ledger       *ledger
	pods         *podHistory
	groups       []*group
	outsider     *outsider
	outages      []outage

	faultsDone atomic.Bool
	faults     atomic.Int64
	// abandoned is set when no more actions will come.
	abandoned atomic.Bool
}

func TestChaos(t *testing.T) {
	w := newWorld(t)
	began := time.Now()
	observing, stopObserving := context.WithCancel(t.Context())
	var observers sync.WaitGroup
	defer observers.Wait()
	defer stopObserving()
	revision := w.ledger.begin(t)
	observers.Go(func() { w.ledger.follow(observing, t, revision) })
	observers.Go(func() { w.pods.follow(observing, t) })

	// Each actor is a subtest, so that it may fail from its own goroutine.
	var actors sync.WaitGroup
	actors.Go(func() {
		defer w.faultsDone.Store(true)
		t.Run("faults", w.causeFaults)
	})
	for _, g := range w.groups {
		actors.Go(func() {
			defer w.abandoned.Store(true)
			t.Run(g.Namespace, func(subtest *testing.T) {
				for !t.Failed() && !w.enough() {
					g.episode(subtest)
				}
			})
		})
	}
	actors.Wait()
	stopObserving()
	observers.Wait()

	actions := w.ledger.checkOneResultEach(t, w.agents)
	requests := w.cluster.Requests(t)
	w.pods.explainBreaches(t, requests)
	w.checkDeletesHadAFallback(t, actions, requests)
	w.checkSafeWasTrue(t, actions, requests)
	w.checkSafeNodesWereCordoned(t, requests)
	t.Logf("Seed %d, %s, %d faults, %d uncordons from outside: %s",
		*seed, time.Since(began).Round(time.Second), w.faults.Load(), w.outsider.count(), summarize(actions, requests))
}

// enough also waits for nodes to be called safe, without which a run on a starved machine would prove little.
func (w *world) enough() bool {
	accepted, safe := w.ledger.progress()
	return w.faultsDone.Load() && accepted >= *minActions && safe >= *minActions/10
}

func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{
		cluster: harness.NewCluster(t),
		server:  harness.StartServer(t, harness.ServerOptions{Args: []string{"--lease-duration", actionLease.String()}}),
	}
	w.uplink = faultlink.Start(t, w.server.Addr)
	w.link = faultlink.Start(t, w.uplink.Addr)
	w.outsider = &outsider{cluster: w.cluster, uncordons: map[string][]time.Time{}}
	w.ledger = newLedger(w.server.Operator(t, harness.DefaultCluster))
	w.pods = newPodHistory(w.cluster.Client)
	for i := range *groupCount {
		w.groups = append(w.groups, newGroup(t, w, i))
	}
	for _, g := range w.groups {
		g.awaitWorkloads()
	}
	for range 2 {
		w.agents = append(w.agents, harness.StartAgent(t, w.cluster, harness.AgentOptions{
			Server:               w.link.Addr,
			Policy:               fmt.Sprintf("maxConcurrentDrains: %d", *groupCount+1), // So that some wait for room.
			LeaderElectNamespace: harness.AgentNamespace,
			Args:                 []string{"--log-format=json", "--poll-wait=1s", "--leader-elect-lease-duration", leaderLease.String()},
		}))
	}
	if *without != "" {
		dir := buildWithout(t, *without)
		for _, p := range []*harness.Program{w.server.Program, w.agents[0].Program, w.agents[1].Program} {
			p.Stop(t)
			p.Command.Path = filepath.Join(dir, filepath.Base(p.Command.Path))
			p.Start(t)
		}
	}
	return w
}

// random gives each actor a stream of its own, so that one's pace does not change another's choices.
func random(actor int) *rand.Rand {
	return rand.New(rand.NewPCG(*seed, uint64(actor)))
}

func between(r *rand.Rand, low, high time.Duration) time.Duration {
	return (low + time.Duration(r.Int64N(int64(high-low)))).Round(time.Millisecond)
}

func chance(r *rand.Rand, percent int) bool { return r.IntN(100) < percent }

// persist repeats a call through the faults.
func persist[T any](t *testing.T, call func(context.Context) (T, error)) (result T) {
	t.Helper()
	harness.Await(t, func() (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		result, err = call(ctx)
		return err
	})
	return result
}
