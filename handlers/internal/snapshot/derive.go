package snapshot

import (
	"context"

	"github.com/sluice/sluice/handlers/internal/wake"
)

const detailsKey, workloadsKey, jobsKey = "details", "workloads", "jobs"

// derivation is a result that a snapshot's readers share. It is complete once done is set.
type derivation struct {
	working wake.Semaphore
	done    bool
	value   any
	err     error
}

func known[T any](value T) *derivation {
	return &derivation{working: wake.NewSemaphore(1), done: true, value: value}
}

// Derive does some work once for all of a snapshot's readers that ask under the same key, and keeps the
// result for as long as the snapshot. A failure is shared too, unless it is that the worker's context ended.
func Derive[T any](ctx context.Context, c *Cluster, key string, work func() (T, error)) (value T, err error) {
	c.mu.Lock()
	d := first(c.derived, key, func() *derivation { return &derivation{working: wake.NewSemaphore(1)} })
	c.mu.Unlock()
	if err := d.working.Acquire(ctx); err != nil {
		return value, err
	}
	defer d.working.Release()
	if !d.done {
		d.value, d.err = work()
		d.done = d.err == nil || ctx.Err() == nil
	}
	value, _ = d.value.(T)
	return value, d.err
}
