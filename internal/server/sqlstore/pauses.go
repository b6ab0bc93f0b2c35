package sqlstore

import (
	"cmp"
	"context"
	"database/sql"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// pausedBy needs a cluster's name after it. It gives queue.Tx.PausedBy, or no row if the cluster has no entry
	// of its own. The fleet's pause, whose name is '', then decides.
	pausedBy    = `SELECT CASE WHEN NOT paused THEN '' WHEN reason = '' THEN created_by ELSE created_by || ': ' || reason END FROM pauses WHERE pauses.cluster = `
	noNewChange = `started_at IS NOT NULL OR kind = 'uncordon' OR priority = 1`
	// unpausable repeats the condition of the index actions_passing_pause.
	unpausable = `state + 0 = 1 AND (` + noNewChange + `)`
	// notHeld leaves out the pending actions that a pause of the cluster $1 holds.
	notHeld = ` AND (state + 0 = 2 OR priority = 2 OR ` + noNewChange + ` OR coalesce((` + pausedBy + `$1), (` + pausedBy + `''), '') = '')`
	// turnsAtOnce is enough to fill the commits that clusters share.
	turnsAtOnce  = 2 * commitRecords
	pauseColumns = `cluster, created_by, created_at, reason`
	// setPause leaves a pause that is in force as it is.
	setPause = `
		ON CONFLICT (cluster) DO UPDATE SET paused = TRUE, created_by = excluded.created_by, created_at = excluded.created_at, reason = excluded.reason
		WHERE NOT pauses.paused`
)

// Pause pauses those of the clusters that exist or, given none, the whole fleet. Once it has returned, no new change starts in them.
func (s *Store) Pause(ctx context.Context, clusters []string, by, reason string) error {
	if err := s.writePause(ctx, clusters, by, reason); err != nil {
		return err
	}
	// A transaction that began before the pause may still start an action. It holds its cluster's lock, so an
	// empty update of each busy cluster waits for it.
	var args params
	text := `SELECT name FROM clusters WHERE unfinished > 0` + s.within(&args, `name`, clusters)
	busy, err := all(ctx, s.engine, scanText, text, args...)
	var group errgroup.Group
	group.SetLimit(turnsAtOnce)
	for _, cluster := range busy {
		group.Go(func() error {
			if err := s.Update(ctx, cluster, queue.Selection{Urgent: true}, func(queue.Tx) error { return nil }); !queue.Refused(err, queue.NotFound) {
				return err
			}
			return nil
		})
	}
	return cmp.Or(err, group.Wait())
}

func (s *Store) writePause(ctx context.Context, clusters []string, by, reason string) error {
	return s.changePauses(ctx, func(ctx context.Context, db session) error {
		args := params{by, reason}
		if len(clusters) > 0 {
			text := `INSERT INTO pauses SELECT name, TRUE, $1, now_micros(), $2 FROM clusters WHERE name IN ` + s.set(&args, clusters) + setPause
			return db.exec(ctx, text, args...)
		}
		if err := db.exec(ctx, `INSERT INTO pauses VALUES ('', TRUE, $1, now_micros(), $2)`+setPause, args...); err != nil {
			return err
		}
		return db.exec(ctx, `DELETE FROM pauses WHERE NOT paused`)
	})
}

// Resume ends the pauses of the clusters or, given none, all pauses. While the whole fleet is paused,
// it exempts the clusters from that if mayExempt, and otherwise refuses.
func (s *Store) Resume(ctx context.Context, clusters []string, by string, mayExempt bool) error {
	return s.changePauses(ctx, func(ctx context.Context, db session) error {
		if len(clusters) == 0 {
			return db.exec(ctx, `DELETE FROM pauses`)
		}
		var fleetPausedBy string
		if _, err := one(ctx, db, []any{&fleetPausedBy}, pausedBy+`''`); err != nil {
			return err
		}
		var args params
		switch named := s.set(&args, clusters); {
		case fleetPausedBy == "":
			return db.exec(ctx, `DELETE FROM pauses WHERE cluster IN `+named, args...)
		case mayExempt:
			text := `INSERT INTO pauses SELECT name, FALSE, ` + args.add(by) + `, now_micros(), '' FROM clusters WHERE name IN ` + named +
				` ON CONFLICT (cluster) DO UPDATE SET paused = FALSE`
			return db.exec(ctx, text, args...)
		default:
			return queue.Refuse(queue.Conflict, "only a token for all clusters can resume one now, because the whole fleet was paused by %s", fleetPausedBy)
		}
	})
}

