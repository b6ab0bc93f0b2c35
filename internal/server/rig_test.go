package server

import (
	"cmp"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func TestMain(m *testing.M) { postgres.Main(m) }

const (
	rootSecret  = "the-first-admin-token"
	waitTimeout = time.Minute

	agent = sluicev1.Role_ROLE_AGENT
	read  = sluicev1.Role_ROLE_READ
	write = sluicev1.Role_ROLE_WRITE
	admin = sluicev1.Role_ROLE_ADMIN
)

// rig is a server on loopback with the clusters "a" and "b", and a client of each service.
type rig struct {
	sluicev1.ActionServiceClient
	sluicev1.OperatorServiceClient
	sluicev1.AdminServiceClient
	sluicev1.RolloutServiceClient

	t         *testing.T
	server    *Server
	conn      *grpc.ClientConn
	registry  *prometheus.Registry
	logs      *logtest.Hook
	adminFile string
	stop      func()
}

func onBoth(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	postgres.OnBoth(t, func(t *testing.T, database string) { test(t, start(t, database, Options{})) })
}

// start takes "" for a new SQLite file.
func start(t *testing.T, database string, o Options) *rig {
	t.Helper()
	log := logrus.New()
	log.SetOutput(io.Discard)
	log.SetLevel(logrus.TraceLevel)
	r := &rig{t: t, registry: prometheus.NewPedanticRegistry(), logs: logtest.NewLocal(log), adminFile: filepath.Join(t.TempDir(), "admin.token")}
	o.Log, o.Metrics, o.LeaseDuration = log, r.registry, cmp.Or(o.LeaseDuration, time.Hour)
	if !o.Dev {
		o.AdminTokenFile = r.adminFile
		check(t, os.WriteFile(r.adminFile, []byte("\uFEFF"+rootSecret+"\r\n"), 0o600))
	}
	store, err := sqlstore.Open(t.Context(), cmp.Or(database, filepath.Join(t.TempDir(), "sluice.db")), log)
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	r.server, err = New(t.Context(), store, o)
	check(t, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- r.server.Serve(ctx, listener) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		check(t, receive(t, served))
	})
	t.Cleanup(r.stop)

	r.conn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() { check(t, r.conn.Close()) })
	r.ActionServiceClient = sluicev1.NewActionServiceClient(r.conn)
	r.OperatorServiceClient = sluicev1.NewOperatorServiceClient(r.conn)
	r.AdminServiceClient = sluicev1.NewAdminServiceClient(r.conn)
	r.RolloutServiceClient = sluicev1.NewRolloutServiceClient(r.conn)
	for _, name := range []string{"a", "b"} {
		if _, err := r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: name}); status.Code(err) != codes.AlreadyExists {
			check(t, err)
		}
	}
	return r
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func fails(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		t.Fatalf("got %v, want %v with %q", err, code, text)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(waitTimeout):
		t.Fatal("nothing arrived")
	}
	return value
}

func (r *rig) as(secret string) context.Context {
	return metadata.AppendToOutgoingContext(r.t.Context(), "authorization", "Bearer "+secret)
}

func (r *rig) root() context.Context { return r.as(rootSecret) }

func (r *rig) token(role sluicev1.Role, clusters ...string) *sluicev1.CreateTokenResponse {
	r.t.Helper()
	response, err := r.CreateToken(r.root(), &sluicev1.CreateTokenRequest{Name: "tester", Role: role, Clusters: clusters})
	check(r.t, err)
	return response
}

// with returns a context that carries a new token.
func (r *rig) with(role sluicev1.Role, clusters ...string) context.Context {
	r.t.Helper()
	return r.as(r.token(role, clusters...).GetSecret())
}

func (r *rig) revoke(token *sluicev1.CreateTokenResponse) {
	r.t.Helper()
	check(r.t, errorOf(r.RevokeToken(r.root(), &sluicev1.RevokeTokenRequest{Id: token.GetToken().GetId()})))
}

func drain(cluster, node string) *sluicev1.CreateActionRequest {
	return &sluicev1.CreateActionRequest{Cluster: cluster, Spec: &sluicev1.ActionSpec{
		NodeName: node, Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}},
	}}
}

func (r *rig) create(cluster, node string) *sluicev1.Action {
	r.t.Helper()
	response, err := r.CreateAction(r.root(), drain(cluster, node))
	check(r.t, err)
	return response.GetAction()
}

// poll does not wait.
func (r *rig) poll(ctx context.Context, uid string) ([]*sluicev1.Lease, error) {
	response, err := r.PollActions(ctx, &sluicev1.PollActionsRequest{ClusterUid: uid, MaxActions: 1000, Wait: durationpb.New(0)})
	return response.GetLeases(), err
}

func (r *rig) ack(ctx context.Context, lease *sluicev1.Lease, result *sluicev1.Status) *sluicev1.AckActionsResponse {
	r.t.Helper()
	stream, err := r.AckActions(ctx)
	check(r.t, err)
	check(r.t, stream.Send(&sluicev1.AckActionsRequest{LeaseToken: lease.GetToken(), Sequence: 1, Status: result}))
	check(r.t, stream.CloseSend())
	response, err := stream.Recv()
	check(r.t, err)
	equal(r.t, "end of the stream", errorOf(stream.Recv()), io.EOF)
	return response
}

// hold starts a call that does not end by itself, and returns once it has passed the gate.
func (r *rig) hold(ctx context.Context, method string) <-chan error {
	r.t.Helper()
	before, ended := r.authorizedCalls(), make(chan error, 1)
	go func() {
		switch method {
		case "poll":
			ended <- errorOf(r.PollActions(ctx, &sluicev1.PollActionsRequest{Cluster: "a", ClusterUid: "uid", Wait: durationpb.New(time.Hour)}))
		case "acks":
			stream, err := r.AckActions(ctx)
			if err == nil {
				err = errorOf(stream.Recv())
			}
			ended <- err
		default:
			stream, err := r.WatchActions(ctx, &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: "a"}})
			for err == nil {
				err = errorOf(stream.Recv())
			}
			ended <- err
		}
	}()
	eventually(r.t, "the "+method+" to open", func() bool { return r.authorizedCalls() > before || len(ended) > 0 })
	return ended
}

func (r *rig) authorizedCalls() (calls int) {
	r.server.keyring.mu.RLock()
	defer r.server.keyring.mu.RUnlock()
	for _, c := range r.server.keyring.callers {
		c.mu.Lock()
		calls += len(c.open)
		c.mu.Unlock()
	}
	return calls
}

func (r *rig) openCalls(method string) float64 {
	return testutil.ToFloat64(r.server.metrics.openCalls.WithLabelValues(method))
}

func (r *rig) log() string {
	var all strings.Builder
	for _, entry := range r.logs.AllEntries() {
		line, err := entry.String()
		check(r.t, err)
		all.WriteString(line)
	}
	return all.String()
}
