package conformance

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	pending   = sluicev1.State_STATE_PENDING
	running   = sluicev1.State_STATE_RUNNING
	succeeded = sluicev1.State_STATE_SUCCEEDED
	skipped   = sluicev1.State_STATE_SKIPPED
	failed    = sluicev1.State_STATE_FAILED
	canceled  = sluicev1.State_STATE_CANCELED

	proceed   = sluicev1.Verdict_VERDICT_CONTINUE
	restore   = sluicev1.Verdict_VERDICT_CANCEL
	recorded  = sluicev1.Verdict_VERDICT_RECORDED
	leaseLost = sluicev1.Verdict_VERDICT_LEASE_LOST

	superseded = sluicev1.Reason_REASON_SUPERSEDED

	// shortTTL leaves time to start an action, and is soon waited out.
	shortTTL = 3 * time.Second
	// maxLapses is the lapse at which a started action is given up.
	maxLapses = 5
)

type rule struct {
	name  string
	check func(context.Context, *trial)
}

var rules = []rule{
	{"poll: finding no work is no error, and the wait is kept to", emptyPoll},
	{"poll: a lease carries the spec as it was created", intactSpec},
	{"poll: no more leases come than were asked for", maxActions},
	{"ack: each is answered, in order, with its token and sequence", orderedAnswers},
	{"ack: a stale sequence is answered but not stored", staleSequence},
	{"token: each delivery has a new one, and only the latest counts", latestToken},
	{"token: an unknown one has lost its lease", unknownToken},
	{"start: it takes an ack with the node's UID", startHandshake},
	{"result: it is recorded, also when repeated, and ends the action", recordedResult},
	{"result: a final state never changes", finalIsFinal},
	{"hand-back: the action is delivered again, with its last status", handBack},
	{"node: one action at a time, in order of creation", oneAtATime},
	{"cancel: an action that has not started ends at once", cancelWaiting},
	{"cancel: a running action hears it in the next answer", cancelRunning},
	{"cancel: a real result beats it", resultBeatsCancel},
	{"cancel: a started action goes back to an agent to be restored", cancelStarted},
	{"create: a request id makes one action, and other content is refused", requestID},
	{"create: an unknown field is refused or passed on, never dropped", unknownField},
	{"expiry: an action does not start after its ttl", unstartedExpires},
	{"expiry: a started action never expires", startedNeverExpires},
	{"lease: answered acks renew it", renewal},
	{"lease: it lapses, no sooner than promised, into a new delivery", lapse},
	{"lease: a late result counts if nobody has taken over", lateResult},
	{"lease: the fifth lapse of a started action fails it", fifthLapse},
}

// advice is the rules that a backend should keep, and does not fail for breaking.
var advice = []rule{
	{"advice: a late result that is safe to power off is verified again", lateSafeResult},
}

// progress is the status of an action that has found its node.
func progress(state sluicev1.State, message string) *sluicev1.Status {
	return &sluicev1.Status{State: state, Message: message, NodeUid: nodeUID, Cordoned: true}
}

func emptyPoll(ctx context.Context, t *trial) {
	began := time.Now()
	t.poll(ctx, 1, quietPeriod)
	t.require(time.Since(began) < quietPeriod+5*time.Second, "a poll that was to wait %s took %s", quietPeriod, time.Since(began))
}

func intactSpec(ctx context.Context, t *trial) {
	request := t.request("a")
	request.Spec.NodeUid, request.Spec.ProviderId, request.Spec.DryRun = nodeUID, "conformance://machine", true
	request.Spec.Kind = &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{
		EvictionTimeout: durationpb.New(time.Minute), Fallback: sluicev1.Fallback_FALLBACK_NONE, ProtectLocalData: true,
	}}
	a := t.submit(ctx, request)
	l := t.receive(ctx, a, "a new action")
	t.require(l.GetToken() != "" && l.GetActionId() != "", "the lease lacks a token or an action id")
	t.require(l.GetActionId() == a.id, "action %q was delivered as %q", a.id, l.GetActionId())
	t.require(proto.Equal(l.GetSpec(), a.spec), "{%v} was delivered as {%v}", a.spec, l.GetSpec())
}

