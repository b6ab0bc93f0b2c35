// Package clock has the sleep that a context can cut short, which the standard library lacks.
package clock

import (
	"context"
	"time"
)

// Sleep waits for d to pass or ctx to end. It returns why ctx has ended, or nil if it has not.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return context.Cause(ctx)
}
