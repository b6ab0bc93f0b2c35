package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/transport"
)

// A retrier paces the attempts of one call.
type retrier struct {
	delays  backoff.BackOff
	onRetry func(error)
	failure error // the latest, to explain a context that ends
}

func (c *Client) newRetrier() *retrier {
	return &retrier{delays: transport.NewBackoff(), onRetry: c.OnRetry}
}

func (r *retrier) reset() {
	r.delays.Reset()
	r.failure = nil
}

// pause waits before the next attempt, or returns the error to give up with.
// The failure is nil if the attempt merely had nothing final to say.
func (r *retrier) pause(ctx context.Context, failure error) error {
	delay := r.delays.NextBackOff()
	if failure != nil && ctx.Err() == nil {
		asked, ok := retryAfter(failure)
		if !ok {
			return failure
		}
		delay, r.failure = max(delay, asked), failure
		if r.onRetry != nil {
			r.onRetry(failure)
		}
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		if r.failure != nil {
			return fmt.Errorf("%w; last failure: %w", ctx.Err(), r.failure)
		}
		return ctx.Err()
	}
}

// retryAfter reports whether a failure may be temporary, and how long the server asked the client to wait.
func retryAfter(err error) (time.Duration, bool) {
	failure := status.Convert(err)
	switch failure.Code() {
	// Proxies report a cut call as any of these.
	case codes.Unavailable, codes.DeadlineExceeded, codes.Aborted, codes.Unknown:
		return 0, true
	case codes.Canceled:
		// gRPC uses the same code for a connection that its owner has closed.
		return 0, !strings.Contains(failure.Message(), "client connection is closing")
	case codes.Internal:
		// And this one for a request that it cannot encode, such as text that is not UTF-8.
		return 0, !strings.Contains(failure.Message(), "error while marshaling")
	case codes.ResourceExhausted:
		// A rate limit says when to come back. A full queue does not, and the caller should hear of it.
		for _, detail := range failure.Details() {
			if info, ok := detail.(*errdetails.RetryInfo); ok {
				return info.GetRetryDelay().AsDuration(), true
			}
		}
		return 0, false
	default:
		return 0, false
	}
}
