package agent_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestActionsOnOneNodeRunOneAtATimeInOrderOfArrival(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		var leases []*sluicev1.Lease
		for i := range 20 {
			leases = append(leases, lease(fmt.Sprint("a", i), fmt.Sprint("t", i), "n1"))
		}
		r.offer(leases[:10]...)
		r.offer(leases[10:]...)
		for _, l := range leases {
			c := r.called(l.GetToken())
			pass(10 * time.Second) // The last wait for many times their lease.
			r.wantNoCall()
			c.finish(&sluicev1.Status{State: succeeded})
		}
	})
}

func TestTheNextActionWaitsUntilTheLastResultIsRecorded(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.offer(lease("b", "t2", "n1"))
		r.answerSlowly(time.Second)
		c.finish(&sluicev1.Status{State: succeeded})
		r.wantNoCall()
		pass(time.Second)
		r.called("t2")
	})
}

func TestTimeSpentWaitingForTheNodeCountsAgainstTheAction(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		first := r.start(lease("a", "t1", "n1"))
		hasty, patient := lease("b", "t2", "n1"), lease("c", "t3", "n1")
		hasty.StartWithin = durationpb.New(time.Minute)
		patient.Age = durationpb.New(time.Minute)
		r.offer(hasty, patient)
		pass(10 * time.Minute)
		r.wantState("t2", expired)

		first.finish(&sluicev1.Status{State: succeeded})
		got := r.called("t3").lease
		if age, left := got.GetAge().AsDuration(), got.GetStartWithin().AsDuration(); age != 11*time.Minute || left != 50*time.Minute {
			t.Errorf("age %s and start_within %s, want 11m and 50m", age, left)
		}
	})
}

func TestAWaitingActionIsCanceledAtOnceUnlessItHasSomethingToRestore(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		first := r.start(lease("a", "t1", "n1"))
		fresh, started := lease("b", "t2", "n1"), lease("c", "t3", "n1")
		started.LastStatus = &sluicev1.Status{State: pending, NodeUid: "uid", Cordoned: true}
		started.StartWithin = durationpb.New(time.Second)
		r.answerProgress(sluicev1.Verdict_VERDICT_CANCEL)
		r.offer(fresh, started)
		r.wantState("t2", canceled)

		pass(time.Minute) // Nor does it expire.
		r.wantState("t3", running)
		first.finish(&sluicev1.Status{State: canceled})
		if !closed(r.called("t3").Canceled()) {
			t.Error("its handler was not told of the cancel")
		}
	})
}

func TestAPoolAndASingleActionNeverShareANode(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.start(lease("a", "t1", "n1"))
		pool := r.start(lease("p", "t2", ""))
		r.start(lease("q", "t3", "")) // Pools do not queue behind each other.
		if _, ok := pool.TryLock("n1"); ok {
			t.Error("the pool got the lock of a busy node")
		}
		unlock, ok := pool.TryLock("n2")
		if !ok {
			t.Fatal("the pool did not get the lock of an idle node")
		}
		r.offer(lease("b", "t4", "n2"), lease("c", "t5", "n2"))
		r.wantNoCall()
		unlock()
		unlock() // A repeat must not free the lock of the next holder.
		r.called("t4")
		r.wantNoCall()
	})
}

func TestAnActionThatWaitsForRoomHoldsNoSlot(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		asksFor := func() int32 {
			synctest.Wait()
			polls := r.allPolls()
			return polls[len(polls)-1].request.GetMaxActions()
		}
		first := r.start(lease("a", "t1", "n1"))
		if got := asksFor(); got != 1 {
			t.Errorf("with one of two slots taken it asks for %d", got)
		}
		r.start(lease("b", "t2", "n2"))
		r.offer(lease("c", "t3", "n3"))
		pass(time.Minute)
		r.wantNoCall()

		first.Report(&sluicev1.Status{Reason: sluicev1.Reason_REASON_NO_ROOM})
		third := r.called("t3")
		first.Report(&sluicev1.Status{NodeUid: "uid"})
		third.finish(&sluicev1.Status{State: succeeded})
		r.offer(lease("d", "t4", "n4"))
		r.wantNoCall()
	}, func(o *agent.Options) { o.MaxActions = 2 })
}

// Otherwise the uncordon that would bring the cluster under the policy's limit could never be fetched.
func TestActionsQueuedBehindOneWithNoRoomHoldNoSlotEither(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		r.offer(lease("a", "t1", "n1"))
		r.called("t1").Report(&sluicev1.Status{Reason: sluicev1.Reason_REASON_NO_ROOM})
		r.offer(lease("b", "t2", "n1"))
		r.start(lease("c", "t3", "n2"))
	}, func(o *agent.Options) { o.MaxActions = 1 })
}

func TestThousandsOfWaitingActionsAreAckedLessOftenAndKeepTheirLeases(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		first := r.start(lease("first", "running", "n1"))
		var waiting []*sluicev1.Lease
		for i := range 3000 {
			waiting = append(waiting, lease(fmt.Sprint("a", i), fmt.Sprint("t", i), "n1"))
		}
		r.offer(waiting...)
		pass(33 * time.Second)

		if ofRunning, ofWaiting := len(r.acksOf("running")), len(r.acksOf("t0")); ofRunning < 22 || ofWaiting < 5 || ofWaiting > 10 {
			t.Errorf("%d acks of the running action, and %d of one that waits", ofRunning, ofWaiting)
		}
		first.finish(&sluicev1.Status{State: succeeded})
		r.called("t0")
	})
}
