package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/server/queue"
)

const (
	// turnTimeout turns a database that has gone silent into an error for the updates that wait to begin.
	turnTimeout = 30 * time.Second
	// lockRetry is how soon a locked cluster is tried again, if no connection can be spared to wait for it.
	lockRetry = 20 * time.Millisecond
)

var errNoTurn = errors.New("earlier writes to the database did not finish in time")

// An update is one call of Update.
type update struct {
	selection queue.Selection
	fn        func(queue.Tx) error
	set       func(*params, []string) string
	// abandoned returns why the caller no longer waits, if so.
	abandoned func() error

	tx   queueTx
	err  error
	done chan error
}

// Update implements queue.Store. Updates that arrive together share a transaction, and so its round trips and its commit.
func (s *Store) Update(ctx context.Context, cluster string, selection queue.Selection, fn func(queue.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	u := &update{selection: selection, fn: fn, set: s.set, done: make(chan error, 1), abandoned: func() error {
		if waiting.Err() == nil {
			return nil
		}
		return cmp.Or(ctx.Err(), errNoTurn)
	}}
	s.scheduler.add(cluster, u)
	select {
	case err := <-u.done:
		return repanic(err)
	case <-waiting.Done():
		if s.scheduler.withdraw(cluster, u) {
			return u.abandoned()
		}
		return repanic(<-u.done)
	}
}

// commit does not wait for a cluster that another replica has locked, since all the others would wait with it.
func (s *Store) commit(shares []*share) {
	ctx := context.Background()
	for _, sh := range s.commitShares(ctx, shares, s.dialect.tryLock) {
		go s.commitAlone(ctx, sh)
	}
}

// commitAlone waits for a cluster's lock. Only a few do so at once: a frozen replica
// may hold many locks, and waiting for each would use up the connections.
func (s *Store) commitAlone(ctx context.Context, sh *share) {
	if !s.lockWaits.TryAcquire(1) {
		time.Sleep(lockRetry)
		s.scheduler.release(sh.cluster, sh.updates...)
		return
	}
	defer s.lockWaits.Release(1)
	if missing := s.commitShares(ctx, []*share{sh}, s.dialect.lock); len(missing) > 0 {
		s.answer(sh, queue.NoCluster(sh.cluster))
	}
}

// commitShares answers the updates of the clusters that it could lock, and returns the other shares.
func (s *Store) commitShares(ctx context.Context, shares []*share, lockClause string) (unlocked []*share) {
	rows := make([]clusterRow, len(shares))
	err := catchPanic(func() error {
		return s.transact(ctx, func(ctx context.Context, db session) error {
			byName := make(map[string]*clusterRow, len(shares))
			for i, sh := range shares {
				rows[i].cluster, byName[sh.cluster] = sh.cluster, &rows[i]
				if err := rows[i].lock(ctx, db, lockClause); err != nil {
					return err
				}
			}
			// After the locks, so that Pause can wait for every transaction that has not seen it.
			err := s.readPauses(ctx, db.gather, slices.Collect(maps.Keys(byName)), func(cluster, by string) { byName[cluster].pausedBy = by })
			if err != nil {
				return err
			}
			return applyShares(ctx, db, shares, rows)
		})
	})
	for i, sh := range shares {
		if err == nil && !rows[i].locked {
			unlocked = append(unlocked, sh)
		} else {
			s.answer(sh, err)
		}
	}
	return unlocked
}

func (s *Store) answer(sh *share, commitErr error) {
	s.scheduler.release(sh.cluster)
	for _, u := range sh.updates {
		// The commit's error comes first: a refusal may rest on a neighbour's lost write.
		u.done <- cmp.Or(commitErr, u.err)
	}
}

// applyShares works in rounds, each with the next update of every cluster. A round takes one
// round trip, which carries its reads behind the writes of the round before, or behind the locks.
func applyShares(ctx context.Context, db session, shares []*share, rows []clusterRow) error {
	var stored []clusterRow
	for round := 0; ; round++ {
		active, err := readRound(ctx, db, shares, rows, round)
		if err != nil {
			return err
		}
		if len(active) == 0 {
			break
		}
		if round == 0 {
			stored = slices.Clone(rows)
		}
		for _, i := range active {
			if err := shares[i].updates[round].apply(ctx, db, &rows[i]); err != nil {
				return err
			}
		}
	}
	for i := range rows {
		if rows[i] == stored[i] {
			continue
		}
		if err := rows[i].write(ctx, db); err != nil {
			return err
		}
	}
	return nil
}

// readRound returns the indexes of the shares that have an update in this round.
func readRound(ctx context.Context, db session, shares []*share, rows []clusterRow, round int) (active []int, err error) {
	for i, sh := range shares {
		// Whether a lock was taken is known only after the first round.
		if round < len(sh.updates) && (round == 0 || rows[i].locked) {
			active = append(active, i)
			if err := sh.updates[round].read(ctx, db, sh.cluster); err != nil {
				return nil, err
			}
		}
	}
	if len(active) == 0 {
		return nil, nil // The last writes go with the commit.
	}
	return active, db.flush(ctx)
}

func (u *update) read(ctx context.Context, db session, cluster string) error {
	u.tx, u.err = queueTx{}, nil // It may have been read before, without the lock.
	return u.tx.read(ctx, func(ctx context.Context, each func(row) error, text string, args ...any) error {
		return db.gather(ctx, keepError(each, &u.err), text, args...)
	}, cluster, u.selection)
}

// keepError keeps the error for a record that cannot be decoded to one update, so that it does not fail the others.
func keepError(each func(row) error, own *error) func(row) error {
	return func(r row) error {
		err := each(r)
		if err != nil && !errors.Is(err, errEnough) {
			*own, err = err, errEnough
		}
		return err
	}
}

// apply returns only the database's errors. The update's own goes to u.err, and leaves nothing written.
func (u *update) apply(ctx context.Context, db session, cluster *clusterRow) error {
	if !cluster.locked {
		return nil
	}
	u.tx.clusterRow, u.tx.set = *cluster, u.set
	// A late read carries the writes of other updates, so its failure has to fail the whole commit.
	var readErr error
	u.tx.readLate = func(each func(row) error, text string, args ...any) (decodeErr error) {
		readErr = cmp.Or(readErr, db.query(ctx, keepError(each, &decodeErr), text, args...))
		return cmp.Or(readErr, decodeErr)
	}
	u.err = cmp.Or(u.err, u.abandoned())
	if u.err == nil {
		u.err = catchPanic(func() error { return cmp.Or(u.fn(&u.tx), u.tx.close()) })
	}
	if u.err == nil {
		*cluster = u.tx.clusterRow
		for _, w := range u.tx.writes {
			if err := db.exec(ctx, w.text, w.args...); err != nil {
				return err
			}
		}
	}
	return readErr
}

// A panicError carries a panic from the goroutine that commits to the caller that it belongs to.
type panicError struct{ text string }

func (p panicError) Error() string { return p.text }

func catchPanic(fn func() error) (err error) {
	defer func() {
		if problem := recover(); problem != nil {
			err = panicError{fmt.Sprintf("%v\n%s", problem, debug.Stack())}
		}
	}()
	return fn()
}

func repanic(err error) error {
	if panicked, ok := errors.AsType[panicError](err); ok {
		panic(panicked)
	}
	return err
}
