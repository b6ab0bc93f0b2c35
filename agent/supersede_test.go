package agent_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/base/nodelock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The leases here have the action's id as their token.
func drainOf(action, node string) *sluicev1.Lease { return lease(action, action, node) }

func superseding(l *sluicev1.Lease) *sluicev1.Lease {
	l.Spec.Supersede = true
	return l
}

func aged(l *sluicev1.Lease, age time.Duration) *sluicev1.Lease {
	l.Age = durationpb.New(age)
	return l
}

func onNode() *sluicev1.Status {
	return &sluicev1.Status{NodeUid: "uid", NodeName: "n1", ProviderId: "aws:///i-1"}
}

func (r *rig) takeovers(c *call) nodelock.Takeovers {
	r.t.Helper()
	takeovers, ok := c.Session.(nodelock.Takeovers)
	if !ok {
		r.t.Fatal("the session offers handlers no takeovers")
	}
	return takeovers
}

func (r *rig) wantSuperseded(token, by string) {
	r.t.Helper()
	synctest.Wait()
	if got := r.wantState(token, canceled); got.GetReason() != sluicev1.Reason_REASON_SUPERSEDED || !strings.Contains(got.GetMessage(), by) {
		r.t.Fatalf("%s ended as {%v}, want it superseded by %s", token, got, by)
	}
}

func TestATakeoverStopsTheEarlierActionsOnceItIsConfirmedAndNoLaterOne(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		first, elsewhere := r.start(drainOf("first", "n1")), r.start(drainOf("elsewhere", "n2"))
		first.stubborn.Store(true)
		first.Report(&sluicev1.Status{NodeUid: "uid", Cordoned: true, NextState: failed})
		r.offer(drainOf("waiting", "n1"), superseding(drainOf("urgent", "n1")), drainOf("later", "n1"))
		urgent := r.called("urgent")
		if pass(time.Minute); closed(first.ended) {
			t.Fatal("the first was stopped before its successor had asked to start")
		}

		confirmed := urgent.confirmLater(t.Context(), onNode())
		r.wantSuperseded("waiting", "urgent")
		if !closed(first.ended) || len(confirmed) > 0 {
			t.Fatal("the successor has to stop the first, and to wait until it has stopped")
		}
		first.finish(&sluicev1.Status{State: succeeded, SafeToPowerOff: true})
		r.wantSuperseded("first", "urgent")
		if got := r.lastStatus("first"); !got.GetCordoned() || got.GetSafeToPowerOff() || got.GetNextState() != 0 {
			t.Errorf("the first ended as {%v}", got)
		}
		if err := <-confirmed; err != nil || closed(elsewhere.ended) {
			t.Fatalf("Confirm: %v; the other node's drain was stopped: %t", err, closed(elsewhere.ended))
		}
		r.wantNoCall()
		urgent.finish(&sluicev1.Status{State: succeeded})
		r.called("later")
	})
}

func TestASuccessorThatNeverStartsHoldsUpNoEarlierAction(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.offer(superseding(drainOf("urgent", "n1")))
		urgent := r.called("urgent")
		first := r.start(aged(drainOf("first", "n1"), time.Minute))
		r.offer(aged(drainOf("second", "n1"), 30*time.Second))
		urgent.finish(&sluicev1.Status{State: failed, Reason: sluicev1.Reason_REASON_POLICY})
		if r.wantNoCall(); closed(first.ended) {
			t.Fatal("a refused action stopped the first")
		}
		first.finish(&sluicev1.Status{State: succeeded})
		r.called("second")
	})
}

