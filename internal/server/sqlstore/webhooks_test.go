package sqlstore

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/webhook"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// addWebhook adds one for every type of event. Nothing in this package delivers.
func addWebhook(t *testing.T, s *Store, id string, clusters ...string) {
	t.Helper()
	w := &sluicev1.Webhook{Id: id, Url: "http://127.0.0.1:1/", EventTypes: webhook.Types(), Clusters: clusters, CreatedBy: "tester"}
	check(t, s.CreateWebhook(t.Context(), w, fixtureSecret, 100))
}

func dueEvents(t *testing.T, s *Store, id string) []*webhook.Event {
	t.Helper()
	events, err := s.DueWebhookEvents(t.Context(), id, 1000)
	check(t, err)
	return events
}

func wantEvents(t *testing.T, s *Store, id string, want ...string) {
	t.Helper()
	var got []string
	for _, event := range dueEvents(t, s, id) {
		got = append(got, event.Type)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("webhook %s has %q, want %q", id, got, want)
	}
}

func endAnAction(t *testing.T, q *queue.Queue, cluster string) *sluicev1.Action {
	t.Helper()
	request := drain("n1", "")
	request.Cluster = cluster
	created, err := q.Create(t.Context(), request, "tester")
	check(t, err)
	canceled, err := q.Cancel(t.Context(), cluster, created.GetId(), "test")
	check(t, err)
	return canceled
}

// fillOutbox adds events that happened in 1970.
func fillOutbox(t *testing.T, s *Store, id string, count int) {
	t.Helper()
	check(t, s.run(t.Context(), fmt.Sprintf(`
		WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
		INSERT INTO webhook_events (webhook, happened_at, type) SELECT '%s', n, 'action.finished' FROM numbers`, count, id)))
}

func pruneWebhooks(t *testing.T, s *Store) {
	t.Helper()
	for more := true; more; {
		var err error
		more, err = s.PruneWebhooks(t.Context())
		check(t, err)
	}
}

func TestEveryWayToEndAnActionWritesOneEvent(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		ctx := t.Context()
		fillBacklog(t, s.run, "b", endTogetherFrom+10, `'n'`)
		addWebhook(t, s, "all")

		endAnAction(t, q, "a")
		check(t, only(q.Create(ctx, drain("acked", ""), "tester")))
		leases, err := q.Poll(ctx, queue.Poll{Cluster: "a", Limit: 1})
		check(t, err)
		report(t, q, leases[0].GetToken(), 1, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "uid"})
		for range 2 { // The second is a repeat.
			report(t, q, leases[0].GetToken(), 2, &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED, SafeToPowerOff: true})
		}
		takeOver := supersede("n")
		takeOver.Cluster = "b"
		check(t, only(q.Create(ctx, takeOver, "tester")))
		leases, err = q.Poll(ctx, queue.Poll{Cluster: "b", Limit: 1})
		check(t, err)
		report(t, q, leases[0].GetToken(), 1, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "uid"})
		// As a replica of an earlier release would.
		const expire = `UPDATE actions SET state = 7, due_at = NULL, finished_at = 1, priority = $2 WHERE id = $1`
		for _, priority := range []int{1, priorityQuery} {
			created, err := q.Create(ctx, drain("expired", ""), "tester")
			check(t, err)
			check(t, s.run(ctx, expire, created.GetId(), priority))
		}

		want, err := all(ctx, s.engine, scanText, `SELECT id FROM actions WHERE state > 2 AND priority < 2 ORDER BY id`)
		check(t, err)
		var got []string
		for _, event := range dueEvents(t, s, "all") {
			action := event.Data.GetAction()
			stored, err := q.Get(ctx, action.GetId())
			if check(t, err); event.Type != "action.finished" || !proto.Equal(action, stored) || !event.Time.Equal(action.GetFinishTime().AsTime()) {
				t.Fatalf("got %s at %s with {%v}, want {%v}", event.Type, event.Time, action, stored)
			}
			got = append(got, action.GetId())
		}
		if slices.Sort(got); !slices.Equal(got, want) || len(want) != endTogetherFrom+13 {
			t.Errorf("there are %d events for %d actions", len(got), len(want))
		}
	})
}

