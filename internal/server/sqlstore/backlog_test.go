package sqlstore

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"modernc.org/sqlite"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// fillBacklog adds pending actions to a new cluster. The node of the nth is an SQL expression.
// It names only the columns of schema 1.
func fillBacklog(t *testing.T, run func(context.Context, string, ...any) error, cluster string, count int, node string) {
	t.Helper()
	spec, err := proto.Marshal(drain("n", "").GetSpec())
	check(t, err)
	status, err := proto.Marshal(&sluicev1.Status{State: sluicev1.State_STATE_PENDING})
	check(t, err)
	check(t, run(t.Context(), fmt.Sprintf(`INSERT INTO clusters (name, created_at, revision, unfinished) VALUES ('%s', 1, %d, %[2]d)`, cluster, count)))
	check(t, run(t.Context(), fmt.Sprintf(`
		WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
		INSERT INTO actions (id, cluster, position, revision, request_id, node, kind, dry_run, created_by, created_at, expires_at, due_at, state, spec, status)
		SELECT '%08x-0000-0000-0000-' || (100000000000 + n), '%s', n, n, '', %s, 'drain', FALSE, '', n, %d, %[5]d, 1, $1, $2 FROM numbers`,
		count, cluster[0], cluster, node, time.Now().Add(time.Hour).UnixMicro()), spec, status))
}

// reads counts what the database has read so far: pages in SQLite, and rows and index entries in PostgreSQL.
// Unlike a plan, that includes the triggers. The store must have one connection in each pool.
func reads(t *testing.T, s *Store) (total int) {
	t.Helper()
	e, ok := s.engine.(*sqliteEngine)
	if !ok {
		check(t, only(all(t.Context(), s.engine, scanText, `SELECT pg_stat_force_next_flush()::text`)))
		check(t, only(one(t.Context(), s.engine, []any{&total}, `
			SELECT ((SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables))::bigint`)))
		return total
	}
	for _, pool := range []*statements{e.statements, e.writer} {
		conn, err := pool.db.Conn(t.Context())
		check(t, err)
		check(t, conn.Raw(func(driver any) error {
			for _, counter := range []sqlite.DBStatusOp{sqlite.DBStatusCacheHit, sqlite.DBStatusCacheMiss} {
				pages, _, err := driver.(sqlite.DBStatus).Status(counter, false) //nolint:forcetypeassert // The driver documents it.
				check(t, err)
				total += pages
			}
			return nil
		}))
		check(t, conn.Close())
	}
	return total
}

func TestNoStepOfAnActionReadsTheBacklog(t *testing.T) {
	const small, large = 200, 4000
	for name, node := range map[string]string{
		"all on one node":  `'n0'`,
		"two on each node": `'n' || ((n - 1) / 2)`,
	} {
		t.Run(name, func(t *testing.T) {
			postgres.OnBoth(t, func(t *testing.T, database string) {
				if strings.HasPrefix(database, "postgres://") {
					database += "&pool_max_conns=1"
				}
				s, q := open(t, database)
				fillBacklog(t, s.run, "small", small, node)
				// PostgreSQL keeps the plans that it makes now, while the table is small.
				for range 6 {
					stepReads(t, s, q, "small")
				}
				before := stepReads(t, s, q, "small")
				fillBacklog(t, s.run, "large", large, node)
				for step, got := range stepReads(t, s, q, "large") {
					// The indexes are a level deeper.
					if got > 2*before[step]+10 {
						t.Errorf("%s reads %d with %d actions waiting, and %d with %d", step, before[step], small, got, large)
					}
				}
				if before["claim"] == 0 {
					t.Error("no reads were counted")
				}
			})
		})
	}
}

// stepReads takes one action through its life, and returns what each step read.
func stepReads(t *testing.T, s *Store, q *queue.Queue, cluster string) map[string]int {
	t.Helper()
	ctx, counts := t.Context(), map[string]int{}
	step := func(name string, do func() error) {
		before := reads(t, s)
		check(t, do())
		counts[name] = reads(t, s) - before
	}
	var (
		created *sluicev1.Action
		leases  []*sluicev1.Lease
	)
	request := drain("n0", fmt.Sprint(time.Now().UnixNano()))
	request.Cluster = cluster
	step("create", func() (err error) { created, err = q.Create(ctx, request, "tester"); return err })
	step("claim", func() (err error) { leases, err = q.Poll(ctx, queue.Poll{Cluster: cluster, Limit: 1}); return err })
	ack := func(sequence int32, state sluicev1.State, want sluicev1.Verdict) func() error {
		return func() error {
			if got := report(t, q, leases[0].GetToken(), sequence, &sluicev1.Status{State: state, NodeUid: "uid"}); got != want {
				return fmt.Errorf("the ack was answered %v", got)
			}
			return nil
		}
	}
	step("start", ack(1, sluicev1.State_STATE_RUNNING, sluicev1.Verdict_VERDICT_CONTINUE))
	step("heartbeat", ack(2, sluicev1.State_STATE_RUNNING, sluicev1.Verdict_VERDICT_CONTINUE))
	step("result", ack(3, sluicev1.State_STATE_SUCCEEDED, sluicev1.Verdict_VERDICT_RECORDED))
	step("next claim", func() (err error) { leases, err = q.Poll(ctx, queue.Poll{Cluster: cluster, Limit: 1}); return err })
	step("claim that may find nothing", func() error { return only(q.Poll(ctx, queue.Poll{Cluster: cluster, Limit: 1})) })
	step("hand-back", ack(1, sluicev1.State_STATE_PENDING, sluicev1.Verdict_VERDICT_RECORDED))
	step("cancel", func() error { return only(q.Cancel(ctx, cluster, created.GetId(), "test")) })
	step("sweep", func() error { return only(s.Due(ctx, time.Now(), 100)) })
	step("rescan", func() error { return only(s.ClustersPending(ctx)) })
	step("prune", func() error { return only(s.Prune(ctx, time.UnixMicro(1))) })
	step("probe", func() error { return s.ProbeWrite(ctx) })
	return counts
}
