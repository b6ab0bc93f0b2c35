package queue

import (
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// abandonAfter ends a started action that no agent comes back for.
const abandonAfter = time.Hour

// Record is an action with the backend's private notes on it. Its methods are
// the state machine: pure, and given the time.
type Record struct {
	Action    *sluicev1.Action
	RequestID string
	// Position is the order of creation within the cluster.
	Position int64
	// Query is set for an action that Ask waits for.
	Query bool
	// Behind is the id of the action at the head of this one's line, if that is another. Only
	// Get, List, Changes and a Selection with Behind read it.
	Behind string
	// PausedBy is Tx.PausedBy as of the read or the transaction.
	PausedBy string
	// Entry is the journal's entry that the record was found by.
	Entry int64
	// Listed is the store's note that lists by node find the action.
	Listed bool

	// Token is the latest lease's. It outlives the lease, so that a late or repeated result is known.
	Token string
	// Sequence is the highest stored ack of that lease.
	Sequence int32
	// Lapses counts the leases in a row that agents let run out while they worked on the action.
	Lapses int32
	// Lasted is how long the agent had kept the last of those leases.
	Lasted time.Duration
	// WorkDone is the most progress that any agent has reported.
	WorkDone int64
	// WaitingSince is when the action began to wait for something that may leave it stuck. Progress moves it forward.
	WaitingSince time.Time
	// Deadline is when a running action's lease ends, or a started, pending one is abandoned.
	Deadline time.Time
}

func (r *Record) state() sluicev1.State { return r.Action.GetStatus().GetState() }

func (r *Record) started() bool { return r.Action.GetStartTime() != nil }

// Shown is the action as operators see it.
func (r *Record) Shown() *sluicev1.Action {
	action := proto.CloneOf(r.Action)
	action.Timeline = wholeTimeline(action)
	if r.state() == sluicev1.State_STATE_PENDING {
		if r.PausedBy != "" && r.newChange() {
			action.Status.Message = "waiting, because the cluster was paused by " + r.PausedBy
		} else if r.Behind != "" {
			action.Status.Message = "waiting for action " + r.Behind + ", which came first"
		}
	}
	// Once a pool has lost an agent, the nodes that it reported as safe stay marked in the store, so
	// that the next agent verifies them. They are not shown as safe until then.
	firstLease := r.state() == sluicev1.State_STATE_RUNNING && action.GetAttempts() == 1
	if !firstLease && !spec.Final(r.state()) && spec.CallsSafe(action.GetStatus()) {
		for _, node := range action.GetStatus().GetNodes() {
			spec.DropNodeSafe(node)
		}
	}
	return action
}

// Due is when the record changes if nobody touches it; zero if it is final.
func (r *Record) Due() time.Time {
	expiry := r.Action.GetExpireTime().AsTime()
	switch {
	case spec.Final(r.state()):
		return time.Time{}
	case r.started(), r.state() == sluicev1.State_STATE_RUNNING && r.Deadline.Before(expiry):
		return r.Deadline
	default:
		return expiry
	}
}

// timeOut moves on a record that is due, and reports whether a lease lapsed. The lapse counts
// against the action only if the agent is at fault, and not after an outage of the server.
func (r *Record) timeOut(now time.Time, blameAgent bool, kept time.Duration) (lapsed bool) {
	lapsed = r.state() == sluicev1.State_STATE_RUNNING && !now.Before(r.Deadline)
	if lapsed && blameAgent {
		r.countLapse(kept)
	}
	switch {
	case !r.started() && !now.Before(r.Action.GetExpireTime().AsTime()):
		r.expire(now)
	case r.Lapses >= maxLapses:
		r.lose(now, fmt.Sprintf("agents stopped answering %d times in a row while they ran it, the last time with no other action beside it, "+
			"so it may be what kills them: look for a crash or an OOMKilled agent pod", maxLapses))
	case lapsed:
		r.note(now, eventRequeued, "", "its agent stopped answering")
		r.release(now)
	case !blameAgent:
		r.release(now)
	default:
		r.lose(now, "no agent came back for it within an hour")
	}
	return lapsed
}

// expire keeps the last reason, which shows whether the action waited for the policy's limit or for an agent.
func (r *Record) expire(now time.Time) {
	status := r.Action.GetStatus()
	message := "not started in time"
	if r.Action.GetSpec().GetWaitForNodes() != nil {
		message = "no result within its ttl"
	}
	switch {
	case r.PausedBy != "" && r.newChange():
		message += ": the cluster was paused by " + r.PausedBy
	case r.Behind != "":
		message += ": it waited for action " + r.Behind
	case r.Action.GetAttempts() == 0:
		message += ": no agent took it"
	case status.GetMessage() != "":
		message += ": " + spec.Clip(status.GetMessage(), 1024)
	}
	r.finish(now, sluicev1.State_STATE_EXPIRED, status.GetReason(), message)
}

// lose fails the action as AGENT_LOST.
func (r *Record) lose(now time.Time, why string) {
	// Forgetting the token keeps a late FAILED from being taken for a repeat of this one.
	r.Token = ""
	// The agent may have uncordoned a pool's nodes after its last report, on a cancel.
	for _, node := range r.Action.GetStatus().GetNodes() {
		spec.DropNodeSafe(node)
	}
	node := "the node may be partly drained and still cordoned"
	if !r.started() || r.Action.GetSpec().GetDryRun() {
		node = "the node is untouched"
	}
	r.finish(now, sluicev1.State_STATE_FAILED, sluicev1.Reason_REASON_AGENT_LOST, why+"; "+node)
}

// finish ends the action by the backend's own decision. What the agent last reported stays.
func (r *Record) finish(now time.Time, state sluicev1.State, reason sluicev1.Reason, message string) {
	status := r.Action.GetStatus()
	status.State, status.Reason, status.Message = state, reason, message
	status.NextState, status.StopTime = sluicev1.State_STATE_UNSPECIFIED, nil // They were for the next agent.
	r.end(now, "")
}

// end records when the action ended. Whatever sets a final status has to call it.
func (r *Record) end(now time.Time, by string) {
	r.Action.FinishTime, r.Action.StuckTime = timestamppb.New(now), nil
	r.note(now, eventEnded, by, ending(r.Action.GetStatus()))
}

// release returns the action to the queue. abandonAfter counts from now and not from the
// lease's end, so that an outage of the backend itself fails nothing.
func (r *Record) release(now time.Time) {
	r.Action.Status.State = sluicev1.State_STATE_PENDING
	r.Deadline = now.Add(abandonAfter)
}

// cancel reports whether it changed the record.
func (r *Record) cancel(now time.Time, by string) bool {
	if spec.Final(r.state()) || r.Action.GetCancelRequested() {
		return false
	}
	r.Action.CancelRequested = true
	r.note(now, eventCanceled, by, "")
	// An agent that holds it has changed nothing, and will now never be told CONTINUE.
	if !r.started() {
		r.finish(now, sluicev1.State_STATE_CANCELED, sluicev1.Reason_REASON_UNSPECIFIED, "canceled before it started")
	}
	return true
}

// lease delivers a pending action.
func (r *Record) lease(now time.Time, duration time.Duration, agentID string) *sluicev1.Lease {
	action := r.Action
	r.Token = strings.Join([]string{action.GetCluster(), action.GetId(), rand.Text()}, "/")
	r.Sequence, r.Deadline = 0, now.Add(duration)
	lease := &sluicev1.Lease{
		Token:    r.Token,
		ActionId: action.GetId(),
		Spec:     action.GetSpec(),
		Duration: durationpb.New(duration),
		Age:      durationpb.New(max(now.Sub(action.GetCreateTime().AsTime()), 0)),
	}
	if !proto.Equal(action.GetStatus(), newStatus()) {
		lease.LastStatus = proto.CloneOf(action.GetStatus())
	}
	if !r.started() {
		lease.StartWithin = durationpb.New(action.GetExpireTime().AsTime().Sub(now))
	}
	r.note(now, eventDelivered, strings.TrimSpace("agent "+agentID), "")
	action.Attempts++
	action.Status.State = sluicev1.State_STATE_RUNNING
	return lease
}

// parseToken finds a token's action without a look-up. Only the rest of the token proves anything.
func parseToken(token string) (cluster, id string, ok bool) {
	parts := strings.SplitN(token, "/", 3)
	if len(parts) != 3 || !ValidCluster(parts[0]) || !validID(parts[1]) {
		return "", "", false
	}
	return parts[0], parts[1], true
}

func newStatus() *sluicev1.Status {
	return &sluicev1.Status{State: sluicev1.State_STATE_PENDING}
}
