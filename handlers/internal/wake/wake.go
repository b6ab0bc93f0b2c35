// Package wake is how the handlers' loops wait: for a signal, for a turn, for the earlier of two times, or for
// work in the background to end.
package wake

import (
	"context"
	"sync"
	"time"
)

// Signal is a wake-up call that never blocks and never queues. Receive from it to wait.
type Signal chan struct{}

// New returns a Signal that has not been raised.
func New() Signal { return make(Signal, 1) }

// Raise wakes the receiver, now or at its next receive.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Earliest returns the earlier of two times. It ignores a zero time.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Go runs work in the background. Stop ends work's context, and waits for it to return.
func Go(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// Semaphore lets a number of goroutines in at once, in order of arrival. Unlike a mutex, the wait can be given up.
type Semaphore chan struct{}

// NewSemaphore returns one with that many places.
func NewSemaphore(places int) Semaphore { return make(Semaphore, places) }

// Acquire waits for a place, or returns the cause of ctx's end.
func (s Semaphore) Acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Release frees the place.
func (s Semaphore) Release() { <-s }
