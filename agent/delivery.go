package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/nodelock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var (
	errLeaseRanOut = errors.New("the lease ran out before the backend renewed it")
	errLeaseLost   = errors.New("the backend has withdrawn the lease")
	errRedelivered = errors.New("the backend has delivered the action anew")
)

// A delivery is one lease, from the poll that brought it to its last ack.
type delivery struct {
	agent    *Agent
	lease    *sluicev1.Lease
	action   string
	received time.Time
	log      logrus.FieldLogger
	claim    *nodelock.Claim
	session  *session
	reporter *reporter
	lane     lane
	// gotSlot is nil unless the action has had to queue for a slot. It is closed when the action is given one.
	gotSlot chan struct{}
	// result is the final status, once there is one.
	result *sluicev1.Status

	// lose stops the handler and the heartbeats. A result is still delivered, or handed back.
	lose context.CancelCauseFunc
	// abandon also stops the delivery of the result.
	abandon context.CancelFunc
	// handled is closed when no handler runs for this delivery or an earlier one.
	handled chan struct{}
}

// accept starts work on a lease, and reports false if the lease is unusable or a repeat.
// Actions join their node's queue in the order of the calls.
func (a *Agent) accept(ctx, acking context.Context, t *term, lease *sluicev1.Lease, lane lane, received time.Time) bool {
	t.accepting.Lock()
	defer t.accepting.Unlock()
	d := &delivery{
		agent:    a,
		lease:    lease,
		lane:     lane,
		action:   cmp.Or(lease.GetActionId(), lease.GetToken()),
		received: received,
		log:      a.log.WithFields(logrus.Fields{"action": lease.GetActionId(), "node": cmp.Or(lease.GetSpec().GetNodeName(), lease.GetSpec().GetProviderId())}),
		handled:  make(chan struct{}),
	}
	if lease.GetToken() == "" {
		d.log.Error("Ignoring a lease that has no token")
		return false
	}
	var earlierClaim *nodelock.Claim
	var earlierHandled <-chan struct{}
	earlier := a.leases.find(d.action)
	if earlier != nil {
		if earlier.lease.GetToken() == lease.GetToken() {
			return false
		}
		earlierClaim, earlierHandled = earlier.claim, earlier.handled
	}
	d.claim = a.locks.Claim(d.action, spec.LockKey(lease.GetSpec()), lease, received, earlierClaim)
	if earlier != nil {
		// Its result, if it has one, is dropped and not passed on under the new token:
		// another agent may have held the action in between, and restored the node.
		earlier.lose(errRedelivered)
		earlier.abandon()
	}

	acking, d.abandon = context.WithCancel(acking)
	leased, endLease := context.WithCancelCause(acking)
	handling, stopHandler := context.WithCancelCause(ctx)
	d.lose = func(cause error) {
		endLease(cause)
		stopHandler(cause)
	}
	d.session = newSession(lease.GetLastStatus(), handling.Done(), d.claim, func(running bool) { a.leases.setRunning(d, running) })
	d.claim.Begin(stopHandler)
	d.reporter = newReporter(lease, a.acks, d.log)
	a.leases.add(d)
	t.handlers.Add(1)
	d.log.WithField("kind", kindLabel(lease.GetSpec())).Info("Received an action")
	stopHeartbeats := d.reporter.keepLease(leased, d.session, func() int { return a.leases.waitingWith(d) }, d.lose)
	a.deliveries.Go(func() {
		// The handler runs on this goroutine, to save a stack for each waiting action. It may panic or
		// end the goroutine, so all that follows it is deferred.
		defer a.leases.remove(d)
		// The lock outlasts the handler. If the node's next action ran before
		// this one's result is stored, a redelivery of this one could undo it.
		defer d.claim.Release()
		defer d.abandon()
		defer func() {
			if superseded := d.claim.End(); superseded != nil {
				d.result = superseded.Status(d.session.latest())
			}
			lost := context.Cause(leased)
			d.lose(context.Canceled)
			stopHeartbeats()
			close(d.handled)
			t.handlers.Done()
			d.conclude(acking, t, d.result, lost)
		}()
		if earlierHandled != nil {
			<-earlierHandled
		}
		var ready bool
		if d.result, ready = d.awaitSlot(handling); ready {
			d.result, ready = d.awaitNode(handling)
		}
		if ready {
			d.countTimeHeld()
			d.handle(handling)
		}
	})
	return true
}

// awaitSlot holds back a read that came while there was no slot for it. If the action ends first, it returns the result.
func (d *delivery) awaitSlot(ctx context.Context) (result *sluicev1.Status, ready bool) {
	if d.gotSlot == nil {
		return nil, true
	}
	d.session.reportWaiting("Waiting for the agent to finish other actions.")
	select {
	case <-d.gotSlot:
		return nil, true
	case <-d.session.Canceled():
		return &sluicev1.Status{State: sluicev1.State_STATE_CANCELED, Message: "Canceled while it waited for the agent to finish other actions."}, false
	case <-ctx.Done():
		return nil, false
	}
}

