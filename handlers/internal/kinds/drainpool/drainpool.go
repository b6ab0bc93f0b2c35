// Package drainpool carries out DrainPool, which is one round of a rolling drain: it picks the nodes that fit
// under the limits, drains them at once, and ends.
package drainpool

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxNodeReports caps Status.nodes. A round takes no more nodes than that, since it resumes from the list.
const maxNodeReports = 1000

type handler struct{ *sluicev1.DrainPool }

// New returns the handler for a pool.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetDrainPool()} }

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	limit, err := spec.ParseLimit(h.GetMaxUnavailable())
	r := &round{attempt: a, limit: limit, drain: h.GetDrain()}
	defer r.release()
	switch {
	case err != nil:
	case a.Resumed:
		err = r.recall(lease) // Even a canceled round goes on from here, so that each of its nodes is restored.
	default:
		err = r.pick(ctx, h.DrainPool)
	}
	if err == nil {
		err = r.run(ctx, lease)
	}
	if err == nil {
		err = r.conclude(lease)
	}
	return a.Result(lease, err)
}

// pick fixes the round's nodes, and starts the action.
func (r *round) pick(ctx context.Context, p *sluicev1.DrainPool) error {
	a := r.attempt
	options, err := plan.NewOptions(p.GetDrain(), a.Created())
	if err != nil {
		return err
	}
	if _, err := a.PassPolicy(ctx, a.API, action.Intent{Request: func() gate.Request { return gate.Request{Drain: &options} }}); err != nil {
		return err
	}
	matching, err := kube.List(ctx, a.API, a.API.Nodes(p.GetNodeSelector()), func(node *corev1.Node) (*corev1.Node, bool) {
		return model.TrimNode(node), true
	})
	if err != nil {
		return err
	}
	candidates := spread(matching)
	unavailable := slices.DeleteFunc(matching, func(node *corev1.Node) bool { return !model.NodeUnavailable(node) || model.BeingRemoved(node) })
	if p.GetIncludeUnavailable() {
		candidates = slices.Concat(unavailable, candidates)
	} else if err := r.reportUndrained(ctx, unavailable, options); err != nil {
		return err
	}
	var eligible []*member
	for _, node := range candidates {
		m := &member{node: node, round: r}
		r.members = append(r.members, m)
		m.qualify()
		if m.status == nil {
			eligible = append(eligible, m)
		}
	}
	if len(r.members) == 0 {
		return nothingToDrain(p.GetNodeSelector(), len(unavailable))
	}
	for _, m := range eligible[min(len(eligible), maxNodeReports):] {
		m.skip(sluicev1.Reason_REASON_NO_ROOM, fmt.Sprintf("a round takes at most %d nodes", maxNodeReports))
	}
	if err := r.reserve(ctx, eligible[:min(len(eligible), maxNodeReports)]); err != nil {
		return err
	}
	if !slices.ContainsFunc(r.members, (*member).due) {
		return nil
	}
	// The backend now stores which nodes were picked, so that no later attempt picks others.
	a.Progress = r.summary()
	if err := a.Confirm(ctx); err != nil {
		a.Progress = &sluicev1.Status{}
		return err
	}
	return nil
}

// qualify locks a candidate, or says why it is passed over.
func (m *member) qualify() {
	a := m.round.attempt
	if err := a.Gate.Check(gate.Request{Kind: a.Kind, Node: m.node}); err != nil {
		m.skip(sluicev1.Reason_REASON_POLICY, err.Error())
	} else if key := model.NodeOptOut(m.node); key != "" {
		m.skip(sluicev1.Reason_REASON_OPTED_OUT, "it asks not to be drained, by "+key)
	} else if unlock, ok := a.TryLock(m.node.Name); ok {
		m.unlock = unlock
	} else {
		m.skip(sluicev1.Reason_REASON_NO_ROOM, a.LockHolder(m.node.Name)+" is at work on it")
	}
}

// recall takes the round's nodes from the last attempt's status.
func (r *round) recall(ctx context.Context) error {
	var untouched []*member
	last := r.attempt.Last
	for _, pod := range last.GetPods() {
		if pod.GetNodeName() == "" && plan.Gone(pod.GetOutcome()) {
			r.earlierPods = append(r.earlierPods, pod)
		}
	}
	for _, entry := range last.GetNodes() {
		m := recalled(r, entry, last)
		r.members = append(r.members, m)
		if m.due() && !entry.GetCordoned() {
			untouched = append(untouched, m)
		}
	}
	// Their places under the limits were held only in the last agent's memory.
	err := r.reserve(ctx, untouched)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// Ending the round here would report its drained nodes as safe without verifying them again.
	for _, m := range untouched {
		m.fail(err)
	}
	return nil
}

// reserve takes a place under the limits for the members that fit, in order, and skips the rest.
func (r *round) reserve(ctx context.Context, members []*member) error {
	if len(members) == 0 {
		return nil
	}
	requests := make([]gate.Request, len(members))
	for i, m := range members {
		requests[i] = gate.Request{Node: m.node, Cordons: true, PoolLimit: &r.limit}
	}
	tickets, whyNot, err := r.attempt.Gate.Reserve(ctx, r.attempt.API, requests)
	if err != nil {
		return err
	}
	for i, m := range members {
		if m.ticket = tickets[i]; m.ticket == nil {
			m.skip(sluicev1.Reason_REASON_NO_ROOM, whyNot)
		} else if r.attempt.DryRun {
			m.ticket.Release()
		}
	}
	return nil
}

// spread returns the available nodes in the order to drain them: each from the zone that has the
// fewest unavailable so far, and there the oldest, so that fresh replacements come last.
func spread(nodes []*corev1.Node) []*corev1.Node {
	slices.SortFunc(nodes, func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	unavailable, waiting := map[string]int{}, map[string][]*corev1.Node{}
	for _, node := range nodes {
		if zone := model.Zone(node); model.NodeUnavailable(node) {
			unavailable[zone]++
		} else {
			waiting[zone] = append(waiting[zone], node)
		}
	}
	var order []*corev1.Node
	for len(waiting) > 0 {
		zone := slices.MinFunc(slices.Collect(maps.Keys(waiting)), func(a, b string) int {
			return cmp.Or(cmp.Compare(unavailable[a], unavailable[b]),
				waiting[a][0].CreationTimestamp.Compare(waiting[b][0].CreationTimestamp.Time), cmp.Compare(a, b))
		})
		order = append(order, waiting[zone][0])
		unavailable[zone]++
		if waiting[zone] = waiting[zone][1:]; len(waiting[zone]) == 0 {
			delete(waiting, zone)
		}
	}
	return order
}
