package drainpool

import (
	"context"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/kinds/drainnode"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/removal"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// predict gives each of a dry run's members its part of one plan.
func (r *round) predict(ctx, lease context.Context, handler drainnode.Handler, due []*member) error {
	a := r.attempt
	return a.WithSnapshot(ctx, a.API, func(cluster *snapshot.Cluster) error {
		var (
			nodes []*snapshot.Node
			names []string
		)
		for _, m := range due {
			if node := cluster.Node(m.node.Name); node != nil {
				nodes, names = append(nodes, node), append(names, node.Name)
			}
		}
		planner, err := handler.Planner(a, a.Kind, cluster)
		if err != nil {
			return err
		}
		result, err := planner.Plan(ctx, nodes)
		if err != nil {
			return err
		}
		for _, m := range due {
			if err := m.take(ctx, lease, result.Parts[m.node.Name]); err != nil {
				return err
			}
		}
		r.plan = result.Summary(names...)
		return nil
	})
}

// take makes a part of a plan the member's result. The part is nil if the node has gone since it was picked.
func (m *member) take(ctx, lease context.Context, part *removal.Part) error {
	if part == nil {
		m.fail(model.SameNode(m.node, nil))
		return nil
	}
	a := m.round.attempt.ForNode(action.Target{Name: m.node.Name}, nil, m.update)
	a.Node, a.Progress = m.node, part.Status()
	why, _, err := a.Gate.Predict(ctx, a.API, gate.Request{Node: m.node, Drain: &plan.Options{}})
	if why != "" {
		a.Warn("it would first wait, because %s", why)
	}
	// Not through update, which would sum up the whole pool again for each of its nodes.
	m.status = a.Result(lease, part.Err)
	for _, pod := range m.status.GetPods() {
		pod.NodeName = m.node.Name
	}
	return err
}
