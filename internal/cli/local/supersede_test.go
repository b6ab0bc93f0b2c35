package local_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/internal/cli/local"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestAnActionThatSupersedesStopsTheEarlierOnesOfTheSameCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := local.New(handlerFunc(func(ctx context.Context, lease *sluicev1.Lease, s handlers.Session) *sluicev1.Status {
			if err := s.Confirm(ctx, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "uid"}); err != nil {
				t.Error(err)
			}
			if lease.GetSpec().GetNote() == "blocked" {
				<-ctx.Done()
				return nil
			}
			return &sluicev1.Status{State: succeeded}
		}))
		var ids []string
		for _, note := range []string{"blocked", "waiting", "urgent", "later"} {
			action, err := runner.Create(t.Context(), &sluicev1.CreateActionRequest{Spec: &sluicev1.ActionSpec{
				NodeName: "a", Note: note, Supersede: note == "urgent", Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}},
			}})
			if err != nil {
				t.Fatal(err)
			}
			ids = append(ids, action.GetId())
		}
		results := make([]*sluicev1.Action, len(ids))
		for i, id := range ids {
			go func() { results[i], _ = runner.Wait(t.Context(), id, func(*sluicev1.Action) {}) }()
			synctest.Wait()
		}
		for i, want := range []sluicev1.State{canceled, canceled, succeeded, succeeded} {
			if got := results[i].GetStatus(); got.GetState() != want || (want == canceled) != (got.GetReason() == sluicev1.Reason_REASON_SUPERSEDED) {
				t.Errorf("action %d ended as {%v}, want %s", i, got, want)
			}
		}
	})
}
