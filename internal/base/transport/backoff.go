package transport

import (
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	firstRetry   = 100 * time.Millisecond
	slowestRetry = 5 * time.Second
	retryGrowth  = 1.6
)

// NewBackoff returns jittered delays that grow from about 100 ms to about 5 s.
// Unlike the library's default, it never gives up.
func NewBackoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(firstRetry),
		backoff.WithMultiplier(retryGrowth),
		backoff.WithMaxInterval(slowestRetry),
		backoff.WithMaxElapsedTime(0),
	)
}
