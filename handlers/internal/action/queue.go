package action

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// errQueued ends the run of a handler that has changed nothing and has to wait for the policy's limits.
// Handle waits, and then runs it again. Thousands may be waiting, and none then keeps a deep stack, a whole
// node or its pods.
var errQueued = errors.New("waiting for the policy's limits")

// AwaitLimits gets a new ticket for an action that has started. The node must be read again afterwards.
func (a *Attempt) AwaitLimits(ctx context.Context, request gate.Request) error {
	if waits, err := a.join(ctx, request); err != nil || !waits {
		return err
	}
	return a.awaitTicket(ctx, nil)
}

// join trades the attempt's ticket for a new one or, if the limits do not allow that now, for a place in the queue.
func (a *Attempt) join(ctx context.Context, request gate.Request) (waits bool, err error) {
	a.Ticket.Release()
	a.Ticket, a.waiter = nil, a.Gate.Join(ctx, request)
	if err := a.awaitNews(ctx, nil); err != nil || a.waiter == nil {
		return false, err
	}
	if a.Node != nil {
		a.Node = model.TrimNode(a.Node)
		a.Node.Labels = nil
	}
	if !a.started {
		a.Progress.Pods = nil
	}
	a.sayWhy()
	return true, nil
}

// awaitTicket waits in the queue, until ctx ends or canceled is closed at the latest.
func (a *Attempt) awaitTicket(ctx context.Context, canceled <-chan struct{}) error {
	for {
		if err := a.awaitNews(ctx, canceled); err != nil {
			return err
		}
		if a.waiter == nil {
			a.Say(sluicev1.Reason_REASON_UNSPECIFIED, "")
			return nil
		}
		a.sayWhy()
	}
}

// awaitNews waits for news from the queue, and clears a.waiter if the wait is over. An action that has changed
// nothing yet waits only as long as it may still start.
func (a *Attempt) awaitNews(ctx context.Context, canceled <-chan struct{}) (err error) {
	var expired <-chan time.Time
	if a.mayExpire() && len(a.waiter.News) == 0 {
		expired = time.After(time.Until(a.startBy))
	}
	select {
	case <-a.waiter.News:
		if a.Ticket, _, err = a.waiter.Result(); a.Ticket != nil || err != nil {
			a.waiter = nil
		}
		return err
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-canceled:
		err = halt.ErrCanceled
	case <-expired:
		err = a.tooLate()
	}
	a.waiter.GiveUp()
	a.waiter = nil
	return err
}

func (a *Attempt) sayWhy() {
	_, why, _ := a.waiter.Result()
	if why == "" {
		return
	}
	if a.mayExpire() && a.waiter.WaitsPast(a.startBy) {
		why += "; its ttl ends before then, so it will expire unless the policy changes"
	}
	a.Say(sluicev1.Reason_REASON_NO_ROOM, "waiting, because "+why)
}

func (a *Attempt) mayExpire() bool { return !a.Resumed && !a.Changed && !a.startBy.IsZero() }

func (a *Attempt) tooLate() error {
	message := "the policy's limits did not let it start in time"
	if _, why, _ := a.waiter.Result(); why != "" {
		message += ": " + why
	}
	return &halt.Error{State: sluicev1.State_STATE_EXPIRED, Reason: sluicev1.Reason_REASON_NO_ROOM, Message: message}
}
