package sqlstore

import (
	"context"
	"database/sql"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// A replica of schema 1 goes on writing after the migration, and knows nothing of the column blocked.
func TestEachNodeKeepsItsOrderThroughAnUpgradeFromSchema1(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, _ string) {
		kind := filepath.Base(t.Name())
		database := restore(t, filepath.Join("testdata", "schema-1", kind))
		db, err := sql.Open(map[string]string{"sqlite": "sqlite", "postgres": "pgx"}[kind], database)
		check(t, err)
		defer db.Close()
		asSchema1 := func(ctx context.Context, text string, args ...any) error {
			return only(db.ExecContext(ctx, text, args...))
		}
		const nodes = `'n' || (n % 2)`
		fillBacklog(t, asSchema1, "before", 7, nodes)
		_, q := open(t, database)
		fillBacklog(t, asSchema1, "since", 7, nodes)
		check(t, asSchema1(t.Context(), `UPDATE actions SET state = 6, due_at = NULL, finished_at = 1 WHERE cluster <> 'a' AND position IN (1, 4)`))

		for _, cluster := range []string{"before", "since"} {
			var polls []string
			for range 4 {
				leases, err := q.Poll(t.Context(), queue.Poll{Cluster: cluster, Limit: 10})
				check(t, err)
				var positions []string
				for _, lease := range leases {
					positions = append(positions, lease.GetActionId()[35:])
					report(t, q, lease.GetToken(), 1, &sluicev1.Status{State: sluicev1.State_STATE_SKIPPED})
				}
				polls = append(polls, strings.Join(positions, " "))
			}
			if want := []string{"2 3", "5 6", "7", ""}; !slices.Equal(polls, want) {
				t.Errorf("%s: the polls got %q, want %q", cluster, polls, want)
			}
		}
	})
}
