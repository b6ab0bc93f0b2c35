package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/version"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// nodePrefix marks the check's actions.
	nodePrefix = "sluice-conformance-"
	// clusterUID is the same in every run, since a backend may bind a token to it.
	clusterUID = "00000000-0000-4000-8000-00000000c0de"
	nodeUID    = "00000000-0000-4000-8000-0000000000de"

	// stepTimeout is how long anything that must happen may take.
	stepTimeout = 15 * time.Second
	// quietPeriod is how long anything that must not happen is watched for.
	quietPeriod = 300 * time.Millisecond
	// pace separates requests that are repeated until something happens.
	pace = 50 * time.Millisecond
)

var errInUse = errors.New("the cluster has actions that the check did not make, and was left alone: give the check a cluster of its own")

// A trial is the check of one rule. Its steps stop at the first fault, which err
// then holds, so that a rule reads as a plain scenario.
type trial struct {
	*backend
	// name is the prefix of the trial's nodes.
	name string
	err  error

	made    int
	unread  []*lease // delivered, and not yet asked for
	granted []*lease // every lease delivered
}

// An action is one that a trial has made.
type action struct {
	id   string
	spec *sluicev1.ActionSpec
}

// A lease is one delivery, as the agent holds it.
type lease struct {
	*sluicev1.Lease
	sequence int32
}

func (l *lease) length() time.Duration { return spec.DurationOr(l.GetDuration(), 30*time.Second) }

func (b *backend) trial(number int) *trial {
	return &trial{backend: b, name: fmt.Sprintf("%s%s-%d-", nodePrefix, b.run, number)}
}

// stop keeps the first fault.
func (t *trial) stop(err error) { t.err = cmp.Or(t.err, err) }

// require is a fault, with the given words, unless ok.
func (t *trial) require(ok bool, format string, args ...any) { //nolint:goprintffuncname // It reads as an assertion.
	if !ok {
		t.stop(fmt.Errorf(format, args...))
	}
}

// prepare makes sure that the backend can be checked at all, and clears what an interrupted run left.
func (t *trial) prepare(ctx context.Context) error {
	t.poll(ctx, 1, time.Millisecond)
	t.create(ctx, "probe")
	if t.err != nil {
		return t.err
	}
	t.cleanUp(ctx)
	return nil
}

// cleanUp ends the trial's actions, as far as the backend allows.
func (t *trial) cleanUp(ctx context.Context) {
	t.err = nil
	for range t.made + 1 {
		for _, l := range t.granted {
			t.send(ctx, l, &sluicev1.Status{State: skipped, Reason: sluicev1.Reason_REASON_NODE_NOT_FOUND})
		}
		t.granted = nil
		if t.poll(ctx, 10, time.Millisecond) == 0 {
			return
		}
	}
}

// request returns what to create: a harmless action, told from the others by its note.
func (t *trial) request(node string) *sluicev1.CreateActionRequest {
	t.made++
	return &sluicev1.CreateActionRequest{Cluster: t.cluster, Spec: &sluicev1.ActionSpec{
		NodeName: t.name + node,
		Note:     fmt.Sprintf("Conformance check, action %d", t.made),
		Kind:     &sluicev1.ActionSpec_UncordonNode{UncordonNode: &sluicev1.UncordonNode{}},
	}}
}

func (t *trial) create(ctx context.Context, node string) *action {
	return t.submit(ctx, t.request(node))
}

func (t *trial) submit(ctx context.Context, request *sluicev1.CreateActionRequest) *action {
	a := &action{spec: request.GetSpec()}
	if t.err == nil {
		a.id, t.err = t.operator.create(ctx, request)
	}
	return a
}

func (t *trial) cancel(ctx context.Context, a *action) {
	if t.err == nil {
		t.err = t.operator.cancel(ctx, a.id)
	}
}

// stored returns the action as the operator sees it. It is nil where that cannot
// be had, and the rule is then judged on what an agent sees.
func (t *trial) stored(ctx context.Context, a *action) *sluicev1.Action {
	if t.err != nil {
		return nil
	}
	stored, err := t.operator.get(ctx, a.id)
	if _, ok := errors.AsType[skipError](err); !ok {
		t.stop(err)
	}
	return stored
}

func (t *trial) requireState(ctx context.Context, a *action, want sluicev1.State, when string) {
	if stored := t.stored(ctx, a); stored != nil {
		got := stored.GetStatus().GetState()
		t.require(got == want, "%s the action is %s, not %s", when, got, want)
	}
}

