package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// What a store must do for the queue is tested in package queue, and for tokens in package server.
func TestMain(m *testing.M) { postgres.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func silent() logrus.FieldLogger {
	log := logrus.New()
	log.SetOutput(io.Discard)
	return log
}

// open returns a store that has the cluster "a", and a queue on it.
func open(t *testing.T, database string) (*Store, *queue.Queue) {
	t.Helper()
	s, err := Open(t.Context(), database, silent())
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	if _, err := s.CreateCluster(t.Context(), "a", nil); !queue.Refused(err, queue.Exists) {
		check(t, err)
	}
	return s, queue.New(s, queue.Options{
		LeaseDuration: time.Minute, Retention: time.Hour, MaxUnfinished: 10_000, Log: silent(), Observe: func(queue.Event, *sluicev1.Action) {},
	})
}

func (s *Store) run(ctx context.Context, text string, args ...any) error {
	return s.transact(ctx, func(ctx context.Context, db session) error { return db.exec(ctx, text, args...) })
}

func drain(node, requestID string) *sluicev1.CreateActionRequest {
	return &sluicev1.CreateActionRequest{Cluster: "a", RequestId: requestID, Spec: &sluicev1.ActionSpec{
		NodeName: node, Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}},
	}}
}

func TestSchemaRefusesWhatABugWouldWrite(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		var ids []string
		for i := range 3 {
			action, err := q.Create(t.Context(), drain("n1", fmt.Sprint(i)), "tester")
			check(t, err)
			ids = append(ids, action.GetId())
		}
		_, err := q.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 1})
		check(t, err)
		_, err = q.Cancel(t.Context(), "a", ids[2], "test")
		check(t, err)
		leased, waiting, final := ids[0], ids[1], ids[2]

		const finish = `due_at = NULL, finished_at = 1, `
		for _, c := range []struct{ id, set, broken string }{
			{waiting, `state = 2, lease_token = 'x', deadline = 1`, "unique"},
			{waiting, `request_id = '0'`, "unique"},
			{waiting, `revision = 6`, "unique"},
			{waiting, `cluster = 'nowhere'`, "foreign key"},
			{waiting, `due_at = NULL`, "unfinished_comes_due"},
			{final, `state = 3`, "final_never_changes"},
			{leased, `lease_token = ''`, "running_is_leased"},
			{leased, `state = 3, due_at = NULL`, "final_means_finished"},
			{leased, finish + `state = 7, started_at = 1`, "started_never_expires"},
			{leased, `safe_to_power_off = TRUE`, "safe_only"},
			{leased, finish + `safe_to_power_off = TRUE, state = 4`, "safe_only"},
			{leased, finish + `safe_to_power_off = TRUE, state = 3, dry_run = TRUE`, "safe_only"},
			{leased, finish + `safe_to_power_off = TRUE, state = 3, kind = 'taint'`, "safe_only"},
		} {
			err := s.run(t.Context(), `UPDATE actions SET `+c.set+` WHERE id = $1`, c.id)
			if !strings.Contains(strings.ToLower(fmt.Sprint(err)), c.broken) {
				t.Errorf("SET %s: got %v, want an error about %s", c.set, err, c.broken)
			}
		}
		check(t, s.run(t.Context(), `UPDATE actions SET `+finish+`safe_to_power_off = TRUE, state = 3 WHERE id = $1`, leased))
	})
}

func TestFailedTransactionLeavesNothingAndSparesItsNeighbours(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		want, regret := []string{"a"}, errors.New("regret")
		var group sync.WaitGroup
		for i := range 40 {
			name, outcome := fmt.Sprintf("c%02d", i), []error{nil, regret}[i%2]
			if outcome == nil {
				want = append(want, name)
			}
			group.Go(func() {
				err := s.transact(t.Context(), func(ctx context.Context, db session) error {
					_, err := one(ctx, db, []any{new(string)}, `INSERT INTO clusters (name, created_at) VALUES ($1, 1) RETURNING name`, name)
					return errors.Join(err, outcome)
				})
				if !errors.Is(err, outcome) {
					t.Errorf("%s: got %v, want %v", name, err, outcome)
				}
			})
		}
		group.Wait()
		got, err := all(t.Context(), s.engine, scanText, `SELECT name FROM clusters ORDER BY name`)
		if check(t, err); !slices.Equal(got, want) {
			t.Errorf("stored %v, want %v", got, want)
		}
	})
}

