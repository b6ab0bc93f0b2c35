package agent_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestAnActionStartsReportsAndEndsWithNoTimerInBetween(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		began := time.Now()
		r.start(lease("a", "t1", "n1")).finish(&sluicev1.Status{State: succeeded, SafeToPowerOff: true})

		if took := time.Since(began); took != 0 {
			t.Errorf("it waited %s on timers", took)
		}
		acks := r.acksOf("t1")
		want := []*sluicev1.AckActionsRequest{
			{LeaseToken: "t1", ActionId: "a", Sequence: 1, Status: &sluicev1.Status{State: running, NodeUid: "uid"}},
			{LeaseToken: "t1", ActionId: "a", Sequence: 2, Status: &sluicev1.Status{State: succeeded, SafeToPowerOff: true}},
		}
		if len(acks) != 2 || !proto.Equal(acks[0].request, want[0]) || !proto.Equal(acks[1].request, want[1]) {
			t.Errorf("acks = %v, want %v", acks, want)
		}
	})
}

func TestConfirmIsNotGrantedByTheAnswerToAnEarlierAck(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.answerSlowly(time.Second)
		c.Report(&sluicev1.Status{NodeUid: "uid", Message: "evicting"})
		pass(500 * time.Millisecond)

		outcome := c.confirmLater(t.Context(), &sluicev1.Status{NodeUid: "uid", Message: "falling back"})
		r.answerProgress(sluicev1.Verdict_VERDICT_CANCEL) // The CONTINUE under way is stale now.
		if err := <-outcome; err == nil {
			t.Fatal("Confirm was granted by an ack that left before it was called")
		}
		if !closed(c.Canceled()) {
			t.Error("Confirm failed before Canceled was closed")
		}
	})
}

func TestCancelLeavesTheHandlerItsLeaseToRestoreWith(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.answerProgress(sluicev1.Verdict_VERDICT_CANCEL)
		pass(2 * time.Second)
		if !closed(c.Canceled()) {
			t.Fatal("the cancel was not heard within a heartbeat")
		}

		r.play(script{}) // Even a backend that changes its mind grants nothing more.
		if c.Confirm(t.Context(), &sluicev1.Status{NodeUid: "uid"}) == nil {
			t.Error("Confirm was granted after a cancel")
		}
		r.answerProgress(sluicev1.Verdict_VERDICT_CANCEL)
		pass(5 * time.Minute)
		if closed(c.ended) {
			t.Fatal("the handler was stopped while it restored")
		}
		c.finish(&sluicev1.Status{State: canceled})
		r.wantState("t1", canceled)
	})
}

func TestARealResultBeatsACancel(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.answerProgress(sluicev1.Verdict_VERDICT_CANCEL)
		<-c.Canceled()
		c.finish(&sluicev1.Status{State: succeeded})
		r.wantState("t1", succeeded)
	})
}

func TestHeartbeatsGoOnWhileTheHandlerIsSilent(t *testing.T) {
	for _, duration := range []time.Duration{30 * time.Second, time.Second} {
		scenario(t, func(t *testing.T, r *rig) {
			l := lease("a", "t1", "n1")
			l.Duration = durationpb.New(duration)
			c := r.start(l)
			pass(time.Minute)

			acks := append(r.acksOf("t1"), timed[*sluicev1.AckActionsRequest]{at: time.Now()})
			for i := 1; i < len(acks); i++ {
				if gap := acks[i].at.Sub(acks[i-1].at); gap > min(2*time.Second, duration/2) {
					t.Fatalf("%s between acks on a lease of %s", gap, duration)
				}
			}
			if closed(c.ended) {
				t.Errorf("a lease of %s was lost though every ack was answered", duration)
			}
		})
	}
}

func TestAnEarlyHeartbeatOverwritesNothingKnown(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		l := lease("a", "t2", "n1")
		l.LastStatus = &sluicev1.Status{State: pending, NodeUid: "uid", Cordoned: true, Counts: &sluicev1.PodCounts{Evicted: 7}}
		want := proto.CloneOf(l.GetLastStatus())
		want.State = running
		r.offer(l)
		pass(2 * time.Second)
		if got := r.lastStatus("t2"); !proto.Equal(got, want) {
			t.Errorf("heartbeat = {%v}, want {%v}", got, want)
		}
	})
}

func TestProgressLeavesAtOnceAndABurstIsCoalesced(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		pass(100 * time.Millisecond)
		c.Report(&sluicev1.Status{Message: "first"})
		synctest.Wait()
		if got := r.lastStatus("t1").GetMessage(); got != "first" {
			t.Fatalf("the backend has %q, want the change at once", got)
		}

		before := len(r.acksOf("t1"))
		for i := range 100 {
			c.Report(&sluicev1.Status{Message: fmt.Sprint(i)})
			pass(time.Millisecond)
		}
		pass(20 * time.Millisecond)
		if sent, last := len(r.acksOf("t1"))-before, r.lastStatus("t1").GetMessage(); sent > 6 || last != "99" {
			t.Errorf("100 changes in 100ms made %d acks ending in %q, want at most 6 ending in 99", sent, last)
		}
	})
}

