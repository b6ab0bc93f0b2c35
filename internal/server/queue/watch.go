package queue

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// rereadInterval covers a replica that dies between a commit and its notification.
	rereadInterval = 15 * time.Second
	changesPerRead = 100
)

// WatchAction sends an action's snapshots, from the current one to the final one.
//
// A watcher is only ever told to look, and reads the store at its own pace. So
// a slow one skips snapshots, and holds up nobody.
func (q *Queue) WatchAction(ctx context.Context, id string, send func(*sluicev1.Action) error) error {
	var sent int64
	return q.follow(ctx, topic{oneAction, id}, func() (bool, error) {
		action, err := q.Get(ctx, id)
		if err != nil || action.GetRevision() == sent {
			return false, err
		}
		sent = action.GetRevision()
		return spec.Final(action.GetStatus().GetState()), send(action)
	})
}

// WatchCluster sends, by rising revision, the actions that change after the
// given one. After 0, it starts with the unfinished actions.
func (q *Queue) WatchCluster(ctx context.Context, cluster string, after int64, send func(*sluicev1.Action) error) error {
	if after < 0 {
		return Refuse(Invalid, "after_revision: must not be negative")
	}
	filter := ChangeFilter{Cluster: cluster, After: after, Limit: changesPerRead}
	if after == 0 {
		revisions, err := q.store.Revisions(ctx, cluster)
		if err != nil {
			return err
		}
		filter.UnfinishedUpTo = revisions.Latest
		if err := q.sendChanges(ctx, &filter, send); err != nil {
			return err
		}
		filter.After, filter.UnfinishedUpTo = revisions.Latest, 0
	}
	return q.follow(ctx, topic{allActions, cluster}, func() (bool, error) {
		return false, q.sendChanges(ctx, &filter, send)
	})
}

// sendChanges sends all that matches, and moves the filter past it.
func (q *Queue) sendChanges(ctx context.Context, filter *ChangeFilter, send func(*sluicev1.Action) error) error {
	for more := true; more; {
		page, err := q.store.Changes(ctx, *filter)
		if err != nil {
			return err
		}
		// Checked after the read, so that a prune during it cannot hide a result.
		if err := q.checkHistory(ctx, *filter); err != nil {
			return err
		}
		for _, r := range page.Records {
			if err := send(r.Shown()); err != nil {
				return err
			}
			filter.After = r.Action.GetRevision()
		}
		more = page.More
	}
	return nil
}

func (q *Queue) checkHistory(ctx context.Context, filter ChangeFilter) error {
	revisions, err := q.store.Revisions(ctx, filter.Cluster)
	if err != nil {
		return err
	}
	if from := max(filter.After, filter.UnfinishedUpTo); from < revisions.Pruned || from > revisions.Latest {
		return Refuse(OutOfRange, "after_revision: %d is outside the history, %d to %d; list again, and watch from there",
			from, revisions.Pruned, revisions.Latest)
	}
	return nil
}

// follow calls look now, and again whenever the topic may have changed, until look is done.
func (q *Queue) follow(ctx context.Context, t topic, look func() (done bool, err error)) error {
	waiter, unsubscribe := q.waiters.subscribe(t)
	defer unsubscribe()
	ticker := time.NewTicker(rereadInterval)
	defer ticker.Stop()
	for {
		if done, err := look(); done || err != nil {
			return err
		}
		select {
		case <-waiter.notified:
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Refresh makes every watcher on every replica look again, as after a cluster's deletion.
func (q *Queue) Refresh() { q.announce(Change{}) }
