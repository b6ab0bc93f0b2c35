package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/server/queue"
)

// journaledAtOnce keeps the entries for a whole fleet from delaying other writes.
const journaledAtOnce = 50

// unjournaled is the revisions of one cluster that the journal lacks.
type unjournaled struct {
	cluster                string
	createdAt, after, upTo int64
}

func (s *Store) findUnjournaled(ctx context.Context, db reader, clusters []string) ([]unjournaled, error) {
	var args params
	// A cluster's revision starts at 1, which no action has.
	text := `
		SELECT name, created_at, coalesce(up_to_revision, 1), revision
		FROM clusters LEFT JOIN journal_heads ON cluster = name AND cluster_created_at = created_at
		WHERE revision > coalesce(up_to_revision, 1)` + s.within(&args, `name`, clusters)
	return all(ctx, db, func(r row) (u unjournaled, err error) {
		err = r.Scan(&u.cluster, &u.createdAt, &u.after, &u.upTo)
		return u, err
	}, text, args...)
}

// WriteJournal implements queue.Store. It takes no cluster's lock, and no lock at all if there is nothing to write.
func (s *Store) WriteJournal(ctx context.Context, clusters []string) error {
	found, err := s.findUnjournaled(ctx, s.engine, clusters)
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(found, journaledAtOnce) {
		names := make([]string, len(chunk))
		for i, u := range chunk {
			names[i] = u.cluster
		}
		if err := s.transact(ctx, func(ctx context.Context, db session) error { return s.addEntries(ctx, db, names) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) addEntries(ctx context.Context, db session, clusters []string) error {
	var latest int64
	if _, err := one(ctx, db, []any{&latest}, `SELECT latest FROM journal_bounds WHERE id = 1 `+s.dialect.lock); err != nil {
		return err
	}
	// Another replica may have written some of them before the lock was taken.
	found, err := s.findUnjournaled(ctx, db, clusters)
	if err != nil {
		return err
	}
	for _, u := range found {
		latest++
		if err := db.exec(ctx, `INSERT INTO journal VALUES ($1, $2, $3, $4, now_micros())`, latest, u.cluster, u.after, u.upTo); err != nil {
			return err
		}
		err := db.exec(ctx, `
			INSERT INTO journal_heads VALUES ($1, $2, $3)
			ON CONFLICT (cluster) DO UPDATE SET cluster_created_at = excluded.cluster_created_at, up_to_revision = excluded.up_to_revision`,
			u.cluster, u.createdAt, u.upTo)
		if err != nil {
			return err
		}
	}
	return db.exec(ctx, `UPDATE journal_bounds SET latest = $1 WHERE id = 1`, latest)
}

// JournalBounds implements queue.Store.
func (s *Store) JournalBounds(ctx context.Context) (bounds queue.Revisions, err error) {
	_, err = one(ctx, s.engine, []any{&bounds.Pruned, &bounds.Latest}, `SELECT pruned, latest FROM journal_bounds WHERE id = 1`)
	return bounds, err
}

// entriesOf returns a query of the span's entries. Each has what is left of its revisions, and its cluster's pruned_revision.
func (s *Store) entriesOf(args *params, span queue.JournalSpan) string {
	first, revision := args.add(span.From.Entry), args.add(span.From.Revision)
	// The subquery and the limit keep a planner from starting with clusters or with actions.
	return `SELECT * FROM (
		SELECT entry, cluster AS entry_cluster, up_to_revision,
			CASE WHEN entry = ` + first + ` AND after_revision < ` + revision + ` THEN ` + revision + ` ELSE after_revision END AS after_revision,
			(SELECT pruned_revision FROM clusters WHERE name = cluster` + s.inScope(args, span.Scope) + `) AS pruned_revision
		FROM journal WHERE entry BETWEEN ` + first + ` AND ` + args.add(span.LastEntry) + ` ORDER BY entry LIMIT 1000000
	) AS entries WHERE pruned_revision IS NOT NULL`
}

// JournalChanges implements queue.Store.
func (s *Store) JournalChanges(ctx context.Context, span queue.JournalSpan, limit int) (queue.Page, error) {
	var (
		args    params
		page    queue.Page
		entries []int64
	)
	text := recordColumns + waitingFor + `, entry FROM (` + s.entriesOf(&args, span) + `) AS entries CROSS JOIN actions
		WHERE cluster = entry_cluster AND revision > after_revision AND revision <= up_to_revision AND ` + visible +
		matchLabels(&args, `labels`, span.Labels) + ` ORDER BY entry, revision`
	err := fillPage(ctx, func(ctx context.Context, each func(row) error, text string, args ...any) error {
		return s.query(ctx, func(r row) error {
			entries = append(entries, 0)
			return each(rowWithEntry{r, &entries[len(entries)-1]})
		}, text, args...)
	}, &page, limit, text, args)
	for i, r := range page.Records {
		r.Entry = entries[i]
	}
	return page, err
}

// rowWithEntry scans one more column than it is asked to.
type rowWithEntry struct {
	row
	entry *int64
}

func (r rowWithEntry) Scan(into ...any) error { return r.row.Scan(append(into, r.entry)...) }

// JournalPruned implements queue.Store.
func (s *Store) JournalPruned(ctx context.Context, span queue.JournalSpan) (pruned bool, err error) {
	var args params
	text := `SELECT EXISTS (` + s.entriesOf(&args, span) + ` AND pruned_revision > after_revision) OR pruned >= $1 FROM journal_bounds WHERE id = 1`
	_, err = one(ctx, s.engine, []any{&pruned}, text, args...)
	return pruned, err
}

// PruneJournal implements queue.Store.
func (s *Store) PruneJournal(ctx context.Context, before time.Time) (int, error) {
	var count, last int64
	_, err := one(ctx, s.engine, []any{&count, &last}, `
		SELECT count(*), coalesce(max(entry), 0) FROM (SELECT entry, written_at FROM journal ORDER BY entry LIMIT $2) AS oldest WHERE written_at < $1`,
		before.UnixMicro(), prunedAtOnce)
	if err != nil || count == 0 {
		return 0, err
	}
	return int(count), s.transact(ctx, func(ctx context.Context, db session) error {
		if err := db.exec(ctx, `UPDATE journal_bounds SET pruned = $1 WHERE id = 1 AND pruned < $1`, last); err != nil {
			return err
		}
		return db.exec(ctx, `DELETE FROM journal WHERE entry <= $1`, last)
	})
}