func TestPanicInATransactionReachesItsCallerAndSparesTheStore(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		func() {
			defer func() {
				if problem := fmt.Sprint(recover()); !strings.Contains(problem, "bug") {
					t.Errorf("recovered %q", problem)
				}
			}()
			_ = s.withCluster(t.Context(), "a", func(ctx context.Context, tx *clusterTx) error {
				_, _ = one(ctx, tx.session, []any{new(string)}, `DELETE FROM clusters RETURNING name`)
				panic("bug")
			})
		}()
		_, err := q.Create(t.Context(), drain("n1", ""), "tester")
		check(t, err)
	})
}

func TestLongHistoryIsPrunedAndDeletedInSteps(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		check(t, s.run(t.Context(), `
			WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 700)
			INSERT INTO actions (id, cluster, position, revision, request_id, node, kind, dry_run, created_by, created_at, expires_at, finished_at, state, spec, status)
			SELECT 'id' || n, 'a', n, n, '', 'n1', 'drain', FALSE, '', n, n, n, 3, $1, $1 FROM numbers`, []byte{0}))
		check(t, s.run(t.Context(), `UPDATE clusters SET revision = 700`))
		for _, want := range []int{prunedAtOnce, 250 - prunedAtOnce, 0} {
			if pruned, err := s.Prune(t.Context(), time.UnixMicro(251)); pruned != want || err != nil {
				t.Fatalf("pruned %d, want %d: %v", pruned, want, err)
			}
		}
		if revisions, err := s.Revisions(t.Context(), "a"); revisions.Pruned != 250 || err != nil {
			t.Errorf("revisions %+v: %v", revisions, err)
		}
		check(t, s.DeleteCluster(t.Context(), "a", false))
		left, err := all(t.Context(), s.engine, scanText, `SELECT id FROM actions UNION ALL SELECT name FROM clusters`)
		if len(left) > 0 || err != nil {
			t.Errorf("left %v: %v", left, err)
		}
	})
}

