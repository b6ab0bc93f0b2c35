package agent_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func oneSlot(o *agent.Options) { o.MaxActions = 1 }

func dryRun(action, token, node string) *sluicev1.Lease {
	l := lease(action, token, node)
	l.Spec.DryRun = true
	return l
}

func byProviderID(action, token string) *sluicev1.Lease {
	l := lease(action, token, "")
	l.Spec.ProviderId = "aws:///i-1"
	return l
}

func TestWaitsTakeNoSlotAndNoLock(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		for _, token := range []string{"w1", "w2", "w3"} {
			wait := lease(token, token, "n1")
			wait.Spec.Kind = &sluicev1.ActionSpec_WaitForNodes{WaitForNodes: &sluicev1.WaitForNodes{}}
			r.offer(wait)
			r.called(token).Report(&sluicev1.Status{Reason: sluicev1.Reason_REASON_CONDITION_NOT_MET})
		}
		r.start(lease("a", "t1", "n1"))
	}, oneSlot)
}

func TestFullSlotsStillLetInWhatChangesNothingIfTheBackendCanTellItApart(t *testing.T) {
	for _, supported := range []bool{true, false} {
		scenario(t, func(t *testing.T, r *rig) {
			reads := make(chan []*sluicev1.Lease, 100)
			r.play(script{poll: func(ctx context.Context, request *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
				response, from := &sluicev1.PollActionsResponse{SupportsReadOnly: supported}, r.offers
				if request.GetReadOnly() {
					from = reads
				}
				select {
				case response.Leases = <-from:
				case <-time.After(request.GetWait().AsDuration()):
				case <-ctx.Done():
				}
				return response, nil
			}})
			readOnlyPolls := func() int {
				return len(slices.DeleteFunc(r.allPolls(), func(p timed[*sluicev1.PollActionsRequest]) bool { return !p.request.GetReadOnly() }))
			}
			if pass(time.Minute); readOnlyPolls() > 0 {
				t.Fatal("an idle agent has a second poll open")
			}
			r.start(lease("a", "t1", "n1"))
			if pass(time.Minute); !supported {
				if readOnlyPolls() > 0 {
					t.Fatal("a backend that would answer with any action was asked for read-only ones")
				}
				return
			}
			for i := range 50 {
				reads <- []*sluicev1.Lease{dryRun(fmt.Sprint(i), fmt.Sprint(i), "n1")}
			}
			if pass(time.Second); len(r.calls) != 16 {
				t.Fatalf("%d dry runs are at work beside the drain, want 16", len(r.calls))
			}
			(<-r.calls).finish(&sluicev1.Status{State: succeeded})
			if len(r.calls) != 16 {
				t.Error("no dry run took the place of the one that ended")
			}
		}, oneSlot)
	}
}

func TestAnActionWithOnlyAProviderIDTakesItsTurnAndKeepsTheLockUntilItsResultIsStored(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		first, found := r.start(lease("a", "t1", "n1")), r.start(byProviderID("b", "t2"))
		if _, ok := found.TryLock("n1"); ok {
			t.Fatal("it got the lock of a busy node")
		}
		r.offer(lease("c", "t3", "n1"))
		first.finish(&sluicev1.Status{State: succeeded})
		r.wantNoCall()
		unlock, ok := found.TryLock("n1")
		if !ok {
			t.Fatal("it did not get the lock in its turn")
		}

		r.answerSlowly(time.Second)
		unlock()
		found.finish(&sluicev1.Status{State: succeeded})
		r.wantNoCall()
		pass(5 * time.Second)
		r.called("t3")
	})
}

func TestAResumedActionWithOnlyAProviderIDIsNotOvertakenAndIsNamed(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		resumed, later := byProviderID("resumed", "t1"), lease("later", "t2", "n1")
		resumed.LastStatus = &sluicev1.Status{NodeUid: "uid", NodeName: "n1"}
		later.StartWithin = durationpb.New(time.Minute)
		r.offer(resumed, later)
		if _, ok := r.called("t1").TryLock("n1"); !ok {
			t.Error("it does not have its node's lock")
		}
		r.wantNoCall()

		pass(10 * time.Second)
		waiting := r.wantState("t2", running).GetMessage()
		pass(time.Minute)
		if ended := r.wantState("t2", expired).GetMessage(); !strings.Contains(waiting, "resumed") || !strings.Contains(ended, "resumed") {
			t.Errorf("the later action said %q and %q", waiting, ended)
		}
	})
}

func TestALargeAnswerIsCutToFitOrFailsButNeverPassesForWhole(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		plan, page := &sluicev1.RemovalPlan{MoveCount: 5000}, &sluicev1.NodePage{}
		for range 5000 {
			plan.Moves = append(plan.Moves, &sluicev1.Move{Name: strings.Repeat("p", 200), Obstacle: strings.Repeat("é", 400)[1:]})
			page.Nodes = append(page.Nodes, &sluicev1.Node{Name: strings.Repeat("n", 200)})
		}
		r.start(dryRun("a", "t1", "n1")).finish(&sluicev1.Status{State: failed, Plan: plan, Pods: []*sluicev1.PodReport{{Name: "blocked"}}})
		r.start(dryRun("b", "t2", "n1")).finish(&sluicev1.Status{State: succeeded, NodePage: page})
		synctest.Wait()

		got := r.wantState("t1", failed)
		if moves := len(got.GetPlan().GetMoves()); proto.Size(got) > 512<<10 || moves < 250 || got.GetPlan().GetMoveCount() != 5000 || len(got.GetPods()) != 1 {
			t.Errorf("the plan came as %d bytes, with %d moves and %d pods", proto.Size(got), moves, len(got.GetPods()))
		}
		r.wantState("t2", failed)
	})
}
