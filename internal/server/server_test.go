package server

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func TestTwoHundredDrainsAreLeasedAndHeartbeatOnOneStream(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const drains = 200
		ctx, created := r.with(agent, "a"), make(chan error)
		for i := range drains {
			go func() { created <- errorOf(r.CreateAction(r.root(), drain("a", fmt.Sprint("n", i)))) }()
		}
		for range drains {
			check(t, receive(t, created))
		}
		leases, err := r.poll(ctx, "uid")
		check(t, err)
		equal(t, "leases", len(leases), drains)

		stream, err := r.AckActions(ctx)
		check(t, err)
		for sequence := int32(1); sequence <= 2; sequence++ {
			for _, lease := range leases {
				check(t, stream.Send(&sluicev1.AckActionsRequest{LeaseToken: lease.GetToken(), Sequence: sequence, Status: &sluicev1.Status{
					State: sluicev1.State_STATE_RUNNING, Reason: sluicev1.Reason_REASON_NO_ROOM,
				}}))
			}
			check(t, stream.Send(&sluicev1.AckActionsRequest{}))
			for _, lease := range leases {
				response, err := stream.Recv()
				check(t, err)
				equal(t, "response", fmt.Sprint(response.GetLeaseToken(), response.GetSequence(), response.GetVerdict()),
					fmt.Sprint(lease.GetToken(), sequence, sluicev1.Verdict_VERDICT_CONTINUE))
			}
			response, err := stream.Recv()
			check(t, err)
			equal(t, "verdict on an empty ack", response.GetVerdict(), sluicev1.Verdict_VERDICT_INVALID)
		}

		seen := map[string]bool{}
		for request := (&sluicev1.ListActionsRequest{Cluster: "a", PageSize: 70}); len(seen) == 0 || request.GetPageToken() != ""; {
			page, err := r.ListActions(r.root(), request)
			check(t, err)
			r.create("a", "newer") // It must not shift the later pages.
			for _, action := range page.GetActions() {
				equal(t, "listed twice", seen[action.GetId()], false)
				seen[action.GetId()] = true
			}
			request.PageToken = page.GetNextPageToken()
		}
		equal(t, "listed", len(seen), drains)
	})
}

func TestBadInputNamesItsField(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		root, poller := r.root(), r.with(agent, "a")
		watch := func(request *sluicev1.WatchActionsRequest) error {
			return errorOf(r.call(root, sluicev1.OperatorService_WatchActions_FullMethodName, request))
		}
		for _, c := range []struct {
			field string
			err   error
		}{
			{"cluster", errorOf(r.CreateAction(root, drain("", "n1")))},
			{"cluster", errorOf(r.CreateAction(root, drain("a/b\x00", "n1")))},
			{"node_name", errorOf(r.CreateAction(root, drain("a", "")))},
			{"id", errorOf(r.GetAction(root, &sluicev1.GetActionRequest{}))},
			{"node_name", errorOf(r.ListActions(root, &sluicev1.ListActionsRequest{Cluster: "a", NodeName: "\x00"}))},
			{"states", errorOf(r.ListActions(root, &sluicev1.ListActionsRequest{Cluster: "a", States: []sluicev1.State{42}}))},
			{"page_size", errorOf(r.ListActions(root, &sluicev1.ListActionsRequest{Cluster: "a", PageSize: -1}))},
			{"page_token", errorOf(r.ListClusters(root, &sluicev1.ListClustersRequest{PageToken: "x"}))},
			{"target", watch(&sluicev1.WatchActionsRequest{})},
			{"after_revision", watch(&sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: "a"}, AfterRevision: -1})},
			{"max_actions", errorOf(r.PollActions(poller, &sluicev1.PollActionsRequest{MaxActions: -1}))},
			{"wait", errorOf(r.PollActions(poller, &sluicev1.PollActionsRequest{Wait: durationpb.New(-1)}))},
			{"agent_version", errorOf(r.PollActions(poller, &sluicev1.PollActionsRequest{AgentVersion: "\x1b[2J"}))},
			{"name", errorOf(r.CreateCluster(root, &sluicev1.CreateClusterRequest{Name: strings.Repeat("x", 64)}))},
			{"role", errorOf(r.CreateToken(root, &sluicev1.CreateTokenRequest{}))},
			{"clusters", errorOf(r.CreateToken(root, &sluicev1.CreateTokenRequest{Role: agent}))},
			{"clusters", errorOf(r.CreateToken(root, &sluicev1.CreateTokenRequest{Role: read, Clusters: []string{""}}))},
			{"name", errorOf(r.CreateToken(root, &sluicev1.CreateTokenRequest{Role: read, Name: "two\nlines"}))},
			{"ttl", errorOf(r.CreateToken(root, &sluicev1.CreateTokenRequest{Role: read, Ttl: durationpb.New(0)}))},
			{"overlap", errorOf(r.RotateToken(root, &sluicev1.RotateTokenRequest{Overlap: durationpb.New(-1)}))},
		} {
			if s := status.Convert(c.err); s.Code() != codes.InvalidArgument || !strings.HasPrefix(s.Message(), c.field+": ") {
				t.Errorf("got %v, want INVALID_ARGUMENT for %s", c.err, c.field)
			}
		}
		fails(t, errorOf(r.GetAction(root, &sluicev1.GetActionRequest{Id: "\x00'"})), codes.NotFound, `"\x00'"`)
		fails(t, errorOf(r.CreateAction(root, drain("typo", "n1"))), codes.NotFound, `cluster "typo"`)
		fails(t, errorOf(r.CreateToken(root, &sluicev1.CreateTokenRequest{Role: read, Clusters: []string{"a", "typo"}})), codes.NotFound, `cluster "typo"`)
	})
}

