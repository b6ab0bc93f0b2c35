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
	// selectivePrefix is the length from which a prefix matches few ids, even across all clusters.
	selectivePrefix = 3
	// If a list covers at most fewClusters, and they have under fewActions in a state, it reads those and sorts
	// them. Otherwise it goes through the whole fleet's actions in that state, newest first.
	fewClusters, fewActions = 1000, 2000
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
		limit := args.add(f.Limit + 1)
		newest := forEachState(f.States, func(state sluicev1.State) string {
			return fmt.Sprintf(`SELECT id FROM actions WHERE %s AND %s AND state = %d ORDER BY position DESC LIMIT %s`, where, wanted, state, limit)
		})
		where, order = `id IN (`+newest+`)`, `position + 0`
	}
	return s.page(ctx, f.Limit, `WHERE `+where+` ORDER BY `+order+` DESC`, args)
}

// listFleet starts from whichever index leads to the fewest actions that it has to pass over.
func (s *Store) listFleet(ctx context.Context, f queue.Filter) (queue.Page, error) {
	clusters, limited, err := s.clustersIn(ctx, f.Scope)
	if err != nil || limited && len(clusters) == 0 {
		return queue.Page{}, err
	}
	var args params
	before, limit := ` < (`+args.add(f.Before.Number)+`, `+args.add(f.Before.ID)+`)`, ` DESC LIMIT `+args.add(f.Limit+1)
	wanted := wantedBy(&args, f) + hasIDPrefix(&args, f.IDPrefix) + s.keepClusters(&args, clusters)
	sorted := ` AND (created_at + 0, id)` + before + ` ORDER BY created_at + 0 DESC, id` + limit
	var newest string
	switch label := requiredLabel(f.Labels); {
	case f.Stuck:
		newest = `SELECT id FROM actions WHERE ` + wanted + inStates(f.States) + ` AND created_at * 1 <= $1 AND (created_at * 1, id)` + before +
			` ORDER BY created_at * 1 DESC, id` + limit
	case len(f.IDPrefix) >= selectivePrefix:
		newest = `SELECT id FROM actions WHERE ` + wanted + inStates(f.States) + sorted
	case label != "" && (len(f.States) == 0 || slices.ContainsFunc(f.States, spec.Final)):
		newest = `SELECT action FROM action_labels WHERE label = ` + args.add(label) + ` AND (created_at, action)` + before +
			` AND (SELECT ` + wanted + inStates(f.States) + ` FROM actions WHERE id = action) ORDER BY created_at DESC, action` + limit
	default:
		if len(f.States) == 0 {
			f.States = everyState
		}
		rare, err := s.rareStates(ctx, clusters, f.States)
		if err != nil {
			return queue.Page{}, err
		}
		inClusters := ``
		if len(rare) > 0 { // PostgreSQL refuses a parameter that the query does not use.
			inClusters = s.within(&args, `cluster`, clusters)
		}
		newest = `SELECT id FROM (` + forEachState(f.States, func(state sluicev1.State) string {
			if slices.Contains(rare, state) {
				return fmt.Sprintf(`SELECT created_at, id FROM actions WHERE %s AND state = %d%s`, wanted+inClusters, state, sorted)
			}
			return fmt.Sprintf(`SELECT created_at, id FROM actions WHERE %s AND state * 1 = %d AND (created_at, id)%s ORDER BY created_at DESC, id%s`,
				wanted, state, before, limit)
		}) + `) AS merged ORDER BY created_at DESC, id` + limit
	}
	return s.page(ctx, f.Limit, `WHERE id IN (`+newest+`) ORDER BY created_at + 0 DESC, id DESC`, args)
}

// rareStates returns the states in which these clusters have few actions. It returns none for the whole fleet, or a large part of it.
func (s *Store) rareStates(ctx context.Context, clusters []string, states []sluicev1.State) ([]sluicev1.State, error) {
	if len(clusters) == 0 || len(clusters) > fewClusters {
		return nil, nil
	}
	var args params
	named := s.set(&args, clusters)
	return all(ctx, s.engine, func(r row) (sluicev1.State, error) {
		var state int32
		err := r.Scan(&state)
		return sluicev1.State(state), err
	}, forEachState(states, func(state sluicev1.State) string {
		return fmt.Sprintf(`SELECT %[1]d WHERE (SELECT count(*) FROM (SELECT 1 FROM actions WHERE cluster IN %[2]s AND state = %[1]d LIMIT %[3]d) AS found) < %[3]d`,
			state, named, fewActions)
	}), args...)
}

// keepClusters is like within, but only filters the actions that another index has found. Joining the name with an
// empty string rules out the indexes on cluster. IS TRUE makes PostgreSQL hash the names once, where it would
// otherwise go through all of them for each action.
func (s *Store) keepClusters(args *params, clusters []string) string {
	if len(clusters) == 0 {
		return ""
	}
	return ` AND (cluster || '' IN ` + s.set(args, clusters) + `) IS TRUE`
}

// inScope returns " AND" each of the scope's conditions on the table clusters.
func (s *Store) inScope(args *params, scope queue.Scope) string {
	if scope.Cluster != "" {
		scope.Within = []string{scope.Cluster}
	}
	return s.within(args, `name`, scope.Within) + matchLabels(args, `clusters.labels`, scope.ClusterLabels)
}

// clustersIn names the scope's clusters, if it is limited to some.
func (s *Store) clustersIn(ctx context.Context, scope queue.Scope) (names []string, limited bool, err error) {
	if len(scope.ClusterLabels) == 0 {
		return scope.Within, len(scope.Within) > 0, nil
	}
	var args params
	text := `SELECT name FROM clusters WHERE TRUE` + s.inScope(&args, scope)
	names, err = all(ctx, s.engine, scanText, text, args...)
	return names, true, err
}

// forEachState joins the results of one query for each state. Only within one state is an index in order.
func forEachState(states []sluicev1.State, query func(sluicev1.State) string) string {
	parts := make([]string, len(states))
	for i, state := range states {
		parts[i] = `SELECT * FROM (` + query(state) + `) AS part`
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
