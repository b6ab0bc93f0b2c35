package conformance_test

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice/internal/cli/conformance"
	"github.com/sluice/sluice/internal/server"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const cluster = "conformance"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bundled starts the bundled server in memory. On synctest's clock its leases cost no time.
func bundled(t *testing.T, lease time.Duration, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	log := logrus.New()
	log.SetOutput(io.Discard)
	store, err := sqlstore.Open(t.Context(), filepath.Join(t.TempDir(), "sluice.db"), log)
	must(t, err)
	backend, err := server.New(t.Context(), store, server.Options{Dev: true, LeaseDuration: lease, Log: log, Metrics: prometheus.NewRegistry()})
	must(t, err)
	listener := bufconn.Listen(1 << 20)
	var serving sync.WaitGroup
	serving.Go(func() { _ = backend.Serve(t.Context(), listener) })
	conn, err := grpc.NewClient("passthrough:///backend", append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	must(t, err)
	t.Cleanup(func() {
		must(t, conn.Close())
		serving.Wait()
		must(t, store.Close())
	})
	return conn
}

// check returns the results by outcome, each as a line.
func check(ctx context.Context, conn *grpc.ClientConn, maxLeaseWait time.Duration) (map[conformance.Outcome][]string, error) {
	lines := map[conformance.Outcome][]string{}
	err := conformance.Run(ctx, conformance.Options{Agent: conn, Operator: conn, Cluster: cluster, MaxLeaseWait: maxLeaseWait},
		func(r conformance.Result) { lines[r.Outcome] = append(lines[r.Outcome], r.Rule+": "+r.Detail) })
	return lines, err
}

func TestTheBundledServerKeepsEveryRule(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		conn := bundled(t, server.DefaultLeaseDuration)
		lines, err := check(t.Context(), conn, time.Hour)
		if err != nil || len(lines) != 1 || len(lines[conformance.Passed]) == 0 {
			t.Fatalf("Run = %v with %q, want only passes", err, lines)
		}
		left, err := sluicev1.NewOperatorServiceClient(conn).ListActions(t.Context(), &sluicev1.ListActionsRequest{
			Cluster: cluster, States: []sluicev1.State{sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING},
		})
		if err != nil || len(left.GetActions()) > 0 {
			t.Errorf("left unfinished: %v (%v)", left, err)
		}
	})
}

func TestARunAfterAnInterruptedOneSkipsOnlyWhatWouldTakeTooLong(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		conn := bundled(t, server.DefaultLeaseDuration)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := check(ctx, conn, 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Run = %v, want it interrupted", err)
		}
		lines, err := check(t.Context(), conn, 0)
		if skipped := lines[conformance.Skipped]; err != nil || len(skipped) != 1 || !strings.Contains(skipped[0], "fifth lapse") {
			t.Errorf("Run = %v with %q, want only the fifth lapse skipped", err, lines)
		}
	})
}

func TestAClusterWithRealWorkIsLeftAlone(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		conn := bundled(t, server.DefaultLeaseDuration)
		operator := sluicev1.NewOperatorServiceClient(conn)
		created, err := operator.CreateAction(t.Context(), &sluicev1.CreateActionRequest{Cluster: cluster, Spec: &sluicev1.ActionSpec{
			NodeName: "n1", Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}},
		}})
		must(t, err)

		lines, err := check(t.Context(), conn, 0)
		if err == nil || errors.Is(err, conformance.ErrBroken) || !strings.Contains(err.Error(), "cluster of its own") || len(lines) > 0 {
			t.Errorf("Run = %v with %q, want a refusal", err, lines)
		}
		got, err := operator.GetAction(t.Context(), &sluicev1.GetActionRequest{Id: created.GetAction().GetId()})
		must(t, err)
		if a := got.GetAction(); a.GetStatus().GetState() != sluicev1.State_STATE_PENDING || a.GetStartTime() != nil {
			t.Errorf("the real action is now {%v}", a)
		}
	})
}

func TestAFailingCreateCommandIsQuotedAndIsNoVerdict(t *testing.T) {
	t.Parallel()
	options := conformance.Options{Agent: bundled(t, time.Minute), Cluster: cluster, CreateCommand: `echo "no $SLUICE_CLUSTER"; false # hush`}
	err := conformance.Run(t.Context(), options, func(r conformance.Result) { t.Errorf("reported %v", r) })
	if err == nil || errors.Is(err, conformance.ErrBroken) || !strings.Contains(err.Error(), "no conformance") || strings.Contains(err.Error(), "hush") {
		t.Errorf("Run = %v, want the command's output but not its text", err)
	}
}