func maxActions(ctx context.Context, t *trial) {
	for _, node := range []string{"a", "b", "c", "d"} {
		t.create(ctx, node)
	}
	for _, limit := range []int32{0, 2} {
		got := t.poll(ctx, limit, quietPeriod)
		t.require(got <= int(max(limit, 1)), "max_actions %d brought %d leases", limit, got)
	}
}

func orderedAnswers(ctx context.Context, t *trial) {
	_, first := t.start(ctx, t.request("a"))
	_, second := t.start(ctx, t.request("b"))
	var requests []*sluicev1.AckActionsRequest
	for i, l := range []*lease{first, second, second, first, second, first} {
		requests = append(requests, l.next(progress(running, fmt.Sprint("step ", i))))
	}
	for i, response := range t.exchange(ctx, requests...) {
		t.require(response.GetLeaseToken() == requests[i].GetLeaseToken() && response.GetSequence() == requests[i].GetSequence(),
			"answer %d does not repeat the token and sequence of request %d", i+1, i+1)
	}
}

func staleSequence(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	older, newer := l.next(progress(running, "older")), l.next(progress(running, "newer"))
	for _, response := range t.exchange(ctx, newer, older) {
		t.require(response.GetVerdict() == proceed, "sequence %d was answered %s, not %s", response.GetSequence(), response.GetVerdict(), proceed)
	}
	if stored := t.stored(ctx, a); stored != nil {
		t.require(stored.GetStatus().GetMessage() != "older", "the stale status replaced a newer one")
	}
}

func latestToken(ctx context.Context, t *trial) {
	a, old := t.start(ctx, t.request("a"))
	t.ack(ctx, old, progress(pending, "handed back"), recorded, "a hand-back")
	latest := t.receive(ctx, a, "an action that was handed back")
	t.require(latest.GetToken() != old.GetToken(), "two deliveries had the same token")
	t.ack(ctx, old, progress(running, "still here"), leaseLost, "progress under the old token")
	t.ack(ctx, old, progress(succeeded, "done"), leaseLost, "a result under the old token")
	t.ack(ctx, latest, progress(running, "took over"), proceed, "progress under the latest token")
}

func unknownToken(ctx context.Context, t *trial) {
	_, l := t.start(ctx, t.request("a"))
	made := &lease{Lease: &sluicev1.Lease{ActionId: l.GetActionId(), Token: "never-issued"}, sequence: l.sequence}
	t.ack(ctx, made, progress(running, "who, me?"), leaseLost, "a token that was never issued")
}

func startHandshake(ctx context.Context, t *trial) {
	a := t.create(ctx, "a")
	l := t.receive(ctx, a, "a new action")
	t.ack(ctx, l, &sluicev1.Status{State: running, Reason: sluicev1.Reason_REASON_NO_ROOM}, proceed, "an ack that only waits")
	t.require(t.stored(ctx, a).GetStartTime() == nil, "an ack without a node's UID started the action")
	t.ack(ctx, l, progress(running, "started"), proceed, "the ack that starts an action")
	if stored := t.stored(ctx, a); stored != nil {
		t.require(stored.GetStartTime() != nil, "an action that was told to continue has no start_time")
	}
}

func recordedResult(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.ack(ctx, l, progress(succeeded, "done"), recorded, "a result")
	t.requireState(ctx, a, succeeded, "once its result is answered")
	t.ack(ctx, l, progress(succeeded, "done"), recorded, "a repeated result")
	t.requireNoDelivery(ctx, a, "a finished action")
}

func finalIsFinal(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.ack(ctx, l, progress(failed, "blocked"), recorded, "a result")
	t.require(t.send(ctx, l, progress(running, "again")) != proceed, "a finished action was told to continue")
	t.send(ctx, l, progress(pending, "handed back"))
	t.requireNoDelivery(ctx, a, "a finished action that was then handed back")
	t.send(ctx, l, progress(succeeded, "done after all"))
	t.requireState(ctx, a, failed, "after a second result")
}

