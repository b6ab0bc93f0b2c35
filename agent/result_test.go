package agent_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestAResultIsResentWhenTheLinkIsCutJustAfterIt(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		var cuts atomic.Int32
		r.play(script{ack: func(_ context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
			if cuts.Add(1) <= 3 {
				return 0, status.Error(codes.Unavailable, "cut")
			}
			return usualVerdict(request), nil
		}})
		c.finish(&sluicev1.Status{State: failed, Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET})
		pass(time.Minute)

		r.wantState("t1", failed)
		if sent := len(r.acksOf("t1")); sent != 5 {
			t.Errorf("%d acks, want the start, three that were cut and one that was answered", sent)
		}
		want := `# HELP sluice_agent_actions_total Actions whose result the backend recorded.
# TYPE sluice_agent_actions_total counter
sluice_agent_actions_total{kind="drain",reason="disruption_budget",state="failed"} 1
`
		if err := testutil.GatherAndCompare(r.registry, strings.NewReader(want), "sluice_agent_actions_total"); err != nil {
			t.Error(err)
		}
	})
}

func TestAResultDoesNotWaitForTheAnswerToProgress(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.play(script{ack: func(context.Context, *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) { return 0, errSwallow }})
		pass(2 * time.Second)
		c.finish(&sluicev1.Status{State: succeeded})
		r.wantState("t1", succeeded)
	})
}

func TestAResultThatRacedTheLeasesEndIsDeliveredLate(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		c.stubborn.Store(true)
		r.setOffline(true)
		<-c.ended
		c.finish(&sluicev1.Status{State: succeeded})
		pass(2 * time.Minute)
		r.setOffline(false)
		pass(2 * time.Second)
		r.wantState("t1", succeeded)
	})
}

func TestARefusedResultIsResentWithOnlyItsEssentials(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.play(script{ack: func(context.Context, *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
			return sluicev1.Verdict_VERDICT_INVALID, nil
		}})
		c.finish(&sluicev1.Status{State: succeeded, NodeUid: "uid", ProviderId: "vm", SafeToPowerOff: true, Warnings: []string{"w"}})
		pass(time.Minute)

		want := &sluicev1.Status{State: succeeded, NodeUid: "uid", ProviderId: "vm"}
		if got, sent := r.lastStatus("t1"), len(r.acksOf("t1")); !proto.Equal(got, want) || sent != 3 {
			t.Errorf("%d acks ending in {%v}, want 3 ending in {%v}", sent, got, want)
		}
	})
}

func TestAPoolWhoseProgressIsRefusedStillNamesItsNodesToStart(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.play(script{ack: func(_ context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
			if request.GetStatus().GetMessage() != "" {
				return sluicev1.Verdict_VERDICT_INVALID, nil
			}
			return usualVerdict(request), nil
		}})
		r.offer(lease("a", "t1", ""))
		nodes := []*sluicev1.NodeReport{{Name: "n1", Uid: "uid"}}
		if err := r.called("t1").Confirm(t.Context(), &sluicev1.Status{Message: "too much", Nodes: nodes}); err != nil {
			t.Fatal(err)
		}
		if got, want := r.lastStatus("t1"), (&sluicev1.Status{State: running, Nodes: nodes}); !proto.Equal(got, want) {
			t.Errorf("granted on {%v}, want {%v}", got, want)
		}
	})
}

func TestAResultThatIsNeverRecordedDoesNotHoldItsNodeForEver(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.offer(lease("b", "t2", "n1"))
		r.play(script{ack: func(context.Context, *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
			return sluicev1.Verdict_VERDICT_CONTINUE, nil
		}})
		c.finish(&sluicev1.Status{State: succeeded})
		pass(29 * time.Second)
		r.wantNoCall()
		pass(5 * time.Second)
		r.called("t2")
	})
}

func TestAHugeStatusWithBrokenTextStillArrives(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		junk := strings.Repeat("é", 3000)[1:]
		result := &sluicev1.Status{
			State: failed, Message: junk, NodeUid: "\xff", ProviderId: "\xff",
			Counts:   &sluicev1.PodCounts{Remaining: 5000},
			Warnings: slices.Repeat([]string{junk}, 200),
			Pods: slices.Repeat([]*sluicev1.PodReport{{
				Namespace: junk, Name: junk, Uid: junk, Message: junk, Remedy: junk, BlockedBy: slices.Repeat([]string{junk[:600]}, 17),
			}}, 300),
			Nodes: slices.Repeat([]*sluicev1.NodeReport{{Name: "n\xff", Uid: "\xff", ProviderId: "\xff", Message: junk}}, 1100),
		}
		r.start(lease("a", "t1", "n1")).finish(result)

		got := r.wantState("t1", failed)
		if size := proto.Size(got); size > 512<<10 || got.GetCounts().GetRemaining() != 5000 || len(got.GetNodes()) != 1000 {
			t.Errorf("%d bytes, counts {%v}, %d nodes; want at most 512 KiB, exact counts and 1000 nodes", size, got.GetCounts(), len(got.GetNodes()))
		}
		if result.GetMessage() != junk || len(result.GetPods()) != 300 {
			t.Error("the handler's own status was changed")
		}
	})
}

