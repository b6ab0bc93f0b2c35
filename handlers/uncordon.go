package handlers

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/replace"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// uncordonNode undoes what any of Sluice's drains and deletes changed on the node, and nothing else.
func (a *action) uncordonNode(ctx context.Context, u *sluicev1.UncordonNode) error {
	if err := a.find(ctx); err != nil {
		return err
	}
	// If the earlier attempt's write has landed, a result beats a cancel.
	if landed := a.resumed && !a.node.Spec.Unschedulable && record.OfNode(a.node).Action == ""; !landed {
		if _, err := a.admit(ctx, intent{request: func() gate.Request { return gate.Request{Uncordons: true} }}); err != nil {
			return err
		}
	}
	ctx = halt.Uncancelable(ctx)
	defer a.sweeper.Hold(a.id, a.node.Name)()
	detached, err := replace.DetachedOn(ctx, a.api, a.node.Name)
	if err := cmp.Or(err, replace.CheckRecords(detached...)); err != nil {
		return err
	}

	var wasCordoned, staysCordoned, wasExcluded bool
	lift := func(node *corev1.Node, r *record.Node) error {
		wasCordoned, wasExcluded = wasCordoned || node.Spec.Unschedulable, wasExcluded || r.LoadBalancers != ""
		undo(node, r, func(string) bool { return true })
		node.Spec.Unschedulable = node.Spec.Unschedulable && !u.GetAnyCordon()
		staysCordoned = node.Spec.Unschedulable
		return nil
	}
	if a.spec.GetDryRun() {
		err = lift(a.node.DeepCopy(), new(record.OfNode(a.node)))
	} else if err = a.giveBack(ctx, detached); err == nil {
		err = a.edit(ctx, lift)
	}

	const others = "someone else cordoned the node, and it stays so; set any_cordon to lift that too"
	switch {
	case err != nil:
		return err
	case staysCordoned && !wasExcluded && len(detached) == 0:
		return halt.Skipped(sluicev1.Reason_REASON_CONDITION_NOT_MET, others)
	case staysCordoned:
		a.progress.Message = "undid Sluice's changes, but " + others
	case wasCordoned:
		a.progress.Message = "uncordoned the node"
	default:
		a.progress.Message = "the node is schedulable"
	}
	return nil
}
