package main

import (
	"fmt"
	"io"
	"strconv"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	// backlogLease is short, so that a scene of seconds can lose one. It is the shortest with the usual heartbeat.
	backlogLease = 6 * time.Second
	// bystanderLeases is how many actions a third cluster holds through each scene.
	bystanderLeases = 10

	targetCPURatio  = 2
	targetCreateP99 = 100 // milliseconds
)

type backlogSettings struct {
	// depths are the numbers of actions that wait on one node. The first is the one that the others are compared with.
	depths []int
	// actions is how many go through that node in each phase.
	actions int
	// nodes are the numbers of nodes that each get a drain and a delete, and hold is how long the drains are held.
	nodes []int
	hold  time.Duration
}

var fullBacklog = backlogSettings{depths: []int{100, 1000, 10_000}, actions: 600, nodes: []int{150, 1500}, hold: backlogLease * 4 / 3}

// A scene is a server with three clusters: one with a backlog, one that creates actions, and one that only holds leases.
type scene struct {
	*backend
	db                    database
	busy, creator, holder *tenant
}

func measureBacklog(t harness.TB, s settings, db database, out io.Writer) {
	var first time.Duration
	for i, depth := range s.backlog.depths {
		harness.Scope(t, func(t harness.TB) {
			sc := startScene(t, s, db)
			used, delays := sc.oneNode(t, depth, s.backlog.actions)
			fmt.Fprintf(out, "  %d waiting on one node: %s", depth, sc.perAction(used, s.backlog.actions))
			if i == 0 {
				first = used.server
			} else {
				ratio := used.server.Seconds() / first.Seconds()
				fmt.Fprintf(out, "; the server's is %.2f times that with %d (at most %d: %s)",
					ratio, s.backlog.depths[0], targetCPURatio, verdict(ratio <= targetCPURatio))
			}
			sc.printHarm(out, delays)
		})
	}
	for _, nodes := range s.backlog.nodes {
		harness.Scope(t, func(t harness.TB) {
			sc := startScene(t, s, db)
			held, delays := sc.drainAndDelete(t, nodes, s.backlog.hold)
			fmt.Fprintf(out, "  a drain and a delete on each of %d nodes: while the drains are held, server %.0f%% of a core", nodes, held.percent(held.server))
			if db.postgres != nil {
				fmt.Fprintf(out, ", PostgreSQL %.0f%%", held.percent(held.database))
			}
			sc.printHarm(out, delays)
		})
	}
}

func startScene(t harness.TB, s settings, db database) *scene {
	b := startBackend(t, s.server, db.create(t), "--lease-duration", backlogLease.String())
	sc := &scene{backend: b, db: db, busy: startTenant(t, b, "busy"), creator: startTenant(t, b, "creator"), holder: startTenant(t, b, "holder")}
	close(sc.creator.permits)
	inBurst(t, bystanderLeases, func(i int) { sc.holder.create(t, drainSpec("n"+strconv.Itoa(i))) })
	harness.Eventually(t, "the third cluster holds its leases", func() bool { return sc.holder.held.Load() == bystanderLeases })
	return sc
}

// oneNode keeps the line at its depth, by adding an action for each that it lets through. It takes
// the CPU time in a phase of its own, so that the other cluster's actions are not part of it.
func (sc *scene) oneNode(t harness.TB, depth, actions int) (usage, []time.Duration) {
	add := func(int) { sc.busy.create(t, drainSpec("n1")) }
	work := func() {
		for i := range actions {
			select {
			case sc.busy.permits <- struct{}{}:
			case <-time.After(harness.Patience):
				t.Fatalf("with %d waiting, the next action was not delivered in %s", depth, harness.Patience)
			}
			add(i)
		}
	}
	delays := sc.creator.timeCreates(t, func() {
		inBurst(t, depth-1, add) // The last place is for the one that is added while another still runs.
		work()
	})
	return sc.db.cpuDuring(sc.backend, work), delays
}

// drainAndDelete creates the actions, holds the drains, and then lets all of them finish.
func (sc *scene) drainAndDelete(t harness.TB, nodes int, hold time.Duration) (held usage, delays []time.Duration) {
	delays = sc.creator.timeCreates(t, func() {
		inBurst(t, nodes, func(i int) {
			node := "n" + strconv.Itoa(i)
			sc.busy.create(t, drainSpec(node))
			sc.busy.create(t, &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_DeleteNode{DeleteNode: &sluicev1.DeleteNode{}}})
		})
		harness.Eventually(t, "every drain is held", func() bool { return sc.busy.held.Load() == int64(nodes) })
	})
	// Heartbeats alone first, and then with the other cluster's actions beside them.
	held = sc.db.cpuDuring(sc.backend, func() { time.Sleep(hold / 2) })
	return held, append(delays, sc.creator.timeCreates(t, func() {
		time.Sleep(hold / 2)
		close(sc.busy.permits)
		harness.Eventually(t, "every action has run", func() bool { return sc.busy.finished.Load() >= int64(2*nodes) })
	})...)
}

func (sc *scene) perAction(used usage, actions int) string {
	each := func(cpu time.Duration) float64 { return cpu.Seconds() * 1000 / float64(actions) }
	text := fmt.Sprintf("CPU per action, server %.2f ms", each(used.server))
	if sc.db.postgres != nil {
		text += fmt.Sprintf(", PostgreSQL %.2f ms", each(used.database))
	}
	return text
}

func (sc *scene) printHarm(out io.Writer, delays []time.Duration) {
	p99, lost := percentile(delays, 0.99), sc.busy.lost.Load()+sc.creator.lost.Load()+sc.holder.lost.Load()
	fmt.Fprintf(out, "\n      another cluster's create: p99 %.1f ms of %d (under %d: %s)\n      leases lost: %d (none: %s)\n",
		p99, len(delays), targetCreateP99, verdict(p99 < targetCreateP99), lost, verdict(lost == 0))
}
