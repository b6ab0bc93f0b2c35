package client_test

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	pending   = sluicev1.State_STATE_PENDING
	running   = sluicev1.State_STATE_RUNNING
	succeeded = sluicev1.State_STATE_SUCCEEDED
)

// A script answers each call by its number, from 1.
type script struct {
	sluicev1.UnimplementedOperatorServiceServer

	create func(call int32, request *sluicev1.CreateActionRequest) error
	watch  func(ctx context.Context, call int32, send func(...sluicev1.State)) error
	get    func(call int32) sluicev1.State

	creates, watches, gets atomic.Int32
}

func action(state sluicev1.State) *sluicev1.Action {
	return &sluicev1.Action{Id: "a1", Status: &sluicev1.Status{State: state}}
}

func (s *script) CreateAction(_ context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.CreateActionResponse, error) {
	return &sluicev1.CreateActionResponse{Action: action(pending)}, s.create(s.creates.Add(1), request)
}

func (s *script) GetAction(context.Context, *sluicev1.GetActionRequest) (*sluicev1.GetActionResponse, error) {
	return &sluicev1.GetActionResponse{Action: action(s.get(s.gets.Add(1)))}, nil
}

func (s *script) WatchActions(_ *sluicev1.WatchActionsRequest, stream grpc.ServerStreamingServer[sluicev1.WatchActionsResponse]) error {
	return s.watch(stream.Context(), s.watches.Add(1), func(states ...sluicev1.State) {
		for _, state := range states {
			_ = stream.Send(&sluicev1.WatchActionsResponse{Action: action(state)})
		}
	})
}

// serve runs the script behind real gRPC, in memory so that it fits in a synctest bubble.
func serve(t *testing.T, s *script) *grpc.ClientConn {
	t.Helper()
	server := grpc.NewServer()
	sluicev1.RegisterOperatorServiceServer(server, s)
	return connect(t, server)
}

func connect(t *testing.T, server *grpc.Server) *grpc.ClientConn {
	t.Helper()
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///script", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestTheClientsLabelsJoinTheRequestsAndTheirLossIsReported(t *testing.T) {
	var sent map[string]string
	c := client.New(serve(t, &script{create: func(_ int32, request *sluicev1.CreateActionRequest) error {
		sent = request.GetLabels()
		return nil
	}}))
	dropped := 0
	c.OnLabelsDropped = func(*sluicev1.Action) { dropped++ }
	if _, err := c.Create(t.Context(), &sluicev1.CreateActionRequest{}); err != nil || dropped != 0 {
		t.Errorf("with no labels: error %v, and %d reports", err, dropped)
	}

	c.Labels = map[string]string{"team": "search", "run": "1"}
	request := &sluicev1.CreateActionRequest{RequestId: "r", Labels: map[string]string{"run": "2"}}
	if _, err := c.Create(t.Context(), request); err != nil || dropped != 1 {
		t.Errorf("with labels: error %v, and %d reports", err, dropped)
	}
	if !maps.Equal(sent, map[string]string{"team": "search", "run": "2"}) || len(request.GetLabels()) != 1 {
		t.Errorf("sent %v, and the caller's request now has %v", sent, request.GetLabels())
	}
}

func TestCreateRepeatsOneRequestIDUntilItIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttled, err := status.New(codes.ResourceExhausted, "slow down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Minute)})
		if err != nil {
			t.Fatal(err)
		}
		answers := []error{status.Error(codes.Unavailable, "reply lost"), throttled.Err(), nil, nil}
		ids := make([]string, len(answers))
		c := client.New(serve(t, &script{create: func(call int32, request *sluicev1.CreateActionRequest) error {
			ids[call-1] = request.GetRequestId()
			return answers[call-1]
		}}))

		start, request := time.Now(), &sluicev1.CreateActionRequest{Cluster: "prod"}
		for range 2 {
			if _, err := c.Create(t.Context(), request); err != nil {
				t.Fatal(err)
			}
		}
		if ids[0] == "" || ids[1] != ids[0] || ids[2] != ids[0] || ids[3] == ids[0] {
			t.Errorf("request ids %q: want one for the three attempts, and another for the second action", ids)
		}
		if waited := time.Since(start); waited < time.Minute {
			t.Errorf("came back after %s, sooner than the server asked", waited)
		}
	})
}

