package chaos_test

import (
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/test/harness"
)

// Both are short, so that about half of the faults outlast them.
const (
	actionLease = 3 * time.Second
	leaderLease = 4 * time.Second
)

type fault struct {
	name string
	// cause returns once the fault has been mended, after the given time.
	cause func(t *testing.T, lasts time.Duration)
}

// causeFaults harms processes and the link independently, so that their faults overlap.
func (w *world) causeFaults(t *testing.T) {
	processes := []fault{
		{"kill -9 the leading agent", func(t *testing.T, lasts time.Duration) {
			leader := w.leader(t)
			leader.Kill()
			time.Sleep(lasts / 4)
			leader.Start(t)
		}},
		{"SIGTERM the leading agent", func(t *testing.T, _ time.Duration) {
			leader := w.leader(t)
			leader.Stop(t)
			leader.Start(t)
		}},
		{"kill -9 the server", func(t *testing.T, lasts time.Duration) {
			w.server.Kill()
			time.Sleep(lasts)
			w.server.Start(t)
		}},
		{"kill -9 the API server", func(t *testing.T, _ time.Duration) {
			w.cluster.KillAPIServer()
			harness.Check(t, w.cluster.StartAPIServer(t.Context()))
		}},
	}
	until := func(begin func()) func(*testing.T, time.Duration) {
		return func(_ *testing.T, lasts time.Duration) {
			begin()
			time.Sleep(lasts)
			w.link.Heal()
		}
	}
	link := []fault{
		{"cut the link", func(*testing.T, time.Duration) { w.link.Cut() }},
		{"stall the link", until(w.link.Stall)},
		{"black-hole the link", until(w.link.BlackHole)},
		{"drop the link's answers", func(*testing.T, time.Duration) { w.link.DropAnswers() }},
	}
	var tracks sync.WaitGroup
	tracks.Go(func() {
		t.Run("processes", func(t *testing.T) { w.deal(t, random(-1), append(processes, w.longOutages()...)) })
	})
	tracks.Go(func() { t.Run("link", func(t *testing.T) { w.deal(t, random(-2), link) }) })
	tracks.Wait()
}

// deal causes each fault once a round, in random order. Between two it waits for
// some results, so that every fault meets work under way and not a system still on its knees.
func (w *world) deal(t *testing.T, r *rand.Rand, faults []fault) {
	for range *rounds {
		for _, i := range r.Perm(len(faults)) {
			lasts := between(r, actionLease/6, actionLease*3/2)
			target := w.ledger.results() + *groupCount
			time.Sleep(between(r, time.Second, 3*time.Second))
			harness.Eventually(t, "actions end again", func() bool { return w.ledger.results() >= target || w.abandoned.Load() })
			if w.abandoned.Load() {
				return
			}
			t.Log(stamp(time.Now()), faults[i].name)
			faults[i].cause(t, lasts)
			w.faults.Add(1)
		}
	}
}

func (w *world) leader(t *testing.T) (leader *harness.Agent) {
	t.Helper()
	harness.Eventually(t, "an agent leads", func() bool {
		for _, leader = range w.agents {
			if strings.Contains(leader.Metrics(t), "\nsluice_agent_leader 1\n") {
				return true
			}
		}
		return false
	})
	return leader
}
