package action

import (
	"context"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Intent is what a handler means to do to its node. Both functions are called again after every wait.
type Intent struct {
	// Request describes the effects for the policy. The kind, node and pods are filled in.
	Request func() gate.Request
	// Vet, if set, is the handler's own reason not to go ahead with what the policy allows.
	Vet func(pods []*model.Pod) error
}

// Admit comes before a handler's first write; only an attempt that finds that write done may go without.
// It checks the policy, waits for its limits, and waits for the backend to confirm. It returns the node's
// pods if the request affects them.
func (a *Attempt) Admit(ctx context.Context, api *kube.Client, in Intent) ([]*model.Pod, error) {
	for {
		pods, err := a.PassPolicy(ctx, api, in)
		if err != nil {
			return nil, err
		}
		if err := a.Confirm(ctx); err != nil || a.DryRun {
			return pods, err
		}
		// The backend chooses how long a confirmation takes, so nothing from before it can be relied on.
		if err := a.Find(ctx, api); err != nil {
			return nil, err
		}
		if request, err := a.check(ctx, api, in, pods); err != nil || a.Ticket.Covers(request) {
			return request.Pods, err
		}
	}
}

// PassPolicy is the policy's part of Admit.
func (a *Attempt) PassPolicy(ctx context.Context, api *kube.Client, in Intent) ([]*model.Pod, error) {
	if a.Resumed {
		// A cancel that came while no agent held the action is heard first: restoring needs no permission.
		if err := a.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	for {
		request, err := a.check(ctx, api, in, nil)
		switch {
		case err != nil:
			return nil, err
		case a.DryRun:
			why, err := a.Gate.Obstacle(ctx, api, request)
			if why != "" {
				a.Warn("it would first wait, because %s", why)
			}
			return request.Pods, err
		case a.Ticket.Covers(request):
			return request.Pods, nil
		}
		waited := false
		err = a.awaitLimits(ctx, request, func() { waited, request = true, gate.Request{} })
		if err != nil || !waited {
			return request.Pods, err
		}
		if a.Node != nil {
			if err := a.Find(ctx, api); err != nil {
				return nil, err
			}
		}
	}
}

// check lists the node's pods, unless some are known and the policy has nothing to say about any that are new.
func (a *Attempt) check(ctx context.Context, api *kube.Client, in Intent, known []*model.Pod) (request gate.Request, err error) {
	request = in.Request()
	request.Kind, request.Node, request.Pods = a.Kind, a.Node, known
	if request.AffectsPods() && (known == nil || !request.OnlyEvicts()) {
		if request.Pods, err = a.Pods(ctx, api); err != nil {
			return request, err
		}
	}
	if err := a.Gate.Check(request); err != nil || in.Vet == nil {
		return request, err
	}
	return request, in.Vet(request.Pods)
}

// AwaitLimits gets a new ticket. An action that has changed nothing yet waits only as long as it may still start.
// The node must be read again afterwards.
func (a *Attempt) AwaitLimits(ctx context.Context, request gate.Request) error {
	return a.awaitLimits(ctx, request, func() {})
}

// awaitLimits calls letGo if it has to wait. Thousands may be waiting, so none keeps a whole node or its pods.
func (a *Attempt) awaitLimits(ctx context.Context, request gate.Request, letGo func()) (err error) {
	waited := false
	a.Ticket.Release()
	const tooLate = "the policy's limits did not let it start in time"
	expired := &halt.Error{State: sluicev1.State_STATE_EXPIRED, Reason: sluicev1.Reason_REASON_NO_ROOM, Message: tooLate}
	if !a.Resumed && !a.Changed && !a.startBy.IsZero() {
		var cancel func()
		ctx, cancel = context.WithDeadlineCause(ctx, a.startBy, expired)
		defer cancel()
	}
	a.Ticket, err = a.Gate.Enter(ctx, request, func(why string) {
		if letGo(); a.Node != nil {
			a.Node = model.TrimNode(a.Node)
		}
		waited, expired.Message = true, tooLate+": "+why
		a.Say(sluicev1.Reason_REASON_NO_ROOM, "waiting, because "+why)
	})
	if waited && err == nil {
		a.Say(sluicev1.Reason_REASON_UNSPECIFIED, "")
	}
	return err
}
