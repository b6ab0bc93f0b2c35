package queue_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestOldLeaseAcksAfterRedelivery(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		old := r.start(id)
		r.pass(leaseTime)
		fresh := r.lease(id)
		if fresh.GetToken() == old.GetToken() {
			t.Fatal("the token was used again")
		}
		for _, state := range []sluicev1.State{running, pending, succeeded} {
			old.ack(status(state), lost)
		}
		r.is(id, running)
		fresh.ack(status(failed), recorded)
		old.ack(status(failed), lost)
		equal(t, "attempts", r.get(id).GetAttempts(), 2)
	})
}

func TestAckComesFromAnotherCluster(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		genuine := r.start(id).next(status(succeeded))
		relabelled, madeUp := proto.CloneOf(genuine), proto.CloneOf(genuine)
		relabelled.LeaseToken = "b" + strings.TrimPrefix(genuine.GetLeaseToken(), "a")
		madeUp.LeaseToken = "nonsense"
		responses, err := r.Ack(t.Context(), []*sluicev1.AckActionsRequest{genuine, relabelled, madeUp}, func(cluster string) bool { return cluster == "b" })
		check(t, err)
		for _, response := range responses {
			equal(t, "verdict", response.GetVerdict(), lost)
			equal(t, "message", response.GetMessage(), responses[2].GetMessage())
		}
		r.is(id, running)
	})
}

func TestOnlyAnAckWithTheNodesIdentityStarts(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.lease(id)
		equal(t, "last status of a first delivery", h.GetLastStatus(), nil)
		equal(t, "duration", h.GetDuration().AsDuration(), leaseTime)
		equal(t, "age and time left", h.GetAge().AsDuration()+h.GetStartWithin().AsDuration(), time.Hour)
		h.ack(noRoom(), proceed)
		equal(t, "started", r.get(id).GetStartTime() != nil, false)
		h.ack(starting(), proceed)
		equal(t, "started", r.get(id).GetStartTime() != nil, true)
	})
}

func TestStartArrivesAfterExpiryButBeforeTheSweep(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.createWithTTL("n1", time.Minute)
		h := r.lease(id)
		h.ack(noRoom(), proceed)
		r.jump(time.Minute)
		h.ack(starting(), lost)
		equal(t, "reason", r.is(id, expired).GetReason(), sluicev1.Reason_REASON_NO_ROOM)
		equal(t, "started", r.get(id).GetStartTime() != nil, false)
		h.ack(status(expired), recorded)
	})
}

func TestStartIsOvertakenByALaterAck(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.lease(id)
		overtaken := h.next(starting())
		h.ack(noRoom(), proceed)
		r.send(overtaken, proceed)
		equal(t, "started, since CONTINUE lets the agent write", r.get(id).GetStartTime() != nil, true)
		equal(t, "node uid", r.is(id, running).GetNodeUid(), "uid")
	})
}

func TestStaleAckArrivesAfterANewerOne(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		stale, staleResult := h.next(&sluicev1.Status{State: running, Message: "old"}), h.next(status(succeeded))
		h.ack(&sluicev1.Status{State: running, Message: "new"}, proceed)
		r.pass(leaseTime - time.Minute)
		r.send(stale, proceed)
		r.send(staleResult, invalid)
		r.pass(leaseTime - time.Minute)
		equal(t, "message, under a lease that the stale ack renewed", r.is(id, running).GetMessage(), "new")
	})
}

func TestReplyToAFinalStatusIsLost(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		final := h.ack(status(succeeded), recorded)
		before := r.get(id)
		r.pass(2 * time.Hour)
		r.send(final, recorded)
		h.ack(status(succeeded), recorded)
		for _, state := range []sluicev1.State{running, pending, failed} {
			h.ack(status(state), lost)
		}
		r.cancel(id)
		if after := r.get(id); !proto.Equal(after, before) {
			t.Fatalf("a final action changed from %v to %v", before, after)
		}
	})
}

func TestHeartbeatArrivesAfterTheLapseButBeforeTheSweep(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		r.jump(leaseTime)
		h.ack(starting(), lost)
		r.is(id, pending)
		again := r.lease(id)
		equal(t, "last status's node", again.GetLastStatus().GetNodeUid(), "uid")
		equal(t, "start_within of a started action", again.GetStartWithin(), nil)
	})
}

func TestResultArrivesAfterTheLapse(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		r.pass(leaseTime)
		r.is(id, pending)
		h.ack(status(succeeded), recorded)
		r.is(id, succeeded)
		r.poll()
	})
}