// awaitNode waits for the node's lock. If the action ends first, it returns the result.
func (d *delivery) awaitNode(ctx context.Context) (result *sluicev1.Status, ready bool) {
	select {
	case <-d.claim.Granted():
		return nil, ctx.Err() == nil
	default:
	}
	// An action that has started may have something to restore, so only its handler can end it.
	var canceled <-chan struct{}
	var expired, recheck <-chan time.Time
	startWithin := spec.DurationOr(d.lease.GetStartWithin(), spec.DefaultStartWithin)
	if !spec.Starts(inState(d.lease.GetLastStatus(), sluicev1.State_STATE_RUNNING)) {
		canceled, expired, recheck = d.session.Canceled(), time.After(startWithin), time.Tick(slowestHeartbeat)
	}
	d.agent.leases.setRunning(d, false)
	for granted := false; !granted; {
		holder := d.claim.WaitsFor()
		if recheck != nil {
			d.session.reportWaiting("Waiting for action " + holder + ", which is at work on this node.")
		}
		select {
		case <-d.claim.Granted():
			granted = true
		case <-recheck:
		case <-canceled:
			return &sluicev1.Status{State: sluicev1.State_STATE_CANCELED, Message: "Canceled while it waited for action " + holder + " on this node."}, false
		case <-expired:
			return &sluicev1.Status{State: sluicev1.State_STATE_EXPIRED, Message: "Action " + holder + " on this node did not end in time."}, false
		case <-ctx.Done():
			return nil, false
		}
	}
	d.agent.leases.setRunning(d, true)
	return nil, ctx.Err() == nil
}

// countTimeHeld adds the time that the action has waited in the agent to the lease's age, and takes it off
// start_within. The handler counts both from the moment that it is called, and a drain's deadline rests on the age.
func (d *delivery) countTimeHeld() {
	held := time.Since(d.received)
	d.lease.StartWithin = durationpb.New(max(spec.DurationOr(d.lease.GetStartWithin(), spec.DefaultStartWithin)-held, 0))
	d.lease.Age = durationpb.New(d.lease.GetAge().AsDuration() + held)
}

// handle runs the handler, and turns its faults into a result for this action alone.
func (d *delivery) handle(ctx context.Context) {
	// A handler that goes on without its lease is as bad as a stuck loop.
	defer d.agent.watchdog.expectAfter(ctx, "the handler of action "+d.action)()
	defer func() {
		switch cause := recover(); {
		case cause != nil:
			d.log.WithFields(logrus.Fields{"panic": fmt.Sprint(cause), "stack": string(debug.Stack())}).Error("The handler panicked")
			d.result = d.internalFailure("The handler panicked; the agent's log has the details.")
		case spec.Final(d.result.GetState()):
		case ctx.Err() != nil:
			d.result = nil
		default:
			d.result = d.internalFailure("The handler returned without a final state.")
		}
	}()
	d.result = d.agent.options.Handler.Handle(ctx, d.lease, d.session)
}

// internalFailure keeps what was last reported, such as that the node is cordoned.
func (d *delivery) internalFailure(message string) *sluicev1.Status {
	status := inState(d.session.latest(), sluicev1.State_STATE_FAILED)
	status.Reason, status.Message = sluicev1.Reason_REASON_INTERNAL, message
	for _, node := range status.GetNodes() {
		spec.DropNodeSafe(node) // The handler did not get to verify it again, and it may be from an earlier delivery.
	}
	return status
}

// conclude sends the delivery's last ack: its result or, if it has none, a hand-back.
func (d *delivery) conclude(ctx context.Context, t *term, result *sluicev1.Status, lost error) {
	switch {
	case result != nil:
		d.deliverResult(ctx, result)
	case lost != nil:
		d.agent.metrics.leasesLost.Inc()
		d.log.WithError(lost).Warn("Stopped work on an action")
	default:
		// If a poll were still open, the backend could hand the action straight back to it.
		<-t.polled
		d.logHandBack(d.reporter.deliverInTime(ctx, inState(d.session.latest(), sluicev1.State_STATE_PENDING)))
	}
}

// deliverResult gives up on a safe result when its lease runs out. The node may
// change at any time, so the action goes back to be verified again.
func (d *delivery) deliverResult(ctx context.Context, result *sluicev1.Status) {
	log := d.log.WithFields(logrus.Fields{"state": stateLabel(result), "reason": reasonLabel(result), "detail": result.GetMessage()})
	took := time.Since(d.received)
	deliver, safe := d.reporter.deliver, spec.CallsSafe(result)
	if safe {
		deliver = d.reporter.deliverInTime
	}
	switch err := deliver(ctx, result); {
	case err == nil:
		d.agent.metrics.observe(d.lease.GetSpec(), result, took)
		log.Info("Finished an action")
	case safe && errors.Is(err, errUnanswered) && ctx.Err() == nil:
		d.agent.metrics.leasesLost.Inc()
		log.Warn("The lease ran out before a safe result was answered; handing the action back to be verified again")
		d.logHandBack(d.reporter.deliver(ctx, unverified(result, d.reporter.known)))
	default:
		log.WithError(err).Warn("The action's result was not recorded")
	}
}

func (d *delivery) logHandBack(err error) {
	if err != nil {
		d.log.WithError(err).Warn("Could not hand an action back; unless it has ended, it returns when its lease lapses")
		return
	}
	d.log.Info("Handed an action back")
}
