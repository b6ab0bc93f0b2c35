package sqlstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// CreateRollout stores a new rollout, and claims its nodes. It stores nothing if the request id is taken.
func (s *Store) CreateRollout(ctx context.Context, r *sluicev1.Rollout, requestID string, maxUnfinished int) (created bool, err error) {
	header, err := proto.Marshal(rollout.Header(r))
	if err != nil {
		return false, err
	}
	err = s.transact(ctx, func(ctx context.Context, db session) (err error) {
		created, err = one(ctx, db, []any{new(string)}, `
			INSERT INTO rollouts (id, first_cluster, request_id, created_at, revision, state, failed_nodes, header)
			VALUES ($1, $2, $3, $4, $5, $6, 0, $7) ON CONFLICT DO NOTHING RETURNING id`,
			r.GetId(), r.GetSpec().GetClusters()[0], requestID, stampMicros(r.GetCreateTime()), r.GetRevision(), int32(r.GetState()), header)
		if err != nil || !created {
			return err
		}
		// The nodes come first, since the clusters' locks hold up their actions.
		if err := writeNodes(ctx, db, r, r.GetNodes(), `INSERT INTO rollout_nodes (rollout, position, revision, node) VALUES ($1, $2, $3, $4)`); err != nil {
			return err
		}
		// One order for all replicas, so that they cannot deadlock.
		for _, cluster := range slices.Sorted(slices.Values(r.GetSpec().GetClusters())) {
			if err := s.addToCluster(ctx, db, r.GetId(), cluster, maxUnfinished); err != nil {
				return err
			}
		}
		wanted := claims{}
		for _, n := range r.GetNodes() {
			wanted.add(n.GetCluster(), n.GetUid(), n.GetName())
		}
		return s.claim(ctx, db, r.GetId(), wanted)
	})
	return created && err == nil, err
}

// addToCluster takes the cluster's lock, which keeps the count true and the cluster in existence until the commit.
func (s *Store) addToCluster(ctx context.Context, db session, id, cluster string, maxUnfinished int) error {
	tx, err := s.lockCluster(ctx, db, cluster)
	if err != nil {
		return err
	}
	unfinished, err := tx.unfinishedRollouts(ctx)
	if err != nil {
		return err
	}
	if len(unfinished) >= maxUnfinished {
		return queue.Refuse(queue.Exhausted, "cluster %q has %d unfinished rollouts, which is the limit; wait for one, or abort it", cluster, len(unfinished))
	}
	return db.exec(ctx, `INSERT INTO rollout_clusters (rollout, cluster) VALUES ($1, $2)`, id, cluster)
}

func (tx *clusterTx) unfinishedRollouts(ctx context.Context) ([]*sluicev1.Rollout, error) {
	return all(ctx, tx.session, scanHeader,
		`SELECT header FROM rollouts WHERE finished_at IS NULL AND EXISTS (SELECT 1 FROM rollout_clusters WHERE rollout = id AND cluster = $1)`, tx.cluster)
}

func scanHeader(r row) (*sluicev1.Rollout, error) {
	var encoded []byte
	header, err := &sluicev1.Rollout{}, r.Scan(&encoded)
	return header, cmp.Or(err, proto.Unmarshal(encoded, header))
}

// refuseIfRollingOut is for the deletion of a cluster. Not even force may drop a rollout that has another cluster's nodes to restore.
func (tx *clusterTx) refuseIfRollingOut(ctx context.Context, force bool) error {
	unfinished, err := tx.unfinishedRollouts(ctx)
	for _, r := range unfinished {
		if r.GetCluster() != tx.cluster {
			return queue.Refuse(queue.Conflict, "cluster %q is part of the rollout %s, which is at work in another cluster; abort it first", tx.cluster, r.GetId())
		}
		if !force {
			return queue.Refuse(queue.Conflict, "cluster %q is part of the unfinished rollout %s; abort it, or force the removal", tx.cluster, r.GetId())
		}
	}
	return err
}

func writeNodes(ctx context.Context, db session, r *sluicev1.Rollout, nodes []*sluicev1.RolloutNode, text string) error {
	for _, n := range nodes {
		encoded, err := proto.Marshal(n)
		if err != nil {
			return err
		}
		if err := db.exec(ctx, text, r.GetId(), n.GetPosition(), r.GetRevision(), encoded); err != nil {
			return err
		}
	}
	return nil
}

// SaveRollout implements driver.Store.
func (s *Store) SaveRollout(ctx context.Context, was, next *sluicev1.Rollout) error {
	header, err := proto.Marshal(rollout.Header(next))
	if err != nil {
		return err
	}
	changed, replacements := driver.ChangedNodes(was, next), claims{}
	for _, n := range changed {
		if uid := n.GetReplacementUid(); uid != "" && uid != was.GetNodes()[n.GetPosition()].GetReplacementUid() {
			replacements.add(n.GetCluster(), uid, n.GetReplacementName())
		}
	}
	return s.transact(ctx, func(ctx context.Context, db session) error {
		swapped, err := one(ctx, db, []any{new(string)}, `
			UPDATE rollouts SET revision = $3, state = $4, failed_nodes = $5, finished_at = $6, header = $7 WHERE id = $1 AND revision = $2 RETURNING id`,
			next.GetId(), was.GetRevision(), next.GetRevision(), int32(next.GetState()), next.GetCounts().GetFailed(), stampMicros(next.GetFinishTime()), header)
		if err != nil || !swapped {
			return cmp.Or(err, driver.ErrStale)
		}
		if err := s.claim(ctx, db, next.GetId(), replacements); err != nil {
			return err
		}
		err = writeNodes(ctx, db, next, changed, `UPDATE rollout_nodes SET revision = $3, node = $4 WHERE rollout = $1 AND position = $2`)
		if err != nil || !rollout.Final(next.GetState()) {
			return err
		}
		return db.exec(ctx, `DELETE FROM rollout_claims WHERE rollout = $1`, next.GetId())
	})
}