func TestFifthLapseOfAStartedAction(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.createWithTTL("n1", 24*time.Hour)
		for range 6 {
			r.lease(id).ack(noRoom(), proceed)
			r.pass(leaseTime)
		}
		var h *held
		for range 5 {
			r.is(id, pending)
			h = r.start(id)
			r.pass(leaseTime)
		}
		h.ack(status(failed), lost)
		h.ack(status(succeeded), lost)
		result := r.is(id, failed)
		equal(t, "reason", result.GetReason(), sluicev1.Reason_REASON_AGENT_LOST)
		equal(t, "cordoned", result.GetCordoned(), true)
	})
}

func TestBackendIsDownForLongerThanAnActionMayWait(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		r.start(id)
		r.pass(24 * time.Hour)
		r.pass(58 * time.Minute)
		r.is(id, pending)
		r.pass(2 * time.Minute)
		equal(t, "reason", r.is(id, failed).GetReason(), sluicev1.Reason_REASON_AGENT_LOST)
	})
}

func TestAgentReportsExpiryOfAStartedAction(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id := r.create("n1")
		r.send(r.start(id).ack(status(expired), recorded), recorded)
		r.is(id, failed)
	})
}

func TestAgentReturnsAfterADayBeforeAnySweep(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		stale, patient := r.create("n1"), r.createWithTTL("n1", 48*time.Hour)
		r.jump(24 * time.Hour)
		equal(t, "leased action", receive(t, r.longPoll())[0].GetActionId(), patient)
		r.is(stale, expired)
		equal(t, "attempts", r.get(stale).GetAttempts(), 0)
	})
}

func TestYoungerActionWaitsForItsNode(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		first, second, other := r.create("n1"), r.create("n1"), r.create("n2")
		r.createFrom(&sluicev1.CreateActionRequest{Cluster: "b", Spec: drain("n1")})
		r.poll(first, other)[1].ack(status(skipped), recorded)
		r.poll()
		r.pass(leaseTime)
		h := r.start(first)
		waiting := r.longPoll()
		h.ack(status(failed), recorded)
		equal(t, "leased action", receive(t, waiting)[0].GetActionId(), second)
	})
}

func TestPollsRaceForTheSameActions(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const nodes = 20
		for i := range 2 * nodes {
			r.create(fmt.Sprint("n", i%nodes))
		}
		other := newRig(t, r.database, 1)
		leased := make(chan string, 2*nodes)
		var polls sync.WaitGroup
		for i := range 12 {
			polls.Go(func() {
				leases, err := []*rig{r, other}[i%2].Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 3})
				if err != nil {
					t.Error(err)
				}
				for _, lease := range leases {
					leased <- lease.GetSpec().GetNodeName()
				}
			})
		}
		polls.Wait()
		equal(t, "leases", len(leased), nodes)
		distinct := map[string]bool{}
		for range nodes {
			distinct[<-leased] = true
		}
		equal(t, "nodes", len(distinct), nodes)
	})
}

func TestFullPollLeavesWorkForTheNext(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, id := range []string{r.create("n1"), r.create("n2"), r.create("n3")} {
			equal(t, "leased action", receive(t, r.longPoll())[0].GetActionId(), id)
		}
	})
}

func TestPollFailsAfterTakingTheSignal(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id, outage := r.create("n1"), errors.New("outage")
		r.store.beforeUpdate.Store(new(func() error { return outage }))
		_, err := r.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 1, Wait: time.Hour})
		equal(t, "the error is the store's", errors.Is(err, outage), true)
		equal(t, "leased action", receive(t, r.longPoll())[0].GetActionId(), id)
	})
}

func TestActionArrivesBetweenAnEmptyLookAndTheWait(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.Hear(queue.Change{Cluster: "a", Work: true})
		r.store.afterUpdate.Store(new(func() { r.create("n1") }))
		equal(t, "leases", len(receive(t, r.longPoll())), 1)
	})
}

func TestPollerLeavesDuringTheCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		ctx, hangUp := context.WithCancel(t.Context())
		r.store.afterUpdate.Store(new(func() { hangUp() }))
		_, err := r.Poll(ctx, queue.Poll{Cluster: "a", Limit: 1, Wait: time.Hour})
		equal(t, "canceled", errors.Is(err, context.Canceled), true)
		r.lease(id)
	})
}

func TestCancelBeatsDelivery(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		equal(t, "state", r.cancel(id).GetStatus().GetState(), canceled)
		r.poll()
	})
}