// poll returns how many leases came. Those of this trial become unread.
func (t *trial) poll(ctx context.Context, limit int32, wait time.Duration) int {
	if t.err != nil {
		return 0
	}
	polling, cancel := context.WithTimeout(ctx, wait+stepTimeout)
	defer cancel()
	response, err := t.agent.PollActions(polling, &sluicev1.PollActionsRequest{
		Cluster: t.cluster, ClusterUid: clusterUID, AgentId: "conformance-" + t.run, AgentVersion: version.String(),
		MaxActions: limit, Wait: durationpb.New(wait),
	})
	if err != nil {
		t.stop(fmt.Errorf("PollActions: %w", err))
	}
	inUse := false
	for _, granted := range response.GetLeases() {
		l := &lease{Lease: granted}
		switch node := l.GetSpec().GetNodeName(); {
		case strings.HasPrefix(node, t.name):
			t.unread, t.granted = append(t.unread, l), append(t.granted, l)
		case strings.HasPrefix(node, nodePrefix):
			t.send(ctx, l, &sluicev1.Status{State: skipped, Reason: sluicev1.Reason_REASON_NODE_NOT_FOUND})
		default:
			inUse = true
			back := &sluicev1.Status{}
			proto.Merge(back, l.GetLastStatus())
			back.State = pending
			t.send(ctx, l, back)
		}
	}
	if inUse {
		t.err = errInUse
	}
	return len(response.GetLeases())
}

// await polls until the action is delivered, and returns nil if it is not within the time.
func (t *trial) await(ctx context.Context, a *action, within time.Duration) *lease {
	for deadline := time.Now().Add(within); t.err == nil; {
		i := slices.IndexFunc(t.unread, func(l *lease) bool { return l.GetSpec().GetNote() == a.spec.GetNote() })
		if i >= 0 {
			l := t.unread[i]
			t.unread = slices.Delete(t.unread, i, i+1)
			a.id = cmp.Or(a.id, l.GetActionId())
			return l
		}
		left := time.Until(deadline)
		if left <= 0 {
			break
		}
		if t.poll(ctx, 10, min(left, time.Second)) == 0 {
			t.sleep(ctx, pace)
		}
	}
	return nil
}

// receive requires a delivery. After a fault it returns an empty lease.
func (t *trial) receive(ctx context.Context, a *action, what string) *lease {
	return t.receiveWithin(ctx, a, stepTimeout, what)
}

func (t *trial) receiveWithin(ctx context.Context, a *action, within time.Duration, what string) *lease {
	if l := t.await(ctx, a, within); l != nil {
		return l
	}
	t.require(false, "%s was not delivered within %s", what, within)
	return &lease{}
}

func (t *trial) requireNoDelivery(ctx context.Context, a *action, what string) {
	t.require(t.await(ctx, a, quietPeriod) == nil, "%s was delivered", what)
}

// start makes an action and takes it through the start handshake.
func (t *trial) start(ctx context.Context, request *sluicev1.CreateActionRequest) (*action, *lease) {
	a := t.submit(ctx, request)
	l := t.receive(ctx, a, "a new action")
	t.ack(ctx, l, progress(running, "started"), proceed, "the ack that starts an action")
	return a, l
}

// ack sends a status and requires the verdict.
func (t *trial) ack(ctx context.Context, l *lease, status *sluicev1.Status, want sluicev1.Verdict, what string) {
	got := t.send(ctx, l, status)
	t.require(got == want, "%s was answered %s, not %s", what, got, want)
}

// send uses a new stream each time, which a backend has to allow.
func (t *trial) send(ctx context.Context, l *lease, status *sluicev1.Status) sluicev1.Verdict {
	responses := t.exchange(ctx, l.next(status))
	if len(responses) == 0 {
		return sluicev1.Verdict_VERDICT_UNSPECIFIED
	}
	return responses[0].GetVerdict()
}

func (l *lease) next(status *sluicev1.Status) *sluicev1.AckActionsRequest {
	l.sequence++
	return &sluicev1.AckActionsRequest{LeaseToken: l.GetToken(), ActionId: l.GetActionId(), Sequence: l.sequence, Status: status}
}

// exchange sends all the requests on one stream, then reads as many responses.
func (t *trial) exchange(ctx context.Context, requests ...*sluicev1.AckActionsRequest) []*sluicev1.AckActionsResponse {
	if t.err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	stream, err := t.agent.AckActions(ctx)
	for i := 0; err == nil && i < len(requests); i++ {
		err = stream.Send(requests[i])
		if errors.Is(err, io.EOF) {
			err = nil // Recv has the cause.
		}
	}
	responses := make([]*sluicev1.AckActionsResponse, len(requests))
	for i := 0; err == nil && i < len(requests); i++ {
		responses[i], err = stream.Recv()
	}
	if err != nil {
		t.stop(fmt.Errorf("AckActions: %w", err))
		return nil
	}
	return responses
}

// allow skips a rule that would wait too long for leases to run out.
func (t *trial) allow(wait time.Duration) {
	if wait > t.maxLeaseWait {
		t.stop(skipError(fmt.Sprintf("would wait %s for leases, and the most allowed is %s", wait, t.maxLeaseWait)))
	}
}

func (t *trial) sleep(ctx context.Context, d time.Duration) {
	if t.err == nil && clock.Sleep(ctx, d) != nil {
		t.stop(ctx.Err())
	}
}