func TestOnlyASuccessIsSafeToPowerOff(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		c.Report(&sluicev1.Status{State: succeeded, SafeToPowerOff: true})
		pass(time.Second)
		r.wantState("t1", running)
		c.finish(&sluicev1.Status{State: failed, SafeToPowerOff: true})
		for _, ack := range r.acksOf("t1") {
			if ack.request.GetStatus().GetSafeToPowerOff() {
				t.Errorf("sent {%v}", ack.request.GetStatus())
			}
		}
	})
}

func TestAFaultyHandlerFailsItsOwnActionOnly(t *testing.T) {
	for name, fault := range map[string]func() *sluicev1.Status{
		"panic":     func() *sluicev1.Status { panic("boom") },
		"goexit":    func() *sluicev1.Status { runtime.Goexit(); return nil },
		"nil":       func() *sluicev1.Status { return nil },
		"not final": func() *sluicev1.Status { return &sluicev1.Status{State: running} },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, r *rig) {
				faulty, sound := r.start(lease("a", "t1", "n1")), r.start(lease("b", "t2", "n2"))
				faulty.Report(&sluicev1.Status{NodeUid: "uid", Cordoned: true})
				faulty.TryLock("n3")
				faulty.last <- fault
				synctest.Wait()

				if got := r.wantState("t1", failed); got.GetReason() != sluicev1.Reason_REASON_INTERNAL || !got.GetCordoned() {
					t.Errorf("result = {%v}, want REASON_INTERNAL, and the cordon owned up to", got)
				}
				if _, ok := sound.TryLock("n3"); !ok {
					t.Error("its locks were not freed")
				}
				sound.finish(&sluicev1.Status{State: succeeded})
				r.wantState("t2", succeeded)
			})
		})
	}
}

func TestShutdownHandsActionsBackOnlyOnceTheirHandlersHaveStopped(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		c.stubborn.Store(true)
		c.Report(&sluicev1.Status{NodeUid: "uid", Cordoned: true})
		r.offer(lease("b", "t2", "n1"))
		r.stop()
		pass(time.Second)
		r.wantState("t1", running)
		r.wantState("t2", pending)

		c.finish(nil)
		if got := r.wantState("t1", pending); got.GetNodeUid() != "uid" || !got.GetCordoned() {
			t.Errorf("handed back {%v}, want the last report", got)
		}
		r.wantNoCall()
		if !closed(r.stopped) {
			t.Error("Run has not returned though all was answered")
		}
	})
}

func TestAResultThatRacedTheShutdownIsDelivered(t *testing.T) {
	scenario(t, func(_ *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		c.stubborn.Store(true)
		r.stop()
		<-c.ended
		c.finish(&sluicev1.Status{State: succeeded})
		r.wantState("t1", succeeded)
	})
}

func TestThePollEndsBeforeAHandBackCouldFallIntoIt(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		polls := make(chan (<-chan struct{}), 1)
		r.play(script{
			poll: func(ctx context.Context, _ *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
				polls <- ctx.Done()
				<-ctx.Done()
				return nil, ctx.Err()
			},
			ack: func(_ context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
				if request.GetStatus().GetState() == pending && !closed(<-polls) {
					t.Error("the action was handed back while its agent still polled")
				}
				return usualVerdict(request), nil
			},
		})
		r.start(lease("a", "t1", "n1"))
		synctest.Wait()
		r.stop()
		<-r.stopped
		r.wantState("t1", pending)
	})
}

func TestADeadBackendDelaysTheExitButNotTheHandover(t *testing.T) {
	released := make(chan time.Time, 1)
	scenario(t, func(t *testing.T, r *rig) {
		r.start(lease("a", "t1", "n1"))
		r.forgetConnections()
		began := time.Now()
		r.stop()
		<-r.stopped
		if handover, exit := (<-released).Sub(began), time.Since(began); handover != 0 || exit > 5*time.Second {
			t.Errorf("leadership was free after %s and Run returned after %s, want at once and within 5s", handover, exit)
		}
	}, func(o *agent.Options) {
		o.Lead = func(ctx context.Context, work func(context.Context)) error {
			work(ctx)
			released <- time.Now()
			return nil
		}
	})
}

func TestOnlyTheLeaderPollsAndALostTermHandsBack(t *testing.T) {
	var terms chan chan struct{}
	scenario(t, func(t *testing.T, r *rig) {
		if len(r.allPolls()) > 0 {
			t.Fatal("a standby polled")
		}
		for _, token := range []string{"t1", "t2"} {
			end := make(chan struct{})
			terms <- end
			c := r.start(lease("a", token, "n1"))
			close(end)
			synctest.Wait()
			polls := len(r.allPolls())
			pass(time.Minute)
			r.wantState(token, pending)
			if !closed(c.ended) || len(r.allPolls()) != polls {
				t.Fatal("the agent went on after its term")
			}
		}
	}, func(o *agent.Options) {
		terms = make(chan chan struct{})
		o.Lead = func(ctx context.Context, work func(context.Context)) error {
			for {
				select {
				case end := <-terms:
					term, cancel := context.WithCancel(ctx)
					go func() { <-end; cancel() }()
					work(term)
				case <-ctx.Done():
					return nil
				}
			}
		}
	})
}
