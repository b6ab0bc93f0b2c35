package conformance

import (
	"context"
	"fmt"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// supersedeRules are optional. A backend may refuse the field, drop it, or deliver the action in its turn.
// One that delivers it out of turn has to keep them all.
var supersedeRules = []rule{
	{"supersede (optional): it disturbs nothing until it starts", supersedeWaitsForStart},
	{"supersede (optional): its start ends the earlier actions, and no others", supersedeEndsEarlier},
	{"supersede (optional): an action that it ends is never told to restore", supersedeBeatsCancel},
	{"supersede (optional): of two, the later wins", laterSupersedeWins},
}

// An unsupportedError says how a backend showed that it lacks an optional feature.
type unsupportedError string

func (e unsupportedError) Error() string { return "not supported: " + string(e) }

// A takeover is one node's actions, in order of creation. The first has started, and the third supersedes.
type takeover struct {
	first, waiting, urgent, later *action
	firstLease, urgentLease       *lease
	// renewed is when the first action's last heartbeat was sent.
	renewed time.Time
}

func (t *trial) supersedeRequest(node string) *sluicev1.CreateActionRequest {
	request := t.request(node)
	request.Spec.Supersede, request.Spec.Kind = true, &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}}
	return request
}

// beginTakeover goes as far as the delivery of the action that supersedes, or finds that the backend does not support it.
func (t *trial) beginTakeover(ctx context.Context) *takeover {
	if t.noSupersede != nil {
		t.stop(t.noSupersede)
	}
	o := &takeover{renewed: time.Now()}
	o.first, o.firstLease = t.start(ctx, t.request("a"))
	o.waiting = t.create(ctx, "a")
	t.requireUndisturbed(ctx, o, "before any action superseded it")
	accepting := t.err == nil
	o.urgent = t.submit(ctx, t.supersedeRequest("a"))
	if accepting && t.err != nil {
		t.noSupersede = unsupportedError("the backend refuses such an action")
		t.err = fmt.Errorf("%w: %w", t.noSupersede, t.err)
	}
	o.later = t.create(ctx, "a")
	t.requireUndisturbed(ctx, o, "once an action that supersedes was created")
	// However slow the backend is, it has had time to deliver that action once it has delivered a later one.
	t.receive(ctx, t.create(ctx, "b"), "an action on another node")
	o.urgentLease = t.await(ctx, o.urgent, quietPeriod)
	t.requireUndisturbed(ctx, o, "before the action that supersedes had started")
	if o.urgentLease != nil {
		t.require(o.urgentLease.GetSpec().GetSupersede(), "the action came out of turn but without its field supersede, so the agent would not take over")
		return o
	}
	t.requireNextInLine(ctx, o, "while an action that supersedes waited its turn")
	if t.err == nil {
		t.noSupersede = unsupportedError("such an action waits its turn")
		t.stop(t.noSupersede)
	}
	o.urgentLease = &lease{}
	return o
}

// requireUndisturbed sends the first action's heartbeat.
func (t *trial) requireUndisturbed(ctx context.Context, o *takeover, when string) {
	sent := time.Now()
	got := t.send(ctx, o.firstLease, progress(running, "working"))
	if got == leaseLost && time.Since(o.renewed) >= o.firstLease.length() {
		t.stop(skipError(fmt.Sprintf("a lease of %s ran out between two steps of the check", o.firstLease.length())))
	}
	t.require(got == proceed, "%s, a running action was answered %s, not %s", when, got, proceed)
	o.renewed = sent
}

// requireNextInLine ends the first action, and requires the one that waited behind it.
func (t *trial) requireNextInLine(ctx context.Context, o *takeover, when string) {
	t.ack(ctx, o.firstLease, progress(succeeded, "done"), recorded, when+", an earlier action's result")
	t.receive(ctx, o.waiting, when+", the next action in line")
}

func (t *trial) requireSuperseded(ctx context.Context, a *action) {
	if stored := t.stored(ctx, a); stored != nil {
		got := stored.GetStatus()
		t.require(got.GetState() == canceled && got.GetReason() == superseded,
			"an earlier action is %s with %s, not %s with %s", got.GetState(), got.GetReason(), canceled, superseded)
	}
}

func supersedeWaitsForStart(ctx context.Context, t *trial) {
	o := t.beginTakeover(ctx)
	t.ack(ctx, o.urgentLease, &sluicev1.Status{State: running, Reason: sluicev1.Reason_REASON_NO_ROOM}, proceed, "an ack that only waits")
	t.requireUndisturbed(ctx, o, "while the action that supersedes waited for the policy")
	t.ack(ctx, o.urgentLease, &sluicev1.Status{State: failed, Reason: sluicev1.Reason_REASON_POLICY}, recorded, "a refusal")
	t.requireNoDelivery(ctx, o.later, "while a node's first action was leased, its last")
	t.requireUndisturbed(ctx, o, "after the action that supersedes was refused")
	t.requireNextInLine(ctx, o, "after an action that supersedes was refused")
}

func supersedeEndsEarlier(ctx context.Context, t *trial) {
	o := t.beginTakeover(ctx)
	t.ack(ctx, o.urgentLease, progress(running, "started"), proceed, "the ack that starts an action")
	t.requireSuperseded(ctx, o.first)
	t.requireSuperseded(ctx, o.waiting)
	t.ack(ctx, o.firstLease, progress(running, "working"), leaseLost, "a superseded action's heartbeat")
	t.ack(ctx, o.firstLease, progress(succeeded, "done"), leaseLost, "a superseded action's success")
	t.ack(ctx, o.firstLease, &sluicev1.Status{State: canceled, Reason: superseded}, recorded, "an agent's report that its action was superseded")
	t.requireNoDelivery(ctx, o.later, "while the action that supersedes ran, a later one")
	t.ack(ctx, o.urgentLease, progress(succeeded, "done"), recorded, "a result")
	t.requireNoDelivery(ctx, o.waiting, "a superseded action that had been waiting")
	t.receive(ctx, o.later, "after the action that supersedes, a later one")
}

func supersedeBeatsCancel(ctx context.Context, t *trial) {
	o := t.beginTakeover(ctx)
	t.cancel(ctx, o.first)
	t.ack(ctx, o.urgentLease, progress(running, "started"), proceed, "the ack that starts an action")
	t.ack(ctx, o.firstLease, progress(running, "working"), leaseLost, "the heartbeat of an action that was canceled and then superseded")
	t.requireSuperseded(ctx, o.first)
}

func laterSupersedeWins(ctx context.Context, t *trial) {
	o := t.beginTakeover(ctx)
	second := t.receive(ctx, t.submit(ctx, t.supersedeRequest("a")), "a node's second action that supersedes")
	t.ack(ctx, o.urgentLease, progress(running, "started"), proceed, "the start of the earlier of two")
	t.ack(ctx, second, &sluicev1.Status{State: running}, proceed, "after the earlier of two had started, the later one's heartbeat")
	t.start(ctx, t.supersedeRequest("a"))
	t.ack(ctx, second, progress(running, "started"), leaseLost, "after the later of two had started, the earlier one's start")
	t.ack(ctx, o.urgentLease, progress(running, "working"), leaseLost, "a superseded action's heartbeat")
}
