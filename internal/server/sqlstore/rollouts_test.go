package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// newRollout has the nodes first to last of cluster "a", whose UIDs are their names.
func newRollout(first, last int) *sluicev1.Rollout {
	pool := rollout.View{}
	for i := first; i <= last; i++ {
		name := fmt.Sprint("n", i)
		pool[name] = &sluicev1.NodeState{Name: name, Uid: name}
	}
	spec := &sluicev1.RolloutSpec{Clusters: []string{"a"}, NodeSelector: "pool=blue", Mode: sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE}
	r := rollout.New(uuid.NewString(), spec, map[string]rollout.View{"a": pool}, "tester", time.Now())
	r.Revision = 1
	return r
}

// replaced returns the next state, in which one node has this replacement.
func replaced(r *sluicev1.Rollout, position int, uid string) *sluicev1.Rollout {
	next, n := rollout.Header(r), proto.CloneOf(r.GetNodes()[position])
	next.Nodes, n.ReplacementUid = slices.Clone(r.GetNodes()), uid
	next.Nodes[position] = n
	next.Revision++
	return next
}

func finished(r *sluicev1.Rollout) *sluicev1.Rollout {
	next := replaced(r, 0, r.GetNodes()[0].GetReplacementUid())
	next.State, next.FinishTime = sluicev1.RolloutState_ROLLOUT_STATE_ABORTED, timestamppb.Now()
	return next
}

// counter counts statements and the rows that they return.
type counter struct {
	engine
	work int
}

type countedSession struct {
	session
	*counter
}

func (c *counter) query(ctx context.Context, each func(row) error, text string, args ...any) error {
	return c.engine.query(ctx, func(r row) error { c.work++; return each(r) }, text, args...)
}

func (c *counter) transact(ctx context.Context, fn func(context.Context, session) error) error {
	return c.engine.transact(ctx, func(ctx context.Context, db session) error { return fn(ctx, countedSession{db, c}) })
}

func (s countedSession) exec(ctx context.Context, text string, args ...any) error {
	s.work++
	return s.session.exec(ctx, text, args...)
}

func (s countedSession) query(ctx context.Context, each func(row) error, text string, args ...any) error {
	s.work++
	return s.session.query(ctx, each, text, args...)
}

func TestAStepOfARolloutTouchesOnlyWhatChanged(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		ctx, work := t.Context(), map[int]int{}
		for first, last := range map[int]int{1: 2, 1001: 3000} {
			was, counted := newRollout(first, last), &counter{engine: s.engine}
			check(t, only(s.CreateRollout(ctx, was, "", 10)))
			next, stepper := replaced(was, 1, fmt.Sprint("new", first)), &Store{engine: counted, dialect: s.dialect}
			check(t, stepper.SaveRollout(ctx, was, next))
			reloaded, _, err := stepper.LoadRollout(ctx, was.GetId(), was)
			check(t, err)
			work[first] = counted.work
			whole, _, err := s.LoadRollout(ctx, was.GetId(), nil)
			if check(t, err); !proto.Equal(reloaded, next) || !proto.Equal(whole, next) || len(driver.ChangedNodes(was, reloaded)) != 1 {
				t.Errorf("a reload differs from what was saved: %s", cmp.Diff(next, reloaded, protocmp.Transform()))
			}
			if err := s.SaveRollout(ctx, was, replaced(was, 0, "other")); !errors.Is(err, driver.ErrStale) {
				t.Errorf("a save over a newer state gave %v", err)
			}
		}
		if work[1] != work[1001] {
			t.Errorf("a step took %d statements and rows with 2 nodes, and %d with 2,000", work[1], work[1001])
		}

		e := &explainer{engine: s.engine, prefix: "EXPLAIN QUERY PLAN "}
		if _, ok := s.engine.(*postgresEngine); ok {
			e.prefix = "EXPLAIN "
		}
		explained := &Store{engine: e, dialect: s.dialect}
		_, _, _ = explained.LoadRollout(ctx, "id", nil) // The explainer returns no row.
		check(t, only(explained.UnfinishedRollouts(ctx)))
		if plan := e.plan.String(); !regexp.MustCompile(`(?s)rollout_nodes_by_revision.*revision ?>.*rollouts_(un)?finished`).MatchString(plan) {
			t.Errorf("a reload and a scan should use their indexes:\n%s", plan)
		}
	})
}

