package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	sweepInterval = time.Second
	// rescanInterval covers work whose notification was lost.
	rescanInterval = 5 * time.Second
	pruneInterval  = time.Minute
	// dueAtOnce keeps a sweep's transactions short enough not to delay acks.
	dueAtOnce = 64
	// duePerPass bounds a sweep's memory.
	duePerPass = 50_000
)

// Run does the work that no request drives, until ctx ends. Every replica runs
// it: each step is a transaction that changes nothing the second time.
func (q *Queue) Run(ctx context.Context) {
	gaps, unsubscribe := q.waiters.subscribe(topic{subject: missed})
	defer unsubscribe()
	var group sync.WaitGroup
	group.Go(func() { q.store.Listen(ctx, q.waiters.notify) })
	group.Go(func() { q.repeat(ctx, "look for pending actions", rescanInterval, gaps.notified, q.rescan) })
	group.Go(func() { q.repeat(ctx, "end leases", q.sweepPeriod(), nil, q.sweep) })
	group.Go(func() { q.repeat(ctx, "prune actions", min(pruneInterval, q.options.Retention), nil, q.prune) })
	group.Go(func() { q.keepJournal(ctx) })
	group.Wait()
}

// repeat logs only the first of a run of failures, since an outage of the store fails every round.
func (q *Queue) repeat(ctx context.Context, job string, interval time.Duration, early <-chan struct{}, step func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ; {
		err := step(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			q.options.Log.WithError(err).Errorf("Cannot %s; still trying", job)
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-early:
		case <-ctx.Done():
			return
		}
	}
}

func (q *Queue) rescan(ctx context.Context) error {
	clusters, err := q.store.ClustersPending(ctx)
	for _, cluster := range clusters {
		q.waiters.notifyWork(cluster)
	}
	return err
}

func (q *Queue) sweepPeriod() time.Duration { return min(sweepInterval, q.options.LeaseDuration/4) }

// sweep lapses, expires and abandons what is due.
func (q *Queue) sweep(ctx context.Context) error {
	now, err := q.store.Now(ctx)
	if err != nil {
		return err
	}
	q.outages.markAlive()
	defer q.outages.forget(now)
	due, err := q.store.Due(ctx, now, duePerPass)
	// Clusters take turns, and an error in one must not delay the leases of the others.
	for len(due) > 0 {
		for cluster, ids := range due {
			count := min(len(ids), dueAtOnce)
			failure := q.sweepRecords(ctx, cluster, ids[:count], now)
			due[cluster] = ids[count:]
			if failure != nil || count == len(ids) {
				delete(due, cluster)
			}
			if err == nil && !Refused(failure, NotFound) {
				err = failure
			}
			if ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
		}
	}
	return err
}

func (q *Queue) sweepRecords(ctx context.Context, cluster string, ids []string, now time.Time) error {
	return q.edit(ctx, cluster, Selection{IDs: ids, Behind: true}, func(e *edit) error {
		for _, r := range e.Selected().Records {
			if q.leftToLastRenewer(r, now) {
				continue
			}
			if err := e.catchUp(r); err != nil {
				return err
			}
		}
		return nil
	})
}

// leftToLastRenewer gives the replica that last renewed a lease two sweeps to end it, since no other can count the lapse.
func (q *Queue) leftToLastRenewer(r *Record, now time.Time) bool {
	_, own := q.outages.lastRenewal(r)
	return !own && r.state() == sluicev1.State_STATE_RUNNING && now.Sub(r.Deadline) < 2*q.sweepPeriod()
}

func (q *Queue) prune(ctx context.Context) error {
	now, err := q.store.Now(ctx)
	for pruned := 1; err == nil && pruned > 0; {
		pruned, err = q.store.Prune(ctx, now.Add(-q.options.Retention))
	}
	for pruned := 1; err == nil && pruned > 0; {
		pruned, err = q.store.PruneJournal(ctx, now.Add(-min(q.options.Retention, maxJournalAge)))
	}
	return err
}
