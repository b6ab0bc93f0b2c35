package action

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/nodelock"
)

// An action that supersedes takes its node over in two steps. Its session stops the earlier actions in this
// process, inside the first Confirm. Its first write to the node then inherits their claims in the record, and
// leaves a mark there, which stops those in another process and those that are delivered again.

// noTakeovers stands in for a session that has its actions take turns, whether they supersede or not.
type noTakeovers struct{}

func (noTakeovers) Predecessors() []string                               { return nil }
func (noTakeovers) OnTakeover(string, func(error)) func()                { return func() {} }
func (noTakeovers) AwaitSuccessor(context.Context, string) error         { return nil }
func (noTakeovers) BeginRestore(context.Context, string) (func(), error) { return func() {}, nil }

func takeoversOf(session Session) nodelock.Takeovers {
	if takeovers, ok := session.(nodelock.Takeovers); ok {
		return takeovers
	}
	return noTakeovers{}
}

// IsSuperseded reports whether err, which may be nil, says that a later action has taken the node over.
func IsSuperseded(err error) bool {
	_, ok := errors.AsType[*nodelock.SupersededError](err)
	return ok
}

// OnTakeover is for a pool. Until forget, stop is called when a later action takes one of its nodes over.
func (a *Attempt) OnTakeover(node string, stop func(cause error)) (forget func()) {
	return a.takeovers.OnTakeover(node, stop)
}

// NotSuperseded fails if the node's record shows that a later action has taken it over from this one.
func (a *Attempt) NotSuperseded(node *corev1.Node) error {
	r := record.OfNode(node)
	mark := r.Takeover
	if mark == nil || a.DryRun || mark.By == a.ID || r.Action == a.ID {
		return nil
	}
	// The mark's time comes from another machine's clock, so it is compared with some slack. An action that is
	// known to have been under way before the takeover needs none.
	slack := clockSlack
	if a.Node == nil && a.Resumed && a.merge != nil || a.Node != nil && !a.supersedes && !record.OfNode(a.Node).TakenOverBy(mark.By) {
		slack = 0
	}
	if mark.From == a.ID || a.created.Add(slack).Before(mark.Created) {
		return &nodelock.SupersededError{By: mark.By}
	}
	return nil
}

// inherits reports whether this action has to answer for the changes of another. Those of an action that has
// ended stay its own: it may have called the node safe, and a cancel must not uncordon that.
func (a *Attempt) inherits(r record.Node, action string) bool {
	return a.supersedes && a.started && action != "" && action != a.ID &&
		(r.StageOf(action) == record.Draining || slices.Contains(a.takeovers.Predecessors(), action))
}

// owesTakeover reports whether the action has stopped another, and has yet to say so in the node's record.
func (a *Attempt) owesTakeover() bool {
	r := record.OfNode(a.Node)
	return a.inherits(r, r.Action)
}

// makeOwn names this action in a record that names another, or none.
func (a *Attempt) makeOwn(r *record.Node) {
	if a.supersedes {
		r.Takeover = &record.Takeover{By: a.ID, Created: a.created.UTC()}
		if a.inherits(*r, r.Action) {
			r.Takeover.From = r.Action
		}
		for _, claim := range []*string{&r.Cordon, &r.LoadBalancers} {
			if a.inherits(*r, *claim) {
				*claim = a.ID
			}
		}
	}
	r.Action, r.Started = a.ID, time.Now()
}

// mayWrite holds back a write that lets pods or traffic onto the node while a later action may be taking it over.
func (a *Attempt) mayWrite(lease context.Context, from, to *corev1.Node) error {
	_, wasExcluded := from.Labels[corev1.LabelNodeExcludeBalancers]
	_, excluded := to.Labels[corev1.LabelNodeExcludeBalancers]
	if restores := from.Spec.Unschedulable && !to.Spec.Unschedulable || wasExcluded && !excluded; !restores {
		return nil
	}
	done, err := a.takeovers.BeginRestore(lease, from.Name)
	if err == nil {
		a.holds = append(a.holds, done)
	}
	return err
}
