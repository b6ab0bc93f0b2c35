package sqlstore

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// lastSeenAtOnce keeps the updates for a whole fleet from delaying other writes.
const lastSeenAtOnce = 50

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
