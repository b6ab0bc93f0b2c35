package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// These repeat the conditions of the indexes actions_claimable, actions_suspect, actions_read_only and
// actions_superseding, where 2 is queue.SuspectLapses.
const (
	claimable   = `state = 1 AND NOT blocked AND lapses < 2`
	suspect     = `state <= 2 AND lapses >= 2`
	readOnly    = `state = 1 AND priority > 0 AND lapses < 2`
	superseding = `state = 1 AND supersedes AND lapses < 2`
)

// endTogetherFrom keeps the join in EndUndelivered for long lines. If it ran often, PostgreSQL
// could keep a plan that it made while the table was small, and later read the whole history.
const endTogetherFrom = 200

// clusterRow is a cluster's row, read under its lock. That one lock orders the cluster's
// revisions, and makes each rule of the queue a plain read followed by a write.
type clusterRow struct {
	cluster string
	// locked is false if the cluster does not exist, or if its lock was taken and not waited for.
	locked     bool
	now        time.Time
	nowReadAt  time.Time
	revision   int64
	unfinished int
	heldBackAt sql.NullInt64
	pausedBy   string
}

// lock fills the row in, by the session's next flush. What the caller reads next has to
// be a statement of its own, so that it sees what the lock's last holder wrote.
func (c *clusterRow) lock(ctx context.Context, db session, clause string) error {
	// The subquery has the clock read after the wait for the lock.
	return db.gather(ctx, func(r row) error {
		var now int64
		err := r.Scan(&c.revision, &c.unfinished, &c.heldBackAt, &now)
		c.locked, c.now, c.nowReadAt = true, time.UnixMicro(now), time.Now()
		return err
	}, `
		SELECT revision, unfinished, held_back_at, now_micros()
		FROM (SELECT revision, unfinished, held_back_at FROM clusters WHERE name = $1 `+clause+`) AS locked`, c.cluster)
}

func (c *clusterRow) write(ctx context.Context, db session) error {
	return db.exec(ctx, `UPDATE clusters SET revision = $2, unfinished = $3, held_back_at = $4 WHERE name = $1`,
		c.cluster, c.revision, c.unfinished, c.heldBackAt)
}

// clusterTx is a transaction of its own on one cluster, for work other than the queue's.
type clusterTx struct {
	clusterRow
	session session
}

func (s *Store) withCluster(ctx context.Context, cluster string, fn func(context.Context, *clusterTx) error) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		tx, err := s.lockCluster(ctx, db, cluster)
		if err != nil {
			return err
		}
		return fn(ctx, tx)
	})
}

func (s *Store) lockCluster(ctx context.Context, db session, cluster string) (*clusterTx, error) {
	tx := &clusterTx{clusterRow{cluster: cluster}, db}
	if err := cmp.Or(tx.lock(ctx, db, s.dialect.lock), db.flush(ctx)); err != nil {
		return nil, err
	}
	if !tx.locked {
		return nil, queue.NoCluster(cluster)
	}
	return tx, nil
}

// queueTx implements queue.Tx. It only collects its writes, so that one which
// is given up leaves nothing behind in the commit that it shares with others.
type queueTx struct {
	clusterRow
	selected, suspects, queries, superseding queue.Page
	// set is Store.set.
	set func(*params, []string) string
	// readLate runs a query that the selection could not foresee.
	readLate func(each func(row) error, text string, args ...any) error
	// inserted is written last, as it is by then, so that creating and leasing an action is one statement.
	inserted *queue.Record
	writes   []statement
}

type statement struct {
	text string
	args []any
}

func (tx *queueTx) read(ctx context.Context, gather reading, cluster string, selection queue.Selection) error {
	switch {
	case selection.Claimable:
		const inCluster = selectRecords + `WHERE cluster || '' = $1 AND `
		selected := claimable + ` AND ` + visible
		if selection.ReadOnly {
			selected = readOnly + ` AND priority = 1`
		}
		if !selection.ReadOnly || selection.AlsoSuperseding {
			if err := fillPage(ctx, gather, &tx.superseding, selection.Limit, inCluster+superseding+notHeld+` ORDER BY position`, params{cluster}); err != nil {
				return err
			}
		}
		return cmp.Or(
			fillPage(ctx, gather, &tx.queries, selection.Limit, inCluster+readOnly+` AND priority = 2 ORDER BY position`, params{cluster}),
			fillPage(ctx, gather, &tx.selected, selection.Limit, inCluster+selected+` ORDER BY position`, params{cluster}),
			fillPage(ctx, gather, &tx.suspects, queue.SuspectsAtOnce,
				inCluster+suspect+notHeld+` ORDER BY state DESC, lapses DESC, position`, params{cluster}))
	case selection.RequestID != "":
		return gather(ctx, appendTo(&tx.selected), selectRecords+`WHERE cluster = $1 AND request_id = $2 AND request_id <> ''`, cluster, selection.RequestID)
	}
	query := selectRecords
	if selection.Behind {
		query = selectBehind
	}
	for _, id := range selection.IDs {
		if err := gather(ctx, appendTo(&tx.selected), query+`WHERE id = $1 AND cluster || '' = $2`, id, cluster); err != nil {
			return err
		}
	}
	return nil
}

