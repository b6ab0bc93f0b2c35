package agent

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/nodelock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var (
	errCanceled = errors.New("the action was canceled")
	errStopped  = errors.New("the agent no longer holds the action")
)

// session is the Session of one delivery: a mailbox between its handler and its reporter.
type session struct {
	// Takeovers is not part of Session, which other programs implement. Package handlers finds it by a type assertion.
	nodelock.Takeovers

	stopped    <-chan struct{} // closed when the handler must stop
	claim      *nodelock.Claim
	setRunning func(bool)

	pacer    pacer
	canceled chan struct{}
	cancel   func()

	mu       sync.Mutex
	status   *sluicev1.Status
	reported bool
	confirms []chan struct{} // not yet covered by an ack; each is closed to grant it
}

// newSession starts from the last delivery's status, so that an early heartbeat
// overwrites nothing that the backend knows.
func newSession(last *sluicev1.Status, stopped <-chan struct{}, claim *nodelock.Claim, setRunning func(bool)) *session {
	s := &session{
		Takeovers:  claim,
		stopped:    stopped,
		claim:      claim,
		setRunning: setRunning,
		canceled:   make(chan struct{}),
		status:     proto.CloneOf(last),
	}
	s.cancel = sync.OnceFunc(func() { close(s.canceled) })
	return s
}

func (s *session) Report(status *sluicev1.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(status)
}

// reportWaiting is Report for an action whose handler has not been called, and which takes no slot.
func (s *session) reportWaiting(message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status.GetMessage() != message {
		s.status = &sluicev1.Status{Message: message}
		s.pacer.hurry(0)
	}
}

func (s *session) set(status *sluicev1.Status) {
	if status == nil {
		return
	}
	s.setRunning(status.GetReason() != sluicev1.Reason_REASON_NO_ROOM)
	if !proto.Equal(s.status, status) {
		// The first report does not wait: no ack has gone before it.
		gap := progressGap
		if !s.reported {
			gap = 0
		}
		s.status, s.reported = status, true
		s.pacer.hurry(gap)
	}
}

func (s *session) Confirm(ctx context.Context, status *sluicev1.Status) error {
	return s.claim.Confirm(ctx, status, s.stopped, s.Report, func() error { return s.awaitVerdict(ctx, status) })
}

func (s *session) awaitVerdict(ctx context.Context, status *sluicev1.Status) error {
	granted := make(chan struct{})
	s.mu.Lock()
	s.set(status)
	s.confirms = append(s.confirms, granted)
	s.pacer.hurry(0)
	s.mu.Unlock()

	select {
	case <-granted:
	case <-s.canceled:
	case <-s.stopped:
	case <-ctx.Done():
	}
	// Several may be ready, and any reason to stop wins over a confirmation.
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case isClosed(s.stopped):
		return errStopped
	case isClosed(s.canceled):
		return errCanceled
	default:
		return nil
	}
}

func (s *session) Canceled() <-chan struct{} { return s.canceled }

func (s *session) TryLock(node string) (unlock func(), ok bool) {
	if isClosed(s.stopped) {
		return nil, false
	}
	return s.claim.TryLock(node)
}

// LockHolder returns the id of the action that holds a node's lock. Like Takeovers, it is not part of Session.
func (s *session) LockHolder(node string) (action string) { return s.claim.Holder(node) }

func (s *session) latest() *sluicev1.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

// collect returns the status to send now, and the Confirms that its answer settles.
func (s *session) collect() (*sluicev1.Status, []chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	confirms := s.confirms
	s.confirms = nil
	return s.status, confirms
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
