package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/postgres"
)

const (
	stormCluster = "storm"
	stormNodes   = 8
	stormAgents  = 6
	// backlog keeps several actions waiting for each node, so that there is always a second lease to get wrong.
	backlog = 3
)

// storm is operators, agents and a watcher that pick a replica at random for each call, and what they were told.
type storm struct {
	replicas []*grpc.ClientConn
	results  atomic.Int64

	mu       sync.Mutex
	accepted map[string]string // Action id to node.
	order    map[string][]string
	recorded map[string]string // Action id to the lease whose result was answered RECORDED.
	watched  map[string]int    // Action id to its number of final snapshots.
	holds    map[string][]hold
}

// hold is the time for which an agent had the right to believe in its lease.
type hold struct {
	action      string
	from, until time.Time
}

func TestReplicaKillAndDatabaseRestartLoseNothingAndNeverDoubleALease(t *testing.T) {
	t.Parallel()
	db, err := postgres.Start(t.Context())
	harness.Check(t, err)
	t.Cleanup(db.Stop)
	options := harness.ServerOptions{Database: database{db}.create(t), Args: []string{"--lease-duration", "2s"}}
	a, b := harness.StartServer(t, options), harness.StartServer(t, options)
	s := &storm{
		replicas: []*grpc.ClientConn{a.Dial(t), b.Dial(t)},
		accepted: map[string]string{}, order: map[string][]string{}, recorded: map[string]string{}, watched: map[string]int{}, holds: map[string][]hold{},
	}
	operator := sluicev1.NewOperatorServiceClient(s.replicas[0])
	empty, err := operator.ListActions(t.Context(), &sluicev1.ListActionsRequest{Cluster: stormCluster})
	harness.Check(t, err)

	var operators, others sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer others.Wait()
	defer operators.Wait()
	defer stop()
	var enough atomic.Bool
	for node := range stormNodes {
		operators.Go(func() { s.operate(ctx, fmt.Sprintf("n%d", node), &enough) })
	}
	for range stormAgents {
		others.Go(func() { s.serve(ctx, t) })
	}
	others.Go(func() { s.watch(ctx, t, empty.GetRevision()) })

	for _, fault := range []func(){
		a.Kill,
		func() { a.Start(t) },
		func() { db.Stop(); harness.Check(t, db.Restart(t.Context())) },
		func() { b.Kill(); db.Stop(); harness.Check(t, db.Restart(t.Context())); b.Start(t) },
		func() { enough.Store(true) },
	} {
		goal := s.results.Load() + 60
		harness.Eventually(t, "more results", func() bool { return s.results.Load() >= goal })
		fault()
	}
	operators.Wait()
	harness.Eventually(t, "a final snapshot of every accepted action", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.watched) >= len(s.accepted)
	})
	stop()
	others.Wait()
	s.check(t, operator)
}

func (s *storm) check(t *testing.T, operator sluicev1.OperatorServiceClient) {
	if len(s.watched) != len(s.accepted) {
		t.Errorf("%d actions finished, but %d were accepted: a repeated request made a second one", len(s.watched), len(s.accepted))
	}
	redelivered := 0
	for id := range s.accepted {
		response, err := operator.GetAction(t.Context(), &sluicev1.GetActionRequest{Id: id})
		harness.Check(t, err)
		status := response.GetAction().GetStatus()
		if s.watched[id] != 1 {
			t.Errorf("action %s had %d final snapshots", id, s.watched[id])
		}
		if token, ok := s.recorded[id]; ok && status.GetMessage() != token {
			t.Errorf("action %s is %v, not the result that was answered RECORDED", id, status)
		}
		if response.GetAction().GetAttempts() > 1 {
			redelivered++
		}
	}
	for node, holds := range s.holds {
		slices.SortFunc(holds, func(a, b hold) int { return a.from.Compare(b.from) })
		for i := 1; i < len(holds); i++ {
			if earlier, later := holds[i-1], holds[i]; later.from.Before(earlier.until) {
				t.Errorf("node %s had two live leases: %+v and %+v", node, earlier, later)
			} else if slices.Index(s.order[node], later.action) < slices.Index(s.order[node], earlier.action) {
				t.Errorf("node %s got action %s after the younger %s", node, later.action, earlier.action)
			}
		}
	}
	if redelivered == 0 {
		t.Error("no action was redelivered, so the faults tested nothing")
	}
	t.Logf("%d actions, %d of them redelivered", len(s.accepted), redelivered)
}

