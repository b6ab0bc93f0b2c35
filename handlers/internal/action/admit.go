package action

import (
	"context"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

// Intent is what a handler means to do to its node. The functions are called again after every wait.
type Intent struct {
	// Request describes the effects for the policy. The kind, node and pods are filled in.
	Request func() gate.Request
	// Vet, if set, is the handler's own reason not to go ahead with what the policy allows.
	Vet func(pods []*model.Pod) error
	// Deselected, if set, returns the DaemonSet pods that a change of labels would have deleted. It is called once
	// the policy has allowed the rest of the request.
	Deselected func() ([]*model.Pod, error)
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
		request, err := a.check(ctx, api, in, pods)
		if err != nil {
			return request.Pods, err
		}
		if admitted, err := a.admitted(ctx, api, request); admitted || err != nil {
			return request.Pods, err
		}
	}
}

// admitted reports whether the attempt's ticket is good for the request, with its hourly counts stored.
func (a *Attempt) admitted(ctx context.Context, api *kube.Client, request gate.Request) (bool, error) {
	if !a.Ticket.Covers(request) {
		return false, nil
	}
	return a.Ticket.Book(ctx, api)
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
			return request.Pods, a.predict(ctx, api, request)
		}
		if admitted, err := a.admitted(ctx, api, request); admitted || err != nil {
			return request.Pods, err
		}
		waits, err := a.join(ctx, request)
		if err != nil {
			return request.Pods, err
		}
		if !waits {
			// The counts are stored before the backend confirms, since that ends the actions that this one supersedes.
			if booked, err := a.Ticket.Book(ctx, api); booked || err != nil {
				return request.Pods, err
			}
			continue
		}
		if !a.started {
			return nil, errQueued
		}
		if err := a.awaitTicket(ctx, nil); err != nil {
			return nil, err
		}
		if a.Node != nil {
			if err := a.Find(ctx, api); err != nil {
				return nil, err
			}
		}
	}
}

// predict gives a dry run the verdict that the real action would get now.
func (a *Attempt) predict(ctx context.Context, api *kube.Client, request gate.Request) error {
	why, pass, err := a.Gate.Predict(ctx, api, request)
	if why != "" {
		a.Warn("it would first wait, because %s", why)
	}
	if pass {
		a.Warn("it would pass the policy's other rules as one of its deadlineDrainsPerHour")
	}
	return err
}

// check builds the request, and has the policy and the handler's Vet judge it. It lists the node's pods for that,
// unless some are known and the policy has nothing to say about any that are new.
func (a *Attempt) check(ctx context.Context, api *kube.Client, in Intent, known []*model.Pod) (request gate.Request, err error) {
	request = in.Request()
	request.Action, request.Kind, request.Node, request.Pods = a.ID, a.Kind, a.Node, known
	if request.AffectsPods() && (known == nil || !request.OnlyEvicts()) {
		if request.Pods, err = a.Pods(ctx, api); err != nil {
			return request, err
		}
	}
	if err = a.Gate.Check(request); err == nil && in.Deselected != nil {
		request.Deselected, err = in.Deselected()
	}
	if err != nil || in.Vet == nil {
		return request, err
	}
	return request, in.Vet(request.Pods)
}
