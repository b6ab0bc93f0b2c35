package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// CreateCluster adds a cluster. Its labels may be nil.
func (s *Store) CreateCluster(ctx context.Context, name string, labels map[string]string) (*sluicev1.Cluster, error) {
	err := s.transact(ctx, func(ctx context.Context, db session) error {
		added, err := one(ctx, db, []any{new(string)},
			`INSERT INTO clusters (name, created_at, labels) VALUES ($1, now_micros(), $2) ON CONFLICT DO NOTHING RETURNING name`, name, encodeLabels(labels))
		if err == nil && !added {
			return queue.Refuse(queue.Exists, "cluster %q already exists", name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.Cluster(ctx, name)
}

// LabelCluster lets change edit a cluster's labels, and stores them unless it fails.
func (s *Store) LabelCluster(ctx context.Context, name string, change func(labels map[string]string) error) error {
	return s.withCluster(ctx, name, func(ctx context.Context, tx *clusterTx) error {
		var stored string
		if _, err := one(ctx, tx.session, []any{&stored}, `SELECT labels FROM clusters WHERE name = $1`, name); err != nil {
			return err
		}
		labels := map[string]string{}
		maps.Copy(labels, decodeLabels(stored))
		if err := change(labels); err != nil {
			return err
		}
		return tx.session.exec(ctx, `UPDATE clusters SET labels = $2 WHERE name = $1`, name, encodeLabels(labels))
	})
}

// ClusterFilter selects clusters. Zero values select all, except for Limit.
type ClusterFilter struct {
	Within     []string
	NamePrefix string
	Labels     []labels.Requirement
	// After is the name of the previous page's last cluster.
	After string
	Limit int
}

// Clusters returns matching clusters, by name.
func (s *Store) Clusters(ctx context.Context, f ClusterFilter) ([]*sluicev1.Cluster, error) {
	args := params{f.After, f.Limit}
	where := `name > $1` + s.within(&args, `name`, f.Within) + matchLabels(&args, `labels`, f.Labels)
	if f.NamePrefix != "" {
		where += ` AND name >= ` + args.add(f.NamePrefix) + ` AND name < ` + args.add(f.NamePrefix+"~")
	}
	return all(ctx, s.engine, scanCluster, selectClusters+`WHERE `+where+` ORDER BY name LIMIT $2`, args...)
}

// Cluster returns one cluster.
func (s *Store) Cluster(ctx context.Context, name string) (*sluicev1.Cluster, error) {
	found, err := all(ctx, s.engine, scanCluster, selectClusters+`WHERE name = $1`, name)
	if len(found) == 0 {
		return nil, cmp.Or(err, queue.NoCluster(name))
	}
	return found[0], nil
}

// SilentClusters returns the clusters whose agent has not been seen for that long, the most recently seen first. It also
// finds those that have never had an agent, among the newest actions that have been pending for that long.
func (s *Store) SilentClusters(ctx context.Context, within []string, silence time.Duration, limit int) ([]*sluicev1.Cluster, error) {
	now, err := s.Now(ctx)
	if err != nil {
		return nil, err
	}
	args := params{now.Add(-silence).UnixMicro(), limit}
	inClusters := s.keepClusters(&args, within)
	text := selectClusters + `WHERE name IN (
		SELECT cluster FROM (SELECT cluster FROM agents WHERE seen_at < $1` + s.within(&args, `cluster`, within) + ` ORDER BY seen_at DESC LIMIT $2) AS silent
		UNION ALL SELECT cluster FROM (
			SELECT cluster FROM actions WHERE state * 1 = 1 AND ` + visible + ` AND created_at < $1` + inClusters + ` ORDER BY created_at DESC LIMIT $2
		) AS waiting WHERE NOT EXISTS (SELECT 1 FROM agents WHERE agents.cluster = waiting.cluster))
		ORDER BY coalesce(seen_at, 0) DESC, name LIMIT $2`
	return all(ctx, s.engine, scanCluster, text, args...)
}

const selectClusters = `
	SELECT name, clusters.created_at, unfinished, labels, coalesce(cluster_uid, ''), coalesce(id, ''), coalesce(version, ''), seen_at,
		policy_state, policy_state IS NOT NULL, pauses.cluster, pauses.created_by, pauses.created_at, pauses.reason
	FROM clusters LEFT JOIN agents ON agents.cluster = name
		LEFT JOIN pauses ON pauses.cluster = coalesce((SELECT cluster FROM pauses AS own WHERE own.cluster = name), '') AND paused `

func scanCluster(r row) (*sluicev1.Cluster, error) {
	c := &sluicev1.Cluster{}
	var (
		created, seen, pausedAt       sql.NullInt64
		pauseOf, pauseCreator, reason sql.NullString
		labels                        string
		policy                        []byte
		hasPolicy                     bool
	)
	err := r.Scan(&c.Name, &created, &c.UnfinishedActions, &labels, &c.Uid, &c.AgentId, &c.AgentVersion, &seen,
		&policy, &hasPolicy, &pauseOf, &pauseCreator, &pausedAt, &reason)
	if err == nil && hasPolicy {
		c.PolicyState = &sluicev1.PolicyState{}
		err = proto.Unmarshal(policy, c.GetPolicyState())
	}
	if pausedAt.Valid {
		c.Pause = &sluicev1.Pause{Cluster: pauseOf.String, CreatedBy: pauseCreator.String, CreateTime: stamp(pausedAt), Reason: reason.String}
	}
	c.CreateTime, c.LastSeenTime, c.Labels = stamp(created), stamp(seen), decodeLabels(labels)
	return c, err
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
			gone = len(entries) < prunedAtOnce
			if !gone {
				return s.deleteFinished(ctx, tx, entries)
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
	for _, text := range []string{
		`DELETE FROM rollouts WHERE id IN (SELECT rollout FROM rollout_clusters WHERE cluster = $1)`,
		`DELETE FROM journal_heads WHERE cluster = $1`,
		`DELETE FROM clusters WHERE name = $1`,
	} {
		if err := tx.session.exec(ctx, text, tx.cluster); err != nil {
			return err
		}
	}
	return nil
}
