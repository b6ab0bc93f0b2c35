package queue

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/base/clock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Revisions are in commit order only within a cluster, because one counter for all would put every commit behind
// one lock. The journal gives the fleet an order afterwards: each entry says that a cluster has got from one
// revision to another. It is written from what has been committed, by any replica, so it has no gaps.
const (
	// journalGap lets a busy fleet's changes share entries and commits.
	journalGap     = 50 * time.Millisecond
	entriesPerRead = 500
	// maxJournalAge is how long a watch of the fleet can be resumed, unless actions are kept for less.
	maxJournalAge = 7 * 24 * time.Hour
)

// Bookmark is a place in the journal: after all earlier entries, and after this revision in this one.
type Bookmark struct{ Entry, Revision int64 }

// Bookmark returns a place from which a watch misses nothing that happens from now on.
func (q *Queue) Bookmark(ctx context.Context) (Bookmark, error) {
	bounds, err := q.store.JournalBounds(ctx)
	return Bookmark{Entry: bounds.Latest + 1}, err
}

// WatchFleet sends the actions in a scope that change after a bookmark, each with the bookmark that follows it.
// From the zero Bookmark it first sends the unfinished actions, with that same zero Bookmark. Once
// it has caught up, and then whenever it has been quiet for a while, it sends a bookmark with no action.
func (q *Queue) WatchFleet(ctx context.Context, scope Scope, from Bookmark, send func(*sluicev1.Action, Bookmark) error) error {
	// While nobody watches, the journal is only written now and then. Subscribing first leaves no change between the two.
	waiter, unsubscribe := q.waiters.subscribe(topic{subject: journaled})
	defer unsubscribe()
	if err := q.store.WriteJournal(ctx, nil); err != nil {
		return err
	}
	w := &fleetWatch{store: q.store, scope: scope, at: from, send: send}
	if from == (Bookmark{}) {
		if err := q.startFleetWatch(ctx, w); err != nil {
			return err
		}
	}
	quiet := time.NewTicker(rereadInterval)
	defer quiet.Stop()
	for bookmarkDue := true; ; {
		sent, err := w.catchUp(ctx)
		if err == nil && bookmarkDue {
			err = send(nil, w.at)
		}
		if err != nil {
			return err
		}
		if sent {
			quiet.Reset(rereadInterval)
		}
		select {
		case <-waiter.notified:
			bookmarkDue = false
		case <-quiet.C:
			bookmarkDue = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (q *Queue) startFleetWatch(ctx context.Context, w *fleetWatch) (err error) {
	if w.at, err = q.Bookmark(ctx); err != nil {
		return err
	}
	return q.eachPage(ctx, Filter{Scope: w.scope, States: unfinished, Limit: changesPerRead}, func(records []*Record) error {
		for _, r := range records {
			if err := w.send(r.Shown(), Bookmark{}); err != nil {
				return err
			}
		}
		return nil
	})
}

type fleetWatch struct {
	store Store
	scope Scope
	at    Bookmark
	send  func(*sluicev1.Action, Bookmark) error
}

// catchUp sends what the journal has, and reports whether that was anything.
func (w *fleetWatch) catchUp(ctx context.Context) (sent bool, _ error) {
	bounds, err := w.store.JournalBounds(ctx)
	if err != nil {
		return false, err
	}
	if w.at.Entry > bounds.Latest+1 { // The database has lost commits, or it is another one.
		return false, errHistoryGone()
	}
	for w.at.Entry <= bounds.Latest {
		span := JournalSpan{Scope: w.scope, From: w.at, LastEntry: min(w.at.Entry+entriesPerRead-1, bounds.Latest)}
		page, err := w.read(ctx, span)
		if err != nil {
			return sent, err
		}
		for _, r := range page.Records {
			w.at, sent = Bookmark{r.Entry, r.Action.GetRevision()}, true
			if err := w.send(r.Shown(), w.at); err != nil {
				return sent, err
			}
		}
		if !page.More {
			w.at = Bookmark{Entry: span.LastEntry + 1}
		}
	}
	return sent, nil
}

func (w *fleetWatch) read(ctx context.Context, span JournalSpan) (Page, error) {
	page, err := w.store.JournalChanges(ctx, span, changesPerRead)
	if err != nil {
		return Page{}, err
	}
	// Checked after the read, so that a prune during it cannot hide a result.
	pruned, err := w.store.JournalPruned(ctx, span)
	if err == nil && pruned {
		err = errHistoryGone()
	}
	return page, err
}

func errHistoryGone() error {
	return Refuse(OutOfRange, "resume_token: is outside the history; list again, and watch from there")
}

// keepJournal writes the changes that this replica hears of, while it has watchers of the fleet. Now
// and then it looks at every cluster, for the changes that were never announced or had no watcher.
func (q *Queue) keepJournal(ctx context.Context) {
	waiter, unsubscribe := q.waiters.subscribe(topic{subject: unjournaled})
	defer unsubscribe()
	var lookedAtAll time.Time
	q.repeat(ctx, "write the journal", rereadInterval/3, waiter.notified, func(ctx context.Context) error {
		clusters, missedSome := q.waiters.takeUnjournaled()
		switch {
		case missedSome || time.Since(lookedAtAll) >= rereadInterval:
			clusters, lookedAtAll = nil, time.Now()
		case len(clusters) == 0:
			return nil
		}
		err := q.store.WriteJournal(ctx, clusters)
		if err != nil {
			lookedAtAll = time.Time{}
		}
		// Watchers are told even if nothing was written, since another replica may have written those entries first.
		q.waiters.notifyJournaled()
		_ = clock.Sleep(ctx, journalGap)
		return err
	})
}
