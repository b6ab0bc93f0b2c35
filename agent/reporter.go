package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/clock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	defaultLease = 30 * time.Second
	// slowestHeartbeat leaves a margin under the protocol's two seconds.
	slowestHeartbeat = 1500 * time.Millisecond
	// progressGap spaces one action's progress, so that a hundred pods going at once
	// cost the backend a few commits. A Confirm or a result does not wait for it.
	progressGap = 20 * time.Millisecond
	// An ack stream may be silent for a third of the lease, within these bounds,
	// which leaves time to redial and save the lease.
	minSilenceTimeout, maxSilenceTimeout = time.Second, 10 * time.Second
)

// reporter sends the acks of one lease: it numbers the acks, acts on their verdicts and
// keeps the lease's clock. One goroutine uses it at a time.
type reporter struct {
	acks          *ackStream
	log           logrus.FieldLogger
	token, action string

	duration, heartbeat, silenceTimeout time.Duration

	sequence int32
	// expiry is counted from when the last answered ack was sent. The backend renewed
	// the lease after that, so the agent always stops before the backend gives up on it.
	expiry time.Time
	// known is the last status that the backend is sure to have.
	known *sluicev1.Status
}

func newReporter(lease *sluicev1.Lease, acks *ackStream, log logrus.FieldLogger) *reporter {
	duration := lease.GetDuration().AsDuration()
	if duration <= 0 {
		duration = defaultLease
	}
	return &reporter{
		acks:           acks,
		log:            log,
		token:          lease.GetToken(),
		action:         lease.GetActionId(),
		known:          lease.GetLastStatus(),
		duration:       duration,
		heartbeat:      min(max(duration/4, progressGap), slowestHeartbeat),
		silenceTimeout: min(max(duration/3, minSilenceTimeout), maxSilenceTimeout),
		// This may be later than the backend's clock, but nothing is changed before the first answer.
		expiry: time.Now().Add(duration),
	}
}

// send takes over status, which must be a copy.
func (r *reporter) send(ctx context.Context, status *sluicev1.Status) (*sluicev1.AckActionsResponse, time.Time, error) {
	r.sequence++
	request := &sluicev1.AckActionsRequest{LeaseToken: r.token, ActionId: r.action, Sequence: r.sequence, Status: bounded(status)}
	return r.acks.exchange(ctx, request, r.silenceTimeout)
}

// keepLease sends the session's progress and heartbeats until ctx ends. It calls
// lose, which must end ctx, when the work has to stop.
func (r *reporter) keepLease(ctx context.Context, s *session, lose func(error)) {
	clock := time.AfterFunc(time.Until(r.expiry), func() { lose(errLeaseRanOut) })
	defer clock.Stop()

	var confirms []chan struct{}
	refused := false // The backend found a status invalid, and gets only the essentials from then on.
	// No ack announces the lease: the handler's first report follows in a moment.
	r.awaitNextAck(ctx, s, time.Now(), 0)
	for ctx.Err() == nil {
		latest, asked := s.collect()
		confirms = append(confirms, asked...)
		status := inState(latest, sluicev1.State_STATE_RUNNING)
		if refused {
			status = essentials(status)
		}
		response, sent, err := r.send(ctx, status)
		if err != nil {
			continue
		}
		switch response.GetVerdict() {
		case sluicev1.Verdict_VERDICT_CONTINUE, sluicev1.Verdict_VERDICT_CANCEL:
			// After the process was frozen, an answer can get here ahead of the clock.
			if time.Until(r.expiry) <= 0 {
				lose(errLeaseRanOut)
				return
			}
			r.expiry, r.known = sent.Add(r.duration), status
			clock.Reset(time.Until(r.expiry))
			if response.GetVerdict() == sluicev1.Verdict_VERDICT_CANCEL {
				s.cancel()
			}
			for _, granted := range confirms {
				close(granted)
			}
			confirms = nil
		case sluicev1.Verdict_VERDICT_LEASE_LOST, sluicev1.Verdict_VERDICT_RECORDED:
			lose(errLeaseLost)
			return
		case sluicev1.Verdict_VERDICT_INVALID:
			if !refused {
				r.log.WithField("detail", response.GetMessage()).Warn("The backend refused a status; sending only the essentials")
				refused = true
				continue
			}
		default: // A verdict that this release does not know grants and renews nothing.
		}
		r.awaitNextAck(ctx, s, sent, progressGap)
	}
}

// awaitNextAck returns when the next ack is due, given when the last one left.
func (r *reporter) awaitNextAck(ctx context.Context, s *session, last time.Time, gap time.Duration) {
	due := time.NewTimer(time.Until(last.Add(r.heartbeat)))
	defer due.Stop()
	for {
		select {
		case <-s.changed:
			due.Reset(time.Until(last.Add(gap)))
			continue
		case <-s.asked:
		case <-due.C:
		case <-ctx.Done():
		}
		return
	}
}

// deliverInTime is deliver for a status that must not be sent once the lease has run out.
func (r *reporter) deliverInTime(ctx context.Context, status *sluicev1.Status) error {
	ctx, cancel := context.WithDeadline(ctx, r.expiry)
	defer cancel()
	return r.deliver(ctx, status)
}

// deliver resends a final status or a hand-back until it is answered, even after
// the lease has run out: a backend accepts a late one if nobody took over.
func (r *reporter) deliver(ctx context.Context, status *sluicev1.Status) error {
	refused := false
	for {
		response, sent, err := r.send(ctx, inState(status, status.GetState()))
		if errors.Is(err, errUnanswered) {
			continue
		}
		if err != nil {
			return errUnanswered
		}
		switch verdict := response.GetVerdict(); {
		case verdict == sluicev1.Verdict_VERDICT_RECORDED:
			return nil
		case verdict == sluicev1.Verdict_VERDICT_LEASE_LOST:
			return errLeaseLost
		case verdict == sluicev1.Verdict_VERDICT_INVALID && !refused:
			r.log.WithField("detail", response.GetMessage()).Warn("The backend refused the result; sending only the essentials")
			status, refused = essentials(status), true
		case verdict == sluicev1.Verdict_VERDICT_INVALID || sent.After(r.expiry):
			return fmt.Errorf("the backend answered %s: %s", verdict, response.GetMessage())
		default:
			_ = clock.Sleep(ctx, time.Until(sent.Add(r.heartbeat)))
		}
	}
}
