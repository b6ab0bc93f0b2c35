package queue_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A poll that has subscribed may not be waiting yet, and then finds the action by itself.
// Each scenario must hold either way, and is repeated so that it meets a waiting one.
const handoverRounds = 10

func (r *rig) finish(lease *sluicev1.Lease) {
	r.t.Helper()
	(&held{Lease: lease, rig: r}).ack(status(skipped), recorded)
}

func TestAWaitingPollGetsANewActionInTheSameCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		eventually(t, "a delivery in one transaction", func() bool {
			waiting, before := r.longPoll(), r.store.updates.Load()
			created, err := r.Create(t.Context(), &sluicev1.CreateActionRequest{Cluster: "a", Spec: drain("n1")}, "tester")
			check(t, err)
			lease := receive(t, waiting)[0]
			transactions := r.store.updates.Load() - before

			equal(t, "state as created", created.GetStatus().GetState(), pending)
			equal(t, "leased action", lease.GetActionId(), created.GetId())
			r.is(created.GetId(), running)
			equal(t, "revision", r.get(created.GetId()).GetRevision(), created.GetRevision()+1)
			r.finish(lease)
			return transactions == 1
		})
	})
}

func TestAHandoverNeverJumpsTheLine(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for range handoverRounds {
			first := r.create("n1")
			lease := receive(t, r.longPoll())[0]
			equal(t, "leased action", lease.GetActionId(), first)
			waiting := r.longPoll()
			second := r.create("n1")
			r.is(second, pending)
			r.finish(lease)
			r.finish(receive(t, waiting)[0])
			r.is(second, skipped)
		}
	})
}

func TestCommitFailsAfterAPollTookTheOffer(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		outage := errors.New("outage")
		for range handoverRounds {
			waiting := r.longPoll()
			r.store.beforeCommit.Store(new(func() error { return outage }))
			_, err := r.Create(t.Context(), &sluicev1.CreateActionRequest{Cluster: "a", Spec: drain("n1")}, "tester")
			equal(t, "the error is the store's", errors.Is(err, outage), true)

			id := r.create("n2")
			lease := receive(t, waiting)[0]
			equal(t, "leased action", lease.GetActionId(), id)
			r.finish(lease)
		}
	})
}

func TestPollerLeavesAfterItTookTheOffer(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for range handoverRounds {
			ctx, hangUp := context.WithCancel(t.Context())
			left := make(chan error, 1)
			r.background(func(context.Context) {
				_, err := r.Poll(ctx, queue.Poll{Cluster: "a", Limit: 1, Wait: time.Hour})
				left <- err
			})
			eventually(t, "the poll to wait", func() bool { return r.Subscribers() > 0 })
			r.store.beforeCommit.Store(new(func() error { hangUp(); return nil }))
			id := r.create("n1")

			equal(t, "canceled", errors.Is(receive(t, left), context.Canceled), true)
			lease := receive(t, r.longPoll())[0]
			equal(t, "leased action", lease.GetActionId(), id)
			r.finish(lease)
		}
	})
}
