package handlers

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/internal/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxNodeReports caps Status.nodes. A round takes no more nodes than that, since it resumes from the list.
const maxNodeReports = 1000

// drainPool is one round of a rolling drain: it picks the nodes that fit, drains them at once, and ends.
func (a *action) drainPool(ctx context.Context, p *sluicev1.DrainPool) error {
	limit, err := spec.ParseLimit(p.GetMaxUnavailable())
	if err != nil {
		return err
	}
	r := &round{action: a, limit: limit, drain: p.GetDrain()}
	defer r.release()
	if a.resumed {
		// Even a canceled round goes on from here, so that each of its nodes is restored.
		err = r.recall(halt.Uncancelable(ctx))
	} else {
		err = r.pick(ctx, p)
	}
	if err != nil {
		return err
	}
	r.run(halt.Uncancelable(ctx))
	return r.conclude(halt.Uncancelable(ctx))
}

// pick fixes the round's nodes, and starts the action.
func (r *round) pick(ctx context.Context, p *sluicev1.DrainPool) error {
	a := r.action
	options, err := plan.NewOptions(p.GetDrain())
	if err != nil {
		return err
	}
	if _, err := a.clear(ctx, intent{request: func() gate.Request { return gate.Request{Drain: &options} }}); err != nil {
		return err
	}
	matching, err := kube.List(ctx, a.api, a.api.Nodes(p.GetNodeSelector()), func(node *corev1.Node) (*corev1.Node, bool) {
		node.ManagedFields, node.Status.Images = nil, nil
		return node, true
	})
	if err != nil {
		return err
	}
	var eligible []*member
	for _, node := range spread(matching) {
		m := &member{node: node, round: r}
		r.members = append(r.members, m)
		if m.qualify(); m.status == nil {
			eligible = append(eligible, m)
		}
	}
	if len(r.members) == 0 {
		return halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "no Ready, schedulable node matches %q", p.GetNodeSelector())
	}
	for _, m := range eligible[min(len(eligible), maxNodeReports):] {
		m.skip(sluicev1.Reason_REASON_NO_ROOM, "the round is full")
	}
	if err := r.reserve(ctx, eligible[:min(len(eligible), maxNodeReports)]); err != nil {
		return err
	}
	if !slices.ContainsFunc(r.members, (*member).due) {
		return nil
	}
	// The backend now stores which nodes were picked, so that no later attempt picks others.
	a.progress = r.summary()
	if err := a.confirm(ctx); err != nil {
		a.progress = &sluicev1.Status{}
		return err
	}
	return nil
}

// qualify locks a candidate, or says why it is passed over.
func (m *member) qualify() {
	a := m.round.action
	if err := a.gate.Check(gate.Request{Kind: a.kind, Node: m.node}); err != nil {
		m.skip(sluicev1.Reason_REASON_POLICY, err.Error())
	} else if key := plan.NodeOptOut(m.node); key != "" {
		m.skip(sluicev1.Reason_REASON_OPTED_OUT, "it asks not to be drained, by "+key)
	} else if !m.tryLock() {
		m.skip(sluicev1.Reason_REASON_NO_ROOM, "another action is at work on it")
	}
}

// recall takes the round's nodes from the last attempt's status.
func (r *round) recall(ctx context.Context) error {
	var untouched []*member
	last := r.action.lease.GetLastStatus()
	for _, pod := range last.GetPods() {
		if pod.GetNodeName() == "" && plan.Gone(pod.GetOutcome()) {
			r.earlierPods = append(r.earlierPods, pod)
		}
	}
	for _, report := range last.GetNodes() {
		m := recalled(r, report, last)
		r.members = append(r.members, m)
		if m.due() && !report.GetCordoned() {
			untouched = append(untouched, m)
		}
	}
	// Their room was held only in the last agent's memory.
	err := r.reserve(ctx, untouched)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// Ending the round here would call its drained nodes safe on the last attempt's word.
	for _, m := range untouched {
		m.fail(err)
	}
	return nil
}

// reserve takes room for the members that fit, in order, and skips the rest.
func (r *round) reserve(ctx context.Context, members []*member) error {
	if len(members) == 0 {
		return nil
	}
	requests := make([]gate.Request, len(members))
	for i, m := range members {
		requests[i] = gate.Request{Node: m.node, Cordons: true, PoolLimit: &r.limit}
	}
	tickets, whyNot, err := r.action.gate.Reserve(ctx, r.action.api, requests)
	if err != nil {
		return err
	}
	for i, m := range members {
		if m.room = tickets[i]; m.room == nil {
			m.skip(sluicev1.Reason_REASON_NO_ROOM, whyNot)
		} else if r.action.spec.GetDryRun() {
			m.room.Release()
		}
	}
	return nil
}

// spread returns the Ready, schedulable nodes in the order to drain them: each from the zone that has the
// fewest out so far, and there the oldest, so that fresh replacements come last.
func spread(nodes []*corev1.Node) []*corev1.Node {
	slices.SortFunc(nodes, func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	out, waiting := map[string]int{}, map[string][]*corev1.Node{}
	for _, node := range nodes {
		if zone := kube.Zone(node); gate.Out(node) {
			out[zone]++
		} else {
			waiting[zone] = append(waiting[zone], node)
		}
	}
	var order []*corev1.Node
	for len(waiting) > 0 {
		zone := slices.MinFunc(slices.Collect(maps.Keys(waiting)), func(a, b string) int {
			return cmp.Or(cmp.Compare(out[a], out[b]),
				waiting[a][0].CreationTimestamp.Compare(waiting[b][0].CreationTimestamp.Time), cmp.Compare(a, b))
		})
		order = append(order, waiting[zone][0])
		out[zone]++
		if waiting[zone] = waiting[zone][1:]; len(waiting[zone]) == 0 {
			delete(waiting, zone)
		}
	}
	return order
}