func TestReplicasMigrateTogether(t *testing.T) {
	t.Parallel()
	database := postgres.Database(t)
	var replicas sync.WaitGroup
	for range 8 {
		replicas.Go(func() {
			s, err := Open(t.Context(), database, silent())
			if err == nil {
				_, err = s.Clusters(t.Context(), ClusterFilter{Limit: 1})
				err = errors.Join(err, s.Close())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
}

func TestFrozenReplicaLosesItsLockAndItsTransaction(t *testing.T) {
	t.Parallel()
	database := postgres.Database(t)
	frozen, _ := open(t, database)
	_, q := open(t, database)
	err := frozen.withCluster(t.Context(), "a", func(ctx context.Context, tx *clusterTx) error {
		// This waits for the lock that is held here.
		check(t, only(q.Create(t.Context(), drain("n1", ""), "tester")))
		return tx.dropCluster(ctx)
	})
	if err == nil {
		t.Error("the frozen replica committed")
	}
}

func TestSchemaOfALaterReleaseIsRefused(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		check(t, s.run(t.Context(), `INSERT INTO sluice_migrations (version_id, is_applied) VALUES (9999, TRUE)`))
		if _, err := Open(t.Context(), database, silent()); !strings.Contains(fmt.Sprint(err), "later release") {
			t.Errorf("got %v", err)
		}
	})
}

func TestBadDatabaseIsNamedWithoutItsPassword(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	notes := filepath.Join(dir, "notes.txt")
	check(t, os.WriteFile(notes, []byte(strings.Repeat("my notes\n", 100)), 0o600))
	live := postgres.Database(t)
	for database, want := range map[string]string{
		"":                                       "path of a file",
		":memory:":                               "path of a file",
		"mysql://u:hunter2@127.0.0.1/db":         "path of a file",
		"host=127.0.0.1 password=hunter2":        "path of a file",
		"postgres://u:hunter2%zz@127.0.0.1:x/db": "not valid",
		"postgres://sluice:hunter2" + live[strings.IndexByte(live, '@'):]: "authentication failed",
		filepath.Join(dir, "missing", "sluice.db"):                        "no such file or directory",
		notes: "not a database",
		dir:   "is a directory",
	} {
		_, err := Open(t.Context(), database, silent())
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%q: got %q, want %q", database, text, want)
		}
	}
}

func TestFileHasTheGivenNameAndIsPrivate(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a b?mode=memory#%41é.db")
	open(t, path)
	for _, file := range []string{path, path + "-wal"} {
		info, err := os.Stat(file)
		if check(t, err); info.Size() == 0 || info.Mode().Perm() != 0o600 {
			t.Errorf("%s has %d bytes and mode %v", file, info.Size(), info.Mode())
		}
	}
}

func TestFullDatabaseLosesNothingThatWasConfirmed(t *testing.T) {
	t.Parallel()
	s, q := open(t, filepath.Join(t.TempDir(), "sluice.db"))
	check(t, s.run(t.Context(), `PRAGMA max_page_count = 45`))
	var (
		confirmed sync.Map
		writers   sync.WaitGroup
	)
	for range 8 {
		writers.Go(func() {
			for {
				action, err := q.Create(t.Context(), drain("n1", ""), "tester")
				if err != nil {
					if !errors.Is(err, queue.ErrFull) {
						t.Errorf("got %v", err)
					}
					return
				}
				confirmed.Store(action.GetId(), true)
			}
		})
	}
	writers.Wait()
	page, err := s.List(t.Context(), queue.Filter{Scope: queue.Scope{Cluster: "a"}, Limit: 10_000})
	if check(t, err); len(page.Records) == 0 {
		t.Fatal("nothing fitted")
	}
	for _, r := range page.Records {
		if _, ok := confirmed.LoadAndDelete(r.Action.GetId()); !ok {
			t.Errorf("action %s was refused, but stored", r.Action.GetId())
		}
	}
	for id := range confirmed.Range {
		t.Errorf("action %s was confirmed, but lost", id)
	}
	check(t, s.run(t.Context(), `PRAGMA max_page_count = 100000`))
	_, err = q.Create(t.Context(), drain("n1", ""), "tester")
	check(t, err)
}

func TestReadOnlyDatabaseRefusesWritesAndStillAnswersReads(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		action, err := q.Create(t.Context(), drain("n1", ""), "tester")
		check(t, err)
		leases, err := q.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 1})
		check(t, err)
		setReadOnly := func(on bool) {
			switch e := s.engine.(type) {
			case *sqliteEngine:
				check(t, e.writer.exec(t.Context(), fmt.Sprintf(`PRAGMA query_only = %t`, on)))
			case *postgresEngine:
				check(t, postgres.Exec(t.Context(), database+"&default_transaction_read_only=off",
					fmt.Sprintf(`ALTER DATABASE %s SET default_transaction_read_only = %t`, e.pool.Config().ConnConfig.Database, on)))
				e.pool.Reset()
			}
		}
		result := []*sluicev1.AckActionsRequest{{LeaseToken: leases[0].GetToken(), Sequence: 1, Status: &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}}}
		anyCluster := func(string) bool { return true }

		setReadOnly(true)
		_, createErr := q.Create(t.Context(), drain("n2", ""), "tester")
		_, ackErr := q.Ack(t.Context(), result, anyCluster)
		if !errors.Is(createErr, queue.ErrReadOnly) || !errors.Is(ackErr, queue.ErrReadOnly) {
			t.Errorf("create: %v; ack: %v", createErr, ackErr)
		}
		stored, err := q.Get(t.Context(), action.GetId())
		if check(t, err); stored.GetStatus().GetState() != sluicev1.State_STATE_RUNNING {
			t.Errorf("stored %v", stored)
		}

		setReadOnly(false)
		responses, err := q.Ack(t.Context(), result, anyCluster)
		if check(t, err); responses[0].GetVerdict() != sluicev1.Verdict_VERDICT_RECORDED {
			t.Errorf("the resent result was answered %v", responses[0])
		}
	})
}

func TestListenerComesBackAndHearsALargeChangeWhole(t *testing.T) {
	t.Parallel()
	database := postgres.Database(t)
	a, _ := open(t, database)
	b, _ := open(t, database)
	heard := make(chan queue.Change, 100)
	var listeners sync.WaitGroup
	t.Cleanup(listeners.Wait)
	listeners.Go(func() { b.Listen(t.Context(), func(change queue.Change) { heard <- change }) })
	next := func() (change queue.Change) {
		select {
		case change = <-heard:
		case <-time.After(time.Minute):
			t.Fatal("heard nothing")
		}
		return change
	}
	next()
	check(t, postgres.Exec(t.Context(), database,
		`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'`))
	if change := next(); change.Cluster != "" {
		t.Fatalf("after a gap, heard %v and not that anything may have changed", change)
	}

	listeners.Go(func() { a.Listen(t.Context(), func(queue.Change) {}) })
	var sent, got []string
	for i := range 500 {
		sent = append(sent, fmt.Sprintf("%036d", i))
	}
	a.Publish(queue.Change{Cluster: strings.Repeat("c", 63), Actions: sent, Work: true})
	for len(got) < len(sent) {
		got = append(got, next().Actions...)
	}
	if !slices.Equal(got, sent) {
		t.Errorf("heard %v", got)
	}
}