func TestTheOrderOfCreationDecidesAndNotThatOfDelivery(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		later := r.start(drainOf("later", "n1"))
		r.offer(aged(superseding(drainOf("urgent", "n1")), time.Minute))
		confirmed := r.called("urgent").confirmLater(t.Context(), onNode())
		if pass(10 * time.Second); closed(later.ended) || len(confirmed) > 0 {
			t.Fatal("it did not wait for an action that was created after it")
		}
		if message := r.lastStatus("urgent").GetMessage(); !strings.Contains(message, "action later") {
			t.Errorf("it says %q", message)
		}
		later.finish(&sluicev1.Status{State: succeeded})
		if err := <-confirmed; err != nil {
			t.Fatal(err)
		}

		r.offer(aged(superseding(drainOf("older", "n1")), time.Hour))
		r.wantSuperseded("older", "urgent")
		r.wantNoCall()
		r.start(superseding(drainOf("newer", "n1")))
		r.wantSuperseded("urgent", "newer")
	})
}

func TestAResumedSuccessorStopsAnEarlierActionInWhicheverOrderTheyCome(t *testing.T) {
	for _, successorFirst := range []bool{true, false} {
		scenario(t, func(_ *testing.T, r *rig) {
			first, urgent := aged(drainOf("first", "n1"), time.Minute), aged(superseding(drainOf("urgent", "n1")), time.Minute-time.Millisecond)
			first.LastStatus, urgent.LastStatus = onNode(), onNode()
			if successorFirst {
				r.offer(urgent, first)
			} else {
				r.offer(first)
				r.called("first")
				r.offer(urgent)
			}
			r.called("urgent")
			r.wantSuperseded("first", "urgent")
		})
	}
}

func TestATakeoverReachesActionsThatNameTheNodeInTheOtherWay(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.offer(byProviderID("found", "found"), byProviderID("waiting", "waiting"))
		if _, ok := r.called("found").TryLock("n1"); !ok {
			t.Fatal("it did not get a free node")
		}
		r.offer(superseding(drainOf("by-name", "n1")))
		if err := r.called("by-name").Confirm(t.Context(), onNode()); err != nil {
			t.Fatal(err)
		}
		r.wantSuperseded("found", "by-name")
		r.wantSuperseded("waiting", "by-name")

		r.offer(superseding(byProviderID("by-id", "by-id")))
		byID := r.called("by-id")
		if _, ok := byID.TryLock("n1"); !ok {
			t.Fatal("it has to wait for the node")
		}
		if err := byID.Confirm(t.Context(), onNode()); err != nil {
			t.Fatal(err)
		}
		r.wantSuperseded("by-name", "by-id")
	})
}

func TestAnUncordonThatIsOnItsWayGetsItsResultStoredBeforeASuccessorStarts(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		first := r.start(drainOf("first", "n1"))
		done, err := r.takeovers(first).BeginRestore(t.Context(), "n1")
		if err != nil {
			t.Fatal(err)
		}
		r.offer(superseding(drainOf("urgent", "n1")))
		confirmed := r.called("urgent").confirmLater(t.Context(), onNode())
		done()
		if pass(5 * time.Second); r.lastStatus("urgent").GetNodeUid() != "" {
			t.Fatal("the successor asked to start while the node was being restored")
		}
		first.finish(&sluicev1.Status{State: canceled})
		if err, got := <-confirmed, r.wantState("first", canceled); err != nil || got.GetReason() != 0 {
			t.Errorf("Confirm: %v; the first ended as {%v}", err, got)
		}
	})
}

func TestAPoolLosesOneNodeAndGoesOn(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		l := drainOf("pool", "")
		l.Spec.Kind = &sluicev1.ActionSpec_DrainPool{DrainPool: &sluicev1.DrainPool{}}
		pool := r.start(l)
		unlock, _ := pool.TryLock("n1")
		r.offer(superseding(drainOf("urgent", "n1")))
		confirmed := r.called("urgent").confirmLater(t.Context(), onNode())

		// The node's drain begins only now.
		var cause error
		defer r.takeovers(pool).OnTakeover("n1", func(err error) { cause = err })()
		if cause == nil || len(confirmed) > 0 {
			t.Fatalf("the pool heard %v, and the successor has the node: %t", cause, len(confirmed) > 0)
		}
		unlock()
		if err := <-confirmed; err != nil || closed(pool.ended) {
			t.Errorf("Confirm: %v; the pool was stopped: %t", err, closed(pool.ended))
		}
	})
}

