package client_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const lease = 30 * time.Second

// A taskServer hands out the tasks t0, t1 and so on, once each, and keeps their leases as the real one does.
type taskServer struct {
	sluicev1.UnimplementedRolloutServiceServer

	tasks int
	// fault, if set, may fail or delay the answer to a call, which is "poll", "renew" or "finish".
	fault func(ctx context.Context, call string) error

	mu      sync.Mutex
	leases  map[string]time.Time
	results map[string]string
}

func (s *taskServer) client(t *testing.T) *client.Client {
	s.leases, s.results = map[string]time.Time{}, map[string]string{}
	if s.fault == nil {
		s.fault = func(context.Context, string) error { return nil }
	}
	return rolloutClient(t, s)
}

func (s *taskServer) PollTasks(ctx context.Context, request *sluicev1.PollTasksRequest) (*sluicev1.PollTasksResponse, error) {
	response := &sluicev1.PollTasksResponse{}
	s.mu.Lock()
	for len(s.leases) < s.tasks && len(response.GetTasks()) < int(request.GetMaxTasks()) {
		id := fmt.Sprint("t", len(s.leases))
		s.leases[id] = time.Now().Add(lease)
		response.Tasks = append(response.Tasks, &sluicev1.Task{Id: id, Attempt: 1, LeaseDuration: durationpb.New(lease)})
	}
	s.mu.Unlock()
	if len(response.GetTasks()) == 0 {
		sleep(ctx, request.GetWait().AsDuration())
	}
	return response, s.fault(ctx, "poll")
}

func (s *taskServer) RenewTask(ctx context.Context, request *sluicev1.RenewTaskRequest) (*sluicev1.RenewTaskResponse, error) {
	if err := s.fault(ctx, "renew"); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.leases[request.GetId()]) {
		return nil, status.Error(codes.FailedPrecondition, "the lease has run out")
	}
	s.leases[request.GetId()] = time.Now().Add(lease)
	return &sluicev1.RenewTaskResponse{}, nil
}

func (s *taskServer) FinishTask(ctx context.Context, request *sluicev1.FinishTaskRequest) (*sluicev1.FinishTaskResponse, error) {
	if err := s.fault(ctx, "finish"); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.results[request.GetId()] = request.GetFailure()
	return &sluicev1.FinishTaskResponse{}, nil
}

func (s *taskServer) leased(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.leases[id])
}

func (s *taskServer) expectResults(t *testing.T, want map[string]string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !maps.Equal(s.results, want) {
		t.Errorf("results = %q, want %q", s.results, want)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func stopAfter(d time.Duration) <-chan struct{} {
	stop := make(chan struct{})
	time.AfterFunc(d, func() { close(stop) })
	return stop
}

func TestServeTasksKeepsLeasesAndItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &taskServer{tasks: 5}
		failures := map[string]error{"t1": errors.New("no quota \xff"), "t2": errors.New("")}
		var running, full atomic.Int32
		err := s.client(t).ServeTasks(t.Context(), client.TaskFilter{MaxTasks: 2, Stop: stopAfter(time.Hour)}, func(ctx context.Context, task *sluicev1.Task) error {
			if n := running.Add(1); n > 2 {
				t.Errorf("%d tasks run at once", n)
			} else if n == 2 {
				full.Add(1)
			}
			defer running.Add(-1)
			if sleep(ctx, 10*lease); ctx.Err() != nil || !s.leased(task.GetId()) {
				t.Errorf("%s lost its lease: %v", task.GetId(), context.Cause(ctx))
			}
			return failures[task.GetId()]
		})
		if err != nil || full.Load() == 0 {
			t.Errorf("got %v, and two tasks ran at once %d times", err, full.Load())
		}
		s.expectResults(t, map[string]string{"t0": "", "t1": "no quota \uFFFD", "t2": "it gave no reason", "t3": "", "t4": ""})
	})
}

func TestWorkIsStoppedBeforeItsLeaseRunsOut(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"the server refuses": func(context.Context) error { return status.Error(codes.FailedPrecondition, "timed out") },
		"the token is gone":  func(context.Context) error { return status.Error(codes.Unauthenticated, "revoked") },
		"the server is down": func(context.Context) error { return errDown },
		"the link is dead":   func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				s := &taskServer{tasks: 1, fault: func(ctx context.Context, call string) error {
					if call == "renew" && time.Since(start) > time.Minute {
						return fault(ctx)
					}
					return nil
				}}
				c := s.client(t)
				c.OnRetry = func(error) { time.Sleep(2 * lease) } // As when it writes to a pipe that nobody reads.
				var cause error
				err := c.ServeTasks(t.Context(), client.TaskFilter{Stop: stopAfter(time.Hour)}, func(ctx context.Context, task *sluicev1.Task) error {
					sleep(ctx, time.Hour)
					if cause = context.Cause(ctx); !s.leased(task.GetId()) || time.Since(start) < time.Minute {
						t.Errorf("stopped after %s", time.Since(start))
					}
					return cause
				})
				if err != nil || !errors.Is(cause, client.ErrLeaseLost) {
					t.Errorf("got %v, and the work ended on %v", err, cause)
				}
				s.expectResults(t, nil)
			})
		})
	}
}

func TestADeliveryThatOutlivedItsLeaseIsNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &taskServer{tasks: 1, fault: func(ctx context.Context, call string) error {
			if call == "poll" {
				sleep(ctx, lease+time.Second)
			}
			return nil
		}}
		err := s.client(t).ServeTasks(t.Context(), client.TaskFilter{Stop: stopAfter(time.Hour)}, func(context.Context, *sluicev1.Task) error {
			t.Error("it ran")
			return nil
		})
		if err != nil || len(s.leases) != 1 {
			t.Errorf("got %v after %d deliveries", err, len(s.leases))
		}
	})
}

func TestAResultOutlastsAnOutageAndStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := &taskServer{tasks: 2, fault: func(context.Context, string) error {
			if at := time.Since(start); at > 4*time.Second && at < 10*lease {
				return errDown
			}
			return nil
		}}
		err := s.client(t).ServeTasks(t.Context(), client.TaskFilter{MaxTasks: 1, Stop: stopAfter(time.Second)}, func(ctx context.Context, _ *sluicev1.Task) error {
			sleep(ctx, 5*time.Second)
			return ctx.Err()
		})
		if err != nil || len(s.leases) != 1 {
			t.Errorf("got %v after %d deliveries", err, len(s.leases))
		}
		s.expectResults(t, map[string]string{"t0": ""})
	})
}

func TestAnEndedContextStopsWorkAndReportsOnlyWhatWasDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &taskServer{tasks: 2}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := s.client(t).ServeTasks(ctx, client.TaskFilter{}, func(ctx context.Context, task *sluicev1.Task) error {
			<-ctx.Done()
			return map[string]error{"t0": ctx.Err()}[task.GetId()]
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		s.expectResults(t, map[string]string{"t1": ""})
	})
}

func TestServeTasksReturnsARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &taskServer{fault: func(context.Context, string) error { return status.Error(codes.PermissionDenied, "read only") }}
		if err := s.client(t).ServeTasks(t.Context(), client.TaskFilter{}, nil); status.Code(err) != codes.PermissionDenied {
			t.Errorf("got %v", err)
		}
	})
}