func TestAnActionIsAnnouncedEachTimeThatItBecomesStuck(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		addWebhook(t, s, "all")
		check(t, s.CreateWebhook(t.Context(), &sluicev1.Webhook{Id: "results", EventTypes: []string{"action.finished"}}, "", 100))
		created, err := q.Create(t.Context(), drain("n1", ""), "tester")
		check(t, err)
		for _, stuckAt := range []string{"1", "1", "2", "NULL", "3"} {
			check(t, s.run(t.Context(), `UPDATE actions SET stuck_at = `+stuckAt))
		}
		check(t, only(q.Cancel(t.Context(), "a", created.GetId(), "test")))
		wantEvents(t, s, "all", "action.finished", "action.stuck", "action.stuck")
		wantEvents(t, s, "results", "action.finished")
		for _, event := range dueEvents(t, s, "all") {
			if pending := event.Data.GetAction().GetStatus().GetState() == sluicev1.State_STATE_PENDING; pending != (event.Type == "action.stuck") {
				t.Errorf("%s does not show the action as it was: %v", event.Type, event.Data)
			}
		}
	})
}

func TestAWebhookGetsARolloutsEventsOnlyIfItCoversAllItsClusters(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		for _, cluster := range []string{"b", "c"} {
			check(t, only(s.CreateCluster(t.Context(), cluster, nil)))
		}
		addWebhook(t, s, "all")
		for _, id := range []string{"a", "b", "ac", "ab", "abc"} {
			addWebhook(t, s, id, strings.Split(id, "")...)
		}
		r := newRollout(1, 1)
		r.Spec.Clusters = []string{"a", "b"}
		check(t, only(s.CreateRollout(t.Context(), r, "", 10)))
		const running, paused, stopping = 1, 2, 3
		for _, state := range []sluicev1.RolloutState{running, paused, paused, running, paused, stopping} {
			next := replaced(r, 0, "")
			next.State = state
			check(t, s.SaveRollout(t.Context(), r, next))
			r = next
		}
		check(t, s.SaveRollout(t.Context(), r, finished(r)))
		for _, id := range []string{"all", "ab", "abc"} {
			wantEvents(t, s, id, "rollout.finished", "rollout.paused", "rollout.paused")
		}
		for _, id := range []string{"a", "b", "ac"} {
			wantEvents(t, s, id)
		}
	})
}

func TestEventsOutliveTheirClusterAndAWebhookEndsWithItsOnlyOne(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		ctx := t.Context()
		check(t, only(s.CreateCluster(ctx, "b", nil)))
		addWebhook(t, s, "a", "a")
		addWebhook(t, s, "ab", "a", "b")
		ended := endAnAction(t, q, "a")
		check(t, s.DeleteCluster(ctx, "a", false))
		check(t, only(s.CreateCluster(ctx, "a", nil)))
		endAnAction(t, q, "a")
		endAnAction(t, q, "b")
		pruneWebhooks(t, s)

		wantEvents(t, s, "ab", "action.finished", "action.finished", "action.finished")
		events := dueEvents(t, s, "a")
		if len(events) != 1 || !proto.Equal(events[0].Data.GetAction(), ended) {
			t.Fatalf("got %v, want only {%v}", events, ended)
		}
		lease, err := s.LeaseWebhook(ctx, "a", time.Hour)
		check(t, err)
		check(t, s.EndWebhookLease(ctx, lease, webhook.Outcome{Accepted: events}))
		pruneWebhooks(t, s)
		if left, err := s.Webhooks(ctx); err != nil || len(left) != 1 || left[0].GetId() != "ab" {
			t.Errorf("what is left is %v, %v", left, err)
		}
	})
}

func TestAnActionEndsWhileItsWebhookIsLockedOrBeingRemoved(t *testing.T) {
	t.Parallel()
	s, q := open(t, postgres.Database(t))
	addWebhook(t, s, "going")
	addWebhook(t, s, "staying", "a")
	fillOutbox(t, s, "going", 2*prunedAtOnce)
	check(t, s.transact(t.Context(), func(ctx context.Context, db session) error {
		check(t, db.exec(ctx, `SELECT FROM webhooks, webhook_clusters, webhook_events FOR UPDATE`))
		check(t, db.exec(ctx, `DELETE FROM webhooks WHERE id = 'going'`))
		check(t, db.flush(ctx))
		endAnAction(t, q, "a") // If this waited, PostgreSQL would end the idle transaction.
		return nil
	}))
	pruneWebhooks(t, s)
	wantEvents(t, s, "going")
	wantEvents(t, s, "staying", "action.finished")
}

