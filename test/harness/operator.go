package harness

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

	"github.com/sluice/sluice/internal/base/spec"
)

// Operator calls OperatorService for one cluster, and fails the test on any error.
type Operator struct {
	Client  sluicev1.OperatorServiceClient
	Cluster string
}

// Drain returns the spec of a drain.
func Drain(node string, options *sluicev1.DrainNode) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: options}}
}

// Delete returns the spec of a delete.
func Delete(node string, options *sluicev1.DeleteNode) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_DeleteNode{DeleteNode: options}}
}

// Taint returns the spec of a change of taints.
func Taint(node string, options *sluicev1.TaintNode) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_TaintNode{TaintNode: options}}
}

// Cordon returns the spec of a cordon.
func Cordon(node string) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_CordonNode{CordonNode: &sluicev1.CordonNode{}}}
}

// Uncordon returns the spec of an uncordon.
func Uncordon(node string, options *sluicev1.UncordonNode) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_UncordonNode{UncordonNode: options}}
}

// DrainPool returns the spec of a pool's drain.
func DrainPool(options *sluicev1.DrainPool) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainPool{DrainPool: options}}
}

// Plan returns the spec of a plan.
func Plan(options *sluicev1.PlanRemoval) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: options}}
}

// Run creates an action and returns it in its final state.
func (o *Operator) Run(t TB, s *sluicev1.ActionSpec) *sluicev1.Action {
	t.Helper()
	return o.Wait(t, o.Create(t, s).GetId())
}

// Create creates an action.
func (o *Operator) Create(t TB, s *sluicev1.ActionSpec) *sluicev1.Action {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	resp, err := o.Client.CreateAction(ctx, &sluicev1.CreateActionRequest{Cluster: o.Cluster, Spec: s})
	Check(t, err)
	return resp.GetAction()
}

// Get returns an action as it is now.
func (o *Operator) Get(t TB, id string) *sluicev1.Action {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	resp, err := o.Client.GetAction(ctx, &sluicev1.GetActionRequest{Id: id})
	Check(t, err)
	return resp.GetAction()
}

// Cancel asks for an action to be canceled, without waiting for that.
func (o *Operator) Cancel(t TB, id string) *sluicev1.Action {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	resp, err := o.Client.CancelAction(ctx, &sluicev1.CancelActionRequest{Id: id})
	Check(t, err)
	return resp.GetAction()
}

// Wait returns an action in its final state.
func (o *Operator) Wait(t TB, id string) *sluicev1.Action {
	t.Helper()
	return o.WaitFor(t, id, "a final state", func(s *sluicev1.Status) bool { return spec.Final(s.GetState()) })
}

// WaitFor returns the first snapshot whose status matches. It rides out a
// restart of the server, and fails at once if the action ends without a match.
func (o *Operator) WaitFor(t TB, id, what string, match func(*sluicev1.Status) bool) *sluicev1.Action {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var last *sluicev1.Action
	for {
		stream, err := o.Client.WatchActions(ctx, &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Id{Id: id}})
		for err == nil {
			var resp *sluicev1.WatchActionsResponse
			if resp, err = stream.Recv(); err != nil {
				break
			}
			last = resp.GetAction()
			if match(last.GetStatus()) {
				return last
			}
			if spec.Final(last.GetStatus().GetState()) {
				t.Fatalf("the action ended without %s: %v", what, last)
			}
		}
		if status.Code(err) != codes.Unavailable {
			t.Fatalf("waiting for %s: %v; last seen: %v", what, err, last)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