// offerBeyondSlots has the backend support the second poll, and returns where that gets its reads and its superseding actions.
func (r *rig) offerBeyondSlots() (reads, urgent chan []*sluicev1.Lease) {
	reads, urgent = make(chan []*sluicev1.Lease, 1000), make(chan []*sluicev1.Lease, 1000)
	r.play(script{poll: func(ctx context.Context, request *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
		response := &sluicev1.PollActionsResponse{SupportsReadOnly: true}
		var from, alsoFrom <-chan []*sluicev1.Lease = r.offers, nil
		if request.GetReadOnly() {
			from = reads
		}
		if request.GetAlsoSuperseding() {
			alsoFrom = urgent
		}
		select {
		case response.Leases = <-from:
		case response.Leases = <-alsoFrom:
		case <-time.After(request.GetWait().AsDuration()):
		case <-ctx.Done():
		}
		return response, nil
	}})
	pass(time.Minute)
	return reads, urgent
}

func TestFullSlotsAndABacklogOfReadsLetInABoundedNumberOfSuccessors(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		reads, urgent := r.offerBeyondSlots()
		r.start(drainOf("first", "n1"))
		for i := range 20 {
			reads <- []*sluicev1.Lease{dryRun(fmt.Sprint("read", i), fmt.Sprint("read", i), "n1")}
		}
		synctest.Wait()
		for i := range 260 {
			urgent <- []*sluicev1.Lease{superseding(drainOf(fmt.Sprint(i), fmt.Sprint("node", i)))}
		}
		if synctest.Wait(); len(r.calls) != 16+256 {
			t.Errorf("%d actions run beside the first, want 16 reads and 256 that supersede", len(r.calls))
		}
	}, oneSlot)
}

func TestTheAgeIncludesTheWaitForAnEarlierDeliveryToStop(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		// With only a provider id, a resumed action waits for no turn.
		first, again := byProviderID("a", "t1"), aged(byProviderID("a", "t2"), time.Minute)
		again.LastStatus = onNode()
		slow := r.start(first)
		slow.stubborn.Store(true)
		r.offer(again)
		pass(10 * time.Second)
		slow.finish(nil)
		if age := r.called("t2").lease.GetAge().AsDuration(); age != 70*time.Second {
			t.Errorf("the handler was given the age %s, want 1m10s", age)
		}
	})
}

func TestAChangeOfThePolicysStateIsSentAtOnceAndCutsNoPollShort(t *testing.T) {
	var paused atomic.Bool
	scenario(t, func(t *testing.T, r *rig) {
		r.offerBeyondSlots()
		before := len(r.allPolls())
		paused.Store(true)
		pass(5 * time.Second)
		polls := r.allPolls()[before:]
		if len(polls) != 1 || !polls[0].request.GetPolicyState().GetPaused() || !polls[0].request.GetReadOnly() {
			t.Fatalf("the change caused the polls %v, want one that tells of it and takes no slot", polls)
		}
		r.start(drainOf("a", "n1"))
		if polls = r.allPolls(); !polls[len(polls)-1].request.GetPolicyState().GetPaused() {
			t.Error("the next poll does not have the state")
		}
	}, func(o *agent.Options) {
		o.PolicyState = func() *sluicev1.PolicyState { return &sluicev1.PolicyState{Paused: paused.Load()} }
	})
}

func TestADeadlineWaitsForNoLaterActionThatHasItsNode(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.start(drainOf("later", "n1"))
		urgent := aged(drainOf("urgent", "n1"), time.Minute)
		urgent.Spec.GetDrainNode().Deadline = durationpb.New(2 * time.Minute)
		r.offer(urgent)
		if err := r.called("urgent").Confirm(t.Context(), onNode()); err != nil {
			t.Fatal(err)
		}
		r.wantSuperseded("later", "urgent")
	})
}