// call tries a random replica, and reports success. After a failure it pauses.
func (s *storm) call(ctx context.Context, do func(context.Context, *grpc.ClientConn) error) bool {
	attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if do(attempt, s.replicas[rand.IntN(len(s.replicas))]) != nil {
		sleep(ctx, 10*time.Millisecond)
		return false
	}
	return true
}

var failFast = grpc.WaitForReady(false)

func (s *storm) operate(ctx context.Context, node string, enough *atomic.Bool) {
	for !enough.Load() && ctx.Err() == nil {
		s.mu.Lock()
		mine := s.order[node]
		full := len(mine) >= backlog && s.watched[mine[len(mine)-backlog]] == 0
		s.mu.Unlock()
		if full {
			sleep(ctx, 5*time.Millisecond)
			continue
		}
		request := drain(stormCluster, node, uuid.NewString())
		for done := false; !done && ctx.Err() == nil; {
			done = s.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
				response, err := sluicev1.NewOperatorServiceClient(conn).CreateAction(ctx, request, failFast)
				if err == nil {
					s.mu.Lock()
					defer s.mu.Unlock()
					s.accepted[response.GetAction().GetId()], s.order[node] = node, append(s.order[node], response.GetAction().GetId())
				}
				return err
			})
		}
	}
}

func (s *storm) serve(ctx context.Context, t *testing.T) {
	for ctx.Err() == nil {
		var leases []*sluicev1.Lease
		sent := time.Now()
		s.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
			request := &sluicev1.PollActionsRequest{Cluster: stormCluster, Wait: durationpb.New(200 * time.Millisecond)}
			response, err := sluicev1.NewActionServiceClient(conn).PollActions(ctx, request, failFast)
			leases = response.GetLeases()
			return err
		})
		for _, lease := range leases {
			s.work(ctx, t, lease, sent)
		}
	}
}

func (s *storm) work(ctx context.Context, t *testing.T, lease *sluicev1.Lease, polled time.Time) {
	h := hold{action: lease.GetActionId(), from: time.Now(), until: polled.Add(lease.GetDuration().AsDuration())}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if node := lease.GetSpec().GetNodeName(); h.from.Before(h.until) {
			s.holds[node] = append(s.holds[node], h)
		}
	}()
	sent := time.Now()
	if s.ack(ctx, lease, 1, started()) != sluicev1.Verdict_VERDICT_CONTINUE {
		return
	}
	h.until = sent.Add(lease.GetDuration().AsDuration())
	sleep(ctx, rand.N(20*time.Millisecond))
	if rand.IntN(30) == 0 {
		return // As if it had crashed. The node must stay reserved until the lease is over.
	}
	if now := time.Now(); now.Before(h.until) {
		h.until = now
	}
	result := succeeded()
	result.Message = lease.GetToken()
	if s.ack(ctx, lease, 2, result) == sluicev1.Verdict_VERDICT_RECORDED {
		s.results.Add(1)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.recorded[h.action] != "" {
			t.Errorf("action %s had the results of two leases recorded", h.action)
		}
		s.recorded[h.action] = lease.GetToken()
	}
}

// ack resends until it is answered.
func (s *storm) ack(ctx context.Context, lease *sluicev1.Lease, sequence int32, status *sluicev1.Status) (verdict sluicev1.Verdict) {
	for done := false; !done && ctx.Err() == nil; {
		done = s.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
			stream, err := sluicev1.NewActionServiceClient(conn).AckActions(ctx, failFast)
			if err == nil {
				verdict, err = ack(stream, lease, sequence, status)
			}
			return err
		})
	}
	return verdict
}

func (s *storm) watch(ctx context.Context, t *testing.T, revision int64) {
	for ctx.Err() == nil {
		s.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
			stream, err := sluicev1.NewOperatorServiceClient(conn).WatchActions(ctx, &sluicev1.WatchActionsRequest{
				Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: stormCluster}, AfterRevision: revision,
			}, failFast)
			for err == nil {
				var response *sluicev1.WatchActionsResponse
				if response, err = stream.Recv(); err != nil {
					break
				}
				action := response.GetAction()
				if action.GetRevision() <= revision {
					t.Errorf("revision %d came after %d", action.GetRevision(), revision)
				}
				revision = action.GetRevision()
				if action.GetFinishTime() != nil {
					s.mu.Lock()
					s.watched[action.GetId()]++
					s.mu.Unlock()
				}
			}
			return err
		})
	}
}
