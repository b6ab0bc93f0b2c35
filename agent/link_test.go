package agent_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestAnIdleAgentNoticesAForgottenConnectionByItsDeadline(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.forgetConnections()
		pass(35 * time.Second)
		if got := r.connections(); got != 2 {
			t.Fatalf("%d connections, want a second one", got)
		}
		r.start(lease("a", "t1", "n1"))
	})
}

func TestABusyAgentRedialsInTimeToKeepItsLease(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.forgetConnections()
		pass(time.Minute)
		if closed(c.ended) || r.connections() != 2 {
			t.Errorf("handler stopped = %t after %d connections, want false after 2", closed(c.ended), r.connections())
		}
	})
}

func TestASlowBackendWithAQueueOfAcksIsNotHungUpOn(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		var calls []*call
		for i := range 12 {
			calls = append(calls, r.start(lease(fmt.Sprint("a", i), fmt.Sprint("t", i), fmt.Sprint("n", i))))
		}
		r.answerSlowly(time.Second)
		pass(2 * time.Minute)
		for _, c := range calls {
			if closed(c.ended) || r.connections() != 1 {
				t.Fatalf("handler stopped = %t after %d connections", closed(c.ended), r.connections())
			}
		}
	})
}

func TestAnAckThatIsPassedOverIsSentAgain(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		r.start(lease("b", "t2", "n2"))
		r.play(script{ack: func(_ context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
			if request.GetLeaseToken() == "t1" && request.GetSequence() == 2 {
				return 0, errSwallow
			}
			return usualVerdict(request), nil
		}})
		if err := c.Confirm(t.Context(), nil); err != nil || len(r.acksOf("t1")) != 3 {
			t.Errorf("Confirm = %v after %d acks, want it granted on the third", err, len(r.acksOf("t1")))
		}
	})
}

func TestAStockServerNeverHangsUp(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		pass(30 * time.Minute)
		r.start(lease("a", "t1", "n1"))
		pass(10 * time.Minute)
		if got := r.connections(); got != 1 {
			t.Errorf("%d connections, want the first to last", got)
		}
	})
}

func TestNoErrorEndsOrHeatsThePollLoop(t *testing.T) {
	for code := codes.OK; code <= codes.Unauthenticated; code++ { // OK: a backend that never waits.
		scenario(t, func(t *testing.T, r *rig) {
			r.play(script{poll: func(_ context.Context, request *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
				if request.GetWait().AsDuration() < time.Second && code%2 == 0 {
					return &sluicev1.PollActionsResponse{}, nil // Only long polls are refused.
				}
				return &sluicev1.PollActionsResponse{}, status.Error(code, "no")
			}})
			pass(2 * time.Minute)
			if polls := len(r.allPolls()); polls < 10 || polls > 240 {
				t.Errorf("%s: %d polls in two minutes", code, polls)
			}
			r.play(script{})
			pass(8 * time.Second)
			r.start(lease("a", "t1", "n1"))
		})
	}
}

func TestAProxyThatCutsLongPollsIsNoOutage(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		r.play(script{poll: func(ctx context.Context, request *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
			select {
			case <-time.After(request.GetWait().AsDuration()):
			case <-time.After(15 * time.Second):
				return nil, status.Error(codes.Internal, "stream terminated by RST_STREAM")
			case <-ctx.Done():
			}
			return &sluicev1.PollActionsResponse{}, nil
		}})
		for range 1200 {
			pass(50 * time.Millisecond)
			if err := r.agent.Ready(t.Context()); err != nil {
				t.Fatalf("Ready = %v", err)
			}
		}
	})
}

func TestALongOutageMakesTheAgentUnreadyButNeverDead(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		if err := r.agent.Ready(t.Context()); err != nil {
			t.Fatalf("Ready = %v before the first long poll has ended", err)
		}
		r.setOffline(true)
		for range 20 { // Past the 15 minutes at which a default backoff gives up.
			pass(time.Minute)
			if live, ready := r.agent.Live(t.Context()), r.agent.Ready(t.Context()); live != nil || ready == nil {
				t.Fatalf("Live = %v, Ready = %v; want only Ready to fail", live, ready)
			}
		}
		r.setOffline(false)
		pass(8 * time.Second)
		if err := r.agent.Ready(t.Context()); err != nil {
			t.Errorf("Ready = %v after the outage", err)
		}
	})
}

func TestAStuckPollLoopFailsLiveness(t *testing.T) {
	var unwedge chan struct{}
	scenario(t, func(t *testing.T, r *rig) {
		pass(2 * time.Minute)
		if err := r.agent.Live(t.Context()); err == nil || !strings.Contains(err.Error(), "poll loop") {
			t.Errorf("Live = %v, want the poll loop named", err)
		}
		close(unwedge)
		pass(10 * time.Second)
		if err := r.agent.Live(t.Context()); err != nil {
			t.Errorf("Live = %v once it moves again", err)
		}
	}, func(o *agent.Options) {
		unwedge = make(chan struct{})
		dial := o.Dial
		o.Dial = func() (*grpc.ClientConn, error) {
			<-unwedge
			return dial()
		}
	})
}

func TestAHandlerThatOutlivesItsLeaseFailsLiveness(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c := r.start(lease("a", "t1", "n1"))
		c.stubborn.Store(true)
		pass(10 * time.Minute)
		if err := r.agent.Live(t.Context()); err != nil {
			t.Errorf("Live = %v for an action that is merely long", err)
		}
		r.answerProgress(sluicev1.Verdict_VERDICT_LEASE_LOST)
		pass(2 * time.Minute)
		if err := r.agent.Live(t.Context()); err == nil || !strings.Contains(err.Error(), "action a") {
			t.Errorf("Live = %v, want the action named", err)
		}
		c.finish(nil)
	})
}

func TestNewRefusesUnusableOptions(t *testing.T) {
	dial := func() (*grpc.ClientConn, error) { return nil, context.Canceled }
	for want, options := range map[string]agent.Options{
		"Dial":       {Handler: &rig{}},
		"Handler":    {Dial: dial},
		"MaxActions": {Dial: dial, Handler: &rig{}, MaxActions: -1},
		"PollWait":   {Dial: dial, Handler: &rig{}, PollWait: -1},
	} {
		if _, err := agent.New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New = %v, want an error naming %s", err, want)
		}
	}
}

func TestAReplicaThatCannotTakeAcksIsLeftForAnother(t *testing.T) {
	scenario(t, func(t *testing.T, r *rig) {
		c, first := r.start(lease("a", "t1", "n1")), r.connections()
		r.play(script{ack: func(_ context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
			if r.connections() == first {
				return 0, status.Error(codes.Unavailable, "the database is unavailable")
			}
			return usualVerdict(request), nil
		}})
		pass(time.Minute)
		if closed(c.ended) {
			t.Error("the lease ran out on the first connection")
		}
	})
}