func (tx *queueTx) Now() time.Time            { return tx.now }
func (tx *queueTx) NowReadAt() time.Time      { return tx.nowReadAt }
func (tx *queueTx) Unfinished() int           { return tx.unfinished }
func (tx *queueTx) Selected() queue.Page      { return tx.selected }
func (tx *queueTx) Queries() queue.Page       { return tx.queries }
func (tx *queueTx) Superseding() queue.Page   { return tx.superseding }
func (tx *queueTx) Suspects() []*queue.Record { return tx.suspects.Records }
func (tx *queueTx) PausedBy() string          { return tx.pausedBy }
func (tx *queueTx) HeldBackAt() time.Time     { return time.UnixMicro(tx.heldBackAt.Int64) }
func (tx *queueTx) SetHeldBackAt(t time.Time) { tx.heldBackAt = micros(t) }

func (tx *queueTx) Earlier(lockKey string, position int64) ([]*queue.Record, error) {
	var p queue.Page
	err := tx.readLate(appendTo(&p), selectRecords+`WHERE cluster || '/' || node = $1 AND state <= 2 AND position < $2 ORDER BY position`,
		tx.cluster+"/"+lockKey, position)
	return p.Records, err
}

func (tx *queueTx) Insert(r *queue.Record) {
	tx.revision++
	tx.unfinished++
	r.Position, r.Action.Revision, tx.inserted = tx.revision, tx.revision, r
}

func (tx *queueTx) Save(r *queue.Record) error {
	tx.revision++
	r.Action.Revision = tx.revision
	if spec.Final(r.Action.GetStatus().GetState()) {
		tx.unfinished--
	}
	if r == tx.inserted {
		return nil
	}
	args, err := changingColumns(r)
	tx.writes = append(tx.writes, statement{`
		UPDATE actions SET revision = $2, state = $3, safe_to_power_off = $4, cancel_requested = $5, attempts = $6, lapses = $7, lasted = $8,
			lease_token = $9, sequence = $10, deadline = $11, due_at = $12, started_at = $13, finished_at = $14, status = $15, work_done = $16,
			timeline = $17, waiting_since = $18, stuck_at = $19
		WHERE id = $1`, args})
	tx.listUnderNodes(r)
	return err
}

func (tx *queueTx) EndUndelivered(records []*queue.Record) error {
	if len(records) < endTogetherFrom {
		for _, r := range records {
			if err := tx.Save(r); err != nil {
				return err
			}
		}
		return nil
	}
	final := records[0].Action
	status, err := proto.Marshal(final.GetStatus())
	args, ids := params{tx.revision, int32(final.GetStatus().GetState()), stampMicros(final.GetFinishTime()), status}, make([]string, len(records))
	for i, r := range records {
		tx.revision++
		tx.unfinished--
		r.Action.Revision, ids[i] = tx.revision, r.Action.GetId()
	}
	text := `
		UPDATE actions SET revision = $1 + ended.place, state = $2, due_at = NULL, finished_at = $3, status = $4
		FROM (SELECT value, row_number() OVER () AS place FROM ` + tx.set(&args, ids) + ` AS ids) AS ended WHERE id = ended.value`
	tx.writes = append(tx.writes, statement{text, args})
	return err
}

func (tx *queueTx) Delete(r *queue.Record) {
	if !spec.Final(r.Action.GetStatus().GetState()) {
		tx.unfinished--
	}
	tx.writes = append(tx.writes, statement{`DELETE FROM actions WHERE id = $1`, params{r.Action.GetId()}})
}

func (tx *queueTx) Renew(r *queue.Record) {
	tx.writes = append(tx.writes, statement{`UPDATE actions SET sequence = $2, deadline = $3, due_at = $4, lapses = $5, lasted = $6 WHERE id = $1`,
		params{r.Action.GetId(), r.Sequence, micros(r.Deadline), micros(r.Due()), r.Lapses, r.Lasted.Microseconds()}})
}

// close completes the list of writes.
func (tx *queueTx) close() error {
	r := tx.inserted
	if r == nil {
		return nil
	}
	a := r.Action
	args, statusErr := changingColumns(r)
	specBytes, specErr := proto.Marshal(a.GetSpec())
	tx.writes = append(tx.writes, statement{`
		INSERT INTO actions (id, revision, state, safe_to_power_off, cancel_requested, attempts, lapses, lasted,
			lease_token, sequence, deadline, due_at, started_at, finished_at, status, work_done, timeline, waiting_since, stuck_at,
			cluster, position, request_id, node, kind, dry_run, created_by, created_at, expires_at, spec, priority, supersedes, labels)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19,
			$20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32)`,
		append(args, tx.cluster, r.Position, r.RequestID, line(a), spec.Kind(a.GetSpec()), a.GetSpec().GetDryRun(),
			a.GetCreatedBy(), stampMicros(a.GetCreateTime()), stampMicros(a.GetExpireTime()), specBytes, priority(r), spec.Supersedes(a.GetSpec()),
			encodeLabels(a.GetLabels()))})
	tx.listUnderLabels(a)
	tx.listUnderNodes(r)
	return cmp.Or(statusErr, specErr)
}

// changingColumns returns a record's id, and the values that may change during its life.
func changingColumns(r *queue.Record) (params, error) {
	a := r.Action
	status, statusErr := proto.Marshal(a.GetStatus())
	timeline, timelineErr := proto.Marshal(&sluicev1.Action{Timeline: a.GetTimeline()})
	return params{
		a.GetId(), a.GetRevision(), int32(a.GetStatus().GetState()), a.GetStatus().GetSafeToPowerOff(), a.GetCancelRequested(), a.GetAttempts(),
		r.Lapses, r.Lasted.Microseconds(),
		r.Token, r.Sequence, micros(r.Deadline), micros(r.Due()), stampMicros(a.GetStartTime()), stampMicros(a.GetFinishTime()), status, r.WorkDone,
		timeline, micros(r.WaitingSince), stampMicros(a.GetStuckTime()),
	}, cmp.Or(statusErr, timelineErr)
}
