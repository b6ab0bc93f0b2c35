package queue_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func TestWatchOfAnActionRunsFromTheCurrentStateToTheFinalOne(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		w := r.watchAction(id)
		equal(t, "state", receive(t, w.snapshots).GetStatus().GetState(), pending)
		h := r.lease(id)
		equal(t, "state", receive(t, w.snapshots).GetStatus().GetState(), running)
		h.ack(status(skipped), recorded)
		for _, w := range []watcher{w, r.watchAction(id)} {
			equal(t, "state", receive(t, w.snapshots).GetStatus().GetState(), skipped)
			check(t, receive(t, w.ended))
		}
		equal(t, "subscribers left", r.Subscribers(), 0)
	})
}

func TestActionComesAndGoesBetweenListAndWatch(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		revisions, err := r.store.Revisions(t.Context(), "a")
		revision := revisions.Latest
		check(t, err)
		brief := r.cancel(r.create("n1"))
		equal(t, "revision", receive(t, r.watchCluster(revision).snapshots).GetRevision(), brief.GetRevision())
	})
}

func TestActionEndsWhileAWatchSendsItsBacklog(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.cancel(r.create("finished"))
		ids := make([]string, 105) // More than one read's worth.
		for i := range ids {
			ids[i] = r.create(fmt.Sprint("n", i))
		}
		w := r.watchCluster(0)
		equal(t, "first snapshot", receive(t, w.snapshots).GetId(), ids[0])
		r.cancel(ids[102])
		for _, id := range append(ids[1:102:102], ids[103], ids[104], ids[102]) {
			equal(t, "snapshot", receive(t, w.snapshots).GetId(), id)
		}
	})
}

func TestStalledWatcherHoldsUpNobodyAndMissesNoResult(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		stalled, prompt := r.watchCluster(0), r.watchAction(id)
		receive(t, stalled.snapshots)
		h := r.start(id)
		for i := range 30 {
			h.ack(&sluicev1.Status{State: running, Message: fmt.Sprint(i)}, proceed)
			for receive(t, prompt.snapshots).GetStatus().GetMessage() != fmt.Sprint(i) {
				continue
			}
		}
		h.ack(status(succeeded), recorded)
		for skippable := 1; receive(t, stalled.snapshots).GetStatus().GetState() != succeeded; skippable-- {
			if skippable == 0 {
				t.Fatal("snapshots were queued for the stalled watcher")
			}
		}
	})
}

func TestHeartbeatThatChangesNothingWakesNoWatcher(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id, neighbour := r.create("n1"), r.create("n2")
		leases := r.poll(id, neighbour)
		leases[0].ack(starting(), proceed)
		w := r.watchAction(id)
		revision, reads := receive(t, w.snapshots).GetRevision(), r.store.reads.Load()
		for i := range 20 {
			leases[0].ack(starting(), proceed)
			leases[1].ack(&sluicev1.Status{State: running, Message: fmt.Sprint(i)}, proceed)
		}
		// One is allowed for the slow timer.
		if woken := r.store.reads.Load() - reads; woken > 1 {
			t.Errorf("the watcher looked %d times", woken)
		}
		equal(t, "revision", r.get(id).GetRevision(), revision)
	})
}

func TestIdlePollCostsTheStoreNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.create("n1")
		receive(t, r.longPoll())
		r.createFrom(&sluicev1.CreateActionRequest{Cluster: "b", Spec: drain("n1")})
		before := r.store.updates.Load()
		for range 20 {
			leases, err := r.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 1, Wait: time.Millisecond})
			check(t, err)
			equal(t, "leases", len(leases), 0)
		}
		equal(t, "transactions", r.store.updates.Load(), before)
	})
}

func TestRestartedReplicaFindsWorkAndEndsLeasesByItself(t *testing.T) {
	onBoth(t, func(t *testing.T, before *rig) {
		id := before.create("n1")
		r := newRig(t, before.database, 1)
		first := r.longPoll()
		r.background(r.Run)
		equal(t, "leased action", receive(t, first)[0].GetActionId(), id)
		second := r.longPoll()
		r.jump(leaseTime)
		equal(t, "leased action", receive(t, second)[0].GetActionId(), id)
	})
}

func TestNotificationWakesAnotherReplica(t *testing.T) {
	t.Parallel()
	a := newRig(t, postgres.Database(t), 1000)
	b := newRig(t, a.database, 1000)
	a.background(a.Run)
	// Without Run, b has no timer that could find the work.
	listening := make(chan bool, 10)
	b.background(func(ctx context.Context) {
		b.store.Listen(ctx, func(change queue.Change) {
			b.Hear(change)
			if change.Cluster == "" {
				listening <- true
			}
		})
	})
	receive(t, listening)
	waiting := b.longPoll()
	id := a.create("n1")
	equal(t, "leased action", receive(t, waiting)[0].GetActionId(), id)
}

func TestNotificationIsLost(t *testing.T) {
	t.Parallel()
	a := newRig(t, postgres.Database(t), 1000)
	b := newRig(t, a.database, 1000)
	a.store.mute.Store(true)
	first := a.create("n1")
	b.background(b.Run)
	equal(t, "leased action", receive(t, b.longPoll())[0].GetActionId(), first)
	w := b.watchAction(first)
	receive(t, w.snapshots)

	waiting := b.longPoll()
	second := a.create("n2")
	equal(t, "leased action", receive(t, waiting)[0].GetActionId(), second)
	a.cancel(first)
	equal(t, "state", receive(t, w.snapshots).GetStatus().GetState(), canceled)
}