func handBack(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.ack(ctx, l, progress(pending, "handed back"), recorded, "a hand-back")
	again := t.receiveWithin(ctx, a, min(stepTimeout, l.length()), "an action that was handed back")
	t.require(again.GetActionId() == l.GetActionId(), "the action's id changed between deliveries")
	t.require(again.GetLastStatus().GetNodeUid() == nodeUID, "last_status lacks the node's UID, so a replaced node would go unnoticed")
}

func oneAtATime(ctx context.Context, t *trial) {
	first, second, third := t.create(ctx, "a"), t.create(ctx, "a"), t.create(ctx, "a")
	l := t.receive(ctx, first, "a node's first action")
	t.receive(ctx, t.create(ctx, "b"), "an action on another node")
	t.requireNoDelivery(ctx, second, "while a node's first action was leased, its second")
	t.ack(ctx, l, progress(pending, "handed back"), recorded, "a hand-back")
	l = t.receive(ctx, first, "a node's first action, once handed back,")
	t.requireNoDelivery(ctx, second, "ahead of a node's first action, which was handed back, its second")
	t.ack(ctx, l, progress(succeeded, "done"), recorded, "a result")
	t.receive(ctx, second, "after a node's first action, its second")
	t.requireNoDelivery(ctx, third, "before a node's second action had ended, its third")
}

func cancelWaiting(ctx context.Context, t *trial) {
	a := t.create(ctx, "a")
	// Without OperatorService, only a lease tells the id.
	t.ack(ctx, t.receive(ctx, a, "a new action"), &sluicev1.Status{State: pending}, recorded, "a hand-back")
	t.cancel(ctx, a)
	t.requireState(ctx, a, canceled, "after a cancel")
	t.requireNoDelivery(ctx, a, "a canceled action that had not started")
}

func cancelRunning(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.cancel(ctx, a)
	t.ack(ctx, l, progress(running, "working"), restore, "the first ack after a cancel")
	t.ack(ctx, l, progress(running, "restoring"), restore, "the second ack after a cancel")
	t.requireState(ctx, a, running, "while its agent restores")
	t.ack(ctx, l, progress(canceled, "restored"), recorded, "a result")
}

func resultBeatsCancel(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.cancel(ctx, a)
	t.ack(ctx, l, progress(succeeded, "done"), recorded, "a result that crossed a cancel")
	t.requireState(ctx, a, succeeded, "after a result that crossed a cancel")
}

func cancelStarted(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.ack(ctx, l, progress(pending, "handed back"), recorded, "a hand-back")
	t.cancel(ctx, a)
	l = t.receive(ctx, a, "a started action that was canceled between deliveries")
	t.ack(ctx, l, progress(running, "resuming"), restore, "the first ack of the next delivery")
}

func requestID(ctx context.Context, t *trial) {
	request := t.request("a")
	request.RequestId = t.name + "request"
	a := t.submit(ctx, request)
	if a.id == "" {
		t.stop(errNeedsService)
	}
	again := t.submit(ctx, request)
	t.require(again.id == a.id, "one request id made actions %q and %q", a.id, again.id)
	if t.err == nil {
		other := t.request("b")
		other.RequestId = request.GetRequestId()
		_, err := t.operator.create(ctx, other)
		t.require(status.Code(err) == codes.AlreadyExists, "other content under the same request id got %s, not AlreadyExists", status.Code(err))
	}
}

func unknownField(ctx context.Context, t *trial) {
	if _, ok := t.operator.(service); !ok {
		t.stop(errNeedsService) // JSON cannot carry such a field.
		return
	}
	request := t.request("a")
	option := protowire.AppendVarint(protowire.AppendTag(nil, 9999, protowire.VarintType), 1)
	request.GetSpec().GetUncordonNode().ProtoReflect().SetUnknown(option)
	a := t.submit(ctx, request)
	if code := status.Code(t.err); code == codes.InvalidArgument || code == codes.Unimplemented {
		t.err = nil
		return
	}
	l := t.receive(ctx, a, "an accepted action")
	t.require(proto.Equal(l.GetSpec(), a.spec), "the field was dropped, so an agent would ignore a safety option that it does not know")
}

