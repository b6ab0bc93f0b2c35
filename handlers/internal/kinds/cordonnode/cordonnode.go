// Package cordonnode carries out CordonNode: it keeps new pods off a node, and leaves those that are there.
package cordonnode

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type handler struct{}

// New returns the handler for a cordon.
func New(*sluicev1.ActionSpec) action.Handler { return handler{} }

func (handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	err := a.Start(ctx, lease, a.API)
	// If the earlier attempt's write has landed, a result beats a cancel.
	if err == nil && a.Stage() == record.NotCordoned {
		_, err = a.Admit(ctx, a.API, action.Intent{Request: func() gate.Request { return gate.Request{Cordons: true} }})
	}
	if err == nil {
		err = cordon(lease, a)
	}
	return a.Result(lease, a.CleanUp(lease, err, action.CleanupPolicy{RestoreOnFailure: true}))
}

func cordon(lease context.Context, a *action.Attempt) error {
	err := checkNotCordoned(a)
	if err == nil && a.DryRun {
		a.Progress.Message = "the node would be cordoned"
		return nil
	}
	if err == nil {
		_, err = a.Cordon(lease, a.API, func(*corev1.Node, *record.Node) error { return checkNotCordoned(a) })
	}
	if !errors.Is(err, errCordoned) {
		a.Progress.Message = "cordoned the node"
		return err
	}
	a.Progress.Message = err.Error()
	if record.OfNode(a.Node).Cordon == "" {
		a.Warn("someone else had already cordoned the node, so an uncordon needs any_cordon")
	}
	return nil
}

var errCordoned = errors.New("the node is already cordoned")

// checkNotCordoned keeps the action from overwriting the record of another's cordon, which may belong to
// a drain that is running in another process.
func checkNotCordoned(a *action.Attempt) error {
	if a.Node.Spec.Unschedulable && a.Stage() == record.NotCordoned {
		return errCordoned
	}
	return nil
}
