// Package planremoval carries out PlanRemoval: one plan for the drains of several nodes.
package planremoval

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kinds/drainnode"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/removal"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type handler struct{ *sluicev1.PlanRemoval }

// New returns the handler for a plan.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetPlanRemoval()} }

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	a.Progress = &sluicev1.Status{} // Nothing of an earlier attempt's answer is kept.
	err := a.Gate.Check(gate.Request{Kind: a.Kind})
	if err == nil {
		err = a.WithSnapshot(ctx, a.API, func(cluster *snapshot.Cluster) error { return h.plan(ctx, a, cluster) })
	}
	return a.Result(lease, err)
}

func (h handler) plan(ctx context.Context, a *action.Attempt, cluster *snapshot.Cluster) error {
	nodes, missing, findErr := h.find(cluster)
	imagined, imagineErr := h.imagine(cluster)
	planner, err := drainnode.Handler{Spec: h.GetDrain()}.Planner(a, spec.KindDrain, cluster)
	if err := cmp.Or(findErr, imagineErr, err); err != nil {
		return err
	}
	result, err := planner.Plan(ctx, nodes, imagined...)
	if err != nil {
		return err
	}
	if a.Gate.Paused() {
		a.Warn("the drains would first wait, because the policy is paused")
	}
	drainnode.Handler{Spec: h.GetDrain()}.WarnOfLimits(ctx, a, cluster, result)
	a.Progress = describe(cluster, result, missing)
	return conclude(a.Progress)
}

// find returns the nodes, and the names and provider ids that no node has.
func (h handler) find(cluster *snapshot.Cluster) (nodes []*snapshot.Node, missing []string, _ error) {
	for i, found := range cluster.Find(h.GetNodes()) {
		switch reference := h.GetNodes()[i]; {
		case len(found) > 1:
			return nil, nil, halt.Failed(sluicev1.Reason_REASON_CONDITION_NOT_MET, "%d nodes have the provider id %q; give the node's name", len(found), reference)
		case len(found) == 0 && !slices.Contains(missing, reference):
			missing = append(missing, reference)
		}
		nodes = append(nodes, found...)
	}
	if len(h.GetNodes()) > 0 {
		return nodes, missing, nil
	}
	selector, err := labels.Parse(h.GetNodeSelector())
	if err != nil {
		return nil, nil, err
	}
	nodes = slices.DeleteFunc(slices.Clone(cluster.Nodes), func(node *snapshot.Node) bool { return !selector.Matches(labels.Set(node.Labels)) })
	switch {
	case len(nodes) == 0:
		err = halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "no node matches %q", h.GetNodeSelector())
	case len(nodes) > spec.MaxNodes:
		err = halt.Failed(sluicev1.Reason_REASON_INVALID_SPEC, "plan_removal.node_selector: matches %d nodes, and a plan takes at most %d", len(nodes), spec.MaxNodes)
	}
	return nodes, nil, err
}

// imagine gives the new nodes names that no real one can have.
func (h handler) imagine(cluster *snapshot.Cluster) (imagined []placement.Imagined, _ error) {
	for i, add := range h.GetAddNodes() {
		like := cluster.Node(add.GetLike())
		if like == nil {
			return nil, halt.Failed(sluicev1.Reason_REASON_NODE_NOT_FOUND, "plan_removal.add_nodes[%d].like: there is no node %s", i, add.GetLike())
		}
		for range add.GetCount() {
			imagined = append(imagined, placement.Imagined{Name: fmt.Sprintf("%s_new-%d", like.Name, len(imagined)+1), Like: like})
		}
	}
	return imagined, nil
}

func describe(cluster *snapshot.Cluster, result *removal.Plan, missing []string) *sluicev1.Status {
	names := slices.Sorted(maps.Keys(result.Parts))
	status := &sluicev1.Status{Counts: &sluicev1.PodCounts{}, Plan: result.Summary(names...)}
	for _, name := range names {
		node, part := cluster.Node(name), result.Parts[name]
		own := part.Status()
		entry := &sluicev1.NodeReport{
			Name: name, Uid: string(node.UID), ProviderId: node.Spec.ProviderID, Cordoned: node.Spec.Unschedulable,
			State: sluicev1.State_STATE_SUCCEEDED, Message: "would be " + own.GetMessage(), Counts: own.GetCounts(),
		}
		if part.Err != nil {
			stop := halt.From(part.Err)
			entry.State, entry.Reason, entry.Message = stop.State, stop.Reason, stop.Message
		}
		for _, pod := range own.GetPods() {
			pod.NodeName = name
		}
		for _, warning := range own.GetWarnings() {
			status.Warnings = append(status.Warnings, name+": "+warning)
		}
		status.Nodes, status.Pods = append(status.Nodes, entry), append(status.Pods, own.GetPods()...)
		report.AddCounts(status.GetCounts(), own.GetCounts())
	}
	for _, reference := range missing {
		status.Nodes = append(status.Nodes, &sluicev1.NodeReport{
			Name: reference, State: sluicev1.State_STATE_SKIPPED, Reason: sluicev1.Reason_REASON_NODE_NOT_FOUND, Message: "there is no node " + reference,
		})
	}
	status.Pods = report.Shortlist(status.GetPods())
	removal.SortWarnings(status.GetWarnings())
	return status
}

// conclude succeeds only if every node would be drained: the question was whether they can all go.
func conclude(status *sluicev1.Status) error {
	var gravest *sluicev1.NodeReport
	drained := 0
	for _, entry := range status.GetNodes() {
		switch state := entry.GetState(); {
		case state == sluicev1.State_STATE_SUCCEEDED:
			drained++
		case gravest == nil, state == sluicev1.State_STATE_FAILED && gravest.GetState() != state:
			gravest = entry
		}
	}
	status.Message = fmt.Sprintf("%d of %d nodes would be drained, and %s would move", drained, len(status.GetNodes()), report.Pods(int(status.GetPlan().GetMoveCount())))
	if stranded := status.GetPlan().GetUnschedulableCount(); stranded > 0 {
		status.Message += fmt.Sprintf(", of which %d would find no node", stranded)
	}
	if gravest == nil {
		return nil
	}
	return &halt.Error{State: gravest.GetState(), Reason: gravest.GetReason(), Message: status.GetMessage() + "; " + gravest.GetName() + ": " + gravest.GetMessage()}
}
