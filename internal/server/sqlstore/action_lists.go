package sqlstore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// selectivePrefix is the length from which few ids, of all clusters, share a prefix.
	selectivePrefix = 3
	// shortHistory is how many revisions some clusters may have between them, for a list to sort all their actions.
	shortHistory = 50_000
	// stuck repeats the condition of the index actions_stuck.
	stuck = `stuck_at IS NOT NULL AND state + 0 <= 2`
)

var everyState = []sluicev1.State{
	sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING, sluicev1.State_STATE_SUCCEEDED, sluicev1.State_STATE_SKIPPED,
	sluicev1.State_STATE_FAILED, sluicev1.State_STATE_CANCELED, sluicev1.State_STATE_EXPIRED,
}

// List implements queue.Store.
func (s *Store) List(ctx context.Context, f queue.Filter) (queue.Page, error) {
	f.States, f.Before.Number = slices.Compact(slices.Sorted(slices.Values(f.States))), cmp.Or(f.Before.Number, math.MaxInt64)
	if f.Cluster == "" {
		return s.listFleet(ctx, f)
	}
	if f.Stuck && len(f.States) == 0 {
		f.States = []sluicev1.State{sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING}
	}
	return s.listCluster(ctx, f)
}

func (s *Store) listCluster(ctx context.Context, f queue.Filter) (queue.Page, error) {
	args := params{f.Cluster, f.Before.Number}
	where, order := `cluster = $1 AND position < $2`, `position`
	if len(f.IDPrefix) >= selectivePrefix {
		where, order = `cluster || '' = $1 AND position + 0 < $2`, `position + 0`
	}
	where += hasIDPrefix(&args, f.IDPrefix)
	wanted := wantedBy(&args, f)
	if len(f.ClusterLabels) > 0 {
		wanted += ` AND EXISTS (SELECT 1 FROM clusters WHERE name = $1` + matchLabels(&args, `clusters.labels`, f.ClusterLabels) + `)`
	}
	switch {
	case f.Node != "":
		// The newest of the node's own line, and the newest of those that are only listed under it.
		where += ` AND node = ` + args.add(f.Node)
		where, order = fmt.Sprintf(`id IN (
			SELECT id FROM (SELECT id FROM actions WHERE %[1]s AND %[2]s ORDER BY %[3]s DESC LIMIT %[4]s) AS newest UNION ALL
			SELECT id FROM (SELECT id FROM action_nodes AS listed WHERE cluster = $1 AND %[1]s AND (SELECT %[2]s FROM actions WHERE id = listed.id)
				ORDER BY position DESC LIMIT %[4]s) AS newest)`, where, wanted+inStates(f.States), order, args.add(f.Limit+1)), `position + 0`
	case len(f.States) == 0 || f.IDPrefix != "":
		where += ` AND ` + wanted + inStates(f.States)
	default:
		newest := newestOfEach(f.States, `SELECT id FROM actions WHERE `+where+` AND `+wanted+` AND state = `, ` ORDER BY position DESC LIMIT `+args.add(f.Limit+1))
		where, order = `id IN (`+newest+`)`, `position + 0`
	}
	return s.page(ctx, f.Limit, `WHERE `+where+` ORDER BY `+order+` DESC`, args)
}

