package agent_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func drained() *sluicev1.Status {
	return &sluicev1.Status{
		State: succeeded, NodeUid: "uid", Cordoned: true, SafeToPowerOff: true, VerifyTime: timestamppb.Now(),
		Counts: &sluicev1.PodCounts{Evicted: 3}, Warnings: []string{"emptyDir data was lost"},
	}
}

func (r *rig) wantHandedBackWithItsProgress(token string) {
	r.t.Helper()
	got := r.wantState(token, pending)
	if got.GetSafeToPowerOff() || got.GetVerifyTime() != nil || got.GetNodeUid() != "uid" || got.GetCounts().GetEvicted() != 3 || len(got.GetWarnings()) != 1 {
		r.t.Errorf("handed back {%v}, want the result's identity, counts and warnings, and not safe", got)
	}
}

func TestASafeResultIsResentOnlyWhileItsLeaseLasts(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		expiry := time.Now().Add(30 * time.Second)
		r.play(script{ack: func(context.Context, *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) { return 0, errSwallow }})
		c.finish(drained())
		pass(2 * time.Minute)

		sent := 0
		for _, ack := range r.acksOf("t1") {
			if ack.request.GetStatus().GetSafeToPowerOff() {
				if sent++; !ack.at.Before(expiry) {
					t.Fatalf("a safe result was sent %s after its lease ran out", ack.at.Sub(expiry))
				}
			}
		}
		if sent < 2 {
			t.Errorf("the result was sent %d times, want it resent while the lease lasted", sent)
		}
		r.wantHandedBackWithItsProgress("t1")
	})
}

func TestASafeResultThatRacedTheLeasesEndIsHandedBack(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		c.stubborn.Store(true)
		r.answerProgress(sluicev1.Verdict_VERDICT_UNSPECIFIED)
		<-c.ended
		c.finish(drained())
		r.wantHandedBackWithItsProgress("t1")
	})
}

func TestASafeResultDoesNotOutlastItsLeaseWhileAConnectionIsMade(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.setOffline(true)
		pass(26 * time.Second)
		r.dialTime.Store(int64(8 * time.Second))
		r.setOffline(false)
		c.finish(drained())
		pass(time.Minute)
		for _, ack := range r.acksOf("t1") {
			if ack.request.GetStatus().GetSafeToPowerOff() {
				t.Fatalf("sent {%v}", ack.request.GetStatus())
			}
		}
		r.wantHandedBackWithItsProgress("t1")
	})
}

func TestALatePoolResultHasItsUnreportedSafeNodesDrainedAgain(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		safe := func(name string) *sluicev1.NodeReport {
			return &sluicev1.NodeReport{Name: name, Uid: name, State: succeeded, Cordoned: true, SafeToPowerOff: true, VerifyTime: timestamppb.Now()}
		}
		c := r.start(lease("a", "t1", ""))
		c.Report(&sluicev1.Status{Nodes: []*sluicev1.NodeReport{safe("early")}})
		pass(time.Second)
		r.setOffline(true)
		c.finish(&sluicev1.Status{State: failed, Nodes: []*sluicev1.NodeReport{safe("early"), safe("late"), {Name: "blocked", State: failed}}})
		pass(time.Minute)
		r.setOffline(false)
		pass(2 * time.Second)

		nodes := r.wantState("t1", pending).GetNodes()
		if early, late, blocked := nodes[0], nodes[1], nodes[2]; !early.GetSafeToPowerOff() ||
			late.GetSafeToPowerOff() || late.GetVerifyTime() != nil || late.GetState() != running || !late.GetCordoned() || blocked.GetState() != failed {
			t.Errorf("handed back %v, want only the late node running again, and not safe", nodes)
		}
	})
}

func TestAHandlersFaultCallsNoNodeSafe(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", ""))
		c.Report(&sluicev1.Status{Nodes: []*sluicev1.NodeReport{
			{Name: "n1", Uid: "uid", State: succeeded, Cordoned: true, SafeToPowerOff: true, VerifyTime: timestamppb.Now()},
		}})
		c.finish(&sluicev1.Status{})

		if node := r.wantState("t1", failed).GetNodes()[0]; node.GetSafeToPowerOff() || node.GetVerifyTime() != nil || !node.GetCordoned() {
			t.Errorf("got {%v}, want it cordoned, and not safe: nothing has verified it again", node)
		}
	})
}
