package queue_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func (r *rig) pause(clusters ...string) {
	r.t.Helper()
	check(r.t, r.store.Pause(r.t.Context(), clusters, "dana", "incident"))
}

func (r *rig) resume(clusters ...string) {
	r.t.Helper()
	check(r.t, r.store.Resume(r.t.Context(), clusters, "dana", true))
	r.Resumed(strings.Join(clusters, ""))
}

func uncordon(node string) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_UncordonNode{UncordonNode: &sluicev1.UncordonNode{}}}
}

func TestAPauseHoldsNewChangesOnly(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, clusters := range [][]string{{"a"}, nil} {
			r.pause(clusters...)
			spot, dry := drain("spot"), drain("n1")
			spot.GetDrainNode().Deadline, dry.DryRun = durationpb.New(time.Hour), true
			held, urgent := r.create("n1"), r.createSpec(spot)
			for _, h := range r.poll(r.createSpec(dry), r.createSpec(uncordon("n2"))) {
				h.ack(starting(), proceed)
				h.ack(status(succeeded), recorded)
			}
			r.poll()
			equal(t, "message", r.is(held, pending).GetMessage(), "waiting, because the cluster was paused by dana: incident")

			r.resume(clusters...)
			r.lease(urgent).ack(status(failed), recorded)
			r.start(held).ack(status(succeeded), recorded)
		}
	})
}

func TestAPauseLeavesOtherClustersAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.pause("b")
		r.start(r.create("n1"))

		r.pause()
		id := r.create("n2")
		r.poll()
		refused(t, r.store.Resume(t.Context(), []string{"a"}, "customer", false), queue.Conflict)
		r.resume("a")
		r.start(id)

		r.pause() // Again, which takes back the exemption.
		r.create("n3")
		r.poll()
	})
}

func TestAWaitingPollGetsNothingUntilTheResume(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.background(func(ctx context.Context) { r.Run(ctx) })
		r.pause()
		poll := r.longPoll()
		id := r.create("n1")
		equal(t, "attempts", r.get(id).GetAttempts(), 0)
		r.resume()
		equal(t, "leased", receive(t, poll)[0].GetActionId(), id)
	})
}

func TestAPauseStopsAnActionThatWasDeliveredButHasNotStarted(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.lease(id)
		h.ack(noRoom(), proceed)
		r.pause("a")
		h.ack(starting(), lost)
		h.ack(starting(), lost)
		equal(t, "started", r.get(id).GetStartTime() != nil, false)
		equal(t, "reason", r.get(id).GetStatus().GetReason(), sluicev1.Reason_REASON_UNSPECIFIED)
		r.poll()
		r.resume("a")
		h.ack(starting(), lost)
		r.start(id)
	})
}

func TestAStartedActionGoesOnAndCanBeCanceledDuringAPause(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		r.pause()
		h.ack(starting(), proceed)
		h.ack(status(pending), recorded)
		r.createSpec(uncordon("n1")) // It must not run beside, or before, a drain that has started.
		r.cancel(id)
		h = r.lease(id)
		h.ack(starting(), cancel)
		r.poll()
	})
}

func TestAnUncordonGoesAheadOfWhatAPauseHolds(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.pause("a")
		first, second := r.create("n1"), r.create("n1")
		undo, again := r.createSpec(uncordon("n1")), r.createSpec(uncordon("n1"))
		last := r.create("n1")
		r.start(undo).ack(status(succeeded), recorded)
		h := r.start(again)

		r.resume("a")
		r.poll() // The node still has one lease at a time.
		equal(t, "message", r.is(first, pending).GetMessage(), "waiting for action "+again+", which came first")
		h.ack(status(pending), recorded)
		r.start(again).ack(status(succeeded), recorded)
		for _, id := range []string{first, second, last} {
			r.start(id).ack(status(succeeded), recorded)
		}
	})
}

func TestAHeldActionSaysWhyItExpired(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.pause()
		id := r.createWithTTL("n1", time.Minute)
		r.pass(2 * time.Minute)
		equal(t, "message", r.is(id, expired).GetMessage(), "not started in time: the cluster was paused by dana: incident")
	})
}

func TestHeldSuspectsDoNotKeepACanceledActionFromItsAgent(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		var ids []string
		for i := range queue.SuspectsAtOnce + 1 {
			ids = append(ids, r.create(fmt.Sprint("n", i)))
		}
		started := ids[queue.SuspectsAtOnce]
		for range queue.SuspectLapses {
			r.poll(ids...)[queue.SuspectsAtOnce].ack(starting(), proceed)
			r.pass(leaseTime + 10*time.Second)
		}
		r.pause("a")
		r.cancel(started)
		r.lease(started).ack(starting(), cancel)
	})
}

// On SQLite one writer commits everything in turn, so only PostgreSQL has this race.
func TestAPauseWaitsForAStartThatIsBeingCommitted(t *testing.T) {
	r := newRig(t, postgres.Database(t), 10)
	id := r.create("n1")
	h, startedByThen := r.lease(id), make(chan bool, 1)
	r.store.beforeCommit.Store(new(func() error {
		r.background(func(ctx context.Context) {
			err := r.store.Pause(ctx, nil, "dana", "")
			action, _ := r.Get(ctx, id)
			startedByThen <- err == nil && action.GetStartTime() != nil
		})
		select { // A pause that did not wait would be done by then.
		case started := <-startedByThen:
			startedByThen <- started
		case <-time.After(300 * time.Millisecond):
		}
		return nil
	}))
	h.ack(starting(), proceed)
	equal(t, "started when the pause returned", receive(t, startedByThen), true)
}