func TestDevModeMakesClustersOnFirstUseAndBindsNothing(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{Dev: true})
	for _, uid := range []string{"one", "another"} {
		check(t, errorOf(r.CreateAction(t.Context(), drain("new", "n1"))))
		polled, err := r.PollActions(t.Context(), &sluicev1.PollActionsRequest{Cluster: "new", ClusterUid: uid})
		check(t, err)
		equal(t, "verdict", r.ack(t.Context(), polled.GetLeases()[0], &sluicev1.Status{State: sluicev1.State_STATE_SKIPPED}).GetVerdict(), sluicev1.Verdict_VERDICT_RECORDED)
		check(t, errorOf(r.DeleteCluster(t.Context(), &sluicev1.DeleteClusterRequest{Name: "new"})))
	}
}

func TestShutdownWakesPollsAndStreams(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	ctx := r.with(agent, "a")
	calls := []<-chan error{r.hold(ctx, "poll"), r.hold(ctx, "acks"), r.hold(r.root(), "watch")}
	r.stop()
	for _, ended := range calls {
		fails(t, receive(t, ended), codes.Unavailable, "stopping")
	}
	equal(t, "ready", r.server.Ready(t.Context()) == nil, false)
}

func TestShutdownDoesNotWaitForAWatcherThatNeverReads(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	ctx := r.with(agent, "a")
	for i := range 3 {
		r.create("a", fmt.Sprint("n", i))
	}
	leases, err := r.poll(ctx, "uid")
	check(t, err)
	for _, lease := range leases {
		r.ack(ctx, lease, &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, Message: strings.Repeat("x", 1<<20)})
	}
	stream, err := r.WatchActions(r.root(), &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: "a"}})
	check(t, err)
	check(t, errorOf(stream.Header()))
	r.create("a", "unhindered")
	r.stop()
	equal(t, "open watches", r.openCalls("WatchActions"), 0)
}

