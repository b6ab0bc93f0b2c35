package queue_test

import (
	"errors"
	"testing"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// killAgents has each of n agents die just after it gets the action.
func (r *rig) killAgents(id string, n int) {
	r.t.Helper()
	for range n {
		r.start(id)
		r.pass(leaseTime)
	}
}

// restart returns a new server process on the same database and clock.
func (r *rig) restart() *rig {
	r.t.Helper()
	next := newRig(r.t, r.database, 10_000)
	next.store.skew.Store(r.store.skew.Load())
	next.SetUptime(0)
	return next
}

func TestLapsesThatTheServerCausedNeitherCountNorEndTheRow(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		r.killAgents(id, 4)

		r.start(id)
		r = r.restart()
		r.pass(2 * leaseTime)
		r.is(id, pending)

		h, full := r.start(id), errors.New("the disk is full")
		r.store.beforeCommit.Store(new(func() error { return full }))
		_, err := r.Ack(t.Context(), []*sluicev1.AckActionsRequest{h.next(starting())}, onlyA)
		equal(t, "the heartbeat failed", errors.Is(err, full), true)
		r.pass(2 * leaseTime)
		r.is(id, pending)

		r.killAgents(id, 1)
		equal(t, "reason", r.is(id, failed).GetReason(), sluicev1.Reason_REASON_AGENT_LOST)
	})
}

func TestAnotherReplicaSweepsFirstAndTheLapseStillCounts(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id, other := r.create("n1"), r.restart()
		for range 5 {
			r.start(id)
			other.pass(leaseTime)
			r.pass(leaseTime)
		}
		equal(t, "reason", r.is(id, failed).GetReason(), sluicev1.Reason_REASON_AGENT_LOST)
	})
}

func TestOnlyLapsesInARowCount(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		r.killAgents(id, 4)
		r.start(id).ack(status(pending), recorded)
		r.killAgents(id, 4)

		h := r.start(id)
		for range 8 {
			r.pass(leaseTime / 2)
			h.ack(starting(), proceed)
		}
		r.pass(leaseTime)
		r.killAgents(id, 3)
		r.is(id, pending)
		r.killAgents(id, 1)
		equal(t, "reason", r.is(id, failed).GetReason(), sluicev1.Reason_REASON_AGENT_LOST)
	})
}

func TestServerIsDownForTheHourInWhichAnAgentHadToComeBack(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id := r.create("n1")
		r.start(id).ack(status(pending), recorded)
		r = r.restart()
		r.pass(2 * time.Hour)
		r.lease(id).ack(status(succeeded), recorded)
	})
}