// claims has the names of nodes, by cluster and UID.
type claims map[string]map[string]string

func (c claims) add(cluster, uid, name string) {
	if c[cluster] == nil {
		c[cluster] = map[string]string{}
	}
	c[cluster][uid] = name
}

// claim returns a *driver.TakenError if another rollout holds one of the nodes. It goes in
// order of cluster and UID, so that two rollouts that want the same nodes cannot deadlock.
func (s *Store) claim(ctx context.Context, db session, id string, wanted claims) error {
	for _, cluster := range slices.Sorted(maps.Keys(wanted)) {
		// There is another round only if a holder ends between the two statements.
		for missing := maps.Clone(wanted[cluster]); len(missing) > 0; {
			args := params{cluster, id}
			text := `INSERT INTO rollout_claims (cluster, uid, rollout) SELECT $1, value, $2 FROM ` + s.set(&args, slices.Collect(maps.Keys(missing))) +
				` AS uids WHERE TRUE ORDER BY value ON CONFLICT DO NOTHING RETURNING uid`
			claimed, err := all(ctx, db, scanText, text, args...)
			if err != nil {
				return err
			}
			for _, uid := range claimed {
				delete(missing, uid)
			}
			holders, err := s.holders(ctx, db, cluster, slices.Collect(maps.Keys(missing)))
			if err != nil {
				return err
			}
			for _, uid := range slices.Sorted(maps.Keys(holders)) {
				if holders[uid] != id {
					return &driver.TakenError{Cluster: cluster, UID: uid, Name: missing[uid], Holder: holders[uid]}
				}
				delete(missing, uid)
			}
		}
	}
	return nil
}

// NodeHolders returns, by UID, the unfinished rollouts that hold any of these nodes.
func (s *Store) NodeHolders(ctx context.Context, cluster string, uids []string) (map[string]string, error) {
	return s.holders(ctx, s.engine, cluster, uids)
}

func (s *Store) holders(ctx context.Context, db reader, cluster string, uids []string) (map[string]string, error) {
	holders, args := map[string]string{}, params{cluster}
	if len(uids) == 0 {
		return holders, nil
	}
	text := `SELECT uid, rollout FROM rollout_claims WHERE cluster = $1 AND uid IN ` + s.set(&args, uids)
	err := db.query(ctx, func(r row) error {
		var uid, holder string
		err := r.Scan(&uid, &holder)
		holders[uid] = holder
		return err
	}, text, args...)
	return holders, err
}

// LoadRollout implements driver.Store. It is one statement, so the nodes belong to the header.
func (s *Store) LoadRollout(ctx context.Context, id string, known *sluicev1.Rollout) (r *sluicev1.Rollout, now time.Time, err error) {
	var changed []*sluicev1.RolloutNode
	err = s.query(ctx, func(from row) error {
		var (
			micros  int64
			encoded []byte
		)
		if err := from.Scan(&micros, &encoded); err != nil {
			return err
		}
		if micros == 0 {
			changed = append(changed, &sluicev1.RolloutNode{})
			return proto.Unmarshal(encoded, changed[len(changed)-1])
		}
		r, now = &sluicev1.Rollout{}, time.UnixMicro(micros)
		return proto.Unmarshal(encoded, r)
	}, `
		SELECT now_micros(), header FROM rollouts WHERE id = $1
		UNION ALL SELECT 0, node FROM rollout_nodes WHERE rollout || '' = $1 AND revision > $2`, id, known.GetRevision())
	switch {
	case err != nil:
		return nil, now, fmt.Errorf("read rollout %s: %w", id, err)
	case r == nil:
		return nil, now, driver.NoRollout(id)
	case r.GetRevision() == known.GetRevision():
		return known, now, nil
	case r.GetRevision() < known.GetRevision(): // The database has lost commits, as in a failover.
		return s.LoadRollout(ctx, id, nil)
	}
	r.Nodes = make([]*sluicev1.RolloutNode, r.GetCounts().GetTotal())
	copy(r.GetNodes(), known.GetNodes())
	for _, n := range changed {
		r.Nodes[n.GetPosition()] = n
	}
	return r, now, nil
}

// UnfinishedRollouts implements driver.Store.
func (s *Store) UnfinishedRollouts(ctx context.Context) (map[string]int64, error) {
	revisions := map[string]int64{}
	err := s.query(ctx, func(r row) error {
		var (
			id       string
			revision int64
		)
		err := r.Scan(&id, &revision)
		revisions[id] = revision
		return err
	}, `SELECT id, revision FROM rollouts WHERE finished_at IS NULL`)
	return revisions, err
}

// PruneRollouts implements driver.Store. Each gets a transaction of its own, since it may have thousands of nodes.
func (s *Store) PruneRollouts(ctx context.Context, retention time.Duration) (int, error) {
	now, err := s.Now(ctx)
	if err != nil {
		return 0, err
	}
	ids, err := all(ctx, s.engine, scanText, `SELECT id FROM rollouts WHERE finished_at < $1 ORDER BY finished_at LIMIT $2`,
		now.Add(-retention).UnixMicro(), prunedAtOnce)
	for _, id := range ids {
		err := s.transact(ctx, func(ctx context.Context, db session) error {
			return db.exec(ctx, `DELETE FROM rollouts WHERE id = $1`, id)
		})
		if err != nil {
			return 0, err
		}
	}
	return len(ids), err
}