func unstartedExpires(ctx context.Context, t *trial) {
	request := t.request("a")
	request.Ttl = durationpb.New(shortTTL / 3)
	a := t.submit(ctx, request)
	t.sleep(ctx, shortTTL/2)
	if l := t.await(ctx, a, quietPeriod); l != nil {
		t.require(t.send(ctx, l, progress(running, "started")) != proceed, "an action was allowed to start after its ttl")
	}
}

func startedNeverExpires(ctx context.Context, t *trial) {
	request := t.request("a")
	request.Ttl = durationpb.New(shortTTL)
	a, l := t.start(ctx, request)
	t.ack(ctx, l, progress(pending, "handed back"), recorded, "a hand-back")
	t.sleep(ctx, shortTTL+shortTTL/6)
	l = t.receive(ctx, a, "past its ttl, a started action")
	t.ack(ctx, l, progress(running, "resuming"), proceed, "past its ttl, the ack of a started action")
}

func renewal(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	hold := l.length() * 3 / 2
	t.allow(hold)
	for end := time.Now().Add(hold); t.err == nil && time.Now().Before(end); {
		t.require(t.await(ctx, a, min(l.length()/4, time.Second)) == nil, "the action was delivered again though its acks were answered")
		t.ack(ctx, l, progress(running, "started"), proceed, "a heartbeat")
	}
}

func lapse(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.allow(l.length())
	sent := time.Now()
	t.ack(ctx, l, progress(running, "last words"), proceed, "progress")
	again := t.receiveWithin(ctx, a, l.length()+stepTimeout, "an action whose lease lapsed")
	// The hundredth is for clocks that run at different rates, or round.
	t.require(time.Since(sent) >= l.length()*99/100, "a lease of %s lapsed after %s, while its agent may still be at work", l.length(), time.Since(sent))
	t.require(again.GetToken() != l.GetToken(), "two deliveries had the same token")
	t.require(again.GetLastStatus().GetNodeUid() == nodeUID, "last_status lacks the node's UID, so a replaced node would go unnoticed")
}

func lateResult(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.allow(l.length() * 3 / 2)
	t.sleep(ctx, l.length()*3/2)
	t.ack(ctx, l, progress(succeeded, "done"), recorded, "a result after the lease had lapsed")
	t.requireNoDelivery(ctx, a, "a finished action")
}

func lateSafeResult(ctx context.Context, t *trial) {
	request := t.request("a")
	request.Spec.Kind = &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}}
	a, l := t.start(ctx, request)
	t.allow(l.length() * 3 / 2)
	t.sleep(ctx, l.length()*3/2)
	result := progress(succeeded, "drained")
	result.SafeToPowerOff = true
	t.ack(ctx, l, result, leaseLost, "a safe result after the lease had lapsed")
	t.require(!t.stored(ctx, a).GetStatus().GetSafeToPowerOff(), "the node is shown as safe, though it may have filled again")
	t.receive(ctx, a, "an action whose safe result came late")
}

func fifthLapse(ctx context.Context, t *trial) {
	a, l := t.start(ctx, t.request("a"))
	t.allow((maxLapses + 1) * l.length())
	for n := 1; n < maxLapses; n++ {
		l = t.receiveWithin(ctx, a, l.length()+stepTimeout, fmt.Sprintf("after lapse %d, the action", n))
		t.ack(ctx, l, progress(running, "resuming"), proceed, "the first ack of a delivery")
	}
	for deadline := time.Now().Add(l.length() + stepTimeout); t.err == nil && time.Now().Before(deadline); {
		t.require(t.await(ctx, a, time.Second) == nil, "the action was delivered again after its fifth lapse")
		if got := t.stored(ctx, a).GetStatus(); got.GetState() == failed {
			t.require(got.GetReason() == sluicev1.Reason_REASON_AGENT_LOST, "it failed as %s, not REASON_AGENT_LOST", got.GetReason())
			return
		}
	}
	t.requireState(ctx, a, failed, "after its fifth lapse")
}
