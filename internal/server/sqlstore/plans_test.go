package sqlstore

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// explainer notes the plan of each query instead of running it.
type explainer struct {
	engine
	prefix string
	plan   strings.Builder
}

func (e *explainer) exec(context.Context, string, ...any) error { return nil }

func (e *explainer) flush(context.Context) error { return nil }

func (e *explainer) gather(ctx context.Context, each func(row) error, text string, args ...any) error {
	return e.query(ctx, each, text, args...)
}

func (e *explainer) query(ctx context.Context, _ func(row) error, text string, args ...any) error {
	return e.engine.query(ctx, func(r row) error {
		var line string
		into := []any{&line}
		if strings.Contains(e.prefix, "QUERY PLAN") {
			into = []any{new(int), new(int), new(int), &line}
		}
		err := r.Scan(into...)
		e.plan.WriteString(line + "\n")
		return err
	}, e.prefix+text, args...)
}

// With the right index, a query reads only unfinished actions or the page that it returns.
func TestNoQueryWalksTheHistory(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		s, _ := open(t, database)
		fillBacklog(t, s.run, "backlog", 2000, `'n' || (n % 100)`)
		e := &explainer{engine: s.engine, prefix: "EXPLAIN QUERY PLAN "}
		if _, ok := s.engine.(*postgresEngine); ok {
			e.prefix = "EXPLAIN "
			// Its planner goes by statistics.
			check(t, postgres.Exec(t.Context(), database, `
				INSERT INTO actions (id, cluster, position, revision, request_id, node, kind, dry_run, created_by, created_at, expires_at, finished_at, state, spec, status)
				SELECT md5(n::text), 'a', n, n, n, 'n' || n % 1000, 'drain', FALSE, '', n, n, n, 3, '', '' FROM generate_series(1, 20000) AS n;
				INSERT INTO action_nodes SELECT cluster, node, position, id FROM actions WHERE cluster = 'a';
				INSERT INTO action_labels SELECT 'batch=' || position % 10, created_at, id FROM actions WHERE cluster = 'a';
				INSERT INTO journal SELECT position, cluster, position - 1, position, 0 FROM actions WHERE cluster = 'a';
				ANALYZE`))
		}
		ctx, explained, tx := t.Context(), &Store{engine: e, dialect: s.dialect}, &queueTx{}
		tx.readLate = func(each func(row) error, text string, args ...any) error { return e.query(ctx, each, text, args...) }
		list := func(f queue.Filter) func() error {
			f.Cluster, f.Limit = "a", 50
			return func() error { return only(explained.List(ctx, f)) }
		}
		fleet := func(f queue.Filter) func() error {
			f.Limit = 50
			return func() error { return only(explained.List(ctx, f)) }
		}
		batch, err := spec.ParseSelector("", "batch=7")
		check(t, err)
		changes := func(f queue.ChangeFilter) func() error {
			f.Cluster, f.Limit = "a", 50
			return func() error { return only(explained.Changes(ctx, f)) }
		}
		rare := []sluicev1.State{sluicev1.State_STATE_RUNNING, sluicev1.State_STATE_FAILED}
		const unfinished, key = "actions_by_state|actions_in_line|actions_due|one_lease_per_node", "actions_pkey|sqlite_autoindex_actions_1"
		const line = "|actions_in_line|pauses_pkey" // For what a pending action waits for.
		for _, c := range []struct {
			name, indexes string
			query         func() error
		}{
			{"read-only claim", "actions_read_only|actions_suspect|pauses_pkey", func() error {
				return tx.read(ctx, e.gather, "a", queue.Selection{Claimable: true, ReadOnly: true, Limit: 10})
			}},
			{"claim with full slots", "actions_read_only|actions_suspect|actions_superseding|pauses_pkey", func() error {
				return tx.read(ctx, e.gather, "a", queue.Selection{Claimable: true, ReadOnly: true, AlsoSuperseding: true, Limit: 10})
			}},
			{"earlier on a node", "actions_in_line", func() error { return only(tx.Earlier("n1", 20_000)) }},
			{"sweep", key + line, func() error { return tx.read(ctx, e.gather, "a", queue.Selection{IDs: []string{"id"}, Behind: true}) }},
			{"claim", "actions_claimable|actions_suspect|actions_read_only|actions_superseding|pauses_pkey", func() error {
				return tx.read(ctx, e.gather, "a", queue.Selection{Claimable: true, Limit: 10})
			}},
			{"get", key, func() error { return tx.read(ctx, e.gather, "a", queue.Selection{IDs: []string{"id"}}) }},
			{"request id", "actions_by_request", func() error { return tx.read(ctx, e.gather, "a", queue.Selection{RequestID: "key"}) }},
			{"due", "actions_due", func() error { return only(explained.Due(ctx, time.Now(), 10)) }},
			{"clusters pending", "actions_claimable|actions_suspect|actions_superseding|pauses_pkey", func() error { return only(explained.ClustersPending(ctx)) }},
			{"backlogs", "actions_due", func() error { return only(explained.Backlogs(ctx)) }},
			{"prune", "actions_finished", func() error { return only(explained.Prune(ctx, time.Now())) }},
			{"list", "actions_by_position" + line, list(queue.Filter{})},
			{"list by node", "actions_by_node|action_nodes_pkey|" + key + line, list(queue.Filter{Node: "n1", States: rare})},
			{"list by state", unfinished + "|" + key + line, list(queue.Filter{States: rare})},
			{"list by id", key + line, list(queue.Filter{IDPrefix: "abc"})},
			{"changes", "actions_by_revision" + line, changes(queue.ChangeFilter{After: 19_000})},
			{"start of a watch", unfinished + line, changes(queue.ChangeFilter{UnfinishedUpTo: 20_000})},
			{"claim during a pause", "actions_passing_pause" + line, func() error { return only(tx.PassingPause(10)) }},
			{"list of the fleet", "actions_by_age|" + key + line, fleet(queue.Filter{})},
			{"list of the fleet by state", "actions_by_age|" + key + line, fleet(queue.Filter{States: rare})},
			{"list of the fleet by label", "action_labels_pkey|" + key + line, fleet(queue.Filter{Scope: queue.Scope{Labels: batch}})},
			{"stuck in the fleet", "actions_stuck|" + key + line, fleet(queue.Filter{Stuck: true})},
			{"changes in the fleet", "actions_by_revision|journal_pkey|clusters_pkey" + line, func() error {
				return only(explained.JournalChanges(ctx, queue.JournalSpan{From: queue.Bookmark{Entry: 19_000}, LastEntry: 19_500}, 100))
			}},
		} {
			e.plan.Reset()
			check(t, c.query())
			rest := regexp.MustCompile(fmt.Sprintf(`.*(SEARCH .* INDEX|Index.* Scan.* (using|on)) (%s)\b.*`, c.indexes)).ReplaceAllString(e.plan.String(), "")
			if rest == e.plan.String() || regexp.MustCompile(`(SCAN|SEARCH) (actions|line)|SCAN listed|(Seq|Index|Index Only) Scan`).MatchString(rest) {
				t.Errorf("%s should use only %s:\n%s", c.name, c.indexes, e.plan.String())
			}
		}

		e.plan.Reset()
		check(t, fleet(queue.Filter{Scope: queue.Scope{Within: []string{"a", "b"}}})())
		check(t, only(explained.SilentClusters(ctx, []string{"a", "b"}, time.Minute, 10)))
		if regexp.MustCompile(`Join Filter: .*cluster \|\| ''`).MatchString(e.plan.String()) {
			t.Errorf("each action is compared with every cluster of a list:\n%s", e.plan.String())
		}
	})
}

func only[T any](_ T, err error) error { return err }
