package local_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/internal/cli/local"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type handlerFunc func(context.Context, *sluicev1.Lease, handlers.Session) *sluicev1.Status

func (h handlerFunc) Handle(ctx context.Context, lease *sluicev1.Lease, s handlers.Session) *sluicev1.Status {
	return h(ctx, lease, s)
}

const (
	succeeded = sluicev1.State_STATE_SUCCEEDED
	canceled  = sluicev1.State_STATE_CANCELED
)

// runAll runs an action for each node, with a ttl of 90 s, and returns their final states.
func runAll(ctx context.Context, t *testing.T, handler handlerFunc, nodes ...string) []sluicev1.State {
	t.Helper()
	runner := local.New(handler)
	var ids []string
	for _, node := range nodes {
		action, err := runner.Create(ctx, &sluicev1.CreateActionRequest{Spec: &sluicev1.ActionSpec{NodeName: node}, Ttl: durationpb.New(90 * time.Second)})
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, action.GetId())
	}
	states := make([]sluicev1.State, len(ids))
	var waits sync.WaitGroup
	for i, id := range slices.Backward(ids) {
		waits.Go(func() {
			action, err := runner.Wait(ctx, id, func(*sluicev1.Action) {})
			if err != nil {
				t.Error(err)
			}
			states[i] = action.GetStatus().GetState()
		})
	}
	waits.Wait()
	return states
}

func TestANodesActionsTakeTurnsWhileOtherNodesRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		states := runAll(t.Context(), t, func(context.Context, *sluicev1.Lease, handlers.Session) *sluicev1.Status {
			time.Sleep(time.Minute)
			return &sluicev1.Status{State: succeeded}
		}, "a", "a", "a", "b")
		want := []sluicev1.State{succeeded, succeeded, sluicev1.State_STATE_EXPIRED, succeeded}
		if !slices.Equal(states, want) || time.Since(start) != 2*time.Minute {
			t.Errorf("%v after %s, want %v after 2m", states, time.Since(start), want)
		}
	})
}

func TestAnInterruptCancelsAndLeavesTimeToRestore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		handled := 0
		states := runAll(ctx, t, func(ctx context.Context, _ *sluicev1.Lease, s handlers.Session) *sluicev1.Status {
			handled++
			running := &sluicev1.Status{State: sluicev1.State_STATE_RUNNING}
			if err := s.Confirm(ctx, running); err != nil {
				t.Errorf("Confirm before the interrupt: %v", err)
			}
			interrupt()
			<-s.Canceled()
			time.Sleep(time.Second)
			if s.Confirm(ctx, running) == nil || ctx.Err() != nil {
				t.Errorf("want Confirm refused and the context live; the context says %v", ctx.Err())
			}
			return &sluicev1.Status{State: canceled}
		}, "a", "a")
		if !slices.Equal(states, []sluicev1.State{canceled, canceled}) || handled != 1 {
			t.Errorf("%v with %d handled, want both canceled and the second never started", states, handled)
		}
	})
}

func TestAPoolCannotLockABusyNode(t *testing.T) {
	runAll(t.Context(), t, func(_ context.Context, _ *sluicev1.Lease, s handlers.Session) *sluicev1.Status {
		_, own := s.TryLock("a")
		unlock, free := s.TryLock("b")
		_, twice := s.TryLock("b")
		unlock()
		if _, again := s.TryLock("b"); own || !free || twice || !again {
			t.Errorf("own=%t free=%t twice=%t again=%t", own, free, twice, again)
		}
		return &sluicev1.Status{State: succeeded}
	}, "a")
}

func TestAFaultyHandlerFailsOnlyItsAction(t *testing.T) {
	states := runAll(t.Context(), t, func(_ context.Context, lease *sluicev1.Lease, _ handlers.Session) *sluicev1.Status {
		switch lease.GetSpec().GetNodeName() {
		case "panics":
			panic("boom")
		case "silent":
			return nil
		}
		return &sluicev1.Status{State: succeeded}
	}, "panics", "silent", "fine")
	if want := []sluicev1.State{sluicev1.State_STATE_FAILED, sluicev1.State_STATE_FAILED, succeeded}; !slices.Equal(states, want) {
		t.Errorf("states = %v, want %v", states, want)
	}
}
