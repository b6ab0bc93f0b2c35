package agent

import (
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
)

var errNotPolling = errors.New("no poll has been answered yet")

// link is the connection that polls and acks share, and its health.
type link struct {
	dial func() (*grpc.ClientConn, error)

	mu   sync.Mutex
	conn *grpc.ClientConn // nil until it is next needed

	// faultMu is apart from mu so that probes are answered while dial hangs.
	faultMu  sync.Mutex
	faultErr error
	polled   time.Time // when a poll was last answered
}

func newLink(dial func() (*grpc.ClientConn, error)) *link {
	return &link{dial: dial, faultErr: errNotPolling}
}

func (l *link) connection() (*grpc.ClientConn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == nil {
		conn, err := l.dial()
		if err != nil {
			return nil, err
		}
		l.conn = conn
	}
	return l.conn, nil
}

// drop closes conn, which ends every call on it. A deadline alone would not do:
// gRPC keeps using a connection that a proxy has silently forgotten.
func (l *link) drop(conn *grpc.ClientConn) {
	l.mu.Lock()
	if l.conn == conn {
		l.conn = nil
	}
	l.mu.Unlock()
	_ = conn.Close() // It fails only if it is closed already.
}

// dropIfFailed lets the agent's own backoff pace the next attempt, rather than
// gRPC's, which by default grows to two minutes.
func (l *link) dropIfFailed(conn *grpc.ClientConn) {
	if conn.GetState() == connectivity.TransientFailure {
		l.drop(conn)
	}
}

func (l *link) close() {
	l.mu.Lock()
	conn := l.conn
	l.mu.Unlock()
	if conn != nil {
		l.drop(conn)
	}
}

// fault returns why the link counts as down, or nil if it is up.
func (l *link) fault() error {
	l.faultMu.Lock()
	defer l.faultMu.Unlock()
	return l.faultErr
}

func (l *link) lastPoll() time.Time {
	l.faultMu.Lock()
	defer l.faultMu.Unlock()
	return l.polled
}

// setFault takes nil for a poll that was answered, and returns the fault that err replaces.
func (l *link) setFault(err error) (previous error) {
	l.faultMu.Lock()
	defer l.faultMu.Unlock()
	if err == nil {
		l.polled = time.Now()
	}
	previous, l.faultErr = l.faultErr, err
	return previous
}