func TestARefusalIsNotRetried(t *testing.T) {
	for _, code := range []codes.Code{codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied, codes.AlreadyExists, codes.ResourceExhausted} {
		s := &script{create: func(int32, *sluicev1.CreateActionRequest) error { return status.Error(code, "no") }}
		_, err := client.New(serve(t, s)).Run(t.Context(), &sluicev1.CreateActionRequest{})
		if status.Code(err) != code || s.creates.Load() != 1 {
			t.Errorf("%s: error %v after %d calls", code, err, s.creates.Load())
		}
	}
}

func TestTheCallersOwnMistakesAreNotRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := serve(t, &script{})
		c := client.New(conn)
		c.OnRetry = func(err error) { t.Fatalf("retried %v", err) }
		if _, err := c.Create(t.Context(), &sluicev1.CreateActionRequest{Cluster: "\xff"}); err == nil {
			t.Error("text that is not UTF-8 was sent")
		}
		_ = conn.Close()
		if _, err := c.Wait(t.Context(), "a1", nil); err == nil {
			t.Error("a closed connection gave a result")
		}
	})
}

func TestWaitResumesHoweverTheStreamEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := client.New(serve(t, &script{watch: func(ctx context.Context, call int32, send func(...sluicev1.State)) error {
			switch call {
			case 1:
				send(pending, running)
				return status.Error(codes.Unavailable, "restarting")
			case 2: // A clean end is not a result.
				send(running)
				return nil
			case 3: // A proxy cuts it.
				return status.Error(codes.Internal, "RST_STREAM")
			case 4: // It goes silent.
				send(running)
				<-ctx.Done()
				return ctx.Err()
			default:
				send(succeeded)
				return nil
			}
		}}))
		retries := 0
		c.OnRetry = func(error) { retries++ }

		var seen []sluicev1.State
		final, err := c.Wait(t.Context(), "a1", func(a *sluicev1.Action) { seen = append(seen, a.GetStatus().GetState()) })
		if err != nil || final.GetStatus().GetState() != succeeded {
			t.Fatalf("Wait = %v, %v", final, err)
		}
		if !slices.Equal(seen, []sluicev1.State{pending, running, succeeded}) || retries != 2 {
			t.Errorf("saw %v with %d failures, want each state once and 2 failures", seen, retries)
		}
	})
}

func TestWaitPollsWhenThereIsNoWatchToBeHad(t *testing.T) {
	for _, code := range []codes.Code{codes.ResourceExhausted, codes.Unimplemented} {
		synctest.Test(t, func(t *testing.T) {
			c := client.New(serve(t, &script{
				watch: func(context.Context, int32, func(...sluicev1.State)) error { return status.Error(code, "no watch") },
				get:   func(call int32) sluicev1.State { return []sluicev1.State{pending, running, succeeded}[call-1] },
			}))
			if final, err := c.Wait(t.Context(), "a1", nil); err != nil || final.GetStatus().GetState() != succeeded {
				t.Errorf("%s: Wait = %v, %v", code, final, err)
			}
		})
	}
}

func TestRunGivesUpWithItsContextAndSaysWhichActionAndWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{
			create: func(int32, *sluicev1.CreateActionRequest) error { return nil },
			watch: func(context.Context, int32, func(...sluicev1.State)) error {
				return status.Error(codes.Unavailable, "down")
			},
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()

		last, err := client.New(serve(t, s)).Run(ctx, &sluicev1.CreateActionRequest{})
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "down") || last.GetId() != "a1" {
			t.Errorf("Run = %v, %v", last, err)
		}
		if calls := s.watches.Load(); calls < 300 || calls > 3000 {
			t.Errorf("%d attempts in an hour, want one every few seconds", calls)
		}
	})
}
