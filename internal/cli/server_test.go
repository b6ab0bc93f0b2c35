package cli_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/cli"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A server records what the CLI asks for, and ends each action as its node's
// name says. The tests in test/cli use the real one.
type server struct {
	sluicev1.UnimplementedOperatorServiceServer

	addr     string
	watching chan struct{} // hears of each watch on the node "stuck"

	mu       sync.Mutex
	requests []*sluicev1.CreateActionRequest
	tokens   []string
	actions  []*sluicev1.Action
}

var endings = map[string]*sluicev1.Status{
	"blocked":  {State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET},
	"canceled": {State: sluicev1.State_STATE_CANCELED},
	"expired":  {State: sluicev1.State_STATE_EXPIRED},
	"missing":  {State: sluicev1.State_STATE_SKIPPED, Reason: sluicev1.Reason_REASON_NODE_NOT_FOUND},
	"replaced": {State: sluicev1.State_STATE_SKIPPED, Reason: sluicev1.Reason_REASON_NODE_REPLACED},
	"stuck":    {State: sluicev1.State_STATE_RUNNING},
}

// isolate keeps the user's own settings from reaching the CLI.
func isolate(t *testing.T) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "SLUICE_") || strings.HasPrefix(name, "KUBERNETES_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", home)
	t.Setenv("KUBECONFIG", home+"/no-kubeconfig")
}

func listen(t *testing.T) *server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &server{addr: listener.Addr().String(), watching: make(chan struct{}, 10)}
	rpc := grpc.NewServer()
	sluicev1.RegisterOperatorServiceServer(rpc, s)
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.Stop)
	return s
}

// serve starts a server and points the environment at it.
func serve(t *testing.T) *server {
	t.Helper()
	isolate(t)
	s := listen(t)
	t.Setenv("SLUICE_SERVER", s.addr)
	t.Setenv("SLUICE_PLAINTEXT", "true")
	return s
}

func (s *server) CreateAction(ctx context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.CreateActionResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if request.GetSpec().GetNodeName() == "refused" {
		return nil, status.Error(codes.ResourceExhausted, "the queue is full\n\x1b[2J")
	}
	if len(request.GetSpec().GetDryRunWith()) > 0 && strings.HasPrefix(request.GetSpec().GetNodeName(), "old-server") {
		return nil, status.Error(codes.InvalidArgument, "spec: field number 6 is unknown to this release")
	}
	s.requests = append(s.requests, request)
	s.tokens = append(s.tokens, strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""))
	created := &sluicev1.Action{
		Id:      fmt.Sprintf("a%dxyz", len(s.requests)),
		Cluster: request.GetCluster(),
		Spec:    request.GetSpec(),
		Status:  &sluicev1.Status{State: sluicev1.State_STATE_PENDING},
	}
	ended := proto.CloneOf(created)
	if ended.Status = endings[request.GetSpec().GetNodeName()]; ended.GetStatus() == nil {
		ended.Status = &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED, SafeToPowerOff: true}
	}
	if len(request.GetSpec().GetDryRunWith()) > 0 && strings.HasPrefix(request.GetSpec().GetNodeName(), "old-agent") {
		ended.Status = &sluicev1.Status{State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_UNSUPPORTED, Message: "field number 6"}
	}
	s.actions = append(s.actions, ended)
	return &sluicev1.CreateActionResponse{Action: created}, nil
}

func (s *server) GetAction(_ context.Context, request *sluicev1.GetActionRequest) (*sluicev1.GetActionResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.actions, func(a *sluicev1.Action) bool { return a.GetId() == request.GetId() })
	if i < 0 {
		return nil, status.Error(codes.NotFound, "no such action")
	}
	return &sluicev1.GetActionResponse{Action: s.actions[i]}, nil
}

// ListActions gives one action a page, so that every listing has to page.
func (s *server) ListActions(_ context.Context, request *sluicev1.ListActionsRequest) (*sluicev1.ListActionsResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	page := &sluicev1.ListActionsResponse{}
	for _, action := range s.actions {
		switch {
		case action.GetId() < request.GetPageToken() || !strings.HasPrefix(action.GetId(), request.GetIdPrefix()):
		case page.GetActions() == nil:
			page.Actions = append(page.Actions, action)
		case page.GetNextPageToken() == "":
			page.NextPageToken = action.GetId()
		}
	}
	return page, nil
}

func (s *server) WatchActions(request *sluicev1.WatchActionsRequest, stream grpc.ServerStreamingServer[sluicev1.WatchActionsResponse]) error {
	found, err := s.GetAction(stream.Context(), &sluicev1.GetActionRequest{Id: request.GetId()})
	if err != nil {
		return err
	}
	if err := stream.Send(&sluicev1.WatchActionsResponse{Action: found.GetAction()}); err != nil {
		return err
	}
	if found.GetAction().GetSpec().GetNodeName() == "stuck" {
		s.watching <- struct{}{}
		<-stream.Context().Done()
	}
	return nil
}

// received returns, and forgets, the requests so far and the tokens that came with them.
func (s *server) received() ([]*sluicev1.CreateActionRequest, []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests, tokens := s.requests, s.tokens
	s.requests, s.tokens, s.actions = nil, nil, nil
	return requests, tokens
}

type result struct {
	code           int
	stdout, stderr string
}

// run runs a command line, whose words hold no spaces.
func run(ctx context.Context, line, stdin string) result {
	var stdout, stderr bytes.Buffer
	code := cli.Main(ctx, strings.Fields(line), cli.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr})
	return result{code, stdout.String(), stderr.String()}
}

// expect runs a command line, and checks its exit code and that it mentions each of the texts.
func expect(t *testing.T, line string, code int, texts ...string) result {
	t.Helper()
	got := run(t.Context(), line, "")
	if got.code != code {
		t.Errorf("%s: exit code %d, want %d\n%s%s", line, got.code, code, got.stderr, got.stdout)
	}
	for _, text := range texts {
		if !strings.Contains(got.stderr+got.stdout, text) {
			t.Errorf("%s: the output lacks %q:\n%s%s", line, text, got.stderr, got.stdout)
		}
	}
	return got
}

func fromJSON[M proto.Message](t *testing.T, text string, message M) M {
	t.Helper()
	if err := protojson.Unmarshal([]byte(text), message); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return message
}
