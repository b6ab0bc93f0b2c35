package halt

import "context"

type leaseKey struct{}

// Cancelable returns a context that ends with the lease, or with the cause ErrCanceled once canceled is closed.
func Cancelable(lease context.Context, canceled <-chan struct{}) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.WithValue(lease, leaseKey{}, lease))
	go func() {
		select {
		case <-canceled:
			cancel(ErrCanceled)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Uncancelable returns the context of the lease behind one made by Cancelable. It is for restoring, and
// for writes: one that is abandoned halfway could land after the restore.
func Uncancelable(ctx context.Context) context.Context {
	if lease, ok := ctx.Value(leaseKey{}).(context.Context); ok {
		return lease
	}
	return ctx
}
