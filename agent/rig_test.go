package agent_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	pending   = sluicev1.State_STATE_PENDING
	running   = sluicev1.State_STATE_RUNNING
	succeeded = sluicev1.State_STATE_SUCCEEDED
	failed    = sluicev1.State_STATE_FAILED
	canceled  = sluicev1.State_STATE_CANCELED
	expired   = sluicev1.State_STATE_EXPIRED
)

// A rig is a real agent and a stock gRPC server, joined in memory and on a fake
// clock. The test plays both the backend's mind and the handlers.
type rig struct {
	sluicev1.UnimplementedActionServiceServer
	t        *testing.T
	agent    *agent.Agent
	registry *prometheus.Registry
	stop     context.CancelFunc
	stopped  chan struct{}
	offers   chan []*sluicev1.Lease
	calls    chan *call
	// dialTime is how long each new connection takes.
	dialTime atomic.Int64

	mu      sync.Mutex
	script  script
	polls   []timed[*sluicev1.PollActionsRequest]
	acks    []timed[*sluicev1.AckActionsRequest]
	wires   []*wire
	offline bool
}

type timed[T any] struct {
	at      time.Time
	request T
}

// A script overrides the backend's good behaviour. An error ends the call.
type script struct {
	poll func(context.Context, *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error)
	ack  func(context.Context, *sluicev1.AckActionsRequest) (sluicev1.Verdict, error)
}

// errSwallow makes the backend skip an answer and keep the stream open.
var errSwallow = errors.New("swallowed")

// scenario runs a test against an agent that has connected and is idle.
func scenario(t *testing.T, test func(*testing.T, *rig), tune ...func(*agent.Options)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			t: t, registry: prometheus.NewRegistry(), stopped: make(chan struct{}),
			offers: make(chan []*sluicev1.Lease, 100), calls: make(chan *call, 1000),
		}
		listener := bufconn.Listen(1 << 20)
		server := grpc.NewServer()
		sluicev1.RegisterActionServiceServer(server, r)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()

		log := logrus.New()
		log.SetOutput(t.Output())
		options := agent.Options{
			Dial: func() (*grpc.ClientConn, error) {
				return grpc.NewClient("passthrough:///backend", grpc.WithTransportCredentials(insecure.NewCredentials()),
					grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.connect(ctx, listener) }))
			},
			Handler: r, Cluster: "blue", ClusterUID: "blue-uid", Log: log, Metrics: r.registry,
		}
		for _, f := range tune {
			f(&options)
		}
		var err error
		if r.agent, err = agent.New(options); err != nil {
			t.Fatal(err)
		}
		var ctx context.Context
		ctx, r.stop = context.WithCancel(t.Context())
		go func() {
			defer close(r.stopped)
			if err := r.agent.Run(ctx); err != nil {
				t.Errorf("Run: %v", err)
			}
		}()
		defer func() { r.stop(); <-r.stopped }()
		pass(time.Second)
		test(t, r)
	})
}

// pass lets time go by, and everything that follows from it happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) PollActions(ctx context.Context, request *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
	r.mu.Lock()
	r.polls = append(r.polls, timed[*sluicev1.PollActionsRequest]{time.Now(), request})
	override := r.script.poll
	r.mu.Unlock()
	if override != nil {
		return override(ctx, request)
	}
	select {
	case leases := <-r.offers:
		return &sluicev1.PollActionsResponse{Leases: leases}, nil
	case <-time.After(request.GetWait().AsDuration()):
	case <-ctx.Done():
	}
	return &sluicev1.PollActionsResponse{}, nil
}

func (r *rig) AckActions(stream sluicev1.ActionService_AckActionsServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		r.mu.Lock()
		r.acks = append(r.acks, timed[*sluicev1.AckActionsRequest]{time.Now(), request})
		override := r.script.ack
		r.mu.Unlock()
		verdict := usualVerdict(request)
		if override != nil {
			verdict, err = override(stream.Context(), request)
		}
		if err == nil {
			err = stream.Send(&sluicev1.AckActionsResponse{LeaseToken: request.GetLeaseToken(), Sequence: request.GetSequence(), Verdict: verdict})
		}
		if err != nil && !errors.Is(err, errSwallow) {
			return err
		}
	}
}

func usualVerdict(request *sluicev1.AckActionsRequest) sluicev1.Verdict {
	if request.GetStatus().GetState() == running {
		return sluicev1.Verdict_VERDICT_CONTINUE
	}
	return sluicev1.Verdict_VERDICT_RECORDED
}

func (r *rig) play(s script) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.script = s
}

// answerProgress answers RUNNING acks with verdict, and the others as usual.
func (r *rig) answerProgress(verdict sluicev1.Verdict) {
	r.play(script{ack: func(_ context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
		if request.GetStatus().GetState() == running {
			return verdict, nil
		}
		return usualVerdict(request), nil
	}})
}

