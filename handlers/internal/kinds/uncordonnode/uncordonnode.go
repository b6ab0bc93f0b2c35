// Package uncordonnode carries out UncordonNode. It undoes what any of Sluice's actions changed on the node,
// taints aside, and nothing else.
package uncordonnode

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/replace"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type handler struct{ *sluicev1.UncordonNode }

// New returns the handler for an uncordon.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetUncordonNode()} }

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	err := a.Start(ctx, lease, a.API)
	// If the earlier attempt's write has landed, a result beats a cancel.
	if err == nil && (!a.Resumed || a.Node.Spec.Unschedulable || record.OfNode(a.Node).Action != "") {
		_, err = a.Admit(ctx, a.API, action.Intent{Request: func() gate.Request { return gate.Request{Uncordons: true} }})
	}
	if err == nil {
		err = h.uncordon(lease, a)
	}
	return a.Result(lease, err)
}

func (h handler) uncordon(lease context.Context, a *action.Attempt) error {
	defer a.Sweeper.Hold(a.ID, a.Node.Name)()
	detached, err := replace.DetachedOn(lease, a.API, a.Node.Name)
	if err := cmp.Or(err, model.CheckRecords(detached...)); err != nil {
		return err
	}
	var wasCordoned, staysCordoned, wasExcluded bool
	lift := func(node *corev1.Node, r *record.Node) error {
		wasCordoned, wasExcluded = wasCordoned || node.Spec.Unschedulable, wasExcluded || r.LoadBalancers != ""
		action.Undo(node, r, func(string) bool { return true })
		node.Spec.Unschedulable = node.Spec.Unschedulable && !h.GetAnyCordon()
		staysCordoned = node.Spec.Unschedulable
		return nil
	}
	if a.DryRun {
		err = lift(a.Node.DeepCopy(), new(record.OfNode(a.Node)))
	} else if err = a.GiveBack(lease, a.API, detached); err == nil {
		err = a.Edit(lease, a.API, lift)
	}

	if ready := model.ReadyStatus(a.Node); err == nil && !staysCordoned && ready != corev1.ConditionTrue {
		a.Warn("the node's Ready condition is %s, so it takes no pods until it is Ready", ready)
	}
	const others = "someone else cordoned the node, and it stays so; set any_cordon to lift that too"
	switch {
	case err != nil:
		return err
	case staysCordoned && !wasExcluded && len(detached) == 0:
		return halt.Skipped(sluicev1.Reason_REASON_CONDITION_NOT_MET, others)
	case staysCordoned:
		a.Progress.Message = "undid Sluice's changes, but " + others
	case wasCordoned:
		a.Progress.Message = "uncordoned the node"
	default:
		a.Progress.Message = "the node is schedulable"
	}
	return nil
}
