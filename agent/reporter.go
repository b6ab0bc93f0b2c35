package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	defaultLease = 30 * time.Second
	// slowestHeartbeat leaves a margin under the protocol's two seconds.
	slowestHeartbeat = 1500 * time.Millisecond
	// gapPerWaiter spaces the heartbeats of waiting actions once there are over a thousand, which would
	// otherwise keep both ends busy. Such an action changes nothing before it has been confirmed again.
	gapPerWaiter = 1500 * time.Microsecond
	// progressGap spaces one action's progress, so that a hundred pods going at once
	// cost the backend a few commits. A Confirm or a result does not wait for it.
	progressGap = 20 * time.Millisecond
	// An ack stream may be silent for a third of the lease, within these bounds,
	// which leaves time to redial and save the lease.
	minSilenceTimeout, maxSilenceTimeout = time.Second, 10 * time.Second
	// maxOverrun is the longest that a drain with a deadline goes on after its lease. It hears no cancel meanwhile.
	maxOverrun = 10 * time.Minute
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
	expiry  time.Time
	runsOut *time.Timer
	// deadline is when the node's machine will be taken away, for a drain with a deadline. Otherwise it is zero.
	deadline time.Time
	// mayOverrun lets such a drain go on past its lease. It is set once the action has started, until it is canceled.
	mayOverrun bool
	// known is the last status that the backend is sure to have.
	known *sluicev1.Status
	// confirms are the session's Confirms that the next CONTINUE grants.
	confirms []chan struct{}
	// essentialsOnly is set once the backend has refused a status as invalid.
	essentialsOnly bool
}

func newReporter(lease *sluicev1.Lease, acks *ackStream, log logrus.FieldLogger) *reporter {
	duration := lease.GetDuration().AsDuration()
	if duration <= 0 {
		duration = defaultLease
	}
	r := &reporter{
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
	if notice := spec.Deadline(lease.GetSpec()); notice > 0 && !lease.GetSpec().GetDryRun() {
		r.deadline = time.Now().Add(notice - lease.GetAge().AsDuration())
	}
	return r
}

// stopAt is when the work has to stop, unless the lease is renewed. A machine goes at its deadline whether or
// not the backend can be reached, so its drain goes on until then.
func (r *reporter) stopAt() time.Time {
	if left := r.deadline.Sub(r.expiry); r.mayOverrun && left > 0 && left <= maxOverrun {
		return r.deadline
	}
	return r.expiry
}

// send may change status, so the caller must pass a copy.
func (r *reporter) send(ctx context.Context, status *sluicev1.Status) (*sluicev1.AckActionsResponse, time.Time, error) {
	r.sequence++
	request := &sluicev1.AckActionsRequest{LeaseToken: r.token, ActionId: r.action, Sequence: r.sequence, Status: bounded(status)}
	return r.acks.exchange(ctx, request, r.silenceTimeout)
}

// keepLease sends the session's progress and heartbeats until stop, which must come after ctx has ended.
// It calls lose, which must end ctx, when the work has to stop.
// While this action waits, waiters returns how many do. Otherwise it returns 0.
func (r *reporter) keepLease(ctx context.Context, s *session, waiters func() int, lose func(error)) (stop func()) {
	r.runsOut = time.AfterFunc(time.Until(r.expiry), func() { lose(errLeaseRanOut) })
	// No ack announces the lease: the handler's first report follows in a moment.
	interval := func() time.Duration {
		return max(r.heartbeat, min(time.Duration(waiters())*gapPerWaiter, r.duration/4))
	}
	s.pacer.start(interval, func() time.Time {
		for ctx.Err() == nil {
			if sent, err := r.renew(ctx, s); err == nil {
				return sent
			} else if !errors.Is(err, errUnanswered) {
				lose(err)
			}
		}
		return time.Now()
	})
	return func() {
		s.pacer.stop()
		r.runsOut.Stop()
	}
}

// renew sends the session's latest status, and acts on the verdict. After errUnanswered it is to be called
// again at once. Any other error ends the lease.
func (r *reporter) renew(ctx context.Context, s *session) (sent time.Time, err error) {
	latest, asked := s.collect()
	r.confirms = append(r.confirms, asked...)
	status := inState(latest, sluicev1.State_STATE_RUNNING)
	if r.essentialsOnly {
		status = essentials(status)
	}
	response, sent, err := r.send(ctx, status)
	if err != nil {
		return sent, errUnanswered
	}
	switch response.GetVerdict() {
	case sluicev1.Verdict_VERDICT_CONTINUE, sluicev1.Verdict_VERDICT_CANCEL:
		// After the process was frozen, an answer can get here ahead of the timer.
		if time.Until(r.stopAt()) <= 0 {
			return sent, errLeaseRanOut
		}
		r.expiry, r.known = sent.Add(r.duration), status
		r.mayOverrun = spec.Starts(status) && response.GetVerdict() == sluicev1.Verdict_VERDICT_CONTINUE
		r.runsOut.Reset(time.Until(r.stopAt()))
		if response.GetVerdict() == sluicev1.Verdict_VERDICT_CANCEL {
			s.cancel()
		}
		for _, granted := range r.confirms {
			close(granted)
		}
		r.confirms = nil
	case sluicev1.Verdict_VERDICT_LEASE_LOST, sluicev1.Verdict_VERDICT_RECORDED:
		return sent, errLeaseLost
	case sluicev1.Verdict_VERDICT_INVALID:
		if !r.essentialsOnly {
			r.log.WithField("detail", response.GetMessage()).Warn("The backend refused a status; sending only the essentials")
			r.essentialsOnly = true
			return sent, errUnanswered
		}
	default: // A verdict that this release does not know grants and renews nothing.
	}
	return sent, nil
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
