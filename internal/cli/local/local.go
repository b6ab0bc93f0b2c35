// Package local stands in for the server and the agent when the CLI runs the
// handlers in its own process.
package local

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/internal/base/nodelock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Handler runs one action to its final status.
type Handler interface {
	Handle(ctx context.Context, lease *sluicev1.Lease, s handlers.Session) *sluicev1.Status
}

// Runner runs actions at once, but those that change one node one at a time, in creation order.
type Runner struct {
	handler Handler
	locks   nodelock.Locks

	mu     sync.Mutex
	queued map[string]job // by action id, from Create until Wait
}

type job struct {
	action *sluicev1.Action
	claim  *nodelock.Claim
}

// poolLock makes pools run one at a time too. No node can have this name.
const poolLock = "(pool)"

// New returns a Runner with nothing queued.
func New(handler Handler) *Runner {
	return &Runner{handler: handler, queued: map[string]job{}}
}

// Create queues an action. It runs inside Wait, which must follow.
func (r *Runner) Create(_ context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.Action, error) {
	now := time.Now()
	action := &sluicev1.Action{
		Id:         "local-" + uuid.NewString(),
		Spec:       spec.Normalize(request.GetSpec()),
		Status:     &sluicev1.Status{State: sluicev1.State_STATE_PENDING},
		CreateTime: timestamppb.New(now),
		ExpireTime: timestamppb.New(now.Add(spec.DurationOr(request.GetTtl(), spec.DefaultTTL(request.GetSpec())))),
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	key := spec.LockKey(action.GetSpec())
	if key == "" && !spec.ReadOnly(action.GetSpec()) {
		key = poolLock
	}
	r.queued[action.GetId()] = job{action: action, claim: r.locks.Claim(action.GetId(), key, &sluicev1.Lease{Spec: action.GetSpec()}, now, nil)}
	return action, nil
}

// Wait runs a queued action to its end. Nobody could take over from this
// process, so a context that ends cancels the action, and Wait still returns
// only when the handler has restored the node.
func (r *Runner) Wait(ctx context.Context, id string, progress func(*sluicev1.Action)) (*sluicev1.Action, error) {
	r.mu.Lock()
	job, ok := r.queued[id]
	delete(r.queued, id)
	r.mu.Unlock()
	if !ok {
		return nil, fmt.Errorf("action %s is not queued", id)
	}
	defer job.claim.Release()
	s := &session{Takeovers: job.claim, claim: job.claim, canceled: ctx.Done(), changed: make(chan struct{}, 1), action: job.action}
	go func() {
		// Only a takeover ends the lease.
		lease, end := context.WithCancelCause(context.WithoutCancel(ctx))
		defer end(nil)
		job.claim.Begin(end)
		final := awaitTurn(lease, job, s)
		if final == nil && lease.Err() == nil {
			final = r.handle(lease, job.action, s)
		}
		if superseded := job.claim.End(); superseded != nil {
			final = superseded.Status(s.snapshot().GetStatus())
		}
		s.Report(final)
	}()
	for {
		<-s.changed
		action := s.snapshot()
		progress(action)
		if spec.Final(action.GetStatus().GetState()) {
			return action, nil
		}
	}
}

// awaitTurn returns nil once the action may run or its lease has ended, or else its final status.
func awaitTurn(lease context.Context, j job, s *session) *sluicev1.Status {
	expired := time.After(time.Until(j.action.GetExpireTime().AsTime()))
	for {
		select {
		case <-j.claim.Granted():
			return nil
		default:
		}
		holder := "action " + j.claim.WaitsFor()
		s.Report(&sluicev1.Status{State: sluicev1.State_STATE_PENDING, Message: "waiting for " + holder + ", which came first"})
		select {
		case <-j.claim.Granted():
			return nil
		case <-lease.Done():
			return nil
		case <-expired:
			return &sluicev1.Status{State: sluicev1.State_STATE_EXPIRED, Message: "not started in time: it waited for " + holder}
		case <-time.After(time.Second): // The turn may have passed to another.
		}
	}
}

func (r *Runner) handle(lease context.Context, action *sluicev1.Action, s *session) (final *sluicev1.Status) {
	startWithin := time.Until(action.GetExpireTime().AsTime())
	switch {
	case s.isCanceled():
		return &sluicev1.Status{State: sluicev1.State_STATE_CANCELED, Message: "canceled before it started"}
	case startWithin <= 0:
		return &sluicev1.Status{State: sluicev1.State_STATE_EXPIRED, Message: "not started in time"}
	}
	defer func() {
		// A crash would abandon the other nodes' actions halfway.
		if fault := recover(); fault != nil || !spec.Final(final.GetState()) {
			final = &sluicev1.Status{
				State:   sluicev1.State_STATE_FAILED,
				Reason:  sluicev1.Reason_REASON_INTERNAL,
				Message: fmt.Sprintf("the handler ended without a result: %v", fault),
			}
		}
	}()
	return r.handler.Handle(lease, &sluicev1.Lease{
		ActionId:    action.GetId(),
		Spec:        action.GetSpec(),
		Age:         durationpb.New(time.Since(action.GetCreateTime().AsTime())),
		StartWithin: durationpb.New(startWithin),
	}, s)
}

var errCanceled = errors.New("the action was canceled")

type session struct {
	nodelock.Takeovers

	claim    *nodelock.Claim
	canceled <-chan struct{}
	changed  chan struct{}

	mu     sync.Mutex
	action *sluicev1.Action // replaced, never changed, so that snapshots can be shared
}

func (s *session) Report(status *sluicev1.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if spec.Final(s.action.GetStatus().GetState()) {
		return
	}
	s.action = proto.CloneOf(s.action)
	s.action.Status, s.action.Attempts = status, 1
	if spec.Starts(status) && s.action.GetStartTime() == nil {
		s.action.StartTime = timestamppb.Now()
	}
	if spec.Final(status.GetState()) {
		s.action.FinishTime = timestamppb.Now()
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *session) snapshot() *sluicev1.Action {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.action
}

func (s *session) Confirm(ctx context.Context, status *sluicev1.Status) error {
	return s.claim.Confirm(ctx, status, nil, s.Report, func() error {
		if s.isCanceled() {
			return errCanceled
		}
		s.Report(status)
		return ctx.Err()
	})
}

func (s *session) isCanceled() bool {
	select {
	case <-s.canceled:
		return true
	default:
		return false
	}
}

func (s *session) Canceled() <-chan struct{} { return s.canceled }

func (s *session) TryLock(node string) (unlock func(), ok bool) { return s.claim.TryLock(node) }

func (s *session) LockHolder(node string) (action string) { return s.claim.Holder(node) }