// listFleet starts from whichever index leads to the fewest actions that it has to pass over.
func (s *Store) listFleet(ctx context.Context, f queue.Filter) (queue.Page, error) {
	few, err := s.hasShortHistory(ctx, f.Scope)
	if err != nil {
		return queue.Page{}, err
	}
	var args params
	before, limit := ` < (`+args.add(f.Before.Number)+`, `+args.add(f.Before.ID)+`)`, ` DESC LIMIT `+args.add(f.Limit+1)
	clusters, label := s.clustersIn(&args, f.Scope), requiredLabel(f.Labels)
	wanted := wantedBy(&args, f) + hasIDPrefix(&args, f.IDPrefix)
	if clusters != "" && !few {
		wanted += ` AND cluster || '' IN ` + clusters
	} else if few {
		wanted += ` AND cluster IN ` + clusters
	}
	var newest string
	switch finished := len(f.States) == 0 || slices.ContainsFunc(f.States, spec.Final); {
	case f.Stuck:
		newest = `SELECT id FROM actions WHERE ` + wanted + inStates(f.States) + ` AND created_at * 1 <= $1 AND (created_at * 1, id)` + before +
			` ORDER BY created_at * 1 DESC, id` + limit
	case len(f.IDPrefix) >= selectivePrefix || few && finished:
		newest = `SELECT id FROM actions WHERE ` + wanted + inStates(f.States) + ` AND (created_at + 0, id)` + before + ` ORDER BY created_at + 0 DESC, id` + limit
	case few:
		newest = `SELECT id FROM actions WHERE ` + wanted + ` AND state IN ` + numbers(f.States) + ` AND (created_at + 0, id)` + before +
			` ORDER BY created_at + 0 DESC, id` + limit
	case label != "" && finished:
		newest = `SELECT action FROM action_labels WHERE label = ` + args.add(label) + ` AND (created_at, action)` + before +
			` AND (SELECT ` + wanted + inStates(f.States) + ` FROM actions WHERE id = action) ORDER BY created_at DESC, action` + limit
	default:
		if len(f.States) == 0 {
			f.States = everyState
		}
		newest = `SELECT id FROM (` + newestOfEach(f.States, `SELECT created_at, id FROM actions WHERE `+wanted+` AND (created_at, id)`+before+` AND state * 1 = `,
			` ORDER BY created_at DESC, id`+limit) + `) AS merged ORDER BY created_at DESC, id` + limit
	}
	return s.page(ctx, f.Limit, `WHERE id IN (`+newest+`) ORDER BY created_at + 0 DESC, id DESC`, args)
}

// hasShortHistory reports whether the scope is limited to some clusters, and those have few actions.
func (s *Store) hasShortHistory(ctx context.Context, scope queue.Scope) (bool, error) {
	var (
		args      params
		revisions int64
	)
	where := s.inScope(&args, scope)
	if where == "" {
		return false, nil
	}
	_, err := one(ctx, s.engine, []any{&revisions}, `SELECT CAST(coalesce(sum(revision - pruned_revision), 0) AS BIGINT) FROM clusters WHERE TRUE`+where, args...)
	return revisions <= shortHistory, err
}

// inScope returns " AND" each of the scope's conditions on the table clusters.
func (s *Store) inScope(args *params, scope queue.Scope) string {
	if scope.Cluster != "" {
		scope.Within = []string{scope.Cluster}
	}
	return s.within(args, `name`, scope.Within) + matchLabels(args, `clusters.labels`, scope.ClusterLabels)
}

// clustersIn returns a subquery of the scope's clusters, or "" if it has them all.
func (s *Store) clustersIn(args *params, scope queue.Scope) string {
	if where := s.inScope(args, scope); where != "" {
		return `(SELECT name FROM clusters WHERE TRUE` + where + `)`
	}
	return ""
}

// newestOfEach joins one query for each state, which has the state's number between head and tail. Only within one state is an index in order.
func newestOfEach(states []sluicev1.State, head, tail string) string {
	parts := make([]string, len(states))
	for i, state := range states {
		parts[i] = fmt.Sprintf(`SELECT * FROM (%s%d%s) AS newest`, head, state, tail)
	}
	return strings.Join(parts, ` UNION ALL `)
}

func wantedBy(args *params, f queue.Filter) string {
	wanted := visible + matchLabels(args, `actions.labels`, f.Labels)
	if f.Stuck {
		wanted += ` AND ` + stuck
	}
	return wanted
}

func inStates(states []sluicev1.State) string {
	if len(states) == 0 {
		return ""
	}
	return ` AND state + 0 IN ` + numbers(states)
}

func hasIDPrefix(args *params, prefix string) string {
	if prefix == "" {
		return ""
	}
	return ` AND id >= ` + args.add(prefix) + ` AND id < ` + args.add(prefix+"~")
}
