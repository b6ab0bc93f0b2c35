package workload

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
)

// Open is called instead of Await, for a wait on workloads that a drain has listed. It also finds out about those that
// are short of Ready pods, so that the first look is complete even if it is the only one.
func (t *Tracker) Open(ctx context.Context, api *kube.Client) error {
	if err := t.watch(ctx, api, t.awaited); err != nil {
		return err
	}
	short := t.Short(time.Now())
	if len(short) == 0 {
		return nil
	}
	t.followUnscheduled(ctx)
	group := newGroup()
	group.Go(func() error {
		t.openUnscheduled(ctx, api.WithoutRetries())
		return nil
	})
	for c := range short {
		group.Go(func() error {
			t.readState(ctx, c)
			return nil
		})
	}
	return group.Wait()
}

// Short returns, for Observe, the controllers that are short of Ready pods, as waited for since the given time.
func (t *Tracker) Short(since time.Time) map[model.Controller]time.Time {
	short := map[model.Controller]time.Time{}
	for _, w := range (plan.Workloads{Awaited: t.count()}).Unready() {
		short[plan.ControllerOf(w)] = since
	}
	return short
}

// Err says why the counts of Ready pods are not being kept current, or is nil.
func (t *Tracker) Err() (err error) {
	for _, cache := range t.watches {
		err = cmp.Or(err, cache.Err())
	}
	return err
}

// Forbidden is Err if that is a missing right, and otherwise nil.
func (t *Tracker) Forbidden() (err error) {
	for _, cache := range t.watches {
		err = cmp.Or(err, cache.Forbidden())
	}
	return err
}
