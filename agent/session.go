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
	stopped    <-chan struct{} // closed when the handler must stop
	locks      *nodelock.Locks
	setRunning func(bool)

	pacer    pacer
	canceled chan struct{}
	cancel   func()

	mu       sync.Mutex
	status   *sluicev1.Status
	reported bool
	confirms []chan struct{} // not yet covered by an ack; each is closed to grant it
	tickets  map[*nodelock.Ticket]struct{}
}

// newSession starts from the last delivery's status, so that an early heartbeat
// overwrites nothing that the backend knows.
func newSession(last *sluicev1.Status, stopped <-chan struct{}, locks *nodelock.Locks, setRunning func(bool)) *session {
	s := &session{
		stopped:    stopped,
		locks:      locks,
		setRunning: setRunning,
		canceled:   make(chan struct{}),
		status:     proto.CloneOf(last),
		tickets:    map[*nodelock.Ticket]struct{}{},
	}
	s.cancel = sync.OnceFunc(func() { close(s.canceled) })
	return s
}

func (s *session) Report(status *sluicev1.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(status)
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if isClosed(s.stopped) {
		return nil, false
	}
	t := s.locks.Try(node)
	if t == nil {
		return nil, false
	}
	s.tickets[t] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.tickets, t)
		t.Release()
	}, true
}

// unlockAll frees the locks that a handler left behind, as one that panics does.
func (s *session) unlockAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range s.tickets {
		t.Release()
	}
	clear(s.tickets)
}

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
