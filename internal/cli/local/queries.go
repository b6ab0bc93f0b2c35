package local

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// InspectNodes returns the nodes of all pages as one.
func (r *Runner) InspectNodes(ctx context.Context, request *sluicev1.InspectNodesRequest) (*sluicev1.NodePage, error) {
	return spec.AllPages(request.GetQuery(), func(query *sluicev1.InspectNodes) (*sluicev1.NodePage, error) {
		status, err := r.ask(ctx, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_InspectNodes{InspectNodes: query}})
		return status.GetNodePage(), err
	})
}

// PlanRemoval returns the plan, whether or not the removal would succeed.
func (r *Runner) PlanRemoval(ctx context.Context, request *sluicev1.PlanRemovalRequest) (*sluicev1.Status, error) {
	return r.ask(ctx, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: request.GetQuery()}})
}

func (r *Runner) ask(ctx context.Context, query *sluicev1.ActionSpec) (*sluicev1.Status, error) {
	action, err := r.Create(ctx, &sluicev1.CreateActionRequest{Spec: query})
	if err == nil {
		action, err = r.Wait(ctx, action.GetId(), func(*sluicev1.Action) {})
	}
	if err == nil && !spec.Answers(query, action.GetStatus()) {
		return nil, errors.New(action.GetStatus().GetMessage())
	}
	return action.GetStatus(), err
}
