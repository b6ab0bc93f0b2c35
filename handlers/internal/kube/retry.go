package kube

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/internal/base/clock"
)

const defaultRetryTimeout = 2 * time.Minute

var errNoAnswer = errors.New("the API server did not answer in time")

// WithRetryTimeout returns a client whose calls give up on an outage after d.
func (c *Client) WithRetryTimeout(d time.Duration) *Client {
	other := *c
	other.retryTimeout = d
	return &other
}

// WithoutRetries returns a client whose reads are sent once, for what an action can do without.
func (c *Client) WithoutRetries() *Client {
	other := *c
	other.noRetries = true
	return &other
}

func newBackoff() *backoff.ExponentialBackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(20*time.Millisecond),
		backoff.WithMultiplier(2),
		backoff.WithMaxInterval(2*time.Second),
		backoff.WithMaxElapsedTime(0),
	)
}

// Retry repeats work, which reads afresh what it writes, for as long as it returns a transient Error and
// the client's retry timeout has not run out. It interrupts no try that is under way, and takes a webhook's
// refusal as final.
func (c *Client) Retry(ctx context.Context, work func() error) error {
	giveUp, cancel := context.WithTimeout(ctx, c.retryTimeout)
	defer cancel()
	return retry(ctx, giveUp, func() error {
		err := work()
		if refusal, ok := errors.AsType[*Error](err); ok && refusal.Kind == model.WebhookRefused {
			refusal.Transient = false
		}
		return err
	})
}

// call is Retry for one request, which it also cuts off at the retry timeout. The request may start that
// time anew by calling progressed, so that a long list is not taken for an outage.
func (c *Client) call(ctx context.Context, request func(ctx context.Context, progressed func()) error) error {
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(c.retryTimeout, cancel)
	defer timer.Stop()
	if c.noRetries {
		return request(bounded, func() { timer.Reset(c.retryTimeout) })
	}
	var answered error
	return retry(ctx, bounded, func() error {
		err := request(bounded, func() { timer.Reset(c.retryTimeout) })
		if cutOff, ok := errors.AsType[*Error](err); ok && bounded.Err() != nil {
			return cmp.Or(answered, classify(cutOff.Right, errNoAnswer))
		}
		answered = err
		return err
	})
}

func retry(ctx, giveUp context.Context, work func() error) error {
	var denial Denial
	for pause := newBackoff(); ; {
		err := work()
		failure, ok := errors.AsType[*Error](err)
		switch {
		case !ok || failure.Retried:
			return err
		case failure.Transient && !denial.Lasts(err) && clock.Sleep(giveUp, pause.NextBackOff()) == nil:
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			final := *failure
			final.Retried = true
			return &final
		}
	}
}
