package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/google/uuid"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	smallHistory = 1000
	// The whole history is in the cluster that is measured, which is the worst case.
	historyCluster = "old"
	// historyNodes leaves each node a full page of actions in both histories.
	historyNodes = 10
	pageSize     = 50
)

// archive is a server with a history, and the times of the calls made to it.
type archive struct {
	*backend
	agent sluicev1.ActionServiceClient
	acks  sluicev1.ActionService_AckActionsClient
	times map[string][]time.Duration
}

var calls = []string{"create", "poll", "list", "list by node", "list by state", "list by id prefix", "ack to watcher"}

// measureHistory alternates between two servers, so that the machine's noise falls on both.
func measureHistory(t harness.TB, s settings, db database, out io.Writer) {
	small, large := startArchive(t, s, db, smallHistory), startArchive(t, s, db, s.history)
	for range s.samples {
		small.round(t)
		large.round(t)
	}
	fmt.Fprintf(out, "  %-18s %12d %12d  ratio\n", "median; finished:", smallHistory, s.history)
	for _, call := range calls {
		a, b := percentile(small.times[call], 0.5), percentile(large.times[call], 0.5)
		fmt.Fprintf(out, "  %-18s %9.2f ms %9.2f ms  %5.2f\n", call, a, b, b/a)
	}
}

func startArchive(t harness.TB, s settings, db database, finished int) *archive {
	a := &archive{backend: startBackend(t, s.server, db.create(t)), times: map[string][]time.Duration{}}
	a.agent = a.enrol(t, historyCluster)
	a.edit(t, db, func(l *loader) { fill(l, finished) })
	harness.Await(t, func() (err error) {
		a.acks, err = a.agent.AckActions(t.Context())
		return err
	})
	return a
}

// fill writes the history with SQL: through the API, a million actions would take the better part of an hour.
func fill(l *loader, finished int) {
	l.exec(fmt.Sprintf(`
		WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %[1]d)
		INSERT INTO actions (id, cluster, position, revision, request_id, node, kind, dry_run, created_by,
			created_at, expires_at, started_at, finished_at, state, safe_to_power_off, attempts, spec, status)
		SELECT %[2]s, '%[3]s', n, n, %[2]s, 'n' || (n %% %[4]d), 'drain', FALSE, 'fleet',
			%[5]d + n, %[5]d + n, %[5]d + n, %[5]d + n, 3, TRUE, 1, CAST($1 AS %[6]s), CAST($2 AS %[6]s)
		FROM numbers`, finished, l.randomID, historyCluster, historyNodes, time.Now().Add(-time.Hour).UnixMicro(), l.bytes),
		l.encode(drainSpec("n0")), l.encode(succeeded()))
	l.exec(fmt.Sprintf(`UPDATE clusters SET revision = %d`, finished))
}

func (a *archive) time(t harness.TB, call string, do func() error) {
	start := time.Now()
	harness.Check(t, do())
	a.times[call] = append(a.times[call], time.Since(start))
}

func (a *archive) round(t harness.TB) {
	ctx, node := t.Context(), "n"+strconv.Itoa(rand.IntN(historyNodes))
	var polled *sluicev1.PollActionsResponse
	a.time(t, "create", func() error {
		_, err := a.operator.CreateAction(ctx, drain(historyCluster, node, uuid.NewString()))
		return err
	})
	a.time(t, "poll", func() (err error) {
		polled, err = a.agent.PollActions(ctx, pollRequest(historyCluster, nil))
		return err
	})
	if len(polled.GetLeases()) != 1 {
		t.Fatalf("the poll found %d actions", len(polled.GetLeases()))
	}
	lease := polled.GetLeases()[0]
	list := func(call string, want int, request *sluicev1.ListActionsRequest) {
		request.Cluster, request.PageSize = historyCluster, pageSize
		a.time(t, call, func() error {
			response, err := a.operator.ListActions(ctx, request)
			if err == nil && len(response.GetActions()) < want {
				return fmt.Errorf("%s found %d actions, not %d", call, len(response.GetActions()), want)
			}
			return err
		})
	}
	list("list", pageSize, &sluicev1.ListActionsRequest{})
	list("list by node", pageSize, &sluicev1.ListActionsRequest{NodeName: node})
	list("list by state", 1, &sluicev1.ListActionsRequest{States: []sluicev1.State{sluicev1.State_STATE_RUNNING, sluicev1.State_STATE_FAILED}})
	list("list by id prefix", 1, &sluicev1.ListActionsRequest{IdPrefix: lease.GetActionId()[:8]})
	a.finish(t, lease)
}

func (a *archive) finish(t harness.TB, lease *sluicev1.Lease) {
	_, err := ack(a.acks, lease, 1, started())
	harness.Check(t, err)
	watch, err := a.operator.WatchActions(t.Context(), &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Id{Id: lease.GetActionId()}})
	harness.Check(t, err)
	_, err = watch.Recv()
	harness.Check(t, err)
	a.time(t, "ack to watcher", func() error {
		if _, err := ack(a.acks, lease, 2, succeeded()); err != nil {
			return err
		}
		_, err := watch.Recv()
		return err
	})
}
