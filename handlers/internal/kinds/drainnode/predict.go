package drainnode

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/removal"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Planner predicts drains like this one, in actions of the given kind. Each node has to pass what a real
// drain's does before its cordon.
func (h Handler) Planner(a *action.Attempt, kind string, cluster *snapshot.Cluster) (*removal.Planner, error) {
	options, err := plan.NewOptions(h.Spec, a.Created())
	options.Agent = a.Self
	precheck := func(node *corev1.Node, pods []*model.Pod) (_ plan.Options, status *sluicev1.Status, err error) {
		if record.OfNode(node).TooNew() {
			return options, nil, &record.TooNewError{Key: record.NodeKey, Object: "node " + node.Name}
		}
		request := gate.Request{Kind: kind, Node: node, Pods: pods, Drain: &options, Kills: h.Kills, DryRun: true}
		if err = cmp.Or(a.Gate.Check(request), optedOut(node, false), model.CheckRecords(pods...)); err == nil {
			status, err = survey(options, pods)
		}
		return a.Gate.Narrow(request), status, err
	}
	return &removal.Planner{API: h.Client(a), View: cluster, Precheck: precheck, Deletes: kind == spec.KindDelete}, err
}

// predict makes the attempt's progress its node's part of a plan, and returns the pods that would stay.
func (h Handler) predict(ctx context.Context, a *action.Attempt) (staying []*model.Pod, err error) {
	err = a.WithSnapshot(ctx, h.Client(a), func(cluster *snapshot.Cluster) error {
		own := cluster.Node(a.Node.Name)
		if own == nil {
			return model.SameNode(a.Node, nil)
		}
		nodes := append(slices.Concat(cluster.Find(h.With)...), own)
		result, err := h.planTogether(ctx, a, cluster, nodes)
		if err != nil {
			return err
		}
		if len(result.Parts) > 1 {
			h.WarnOfLimits(ctx, a, cluster, result)
		}
		part := result.Parts[own.Name]
		a.Progress, staying = part.Status(), part.Staying
		a.Progress.Plan = result.Summary(own.Name)
		return part.Err
	})
	return staying, err
}

// planTogether makes one plan for all the dry runs that name the same nodes.
func (h Handler) planTogether(ctx context.Context, a *action.Attempt, cluster *snapshot.Cluster, nodes []*snapshot.Node) (*removal.Plan, error) {
	planner, err := h.Planner(a, a.Kind, cluster)
	if err != nil {
		return nil, err
	}
	if len(nodes) == 1 {
		return planner.Plan(ctx, nodes)
	}
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	slices.Sort(names)
	options, err := proto.MarshalOptions{Deterministic: true}.Marshal(h.Spec)
	if err != nil {
		return nil, err
	}
	key := fmt.Sprintf("plan %s %t %x %s", a.Kind, h.Kills, options, slices.Compact(names))
	return snapshot.Derive(ctx, cluster, key, func() (*removal.Plan, error) { return planner.Plan(ctx, nodes) })
}

// WarnOfLimits says so if the policy's windows or limits would not let all of a plan's drains start.
func (h Handler) WarnOfLimits(ctx context.Context, a *action.Attempt, cluster *snapshot.Cluster, result *removal.Plan) {
	if warning := a.Gate.Limits(ctx, a.API, cluster).Warning(result.Drained, h.Spec.GetDeadline() != nil); warning != "" {
		a.Warn("%s", warning)
	}
}
