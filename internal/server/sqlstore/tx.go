package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
)

// clusterTx holds a cluster's row locked. That one lock orders the cluster's
// revisions, and makes each rule of the queue a plain read followed by a write.
type clusterTx struct {
	session    session
	cluster    string
	now        time.Time
	revision   int64
	unfinished int
	selected   queue.Page
}

// Update implements queue.Store.
func (s *Store) Update(ctx context.Context, cluster string, selection queue.Selection, fn func(context.Context, queue.Tx) error) error {
	return s.withCluster(ctx, cluster, selection, func(ctx context.Context, tx *clusterTx) error {
		before := tx.revision
		if err := fn(ctx, tx); err != nil || tx.revision == before {
			return err
		}
		return tx.session.exec(ctx, `UPDATE clusters SET revision = $2, unfinished = $3 WHERE name = $1`, cluster, tx.revision, tx.unfinished)
	})
}

func (s *Store) withCluster(ctx context.Context, cluster string, selection queue.Selection, fn func(context.Context, *clusterTx) error) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		tx, err := s.lockCluster(ctx, db, cluster, selection)
		if err != nil {
			return err
		}
		return fn(ctx, tx)
	})
}

func (s *Store) lockCluster(ctx context.Context, db session, cluster string, selection queue.Selection) (*clusterTx, error) {
	tx := &clusterTx{session: db, cluster: cluster}
	var now sql.NullInt64
	// The subquery has the clock read after the wait for the lock. The selection is a
	// statement of its own, so that it sees what the lock's last holder wrote.
	err := db.gather(ctx, func(r row) error { return r.Scan(&tx.revision, &tx.unfinished, &now) }, `
		SELECT revision, unfinished, now_micros()
		FROM (SELECT revision, unfinished FROM clusters WHERE name = $1 `+s.dialect.lock+`) AS locked`, cluster)
	if err := cmp.Or(err, tx.read(ctx, selection), db.flush(ctx)); err != nil {
		return nil, err
	}
	if !now.Valid {
		return nil, queue.NoCluster(cluster)
	}
	tx.now = time.UnixMicro(now.Int64)
	return tx, nil
}

func (tx *clusterTx) read(ctx context.Context, selection queue.Selection) error {
	gather, into := tx.session.gather, &tx.selected
	switch {
	case selection.Claimable:
		return fillPage(ctx, gather, into, selection.Limit, `
			WHERE cluster = $1 AND state = 1 AND position = (
				SELECT min(position) FROM actions AS line
				WHERE line.cluster = actions.cluster AND line.node = actions.node AND line.state <= 2)
			ORDER BY position`, params{tx.cluster})
	case !selection.DueBy.IsZero():
		return fillPage(ctx, gather, into, selection.Limit,
			`WHERE cluster = $1 AND state IN (1, 2) AND due_at + 0 <= $2`, params{tx.cluster, selection.DueBy.UnixMicro()})
	case selection.RequestID != "":
		return gather(ctx, appendTo(into), selectRecords+`WHERE cluster = $1 AND request_id = $2 AND request_id <> ''`, tx.cluster, selection.RequestID)
	}
	for _, id := range selection.IDs {
		if err := gather(ctx, appendTo(into), selectRecords+`WHERE id = $1 AND cluster || '' = $2`, id, tx.cluster); err != nil {
			return err
		}
	}
	return nil
}

func (tx *clusterTx) Now() time.Time       { return tx.now }
func (tx *clusterTx) Unfinished() int      { return tx.unfinished }
func (tx *clusterTx) Selected() queue.Page { return tx.selected }

func (tx *clusterTx) Insert(ctx context.Context, r *queue.Record) error {
	a := r.Action
	specBytes, specErr := proto.Marshal(a.GetSpec())
	status, statusErr := proto.Marshal(a.GetStatus())
	if err := cmp.Or(specErr, statusErr); err != nil {
		return err
	}
	tx.revision++
	tx.unfinished++
	r.Position, a.Revision = tx.revision, tx.revision
	return tx.session.exec(ctx, `
		INSERT INTO actions (id, cluster, position, revision, request_id, node, kind, dry_run,
			created_by, created_at, expires_at, due_at, state, spec, status)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)`,
		a.GetId(), tx.cluster, r.Position, a.GetRevision(), r.RequestID, a.GetSpec().GetNodeName(), spec.Kind(a.GetSpec()), a.GetSpec().GetDryRun(),
		a.GetCreatedBy(), stampMicros(a.GetCreateTime()), stampMicros(a.GetExpireTime()), micros(r.Due()), int32(a.GetStatus().GetState()), specBytes, status)
}

func (tx *clusterTx) Save(ctx context.Context, r *queue.Record) error {
	a := r.Action
	status, err := proto.Marshal(a.GetStatus())
	if err != nil {
		return err
	}
	tx.revision++
	a.Revision = tx.revision
	if spec.Final(a.GetStatus().GetState()) {
		tx.unfinished--
	}
	return tx.session.exec(ctx, `
		UPDATE actions SET revision = $2, state = $3, safe_to_power_off = $4, cancel_requested = $5, attempts = $6,
			lapses = $7, lease_token = $8, sequence = $9, deadline = $10, due_at = $11, started_at = $12, finished_at = $13, status = $14
		WHERE id = $1`,
		a.GetId(), a.GetRevision(), int32(a.GetStatus().GetState()), a.GetStatus().GetSafeToPowerOff(), a.GetCancelRequested(), a.GetAttempts(),
		r.Lapses, r.Token, r.Sequence, micros(r.Deadline), micros(r.Due()), stampMicros(a.GetStartTime()), stampMicros(a.GetFinishTime()), status)
}

func (tx *clusterTx) Renew(ctx context.Context, r *queue.Record) error {
	return tx.session.exec(ctx, `UPDATE actions SET sequence = $2, deadline = $3, due_at = $4, lapses = $5 WHERE id = $1`,
		r.Action.GetId(), r.Sequence, micros(r.Deadline), micros(r.Due()), r.Lapses)
}