func TestOfRolloutsThatRaceForANodeOneGetsIt(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		ctx, rivals := t.Context(), make([]*sluicev1.Rollout, 6)
		// race returns the one rival whose try succeeds.
		race := func(try func(i int) error) int {
			errs := make([]error, len(rivals))
			var group sync.WaitGroup
			for i := range rivals {
				group.Go(func() { errs[i] = try(i) })
			}
			group.Wait()
			winner := slices.Index(errs, nil)
			for i, err := range errs {
				if taken, ok := errors.AsType[*driver.TakenError](err); i != winner && (!ok || taken.Holder != rivals[winner].GetId()) {
					t.Fatalf("the tries gave %v", errs)
				}
			}
			return winner
		}
		winner := race(func(i int) error {
			rivals[i] = newRollout(i, 50+i)
			return only(s.CreateRollout(ctx, rivals[i], "", 10))
		})
		check(t, s.SaveRollout(ctx, rivals[winner], finished(rivals[winner])))

		for i := range rivals {
			rivals[i] = newRollout(10+i, 10+i)
			check(t, only(s.CreateRollout(ctx, rivals[i], "", 10)))
		}
		winner = race(func(i int) error { return s.SaveRollout(ctx, rivals[i], replaced(rivals[i], 0, "new")) })
		revisions, err := s.UnfinishedRollouts(ctx)
		if check(t, err); len(revisions) != len(rivals) || revisions[rivals[(winner+1)%len(rivals)].GetId()] != 1 {
			t.Errorf("the losers left something behind: %v", revisions)
		}
	})
}

// A failover to a standby that lags can take the database back to before a replica's copy.
func TestACopyThatIsAheadOfTheDatabaseIsDropped(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		stored := newRollout(1, 2)
		check(t, only(s.CreateRollout(t.Context(), stored, "", 10)))
		got, _, err := s.LoadRollout(t.Context(), stored.GetId(), replaced(stored, 0, "lost"))
		if check(t, err); !proto.Equal(got, stored) {
			t.Errorf("got {%v}, want {%v}", got, stored)
		}
	})
}

// populateRollouts leaves a finished rollout of n1, and an unfinished one of n1 and n2 with the request id "unfinished".
func populateRollouts(t *testing.T, s *Store) {
	ctx, over, r := t.Context(), newRollout(1, 1), newRollout(1, 2)
	check(t, only(s.CreateRollout(ctx, over, "", 10)))
	check(t, s.SaveRollout(ctx, over, finished(over)))
	check(t, only(s.CreateRollout(ctx, r, "unfinished", 10)))
	tainting, _ := rollout.Next(r, rollout.Observed{Now: time.Now(), Nodes: rollout.View{"n1": {Uid: "n1"}, "n2": {Uid: "n2"}}})
	check(t, s.SaveRollout(ctx, r, tainting))
	check(t, s.SaveRollout(ctx, tainting, replaced(tainting, 1, "n3")))
}

func readRollouts(t *testing.T, s *Store) *sluicev1.ListRolloutsResponse {
	headers, err := s.Rollouts(t.Context(), RolloutFilter{Cluster: "a", Limit: 100})
	check(t, err)
	for i, header := range headers {
		headers[i], _, err = s.LoadRollout(t.Context(), header.GetId(), nil)
		check(t, err)
	}
	return &sluicev1.ListRolloutsResponse{Rollouts: headers}
}

// resumeRollouts ends the saved rollout, if its schema had them, and starts another on its nodes.
func resumeRollouts(t *testing.T, s *Store, q *queue.Queue) {
	ctx := t.Context()
	if saved := readRollouts(t, s).GetRollouts(); len(saved) > 0 {
		id, requestErr := s.RolloutByRequest(ctx, "a", "unfinished")
		holders, holdersErr := s.NodeHolders(ctx, "a", []string{"n1", "n2", "n3"})
		if check(t, errors.Join(requestErr, holdersErr)); id != saved[0].GetId() || len(holders) != 3 {
			t.Errorf("the saved request id gives %q, and the saved claims are %v", id, holders)
		}
		action := saved[0].GetNodes()[0].GetAction()
		check(t, only(q.Create(ctx, &sluicev1.CreateActionRequest{Cluster: "a", RequestId: action.GetRequestId(), Spec: action.GetSpec()}, "tester")))
		check(t, s.SaveRollout(ctx, saved[0], finished(saved[0])))
	}
	check(t, only(s.CreateRollout(ctx, newRollout(1, 3), "", 10)))
}
