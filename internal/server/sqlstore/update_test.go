package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/test/postgres"
)

func TestClustersTakeTurnsAndAcksDoNotQueueBehindCreates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var commits []string
		s := &scheduler{maxRunning: 1, waiting: map[string]*lines{}}
		s.commit = func(shares []*share) {
			time.Sleep(time.Second)
			var parts []string
			for _, sh := range shares {
				acks := len(slices.DeleteFunc(slices.Clone(sh.updates), func(u *update) bool { return !u.selection.Urgent }))
				parts = append(parts, fmt.Sprintf("%s %d+%d", sh.cluster, acks, len(sh.updates)-acks))
				s.release(sh.cluster)
			}
			commits = append(commits, strings.Join(parts, ", "))
		}
		for range 40 {
			s.add("busy", &update{})
		}
		for range 2 {
			s.add("busy", &update{selection: queue.Selection{Urgent: true, IDs: make([]string, 64)}})
		}
		s.add("quiet", &update{})
		impatient := &update{}
		s.add("gone", impatient)
		if !s.withdraw("gone", impatient) {
			t.Error("a waiting update could not be withdrawn")
		}
		time.Sleep(time.Minute)
		s.mu.Lock()
		defer s.mu.Unlock()
		if want := []string{"busy 0+1", "quiet 0+1, busy 1+16", "busy 1+16", "busy 0+7"}; !slices.Equal(commits, want) || len(s.waiting) > 0 {
			t.Errorf("commits %q, want %q; %d clusters still wait", commits, want, len(s.waiting))
		}
	})
}

// inOneCommit runs the calls, each of which makes one update, so that they share a commit.
func inOneCommit(t *testing.T, s *Store, calls ...func()) {
	t.Helper()
	locked := func(do func()) {
		s.scheduler.mu.Lock()
		defer s.scheduler.mu.Unlock()
		do()
	}
	locked(func() { s.scheduler.maxRunning = 0 })
	var group sync.WaitGroup
	for i, call := range calls {
		group.Go(call)
		for waiting := 0; waiting <= i; time.Sleep(time.Millisecond) {
			locked(func() {
				waiting = 0
				for _, l := range s.scheduler.waiting {
					waiting += len(l.urgent) + len(l.ordinary)
				}
			})
		}
	}
	locked(func() {
		s.scheduler.maxRunning = 1
		s.scheduler.start()
	})
	group.Wait()
}

func TestUpdatesThatShareACommitSeeEachOtherAndFailApart(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		ctx := t.Context()
		check(t, only(s.CreateCluster(ctx, "b", nil)))
		fillBacklog(t, s.run, "damaged", 1, `'n1'`)
		check(t, s.run(ctx, `UPDATE actions SET status = $1`, []byte{0xff}))
		outcomes := make([]error, 8)
		create := func(i int, cluster, requestID string) func() {
			return func() {
				request := drain("n1", requestID)
				request.Cluster = cluster
				outcomes[i] = only(q.Create(ctx, request, "tester"))
			}
		}
		inOneCommit(t, s, create(0, "a", "once"), create(1, "a", "once"),
			func() {
				outcomes[2] = s.Update(ctx, "a", queue.Selection{RequestID: "once"}, func(tx queue.Tx) error {
					r := tx.Selected().Records[0]
					r.Action.Attempts = 99
					return errors.Join(tx.Save(r), errors.New("regret"))
				})
			},
			func() {
				defer func() { outcomes[3] = fmt.Errorf("recovered %v", recover()) }()
				_ = s.Update(ctx, "b", queue.Selection{}, func(queue.Tx) error { panic("bug") })
			},
			func() { outcomes[4] = only(q.Poll(ctx, queue.Poll{Cluster: "damaged", Limit: 1})) },
			create(5, "nowhere", ""), create(6, "a", ""), create(7, "b", ""))

		for i, want := range []string{"<nil>", "<nil>", "regret", "recovered bug", "read action", "not found", "<nil>", "<nil>"} {
			if !strings.Contains(fmt.Sprint(outcomes[i]), want) {
				t.Errorf("update %d: got %v, want %s", i, outcomes[i], want)
			}
		}
		stored, err := all(ctx, s.engine, scanText,
			`SELECT cluster || ' ' || revision || ' ' || attempts FROM actions WHERE cluster <> 'damaged' ORDER BY cluster, position`)
		if want := []string{"a 2 0", "a 3 0", "b 2 0"}; err != nil || !slices.Equal(stored, want) {
			t.Errorf("stored %q, want %q: %v", stored, want, err)
		}
		if _, ok := s.engine.(*postgresEngine); ok {
			commits, err := all(ctx, s.engine, scanText, `SELECT DISTINCT xmin::text FROM actions WHERE cluster <> 'damaged'`)
			if len(commits) != 1 {
				t.Errorf("transactions %v, want one: %v", commits, err)
			}
		}
	})
}

func TestClustersThatAnotherReplicaHasLockedHoldUpNoOther(t *testing.T) {
	t.Parallel()
	database := postgres.Database(t)
	other, _ := open(t, database)
	s, q := open(t, database+"&pool_max_conns=4")
	const locked = 12
	for i := range locked {
		check(t, only(s.CreateCluster(t.Context(), fmt.Sprint("c", i), nil)))
	}
	var creates sync.WaitGroup
	// If the creates for "a" waited too, PostgreSQL would end this transaction first, and it would fail.
	check(t, other.transact(t.Context(), func(ctx context.Context, db session) error {
		check(t, only(all(ctx, db, scanText, `SELECT name FROM clusters WHERE name <> 'a' FOR NO KEY UPDATE`)))
		for i := range locked {
			creates.Go(func() {
				request := drain("n1", "")
				request.Cluster = fmt.Sprint("c", i)
				if _, err := q.Create(ctx, request, "tester"); err != nil {
					t.Error(err)
				}
			})
			for range 2 {
				check(t, only(q.Create(ctx, drain("n1", ""), "tester")))
			}
		}
		return nil
	}))
	creates.Wait()
}