func TestCancelBeatsTheStart(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.lease(id)
		equal(t, "state", r.cancel(id).GetStatus().GetState(), canceled)
		h.ack(starting(), cancel)
		h.ack(status(succeeded), lost)
		h.ack(status(canceled), recorded)
		h.ack(status(pending), recorded)
		r.is(id, canceled)
		equal(t, "started", r.get(id).GetStartTime() != nil, false)
	})
}

func TestResultBeatsCancel(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		first := r.cancel(id)
		equal(t, "revision after a second cancel", r.cancel(id).GetRevision(), first.GetRevision())
		r.pass(leaseTime - time.Minute)
		h.ack(starting(), cancel)
		r.pass(leaseTime - time.Minute)
		r.is(id, running)
		h.ack(status(succeeded), recorded)
		r.is(id, succeeded)
	})
}

func TestCancelFindsAStartedActionWithoutAnAgent(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		r.start(id)
		r.pass(leaseTime)
		equal(t, "state", r.cancel(id).GetStatus().GetState(), pending)
		restorer := r.lease(id)
		restorer.ack(starting(), cancel)
		restorer.ack(status(canceled), recorded)
		r.is(id, canceled)
	})
}

func TestHandBackIsRepeatedAndOvertakesAHeartbeat(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		for range 7 { // Hand-backs are not lapses.
			h := r.start(id)
			heartbeat := h.next(starting())
			r.send(h.ack(status(pending), recorded), recorded)
			r.send(heartbeat, lost)
			r.is(id, pending)
		}
		last := r.lease(id).GetLastStatus()
		equal(t, "the identity that the hand-back left out", last.GetNodeUid()+" "+last.GetProviderId(), "uid machine")
	})
}

func TestPoolKeepsItsNodesAcrossABareHeartbeat(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: pool()})
		r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: pool()})
		h := r.lease(id)
		h.ack(&sluicev1.Status{State: running, Nodes: []*sluicev1.NodeReport{{Name: "n1", Uid: "uid"}}}, proceed)
		h.ack(status(running), proceed)
		r.pass(leaseTime)
		equal(t, "nodes", len(r.lease(id).GetLastStatus().GetNodes()), 1)
	})
}

func TestHundredsOfDrainsWaitForRoomAndOthersStillRun(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		ids := make([]string, 200)
		for i := range ids {
			ids[i] = r.create(fmt.Sprint("n", i))
		}
		leases := r.poll(ids...)
		for range 2 {
			var acks []*sluicev1.AckActionsRequest
			for _, h := range leases {
				acks = append(acks, h.next(noRoom()))
			}
			before := r.store.updates.Load()
			responses, err := r.Ack(t.Context(), acks, onlyA)
			check(t, err)
			equal(t, "commits", r.store.updates.Load()-before, 1)
			for i, response := range responses {
				equal(t, "token", response.GetLeaseToken(), acks[i].GetLeaseToken())
				equal(t, "verdict", response.GetVerdict(), proceed)
			}
			r.pass(leaseTime - 2*time.Minute)
		}
		r.start(r.create("other"))
		r.pass(time.Hour)
		for _, id := range []string{ids[0], ids[199]} {
			equal(t, "reason", r.is(id, expired).GetReason(), sluicev1.Reason_REASON_NO_ROOM)
		}
	})
}

func TestMalformedAckSpoilsNeitherItsLeaseNorItsNeighbours(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		unnumbered := h.next(starting())
		unnumbered.Sequence = 0
		acks := []*sluicev1.AckActionsRequest{
			unnumbered, h.next(nil), h.next(status(99)),
			h.next(&sluicev1.Status{State: failed, Message: strings.Repeat("x", 2<<20)}),
			h.next(&sluicev1.Status{State: failed, Warnings: make([]string, 5001)}),
			h.next(&sluicev1.Status{State: failed, Reason: 999, Message: "a\x00'; DROP TABLE actions; --"}),
		}
		responses, err := r.Ack(t.Context(), acks, onlyA)
		check(t, err)
		for i, field := range []string{"sequence", "status.state", "status.state", "status", "status"} {
			equal(t, "verdict", responses[i].GetVerdict(), invalid)
			equal(t, "field", strings.Split(responses[i].GetMessage(), ":")[0], field)
		}
		equal(t, "verdict", responses[5].GetVerdict(), recorded)
		equal(t, "a later release's reason", r.is(id, failed).GetReason(), 999)
		equal(t, "message", r.is(id, failed).GetMessage(), acks[5].GetStatus().GetMessage())
	})
}
