package handlers

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// intent is what a handler means to do to a.node. Both functions are called again after every wait.
type intent struct {
	// request describes the effects for the policy. The kind, node and pods are filled in.
	request func() gate.Request
	// vet, if set, is the handler's own reason not to go ahead with what the policy allows.
	vet func(pods []*plan.Pod) error
}

// admit comes before a handler's first write; only an attempt that finds that write done may go without.
// It checks the policy, waits for room under its limits, and gets the sender's leave to start. It returns
// the node's pods if the request affects them.
func (a *action) admit(ctx context.Context, in intent) ([]*plan.Pod, error) {
	for {
		pods, err := a.clear(ctx, in)
		if err != nil {
			return nil, err
		}
		if err := a.confirm(ctx); err != nil || a.spec.GetDryRun() {
			return pods, err
		}
		// The backend chooses how long a confirmation takes, so nothing from before it can be relied on.
		if err := a.find(ctx); err != nil {
			return nil, err
		}
		if request, err := a.check(ctx, in, pods); err != nil || a.ticket.Covers(request) {
			return request.Pods, err
		}
	}
}

// clear is the policy's part of admit.
func (a *action) clear(ctx context.Context, in intent) ([]*plan.Pod, error) {
	if a.resumed {
		// A cancel that came while no agent held the action is heard first: restoring needs no permission.
		if err := a.confirm(ctx); err != nil {
			return nil, err
		}
	}
	for {
		request, err := a.check(ctx, in, nil)
		switch {
		case err != nil:
			return nil, err
		case a.spec.GetDryRun():
			why, err := a.gate.Obstacle(ctx, a.api, request)
			if why != "" {
				a.warn("it would first wait, because %s", why)
			}
			return request.Pods, err
		case a.ticket.Covers(request):
			return request.Pods, nil
		}
		pods := request.Pods
		request.Pods = nil // Hundreds may be waiting.
		waited, err := a.enter(ctx, request)
		if err != nil || !waited {
			return pods, err
		}
		if a.node != nil {
			if err := a.find(ctx); err != nil {
				return nil, err
			}
		}
	}
}

// check lists the node's pods, unless some are known and the policy has nothing to say about any that are new.
func (a *action) check(ctx context.Context, in intent, known []*plan.Pod) (gate.Request, error) {
	request := in.request()
	request.Kind, request.Node = a.kind, a.node
	if a.pool != nil {
		request.PoolLimit = &a.pool.limit
	}
	if request.Pods = known; request.AffectsPods() && (known == nil || !request.OnlyEvicts()) {
		var err error
		if request.Pods, err = a.pods(ctx); err != nil {
			return request, err
		}
	}
	if err := a.gate.Check(request); err != nil || in.vet == nil {
		return request, err
	}
	return request, in.vet(request.Pods)
}

// enter waits at the gate. An action that has changed nothing yet waits only as long as it may still start.
func (a *action) enter(ctx context.Context, request gate.Request) (waited bool, err error) {
	a.ticket.Release()
	expired := &halt.Error{State: sluicev1.State_STATE_EXPIRED, Reason: sluicev1.Reason_REASON_NO_ROOM, Message: "no room came in time"}
	if untouched := !a.resumed && !a.wrote; untouched && a.pool == nil {
		var cancel func()
		ctx, cancel = context.WithDeadlineCause(ctx, a.began.Add(spec.DurationOr(a.lease.GetStartWithin(), spec.DefaultStartWithin)), expired)
		defer cancel()
	}
	a.ticket, err = a.gate.Enter(ctx, request, func(why string) {
		waited = true
		expired.Message = fmt.Sprintf("no room came in time: %s", why)
		a.say(sluicev1.Reason_REASON_NO_ROOM, "waiting, because "+why)
	})
	if waited && err == nil {
		a.say(sluicev1.Reason_REASON_UNSPECIFIED, "")
	}
	return waited, err
}
