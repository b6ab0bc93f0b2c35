package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// No query's cost may grow with the number of finished actions, and no query that creates, claims, acks or
// sweeps may grow with the number that wait. Where a planner could pick an index that would make it so,
// adding zero or an empty string to a column hides that index.
//
// The column state holds a sluicev1.State: 1 is PENDING, 2 is RUNNING, and the higher ones are final.

const (
	selectRecords = recordColumns + `, '', '' FROM actions `
	selectBehind  = recordColumns + waitingFor + ` FROM actions `
	// waitingFor has the head of a blocked action's line, and the cluster's pause. Claims and acks have no use for them.
	waitingFor = `, coalesce(CASE WHEN blocked AND NOT supersedes AND state + 0 = 1 THEN (
			SELECT id FROM actions AS line WHERE cluster || '/' || node = actions.cluster || '/' || actions.node AND state <= 2 AND NOT blocked
			ORDER BY position LIMIT 1
		) END, ''), CASE WHEN state + 0 = 1 THEN coalesce((` + pausedBy + `actions.cluster), (` + pausedBy + `''), '') ELSE '' END`
	recordColumns = `
		SELECT id, cluster, position, revision, request_id, created_by, cancel_requested, attempts, lapses, lasted, work_done,
			lease_token, sequence, deadline, created_at, expires_at, started_at, finished_at, spec, status, priority,
			labels, timeline, waiting_since, stuck_at`
	// visible leaves out queries.
	visible = `priority < 2`
	// recordOverhead is more than an action's encoding needs beside its spec, status, labels and stored timeline.
	recordOverhead = 1536
	prunedAtOnce   = 200
)

func scanRecord(from row) (r *queue.Record, size int, err error) {
	a := &sluicev1.Action{Spec: &sluicev1.ActionSpec{}, Status: &sluicev1.Status{}}
	r = &queue.Record{Action: a}
	var (
		deadline, created, expires, started, finished, waiting, stuck sql.NullInt64
		spec, status, timeline                                        []byte
		lasted, priority                                              int64
		labels                                                        string
	)
	err = from.Scan(&a.Id, &a.Cluster, &r.Position, &a.Revision, &r.RequestID, &a.CreatedBy, &a.CancelRequested, &a.Attempts, &r.Lapses, &lasted, &r.WorkDone,
		&r.Token, &r.Sequence, &deadline, &created, &expires, &started, &finished, &spec, &status, &priority,
		&labels, &timeline, &waiting, &stuck, &r.Behind, &r.PausedBy)
	err = cmp.Or(err, proto.Unmarshal(spec, a.GetSpec()), proto.Unmarshal(status, a.GetStatus()), proto.UnmarshalOptions{Merge: true}.Unmarshal(timeline, a))
	if err != nil {
		return nil, 0, fmt.Errorf("read action %s: %w", a.GetId(), err)
	}
	a.CreateTime, a.ExpireTime, a.StartTime, a.FinishTime = stamp(created), stamp(expires), stamp(started), stamp(finished)
	a.Labels = decodeLabels(labels)
	if !finished.Valid { // A replica of an earlier release ends an action without clearing it.
		a.StuckTime = stamp(stuck)
	}
	r.Lasted, r.Deadline, r.WaitingSince = time.Duration(lasted)*time.Microsecond, moment(deadline), moment(waiting)
	r.Query, r.Listed = priority == priorityQuery, finished.Valid || len(otherNodes(a)) > 0
	return r, len(spec) + len(status) + len(timeline) + len(labels) + recordOverhead, nil
}

func appendTo(p *queue.Page) func(row) error {
	return func(from row) error {
		r, _, err := scanRecord(from)
		p.Records = append(p.Records, r)
		return err
	}
}

func fillPage(ctx context.Context, read reading, p *queue.Page, limit int, query string, args params) error {
	text, bytes := query+` LIMIT `+args.add(limit+1), 0
	return read(ctx, func(from row) error {
		r, size, err := scanRecord(from)
		if err != nil {
			return err
		}
		bytes += size
		p.More = len(p.Records) == limit || (len(p.Records) > 0 && bytes > queue.MaxPageBytes)
		if p.More {
			return errEnough
		}
		p.Records = append(p.Records, r)
		return nil
	}, text, args...)
}

func (s *Store) page(ctx context.Context, limit int, where string, args params) (queue.Page, error) {
	var p queue.Page
	err := fillPage(ctx, s.query, &p, limit, selectBehind+where, args)
	return p, err
}

// Get implements queue.Store.
func (s *Store) Get(ctx context.Context, id string) (*queue.Record, error) {
	var p queue.Page
	if err := s.query(ctx, appendTo(&p), selectBehind+`WHERE id = $1`, id); err != nil {
		return nil, err
	}
	if len(p.Records) == 0 {
		return nil, queue.NoAction(id)
	}
	return p.Records[0], nil
}

