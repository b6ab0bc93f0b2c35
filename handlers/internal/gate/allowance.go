package gate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Limits is what the policy's limits allow in a cluster, beside the actions that have been admitted. It promises
// nothing: each action is judged again when it comes.
type Limits struct {
	tally *tally
	nodes []*snapshot.Node
}

// Limits counts the nodes of a snapshot, so that its answers fit the rest of a listing or a plan. What it cannot
// read counts as used up.
func (g *Gate) Limits(ctx context.Context, api *kube.Client, cluster *snapshot.Cluster) *Limits {
	t := newTally(g.policy())
	g.addTickets(t)
	g.addUsage(ctx, api, t, t.policy.MaxNodesPerHour+t.policy.DeadlineDrainsPerHour > 0, t.policy.MaxPendingPods != nil)
	nodes, keys := make([]nodeState, len(cluster.Nodes)), limitKeys(t.policy)
	for i, node := range cluster.Nodes {
		nodes[i] = newNodeState(node.Node, keys)
	}
	t.addNodes(nodes)
	return &Limits{t, cluster.Nodes}
}

func drainOf(node *snapshot.Node) need {
	return need{node: node.Name, uid: string(node.UID), unavailable: true, starts: true, startsDrain: true}
}

// Fit goes through the nodes in order, and returns those whose drains could all start now, were the policy not
// paused. WhyNot is why the first of the others would wait.
func (l *Limits) Fit(nodes []*snapshot.Node) (fitting []*snapshot.Node, whyNot string) {
	t := l.tally.clone()
	for _, node := range nodes {
		if o := t.obstacle(drainOf(node)); o.why == "" {
			fitting = append(fitting, node)
			t.add(&Ticket{need: drainOf(node)})
		} else if whyNot == "" {
			whyNot = o.String()
		}
	}
	return fitting, whyNot
}

// Beside returns the candidates of which each could be drained together with all the chosen nodes.
func (l *Limits) Beside(chosen, candidates []*snapshot.Node) (fitting []*snapshot.Node) {
	t := l.tally.clone()
	for _, node := range chosen {
		t.add(&Ticket{need: drainOf(node)})
	}
	for _, node := range candidates {
		if t.obstacle(drainOf(node)).why == "" {
			fitting = append(fitting, node)
		}
	}
	return fitting
}

// Warning says what the policy would hold back if these nodes were drained together, or is "".
func (l *Limits) Warning(nodes []*snapshot.Node, deadline bool) string {
	t := l.tally
	fitting, whyNot := l.Fit(nodes)
	switch {
	case deadline && t.policy.DeadlineDrainsPerHour > 0:
		if left := l.passesLeft(); left < len(nodes) {
			return fmt.Sprintf("the policy's deadlineDrainsPerHour lets only %d of these %d nodes pass its other rules now; "+
				"the drains of the others are refused, or wait, if those rules say so", left, len(nodes))
		}
	case whyNot != "":
		return fmt.Sprintf("the policy lets only %d of these %d nodes be taken out now, and the drains of the others would wait, because %s",
			len(fitting), len(nodes), whyNot)
	}
	return ""
}

func (l *Limits) passesLeft() int {
	if l.tally.countsErr != nil {
		return 0
	}
	return l.tally.passes.left()
}

// Allowance says in figures how much the limits still allow.
func (l *Limits) Allowance() *sluicev1.Allowance {
	t, p := l.tally, l.tally.policy
	a := &sluicev1.Allowance{Paused: p.Paused, UnavailableNodes: int32(len(t.unavailable)), Closure: t.closure}
	if closing := p.Calendar().NextClosing(t.now); t.closure == nil && !closing.IsZero() {
		a.CloseTime = timestamppb.New(closing)
	}
	if p.DeadlineDrainsPerHour > 0 {
		a.DeadlineDrainsLeft = new(int32(l.passesLeft()))
	}
	limit := func(rule string, left int) {
		if a.NodesLeft == nil || int32(left) < a.GetNodesLeft() {
			a.NodesLeft, a.LimitingRule = new(int32(max(left, 0))), rule
		}
	}
	if t.closure != nil {
		limit(t.closure.GetRule(), 0)
	}
	if p.MaxUnavailable != nil {
		limit("maxUnavailable", p.MaxUnavailable.Of(t.nodes)-len(t.counted))
	}
	if p.MaxNodesPerHour > 0 && t.countsErr != nil {
		limit("maxNodesPerHour", 0)
	} else if p.MaxNodesPerHour > 0 {
		limit("maxNodesPerHour", t.hourly.left())
	}
	if t.exceedsPending(need{startsDrain: true}).why != "" {
		limit("maxPendingPods", 0)
	}
	if len(p.Limits) > 0 {
		available := slices.DeleteFunc(slices.Clone(l.nodes), func(node *snapshot.Node) bool { return t.counted[node.Name] })
		fitting, _ := l.Fit(available)
		limit("limits", len(fitting))
	}
	return a
}

// clone copies what adding a drain's need changes.
func (t *tally) clone() *tally {
	other := *t
	other.counted, other.hourly.counts, other.obstacles = maps.Clone(t.counted), maps.Clone(t.hourly.counts), map[string]obstacle{}
	other.groups = slices.Clone(t.groups)
	for i, g := range t.groups {
		other.groups[i].counted = maps.Clone(g.counted)
	}
	return &other
}
