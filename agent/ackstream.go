package agent

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxReopenDelay keeps the delay between retries short, because leases are running out meanwhile.
	maxReopenDelay = time.Second
	// streamIdleTimeout is how long an unused stream stays open. Once closed, it costs the backend nothing.
	streamIdleTimeout = 15 * time.Second
)

var (
	errUnanswered = errors.New("the ack was not answered")
	errSilent     = errors.New("the backend fell silent")
)

// An ack is one request that waits to be sent or answered.
type ack struct {
	request *sluicev1.AckActionsRequest
	// silenceTimeout is how long the stream may be silent before the link counts as dead.
	silenceTimeout time.Duration
	// deadline, if set, is when the request may no longer be sent.
	deadline time.Time
	sent     time.Time
	// answered receives the response, or is closed if none will come.
	answered chan *sluicev1.AckActionsResponse
}

// ackStream carries the acks of every action over one stream, which it opens on
// demand and reopens after a failure. It resends nothing: each action decides
// what to send next.
type ackStream struct {
	link     *link
	watchdog *watchdog
	log      logrus.FieldLogger
	outbox   chan *ack
}

func newAckStream(l *link, w *watchdog, log logrus.FieldLogger) *ackStream {
	return &ackStream{link: l, watchdog: w, log: log, outbox: make(chan *ack)}
}

// exchange sends a request and returns its answer, and when it was sent. After
// errUnanswered it may be called again at once: the stream does the backing off.
func (s *ackStream) exchange(ctx context.Context, request *sluicev1.AckActionsRequest, silenceTimeout time.Duration) (*sluicev1.AckActionsResponse, time.Time, error) {
	if ctx.Err() != nil { // Left to the select below, it would be sent half of the time.
		return nil, time.Time{}, ctx.Err()
	}
	k := &ack{request: request, silenceTimeout: silenceTimeout, answered: make(chan *sluicev1.AckActionsResponse, 1)}
	k.deadline, _ = ctx.Deadline()
	select {
	case s.outbox <- k:
	case <-ctx.Done():
		return nil, time.Time{}, ctx.Err()
	}
	select {
	case response, ok := <-k.answered:
		if !ok {
			return nil, time.Time{}, errUnanswered
		}
		return response, k.sent, nil
	case <-ctx.Done():
		return nil, time.Time{}, ctx.Err()
	}
}

func (s *ackStream) run(ctx context.Context) {
	retry := transport.NewBackoff()
	for {
		var first *ack
		select {
		case first = <-s.outbox:
		case <-ctx.Done():
			return
		}
		gotAnswer, err := s.serve(ctx, first)
		if gotAnswer {
			retry.Reset()
		}
		if err == nil || ctx.Err() != nil {
			continue
		}
		if gotAnswer {
			s.log.WithError(err).Debug("The ack stream was cut")
		} else {
			s.log.WithError(err).Warn("Cannot send acks; retrying")
		}
		_ = clock.Sleep(ctx, min(retry.NextBackOff(), maxReopenDelay))
	}
}

// serve runs one stream until it fails or falls idle, and reports whether anything was answered on it.
func (s *ackStream) serve(ctx context.Context, first *ack) (gotAnswer bool, err error) {
	dialed := s.watchdog.expect("the ack loop", 0)
	conn, err := s.link.connection()
	dialed()
	if err != nil {
		close(first.answered)
		return false, err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	flight := &inFlight{onSilence: func() {
		end(errSilent)
		s.link.drop(conn)
	}}
	defer flight.abandon()
	defer s.link.dropIfFailed(conn)

	flight.add(first) // This starts the silence timer, because opening a stream hangs on a dead link too.
	stream, err := sluicev1.NewActionServiceClient(conn).AckActions(ctx)
	if err != nil {
		end(err)
		return false, context.Cause(ctx)
	}
	var receiver sync.WaitGroup
	receiver.Go(func() {
		for {
			response, err := stream.Recv()
			if err != nil {
				end(err)
				return
			}
			gotAnswer = flight.answer(response) || gotAnswer
		}
	})
	err = s.send(ctx, stream, flight, first)
	end(nil)
	receiver.Wait()
	if !gotAnswer && status.Code(err) == codes.Unavailable {
		s.link.drop(conn) // This replica may have lost its database, and a new connection may find one that has not.
	}
	return gotAnswer, err
}

// send is the stream's one sender. It returns nil once the stream is idle.
func (s *ackStream) send(ctx context.Context, stream grpc.BidiStreamingClient[sluicev1.AckActionsRequest, sluicev1.AckActionsResponse], flight *inFlight, next *ack) error {
	idle := time.NewTimer(streamIdleTimeout)
	defer idle.Stop()
	for {
		// Opening the stream may have taken seconds, or the process may have been frozen.
		if next.deadline.IsZero() || time.Now().Before(next.deadline) {
			// After io.EOF it is Recv that learns the cause, and ends ctx with it.
			if err := stream.Send(next.request); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		idle.Reset(streamIdleTimeout)
		select {
		case next = <-s.outbox:
			flight.add(next)
		case <-idle.C:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// inFlight is the acks of one stream that await an answer, oldest first.
type inFlight struct {
	onSilence func()

	mu      sync.Mutex
	acks    []*ack
	silence *time.Timer
}

func (f *inFlight) add(k *ack) {
	f.mu.Lock()
	defer f.mu.Unlock()
	k.sent = time.Now()
	f.acks = append(f.acks, k)
	if len(f.acks) == 1 {
		f.restartClock()
	}
}

// answer hands a response to its ack, if there is one. Answers come in order, so
// the backend has skipped any older ack, whose wait ends too.
func (f *inFlight) answer(response *sluicev1.AckActionsResponse) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.acks, func(k *ack) bool {
		return k.request.GetLeaseToken() == response.GetLeaseToken() && k.request.GetSequence() == response.GetSequence()
	})
	if i < 0 {
		return false
	}
	f.acks[i].answered <- response
	f.release(i + 1)
	return true
}

func (f *inFlight) abandon() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.release(len(f.acks))
}

// release ends the wait of the oldest n acks.
func (f *inFlight) release(n int) {
	for _, k := range f.acks[:n] {
		close(k.answered)
	}
	f.acks = slices.Delete(f.acks, 0, n)
	f.restartClock()
}

// restartClock times silence rather than each ack's age, so that a backend which
// is slowly working through a queue is not hung up on.
func (f *inFlight) restartClock() {
	if f.silence != nil {
		f.silence.Stop()
	}
	if len(f.acks) > 0 {
		f.silence = time.AfterFunc(f.acks[0].silenceTimeout, f.onSilence)
	}
}
