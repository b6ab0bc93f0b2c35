package sqlstore

import (
	"context"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// RolloutFilter selects rollouts. Zero values select all.
type RolloutFilter struct {
	Cluster, IDPrefix string
	// Within selects the rollouts that have no cluster but these.
	Within []string
	States []sluicev1.RolloutState
	// BeforeMicros and BeforeID are the creation time and the id of the previous page's last rollout.
	BeforeMicros int64
	BeforeID     string
	Limit        int
}

// Rollouts returns matching rollouts without their nodes, newest first.
func (s *Store) Rollouts(ctx context.Context, f RolloutFilter) ([]*sluicev1.Rollout, error) {
	args, where := params{f.Limit}, `TRUE`
	if f.BeforeID != "" {
		where += ` AND (created_at, id) < (` + args.add(f.BeforeMicros) + `, ` + args.add(f.BeforeID) + `)`
	}
	where += hasIDPrefix(&args, f.IDPrefix)
	if len(f.States) > 0 {
		where += ` AND state IN ` + numbers(f.States)
	}
	if f.Cluster != "" {
		where += ` AND id IN (SELECT rollout FROM rollout_clusters WHERE cluster = ` + args.add(f.Cluster) + `)`
	}
	if len(f.Within) > 0 {
		within := s.set(&args, f.Within)
		where += ` AND id IN (SELECT rollout FROM rollout_clusters WHERE cluster IN ` + within + `)
			AND NOT EXISTS (SELECT 1 FROM rollout_clusters WHERE rollout = id AND cluster NOT IN ` + within + `)`
	}
	return all(ctx, s.engine, scanHeader, `SELECT header FROM rollouts WHERE `+where+` ORDER BY created_at DESC, id DESC LIMIT $1`, args...)
}

// RolloutByRequest returns the id of the rollout that has this request id, or "".
func (s *Store) RolloutByRequest(ctx context.Context, firstCluster, requestID string) (id string, err error) {
	_, err = one(ctx, s.engine, []any{&id}, `SELECT id FROM rollouts WHERE first_cluster = $1 AND request_id = $2 AND request_id <> ''`, firstCluster, requestID)
	return id, err
}

// RolloutCount counts the unfinished rollouts in one state, and those of them that have failed nodes.
type RolloutCount struct{ All, WithFailures int }

// CountRollouts returns an entry for each state that has unfinished rollouts.
func (s *Store) CountRollouts(ctx context.Context) (map[sluicev1.RolloutState]RolloutCount, error) {
	counts := map[sluicev1.RolloutState]RolloutCount{}
	err := s.query(ctx, func(r row) error {
		var (
			state int32
			count RolloutCount
		)
		err := r.Scan(&state, &count.All, &count.WithFailures)
		counts[sluicev1.RolloutState(state)] = count
		return err
	}, `SELECT state, count(*), count(nullif(failed_nodes, 0)) FROM rollouts WHERE finished_at IS NULL GROUP BY state`)
	return counts, err
}