func TestTheLeaseRunsFromWhenTheAckWasSentNotAnswered(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.offer(lease("a", "t1", "n1"))
		c := r.called("t1")
		pass(time.Second)
		r.answerSlowly(8 * time.Second)
		sent := time.Now()
		if err := c.Confirm(t.Context(), &sluicev1.Status{NodeUid: "uid"}); err != nil {
			t.Fatal(err)
		}
		r.setOffline(true)
		<-c.ended
		if got := time.Since(sent); got != 30*time.Second {
			t.Errorf("work stopped %s after the last answered ack was sent, want 30s", got)
		}
		if c.Confirm(t.Context(), nil) == nil {
			t.Error("Confirm was granted without a lease")
		}
	})
}

func TestOnlyContinueAndCancelRenewOrGrant(t *testing.T) {
	for _, verdict := range []sluicev1.Verdict{sluicev1.Verdict_VERDICT_UNSPECIFIED, sluicev1.Verdict_VERDICT_INVALID, 99} {
		scenario(t, func(t *testing.T, r *rig) {
			c := r.start(lease("a", "t1", "n1"))
			began := time.Now()
			r.answerProgress(verdict)
			err := c.Confirm(t.Context(), &sluicev1.Status{NodeUid: "uid"})
			if took := time.Since(began); err == nil || took != 30*time.Second || !closed(c.ended) {
				t.Errorf("%s: Confirm = %v after %s, want it to fail as the lease runs out at 30s", verdict, err, took)
			}
			if sent := len(r.acksOf("t1")); sent > 25 {
				t.Errorf("%s: %d acks in 30s", verdict, sent)
			}
		})
	}
}

func TestAWithdrawnLeaseIsStoppedAndForgotten(t *testing.T) {
	for _, verdict := range []sluicev1.Verdict{sluicev1.Verdict_VERDICT_LEASE_LOST, sluicev1.Verdict_VERDICT_RECORDED} {
		scenario(t, func(t *testing.T, r *rig) {
			c := r.start(lease("a", "t1", "n1"))
			r.answerProgress(verdict)
			if c.Confirm(t.Context(), nil) == nil {
				t.Errorf("%s granted a Confirm", verdict)
			}
			pass(time.Minute)
			if sent := len(r.acksOf("t1")); !closed(c.ended) || sent != 2 {
				t.Errorf("after %s: stopped = %t with %d acks, want true with 2", verdict, closed(c.ended), sent)
			}
		})
	}
}

func TestConfirmEndsWithItsContext(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.answerSlowly(5 * time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := c.Confirm(ctx, nil); err == nil || closed(c.ended) {
			t.Errorf("Confirm = %v, handler stopped = %t; want an error and a live handler", err, closed(c.ended))
		}
	})
}

func TestARedeliveryWaitsForTheOldHandlerAndKeepsItsPlace(t *testing.T) {
	for _, node := range []string{"n1", ""} { // A pool has no lock to fall back on.
		scenario(t, func(t *testing.T, r *rig) {
			old := r.start(lease("a", "t1", node))
			old.stubborn.Store(true)
			if node != "" {
				r.offer(lease("b", "t2", node))
			}
			r.offer(lease("a", "t3", node))
			if !closed(old.ended) {
				t.Error("the old handler was not told to stop")
			}
			pass(time.Minute)
			r.wantNoCall()
			r.wantState("t3", running)

			old.finish(&sluicev1.Status{State: succeeded, SafeToPowerOff: true})
			r.called("t3")
			r.wantNoCall()
			r.wantState("t1", running)
			r.wantState("t3", running)
		})
	}
}

// Another agent may have had the action in between, and uncordoned the node.
func TestAnUndeliveredSuccessIsNotReplayedUnderANewToken(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.play(script{ack: func(_ context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
			if request.GetLeaseToken() == "t1" {
				return 0, errSwallow
			}
			return usualVerdict(request), nil
		}})
		c.finish(&sluicev1.Status{State: succeeded, SafeToPowerOff: true})
		r.offer(lease("a", "t2", "n1"))
		r.called("t2")
		sent := len(r.acksOf("t1"))
		pass(time.Minute)
		r.wantState("t2", running)
		if len(r.acksOf("t1")) != sent {
			t.Error("the old token is still in use")
		}
	})
}

func TestARepeatedOrEmptyTokenStartsNothing(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.offer(lease("a", "t1", "n1"), lease("b", "", "n2"))
		pass(time.Minute)
		r.wantNoCall()
		if closed(c.ended) {
			t.Error("the running handler was stopped")
		}
	})
}

// Handlers can only refuse what they get to see.
func TestUnknownFieldsOfASpecReachTheHandler(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		l := lease("a", "t1", "n1")
		field100 := []byte{0xa0, 0x06, 0x01}
		l.GetSpec().GetDrainNode().ProtoReflect().SetUnknown(field100)
		r.offer(l)
		if got := r.called("t1").lease.GetSpec().GetDrainNode().ProtoReflect().GetUnknown(); string(got) != string(field100) {
			t.Errorf("unknown fields = %x, want %x", got, field100)
		}
	})
}