// answerSlowly answers as usual, each ack after a delay.
func (r *rig) answerSlowly(delay time.Duration) {
	r.play(script{ack: func(ctx context.Context, request *sluicev1.AckActionsRequest) (sluicev1.Verdict, error) {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
		return usualVerdict(request), ctx.Err()
	}})
}

func (r *rig) acksOf(token string) []timed[*sluicev1.AckActionsRequest] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.acks), func(a timed[*sluicev1.AckActionsRequest]) bool {
		return a.request.GetLeaseToken() != token
	})
}

// lastStatus is nil if nothing was sent under the token.
func (r *rig) lastStatus(token string) *sluicev1.Status {
	acks := r.acksOf(token)
	if len(acks) == 0 {
		return nil
	}
	return acks[len(acks)-1].request.GetStatus()
}

func (r *rig) wantState(token string, want sluicev1.State) *sluicev1.Status {
	r.t.Helper()
	got := r.lastStatus(token)
	if got.GetState() != want {
		r.t.Fatalf("the last status under %s is {%v}, want state %s", token, got, want)
	}
	return got
}

func (r *rig) allPolls() []timed[*sluicev1.PollActionsRequest] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.polls)
}

func lease(action, token, node string) *sluicev1.Lease {
	return &sluicev1.Lease{ActionId: action, Token: token, Spec: &sluicev1.ActionSpec{
		NodeName: node, Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}},
	}}
}

// offer answers one poll with the leases. No time passes.
func (r *rig) offer(leases ...*sluicev1.Lease) {
	r.offers <- leases
	synctest.Wait()
}

// start offers a lease and has its handler pass the start handshake.
func (r *rig) start(l *sluicev1.Lease) *call {
	r.t.Helper()
	r.offer(l)
	c := r.called(l.GetToken())
	if err := c.Confirm(r.t.Context(), &sluicev1.Status{NodeUid: "uid"}); err != nil {
		r.t.Fatalf("Confirm: %v", err)
	}
	return c
}

// A call is one running Handle, which does as the test tells it.
type call struct {
	agent.Session
	lease *sluicev1.Lease
	ended <-chan struct{}
	// stubborn keeps Handle from returning when its context ends.
	stubborn atomic.Bool
	last     chan func() *sluicev1.Status
}

func (r *rig) Handle(ctx context.Context, l *sluicev1.Lease, session agent.Session) *sluicev1.Status {
	c := &call{Session: session, lease: l, ended: ctx.Done(), last: make(chan func() *sluicev1.Status)}
	r.calls <- c
	select {
	case last := <-c.last:
		return last()
	case <-ctx.Done():
	}
	if c.stubborn.Load() {
		return (<-c.last)()
	}
	return nil
}

func (c *call) finish(status *sluicev1.Status) {
	c.last <- func() *sluicev1.Status { return status }
	synctest.Wait()
}

// confirmLater starts a Confirm, and returns where its outcome will be.
func (c *call) confirmLater(ctx context.Context, status *sluicev1.Status) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- c.Confirm(ctx, status) }()
	synctest.Wait()
	return outcome
}

// called returns the next Handle, which must be running by now and for this token.
func (r *rig) called(token string) *call {
	r.t.Helper()
	synctest.Wait()
	if len(r.calls) == 0 {
		r.t.Fatalf("no handler runs for %s", token)
	}
	c := <-r.calls
	if c.lease.GetToken() != token {
		r.t.Fatalf("a handler runs for %s, want %s", c.lease.GetToken(), token)
	}
	return c
}

func (r *rig) wantNoCall() {
	r.t.Helper()
	synctest.Wait()
	if len(r.calls) > 0 {
		r.t.Fatalf("a handler runs for %s, want none", (<-r.calls).lease.GetToken())
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A wire is one connection, which a middlebox may forget without telling either end.
type wire struct {
	net.Conn
	forgotten atomic.Bool
}

func (w *wire) Write(p []byte) (int, error) {
	if w.forgotten.Load() {
		return len(p), nil
	}
	return w.Conn.Write(p)
}

func (w *wire) Read(p []byte) (int, error) {
	for {
		if n, err := w.Conn.Read(p); err != nil || !w.forgotten.Load() {
			return n, err
		}
	}
}

func (r *rig) connect(ctx context.Context, listener *bufconn.Listener) (net.Conn, error) {
	select {
	case <-time.After(time.Duration(r.dialTime.Load())):
	case <-ctx.Done():
	}
	conn, err := listener.DialContext(ctx)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.offline {
		return nil, errors.Join(io.ErrClosedPipe, conn.Close())
	}
	w := &wire{Conn: conn}
	r.wires = append(r.wires, w)
	return w, nil
}

func (r *rig) connections() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.wires)
}

// forgetConnections silences the open connections. New ones work.
func (r *rig) forgetConnections() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.wires {
		w.forgotten.Store(true)
	}
}

// setOffline cuts the open connections and refuses new ones, or ends that.
func (r *rig) setOffline(offline bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.offline = offline; offline {
		for _, w := range r.wires {
			_ = w.Close()
		}
	}
}