func TestOneReplicaAtATimeHoldsAWebhook(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		ctx := t.Context()
		take := func(when string, duration time.Duration, want bool) *webhook.Lease {
			t.Helper()
			due, err := s.WebhooksDue(ctx)
			check(t, err)
			lease, err := s.LeaseWebhook(ctx, "all", duration)
			if check(t, err); (lease != nil) != want || (len(due) == 1) != want {
				t.Fatalf("%s: %v is due, and the lease is %v", when, due, lease)
			}
			return lease
		}
		addWebhook(t, s, "all")
		take("with no event", time.Hour, false)
		endAnAction(t, q, "a")
		events, lapsed := dueEvents(t, s, "all"), take("with an event", -time.Second, true)
		lease := take("after a lapse", time.Hour, true)

		if held, err := s.RenewWebhookLease(ctx, lapsed, time.Hour); held || err != nil {
			t.Errorf("the lapsed lease was renewed: %v", err)
		}
		check(t, s.EndWebhookLease(ctx, lapsed, webhook.Outcome{}))
		take("while it is held", time.Hour, false)
		check(t, s.EndWebhookLease(ctx, lease, webhook.Outcome{Retries: []webhook.Retry{{Event: events[0], After: time.Hour}}}))
		take("while its event backs off", time.Hour, false)
		endAnAction(t, q, "a")
		check(t, s.EndWebhookLease(ctx, take("with a new event", time.Hour, true), webhook.Outcome{Pause: time.Hour}))
		take("while it backs off", time.Hour, false)
	})
}

func TestADamagedEventDoesNotHoldUpTheOthers(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, q := open(t, database)
		addWebhook(t, s, "all")
		endAnAction(t, q, "a")
		check(t, s.run(t.Context(), `UPDATE webhook_events SET status = $1`, []byte{0xff}))
		endAnAction(t, q, "a")
		if events := dueEvents(t, s, "all"); len(events) != 2 || events[0].Data != nil || events[1].Data == nil {
			t.Errorf("got %v", events)
		}
	})
}

func TestTheLimitOfWebhooksHoldsInARace(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		var racing sync.WaitGroup
		for i := range 20 {
			racing.Go(func() {
				if err := s.CreateWebhook(t.Context(), &sluicev1.Webhook{Id: fmt.Sprint(i)}, "", 5); err != nil && !queue.Refused(err, queue.Exhausted) {
					t.Error(err)
				}
			})
		}
		racing.Wait()
		if stored, err := s.Webhooks(t.Context()); err != nil || len(stored) != 5 {
			t.Errorf("there are %d: %v", len(stored), err)
		}
	})
}

func TestATurnReadsNoMoreOfALongOutbox(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		if strings.HasPrefix(database, "postgres://") {
			database += "&pool_max_conns=1"
		}
		s, q := open(t, database)
		ctx := t.Context()
		addWebhook(t, s, "dead")
		addWebhook(t, s, "idle")
		turn := func() int {
			before := reads(t, s)
			endAnAction(t, q, "a")
			check(t, only(s.WebhooksDue(ctx)))
			check(t, only(s.OldestWebhookEvent(ctx)))
			lease, err := s.LeaseWebhook(ctx, "dead", time.Hour)
			check(t, err)
			oldest, err := s.DueWebhookEvents(ctx, "dead", 2)
			check(t, err)
			newest, err := s.NewestWebhookEvent(ctx, "dead")
			check(t, err)
			check(t, s.EndWebhookLease(ctx, lease, webhook.Outcome{Accepted: oldest, Retries: []webhook.Retry{{Event: newest[0], After: time.Hour}}}))
			check(t, only(s.dropEvents(ctx, "dead", 0, 0)))
			pruneWebhooks(t, s)
			return reads(t, s) - before
		}
		fillOutbox(t, s, "dead", 40)
		for range 8 { // PostgreSQL keeps the plans that it makes now, while the table is small.
			turn()
		}
		fillOutbox(t, s, "dead", 3000)
		short := turn()
		fillOutbox(t, s, "dead", 27_000)
		if long := turn(); long > short*3/2 || long == 0 {
			t.Errorf("it reads %d with 3,000 events waiting, and %d with 30,000", short, long)
		}
	})
}