// Changes implements queue.Store.
func (s *Store) Changes(ctx context.Context, f queue.ChangeFilter) (queue.Page, error) {
	if f.UnfinishedUpTo > 0 {
		return s.page(ctx, f.Limit, `WHERE cluster = $1 AND state IN (1, 2) AND revision + 0 > $2 AND revision + 0 <= $3 AND `+visible+` ORDER BY revision + 0`,
			params{f.Cluster, f.After, f.UnfinishedUpTo})
	}
	return s.page(ctx, f.Limit, `WHERE cluster = $1 AND revision > $2 AND `+visible+` ORDER BY revision`, params{f.Cluster, f.After})
}

// Revisions implements queue.Store.
func (s *Store) Revisions(ctx context.Context, cluster string) (queue.Revisions, error) {
	var r queue.Revisions
	found, err := one(ctx, s.engine, []any{&r.Pruned, &r.Latest}, `SELECT pruned_revision, revision FROM clusters WHERE name = $1`, cluster)
	if err == nil && !found {
		err = queue.NoCluster(cluster)
	}
	return r, err
}

// ClustersPending implements queue.Store.
func (s *Store) ClustersPending(ctx context.Context) ([]string, error) {
	var clusters []string
	for _, condition := range []string{claimable, suspect, superseding} {
		found, err := s.clustersWith(ctx, condition)
		clusters = append(clusters, found...)
		if err != nil {
			return clusters, err
		}
	}
	return clusters, nil
}

// clustersWith steps through an index from each cluster to the next. DISTINCT would read all of its entries.
func (s *Store) clustersWith(ctx context.Context, condition string) ([]string, error) {
	first := `SELECT cluster || '' FROM actions WHERE ` + condition + ` AND cluster || '' > %s ORDER BY cluster || '' LIMIT 1`
	return all(ctx, s.engine, scanText, `
		WITH RECURSIVE found (name) AS (
			SELECT (`+fmt.Sprintf(first, `''`)+`)
			UNION ALL SELECT (`+fmt.Sprintf(first, `found.name`)+`) FROM found WHERE name IS NOT NULL)
		SELECT name FROM found WHERE name IS NOT NULL`)
}

// Due implements queue.Store.
func (s *Store) Due(ctx context.Context, by time.Time, limit int) (map[string][]string, error) {
	found, err := all(ctx, s.engine, scanEntry, selectEntries+`WHERE due_at <= $1 ORDER BY due_at LIMIT $2`, by.UnixMicro(), limit)
	ids := map[string][]string{}
	for _, e := range found {
		ids[e.cluster] = append(ids[e.cluster], e.id)
	}
	return ids, err
}

// Prune implements queue.Store.
func (s *Store) Prune(ctx context.Context, before time.Time) (int, error) {
	found, err := all(ctx, s.engine, scanEntry,
		selectEntries+`WHERE finished_at < $1 ORDER BY finished_at LIMIT $2`, before.UnixMicro(), prunedAtOnce)
	if err != nil {
		return 0, err
	}
	byCluster := map[string][]entry{}
	for _, e := range found {
		byCluster[e.cluster] = append(byCluster[e.cluster], e)
	}
	for cluster, entries := range byCluster {
		err := s.withCluster(ctx, cluster, func(ctx context.Context, tx *clusterTx) error { return s.deleteFinished(ctx, tx, entries) })
		if err != nil && !queue.Refused(err, queue.NotFound) {
			return 0, err
		}
	}
	return len(found), nil
}

// entry is enough of an action to find it again, or to delete it.
type entry struct {
	cluster, id string
	revision    int64
}

const selectEntries = `SELECT cluster, id, revision FROM actions `

func scanEntry(r row) (e entry, err error) {
	err = r.Scan(&e.cluster, &e.id, &e.revision)
	return e, err
}

// deleteFinished deletes finished actions, and notes the gap so that no watch resumes across it.
func (s *Store) deleteFinished(ctx context.Context, tx *clusterTx, entries []entry) error {
	var (
		args    params
		ids     []string
		highest int64
	)
	for _, e := range entries {
		ids, highest = append(ids, e.id), max(highest, e.revision)
	}
	text := `DELETE FROM actions WHERE id IN ` + s.set(&args, ids)
	if err := tx.session.exec(ctx, text, args...); err != nil {
		return err
	}
	return tx.session.exec(ctx, `UPDATE clusters SET pruned_revision = $2 WHERE name = $1 AND pruned_revision < $2`, tx.cluster, highest)
}

// Backlog describes the unfinished actions in one state, over all clusters.
type Backlog struct {
	Count, Stuck int
	Oldest       time.Duration
}

// Backlogs returns an entry for each state that has unfinished actions.
func (s *Store) Backlogs(ctx context.Context) (map[sluicev1.State]Backlog, error) {
	backlogs := map[sluicev1.State]Backlog{}
	err := s.query(ctx, func(r row) error {
		var (
			state        int32
			count, stuck int
			age          int64
		)
		err := r.Scan(&state, &count, &stuck, &age)
		backlogs[sluicev1.State(state)] = Backlog{Count: count, Stuck: stuck, Oldest: time.Duration(age) * time.Microsecond}
		return err
	}, `SELECT state + 0, count(*), count(stuck_at), now_micros() - min(created_at) FROM actions WHERE due_at > 0 GROUP BY state + 0`)
	return backlogs, err
}