// changePauses runs one change at a time. Two that locked the same rows in different orders could deadlock.
func (s *Store) changePauses(ctx context.Context, change func(context.Context, session) error) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		if s.dialect.lockPauses != "" {
			if err := db.exec(ctx, s.dialect.lockPauses); err != nil {
				return err
			}
		}
		return change(ctx, db)
	})
}

// Pauses returns the fleet's pause, if there is one, and then those of the clusters (given none: of all), by name.
func (s *Store) Pauses(ctx context.Context, clusters []string, limit int) ([]*sluicev1.Pause, error) {
	args := params{limit}
	if len(clusters) > 0 {
		clusters = append([]string{""}, clusters...)
	}
	where := `paused` + s.within(&args, `cluster`, clusters)
	return all(ctx, s.engine, func(r row) (*sluicev1.Pause, error) {
		var created sql.NullInt64
		p := &sluicev1.Pause{}
		err := r.Scan(&p.Cluster, &p.CreatedBy, &created, &p.Reason)
		p.CreateTime = stamp(created)
		return p, err
	}, `SELECT `+pauseColumns+` FROM pauses WHERE `+where+` ORDER BY cluster LIMIT $1`, args...)
}

// Exempt returns those of the clusters (given none: of all) that have been resumed during the fleet's pause, by name.
func (s *Store) Exempt(ctx context.Context, clusters []string, limit int) ([]string, error) {
	args := params{limit}
	where := `NOT paused` + s.within(&args, `cluster`, clusters)
	return all(ctx, s.engine, scanText, `SELECT cluster FROM pauses WHERE `+where+` ORDER BY cluster LIMIT $1`, args...)
}

// PausedBy implements driver.Store.
func (s *Store) PausedBy(ctx context.Context, clusters []string) (map[string]string, error) {
	found := map[string]string{}
	return found, s.readPauses(ctx, s.query, clusters, func(cluster, by string) { found[cluster] = by })
}

// readPauses calls each at least for the clusters that are paused.
func (s *Store) readPauses(ctx context.Context, read reading, clusters []string, each func(cluster, by string)) error {
	var args params
	text := `SELECT value, coalesce((` + pausedBy + `value), (` + pausedBy + `''), '') FROM ` + s.set(&args, clusters) + ` AS named
		WHERE EXISTS (SELECT 1 FROM pauses)`
	return read(ctx, func(r row) error {
		var cluster, by string
		if err := r.Scan(&cluster, &by); err != nil {
			return err
		}
		each(cluster, by)
		return nil
	}, text, args...)
}

// PassingPause lets an uncordon pass only what cannot be running or be delivered beside it. Suspects are delivered even when blocked.
func (tx *queueTx) PassingPause(limit int) (queue.Page, error) {
	var p queue.Page
	readLate := func(_ context.Context, each func(row) error, text string, args ...any) error {
		return tx.readLate(each, text, args...)
	}
	err := fillPage(context.Background(), readLate, &p, limit, selectRecords+`
		WHERE cluster || '!' = $1 AND `+unpausable+` AND lapses + 0 < 2 AND (NOT blocked OR supersedes OR kind = 'uncordon' AND NOT EXISTS (
			SELECT 1 FROM actions AS line WHERE cluster || '/' || node = actions.cluster || '/' || actions.node AND state <= 2 AND position < actions.position
				AND (state + 0 = 2 OR started_at IS NOT NULL OR lapses + 0 >= 2 OR kind = 'uncordon')))
		ORDER BY position`, params{tx.cluster + "!"})
	return p, err
}

// GoFirst blocks the head of the line in the uncordon's place. The trigger leave_line undoes that.
func (tx *queueTx) GoFirst(r *queue.Record) {
	tx.writes = append(tx.writes, statement{`UPDATE actions SET blocked = (id <> $2) WHERE cluster || '/' || node = $1 AND state <= 2 AND blocked = (id = $2)`,
		params{tx.cluster + "/" + line(r.Action), r.Action.GetId()}})
}