func TestDatabaseOutageShowsInHealthAndSparesIdlePolls(t *testing.T) {
	t.Parallel()
	db, err := postgres.Start(t.Context(), "fsync=off")
	check(t, err)
	t.Cleanup(db.Stop)
	database, err := db.NewDatabase(t.Context())
	check(t, err)
	r := start(t, database, Options{})
	ctx := r.with(agent, "a")
	check(t, errorOf(r.poll(ctx, "uid")))
	healthIs := func(want grpc_health_v1.HealthCheckResponse_ServingStatus) func() bool {
		return func() bool {
			response, err := grpc_health_v1.NewHealthClient(r.conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
			check(t, err)
			return response.GetStatus() == want && (r.server.Ready(t.Context()) == nil) == (want == grpc_health_v1.HealthCheckResponse_SERVING)
		}
	}

	db.Stop()
	eventually(t, "NOT_SERVING", healthIs(grpc_health_v1.HealthCheckResponse_NOT_SERVING))
	_, err = r.CreateAction(r.root(), drain("a", "n1"))
	equal(t, "error, free of internals", fmt.Sprint(status.Code(err), ": ", status.Convert(err).Message()),
		"Unavailable: the database failed or is unavailable; the server's log has more")
	unknown, _ := newSecret()
	fails(t, errorOf(r.poll(r.as(unknown), "uid")), codes.Unavailable, "database")
	// That this works now shows that it never needs the database.
	check(t, errorOf(r.PollActions(ctx, &sluicev1.PollActionsRequest{ClusterUid: "uid", Wait: durationpb.New(time.Millisecond)})))
	r.hasMetrics("sluice_server_database_up 0")

	check(t, db.Restart(t.Context()))
	eventually(t, "SERVING", healthIs(grpc_health_v1.HealthCheckResponse_SERVING))
	r.create("a", "n1")
}

func (r *rig) hasMetrics(lines ...string) {
	r.t.Helper()
	families, err := r.registry.Gather()
	check(r.t, err)
	var text strings.Builder
	for _, family := range families {
		check(r.t, errorOf(expfmt.MetricFamilyToText(&text, family)))
	}
	for _, line := range lines {
		if !strings.Contains(text.String(), "\n"+line) {
			r.t.Errorf("no %s in\n%s", line, text.String())
		}
	}
}

func TestMetricsFollowActions(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		ctx := r.with(agent, "a")
		for _, node := range []string{"n1", "n2", "n3", "n3"} {
			r.create("a", node)
		}
		leases, err := r.poll(ctx, "uid")
		check(t, err)
		for range 2 { // A repeat must not count.
			r.ack(ctx, leases[0], &sluicev1.Status{State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET})
			r.ack(ctx, leases[1], &sluicev1.Status{State: sluicev1.State_STATE_FAILED, Reason: 999})
		}
		check(t, r.server.presence.flush(t.Context()))
		r.hasMetrics(
			`sluice_server_actions_created_total{kind="drain"} 4`,
			`sluice_server_actions_total{kind="drain",reason="disruption_budget",state="failed"} 1`,
			`sluice_server_actions_total{kind="drain",reason="unknown",state="failed"} 1`,
			`sluice_server_action_duration_seconds_count{kind="drain"} 2`,
			`sluice_server_delivery_seconds_count 3`,
			`sluice_server_queue_depth{state="pending"} 1`,
			`sluice_server_queue_depth{state="running"} 1`,
			`sluice_server_queue_oldest_age_seconds{state="pending"} `,
			`sluice_server_agent_last_seen_timestamp_seconds{cluster="a"} `,
			`sluice_server_requests_total{code="OK",method="CreateAction"} 4`,
			`sluice_server_database_up 1`,
		)
		problems, err := testutil.GatherAndLint(r.registry)
		check(t, err)
		equal(t, "lint", fmt.Sprint(problems), "[]")
	})
}

func TestLapseIsNoticedWithoutAnyRequest(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{LeaseDuration: 50 * time.Millisecond})
	r.create("a", "n1")
	check(t, errorOf(r.poll(r.with(agent, "a"), "uid")))
	eventually(t, "the lapse", func() bool { return testutil.ToFloat64(r.server.metrics.lapsed) == 1 })
}

func FuzzPageToken(f *testing.F) {
	pages := newPager("actions", "a")
	for _, seed := range []string{"", "=", "AAAA", pages.token(cursor{number: 7}), pages.token(cursor{-1, "\x00"}), newPager("tokens").token(cursor{1, "id"})} {
		f.Add(seed, int64(len(seed)), int32(len(seed)))
	}
	f.Add("x", int64(math.MaxInt64), int32(math.MaxInt32))
	f.Fuzz(func(t *testing.T, text string, number int64, size int32) {
		from, limit, err := pages.open(&sluicev1.ListActionsRequest{PageToken: text, PageSize: size})
		if err == nil {
			equal(t, "limit in range", limit >= 1 && limit <= maxPageSize, true)
			equal(t, "fit for a query", from.number >= 0 && !strings.Contains(from.text, "\x00"), true)
			equal(t, "accepted, but not as written", strings.TrimSpace(text) != "" && pages.token(from) != strings.TrimSpace(text), false)
		}
		place := cursor{number & math.MaxInt64, fmt.Sprintf("%.16x", text)}
		request := &sluicev1.ListActionsRequest{PageToken: pages.token(place)}
		back, _, err := pages.open(request)
		check(t, err)
		equal(t, "cursor", back, place)
		_, _, err = newPager("actions", "b").open(request)
		equal(t, "accepted for another query", err == nil, false)
	})
}
