package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A job is an action as a simulated agent sees it. Times are in ticks of half a lease, counted from each delivery.
type job struct {
	createdAt int
	// It finishes after so long, unless it is a killer, which then takes the agent down.
	takes  int
	killer bool
	// starts is false for one that never gets as far as its start.
	starts bool
}

// simulate runs an agent that restarts at once after each crash, until every action has ended.
func simulate(r *rig, cluster string, jobs []job) {
	t := r.t
	_, err := r.store.CreateCluster(t.Context(), cluster, nil)
	check(t, err)
	type work struct {
		*held
		since int
	}
	ids, inHand := map[string]job{}, []work{}
	for tick := 0; ; tick++ {
		for i, j := range jobs {
			if j.createdAt == tick {
				ids[r.createFrom(&sluicev1.CreateActionRequest{Cluster: cluster, Spec: drain(fmt.Sprint("n", i)), Ttl: durationpb.New(30 * 24 * time.Hour)})] = j
			}
		}
		for {
			leases, err := r.Poll(t.Context(), queue.Poll{Cluster: cluster, Limit: 64})
			if check(t, err); len(leases) == 0 {
				break
			}
			for _, lease := range leases {
				inHand = append(inHand, work{&held{Lease: lease}, tick})
			}
		}
		var (
			acks    []*sluicev1.AckActionsRequest
			kept    []work
			crashed bool
		)
		for _, w := range inHand {
			j, report := ids[w.GetActionId()], status(running)
			over := tick-w.since >= j.takes
			switch crashed = crashed || (over && j.killer); {
			case over && !j.killer:
				acks = append(acks, w.next(status(succeeded)))
				continue
			case j.starts:
				report = starting()
			}
			acks, kept = append(acks, w.next(report)), append(kept, w)
		}
		_, err := r.Ack(t.Context(), acks, func(string) bool { return true })
		check(t, err)
		if inHand = kept; crashed {
			inHand = nil
		}
		r.pass(leaseTime / 2)

		page, err := r.List(t.Context(), queue.Filter{Scope: queue.Scope{Cluster: cluster}, States: []sluicev1.State{pending, running}, Limit: 1})
		if check(t, err); len(ids) == len(jobs) && len(page.Records) == 0 {
			break
		}
		equal(t, "the actions never end", tick > 1000, false)
	}
	for id, j := range ids {
		got := r.get(id).GetStatus()
		blamed := got.GetReason() == sluicev1.Reason_REASON_AGENT_LOST && strings.Contains(got.GetMessage(), "may be what kills them")
		if blamed != j.killer || (got.GetState() == succeeded) == j.killer {
			t.Fatalf("%+v ended as {%v}, among %+v", j, got, jobs)
		}
	}
}

func TestOnlyActionsThatKillTheAgentFail(t *testing.T) {
	long := job{takes: 30, starts: true}
	crowd := slices.Repeat([]job{long}, 3*queue.SuspectsAtOnce)
	for name, jobs := range map[string][]job{
		"at once":              {long, {killer: true, starts: true}, long},
		"before it starts":     {long, {killer: true}, long},
		"after several leases": {long, {killer: true, starts: true, takes: 11}, long},
		"two of them":          {{killer: true, starts: true, takes: 3}, long, {killer: true, starts: true}},
		"while others wait for longer than an hour": append(crowd, job{killer: true, starts: true}),
	} {
		t.Run(name, func(t *testing.T) { onBoth(t, func(_ *testing.T, r *rig) { simulate(r, "c", jobs) }) })
	}
	t.Run("in any mix", func(t *testing.T) {
		onBoth(t, func(_ *testing.T, r *rig) {
			mixes := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) job {
				return job{
					createdAt: rapid.IntRange(0, 15).Draw(rt, "created at"), takes: rapid.IntRange(0, 12).Draw(rt, "takes"),
					killer: rapid.IntRange(0, 3).Draw(rt, "killer") == 0, starts: rapid.Bool().Draw(rt, "starts"),
				}
			}), 4, 12)
			for seed := range 5 {
				simulate(r, fmt.Sprint("mix", seed), mixes.Example(seed))
			}
		})
	})
}

func TestOrdinaryRestartsDoNotFailALongDrain(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id := r.create("n1")
		for evicted := range int32(7) {
			progress := starting()
			progress.Counts = &sluicev1.PodCounts{Evicted: evicted + 1}
			r.start(id).ack(progress, proceed)
			r.pass(leaseTime)
		}
		// With no progress, but more than an hour apart.
		for range 7 {
			h := r.start(id)
			for range 16 {
				r.jump(4 * time.Minute)
				h.ack(starting(), proceed)
			}
			r.pass(leaseTime)
		}
		r.is(id, pending)
	})
}

func TestRepeatingTheSameProgressClearsNothing(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id, progress := r.create("n1"), starting()
		progress.Counts = &sluicev1.PodCounts{Evicted: 3}
		for range 5 {
			r.start(id).ack(progress, proceed)
			r.pass(leaseTime)
		}
		r.is(id, failed)
	})
}

func TestAWaitingPollHearsThatASuspectWasCleared(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		suspect := r.create("n1")
		r.killAgents(suspect, 3)
		h := r.start(suspect)
		other := r.create("n2")
		r.poll()
		before := r.store.updates.Load()
		waiting := r.longPoll()
		eventually(t, "the poll to look", func() bool { return r.store.updates.Load() > before })
		for range 8 {
			r.is(other, pending)
			r.jump(leaseTime / 2)
			h.ack(starting(), proceed)
		}
		equal(t, "leased action", receive(t, waiting)[0].GetActionId(), other)
	})
}

func TestAnAgentThatHungUpOnAStalledServerIsNotBlamed(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		r.killAgents(id, 4)
		h := r.start(id)
		r.store.beforeUpdate.Store(new(func() error {
			time.Sleep(time.Second) // The shortest silence that an agent bears.
			return context.Canceled
		}))
		_, err := r.Ack(t.Context(), []*sluicev1.AckActionsRequest{h.next(starting())}, onlyA)
		equal(t, "the heartbeat was given up", errors.Is(err, context.Canceled), true)
		r.pass(leaseTime)
		r.is(id, pending)
	})
}
