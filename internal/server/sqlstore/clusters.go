package sqlstore

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// lastSeenAtOnce keeps the updates for a whole fleet from delaying other writes.
const lastSeenAtOnce = 50

// CreateCluster adds a cluster.
func (s *Store) CreateCluster(ctx context.Context, name string) (*sluicev1.Cluster, error) {
	var created sql.NullInt64
	err := s.transact(ctx, func(ctx context.Context, db session) error {
		added, err := one(ctx, db, []any{&created},
			`INSERT INTO clusters (name, created_at) VALUES ($1, now_micros()) ON CONFLICT DO NOTHING RETURNING created_at`, name)
		if err == nil && !added {
			return queue.Refuse(queue.Exists, "cluster %q already exists", name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &sluicev1.Cluster{Name: name, CreateTime: stamp(created)}, nil
}

// Clusters returns up to limit clusters whose names sort after the given one. If within is not empty, only those count.
func (s *Store) Clusters(ctx context.Context, within []string, after string, limit int) ([]*sluicev1.Cluster, error) {
	args := params{after, limit}
	where := `name > $1`
	if len(within) > 0 {
		where += ` AND name IN ` + s.set(&args, within)
	}
	return all(ctx, s.engine, func(r row) (*sluicev1.Cluster, error) {
		c := &sluicev1.Cluster{}
		var (
			created, seen sql.NullInt64
			policy        []byte
			hasPolicy     bool
		)
		err := r.Scan(&c.Name, &created, &c.UnfinishedActions, &c.Uid, &c.AgentId, &c.AgentVersion, &seen, &policy, &hasPolicy)
		if err == nil && hasPolicy {
			c.PolicyState = &sluicev1.PolicyState{}
			err = proto.Unmarshal(policy, c.GetPolicyState())
		}
		c.CreateTime, c.LastSeenTime = stamp(created), stamp(seen)
		return c, err
	}, `
		SELECT name, created_at, unfinished, coalesce(cluster_uid, ''), coalesce(id, ''), coalesce(version, ''), seen_at,
			policy_state, policy_state IS NOT NULL
		FROM clusters LEFT JOIN agents ON cluster = name
		WHERE `+where+` ORDER BY name LIMIT $2`, args...)
}

// DeleteCluster removes a cluster with its actions and rollouts, and revokes the tokens that name no other.
// A long history goes in many transactions, since one would hold up other clusters' leases.
func (s *Store) DeleteCluster(ctx context.Context, name string, force bool) error {
	for gone := false; !gone; {
		err := s.withCluster(ctx, name, func(ctx context.Context, tx *clusterTx) error {
			if err := tx.refuseIfRollingOut(ctx, force); err != nil {
				return err
			}
			if tx.unfinished > 0 && !force {
				return queue.Refuse(queue.Conflict, "cluster %q has %d unfinished actions; cancel them, or force the removal", name, tx.unfinished)
			}
			entries, err := all(ctx, tx.session, scanEntry, selectEntries+`WHERE cluster = $1 AND state > 2 LIMIT $2`, name, prunedAtOnce)
			if err != nil {
				return err
			}
			if gone = len(entries) < prunedAtOnce; !gone {
				return s.forget(ctx, tx, entries)
			}
			return tx.dropCluster(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (tx *clusterTx) dropCluster(ctx context.Context) error {
	if err := tx.session.exec(ctx, revoke+`
		AND id IN (SELECT token FROM token_clusters WHERE cluster = $2)
		AND NOT EXISTS (SELECT 1 FROM token_clusters WHERE token = tokens.id AND cluster <> $2)`, tx.now.UnixMicro(), tx.cluster); err != nil {
		return err
	}
	if err := tx.session.exec(ctx, `DELETE FROM rollouts WHERE id IN (SELECT rollout FROM rollout_clusters WHERE cluster = $1)`, tx.cluster); err != nil {
		return err
	}
	return tx.session.exec(ctx, `DELETE FROM clusters WHERE name = $1`, tx.cluster)
}

// LastSeen describes the agent that last called for a cluster. Empty strings keep their stored values.
type LastSeen struct {
	Cluster, ClusterUID, AgentID, AgentVersion string
	// Polled is set if the call was a poll. Only then is PolicyState stored, even if it is nil.
	Polled      bool
	PolicyState *sluicev1.PolicyState
}

// RecordLastSeen notes that these agents were seen now. Clusters that are gone are passed over.
func (s *Store) RecordLastSeen(ctx context.Context, agents []LastSeen) error {
	// One order for all replicas, so that they cannot deadlock.
	sorted := slices.SortedFunc(slices.Values(agents), func(a, b LastSeen) int { return strings.Compare(a.Cluster, b.Cluster) })
	for chunk := range slices.Chunk(sorted, lastSeenAtOnce) {
		err := s.transact(ctx, func(ctx context.Context, db session) error {
			for _, seen := range chunk {
				policy, err := proto.Marshal(seen.PolicyState)
				if err != nil {
					return err
				}
				if err := db.exec(ctx, `
					INSERT INTO agents (cluster, cluster_uid, id, version, seen_at, policy_state)
					SELECT name, $2, $3, $4, now_micros(), $5 FROM clusters WHERE name = $1
					ON CONFLICT (cluster) DO UPDATE SET
						cluster_uid = coalesce(nullif(excluded.cluster_uid, ''), agents.cluster_uid),
						id = coalesce(nullif(excluded.id, ''), agents.id),
						version = coalesce(nullif(excluded.version, ''), agents.version),
						seen_at = excluded.seen_at,
						policy_state = CASE WHEN $6 THEN excluded.policy_state ELSE agents.policy_state END`,
					seen.Cluster, seen.ClusterUID, seen.AgentID, seen.AgentVersion, policy, seen.Polled); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
