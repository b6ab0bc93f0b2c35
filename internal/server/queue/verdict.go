package queue

import (
	"cmp"
	"crypto/subtle"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// effect is what an ack did to a record.
type effect int

const (
	untouched effect = iota
	renewed          // Only the lease moved.
	changed
)

type answer struct {
	verdict sluicev1.Verdict
	message string
}

var (
	proceed  = answer{verdict: sluicev1.Verdict_VERDICT_CONTINUE}
	recorded = answer{verdict: sluicev1.Verdict_VERDICT_RECORDED}
	stop     = answer{sluicev1.Verdict_VERDICT_CANCEL, "the action was canceled"}
	// One answer for a token that is old, made up or another cluster's.
	unknownLease = answer{sluicev1.Verdict_VERDICT_LEASE_LOST, "the lease is unknown, or a newer one exists"}
	endedLease   = answer{sluicev1.Verdict_VERDICT_LEASE_LOST, "the lease has ended"}
	endedAction  = answer{sluicev1.Verdict_VERDICT_LEASE_LOST, "the action has ended"}
	takenOver    = answer{sluicev1.Verdict_VERDICT_LEASE_LOST, "a later action has taken the node over"}
	pausedStart  = answer{sluicev1.Verdict_VERDICT_LEASE_LOST, "the cluster is paused, so the action will be delivered again once it is resumed"}
	lateResult   = answer{sluicev1.Verdict_VERDICT_LEASE_LOST, "the lease ended before this safe result arrived, so the action will be delivered again"}
	staleResult  = answer{sluicev1.Verdict_VERDICT_INVALID, "sequence: a final status or hand-back must be the lease's latest ack"}
)

// ack judges a well-formed ack on a record that is not due.
func (r *Record) ack(now time.Time, ack *sluicev1.AckActionsRequest, o Options) (answer, effect) {
	reported := ack.GetStatus().GetState()
	switch {
	case subtle.ConstantTimeCompare([]byte(ack.GetLeaseToken()), []byte(r.Token)) != 1:
		return unknownLease, untouched
	case spec.Final(r.state()):
		return r.ackAfterEnd(reported), untouched
	case reported == sluicev1.State_STATE_RUNNING && r.state() == sluicev1.State_STATE_PENDING:
		return endedLease, untouched
	case reported == sluicev1.State_STATE_RUNNING && r.PausedBy != "" && r.newChange():
		r.note(now, eventRequeued, "", "the cluster was paused by "+r.PausedBy)
		r.release(now)
		// What it waited for at the agent no longer holds it.
		r.Action.Status.Reason, r.Action.Status.Message = sluicev1.Reason_REASON_UNSPECIFIED, ""
		return pausedStart, changed
	case reported == sluicev1.State_STATE_RUNNING:
		return r.ackProgress(now, ack, o)
	case spec.Final(reported) && r.state() == sluicev1.State_STATE_PENDING && spec.CallsSafe(r.sanitize(ack.GetStatus())):
		return lateResult, r.ackLateSafe(now, ack)
	case ack.GetSequence() > r.Sequence:
		r.ackLast(now, ack.GetSequence(), ack.GetStatus())
		return recorded, changed
	case reported == sluicev1.State_STATE_PENDING && r.state() == sluicev1.State_STATE_PENDING:
		return recorded, untouched
	default:
		return staleResult, untouched
	}
}

func (r *Record) ackAfterEnd(reported sluicev1.State) answer {
	switch {
	case r.storedAs(reported) == r.state(), reported == sluicev1.State_STATE_PENDING && !r.started():
		return recorded
	case r.superseded(): // Never CANCEL, on which the agent would restore the node.
		return takenOver
	case reported == sluicev1.State_STATE_RUNNING && r.state() == sluicev1.State_STATE_CANCELED && !r.started():
		return stop
	default:
		return endedAction
	}
}

func (r *Record) ackProgress(now time.Time, ack *sluicev1.AckActionsRequest, o Options) (answer, effect) {
	result, before := renewed, r.Action.GetStatus()
	r.Deadline = now.Add(o.LeaseDuration)
	// Even a stale ack starts the action: its CONTINUE lets the agent write.
	if !r.started() && spec.Starts(ack.GetStatus()) {
		r.Action.StartTime, result = timestamppb.New(now), changed
		r.note(now, eventStarted, r.agent(), "")
		keepIdentity(r.Action.GetStatus(), r.sanitize(ack.GetStatus()))
	}
	if ack.GetSequence() > r.Sequence {
		r.Sequence = ack.GetSequence()
		if status := r.sanitize(ack.GetStatus()); !proto.Equal(status, r.Action.GetStatus()) {
			r.Action.Status, result = status, changed
			r.noteBlocked(now)
			r.noteForced(now)
		}
	}
	if r.judgeStuck(now, before, o.StuckAfter) {
		result = changed
	}
	if r.Action.GetCancelRequested() {
		return stop, result
	}
	return proceed, result
}

// ackLast stores a lease's last ack: a result or a hand-back. It counts even after the lease lapsed.
func (r *Record) ackLast(now time.Time, sequence int32, status *sluicev1.Status) {
	r.Sequence, r.Action.Status = sequence, r.sanitize(status)
	r.noteForced(now)
	if spec.Final(r.state()) {
		r.end(now, r.agent())
	} else {
		r.note(now, eventRequeued, r.agent(), "its agent handed it back")
		r.clearLapses() // This agent outlived the action.
		r.release(now)
	}
}

// ackLateSafe keeps only the progress of a safe result that missed its lease. It may have been
// on its way for any time, and the node may have been uncordoned and filled since.
func (r *Record) ackLateSafe(now time.Time, ack *sluicev1.AckActionsRequest) effect {
	if ack.GetSequence() <= r.Sequence {
		return untouched
	}
	r.ackLast(now, ack.GetSequence(), spec.HandBack(ack.GetStatus()))
	r.Token = "" // Only a new delivery may end the action now.
	return changed
}

// storedAs keeps EXPIRED true to its meaning, that the node is untouched. An agent may
// report it for a started action, which the policy's limit did not let it resume.
func (r *Record) storedAs(reported sluicev1.State) sluicev1.State {
	if reported == sluicev1.State_STATE_EXPIRED && r.started() {
		return sluicev1.State_STATE_FAILED
	}
	return reported
}

// sanitize returns what to store of a reported status. Machines are switched off on
// safe_to_power_off, so it is dropped wherever it cannot be true.
func (r *Record) sanitize(reported *sluicev1.Status) *sluicev1.Status {
	status := proto.CloneOf(reported)
	status.State = r.storedAs(status.GetState())
	keepIdentity(status, r.Action.GetStatus())
	if status.GetState() == sluicev1.State_STATE_PENDING {
		keepDrained(status, r.Action.GetStatus())
	}

	kind, dryRun := spec.Kind(r.Action.GetSpec()), r.Action.GetSpec().GetDryRun()
	if !status.GetSafeToPowerOff() || dryRun || status.GetState() != sluicev1.State_STATE_SUCCEEDED || (kind != spec.KindDrain && kind != spec.KindDelete) {
		spec.DropSafe(status)
	}
	for _, node := range status.GetNodes() {
		if !node.GetSafeToPowerOff() || dryRun || node.GetState() != sluicev1.State_STATE_SUCCEEDED || kind != spec.KindDrainPool {
			spec.DropNodeSafe(node)
		}
	}
	return status
}

// keepIdentity fills in which nodes a status is about. The next delivery needs
// them to tell those nodes from their replacements.
func keepIdentity(status, known *sluicev1.Status) {
	if status.GetNodeUid() == "" || status.GetNodeUid() == known.GetNodeUid() {
		status.NodeUid = known.GetNodeUid()
		status.ProviderId = cmp.Or(status.GetProviderId(), known.GetProviderId())
		status.NodeName = cmp.Or(status.GetNodeName(), known.GetNodeName())
	}
	status.BootId = cmp.Or(status.GetBootId(), known.GetBootId())
	if len(status.GetNodes()) == 0 && !spec.Final(status.GetState()) {
		for _, node := range known.GetNodes() {
			status.Nodes = append(status.Nodes, proto.CloneOf(node))
		}
	}
}

// keepDrained keeps a hand-back from reopening a pool's node that is stored as safe, which an agent does if it
// never got the answer to that report. A cancel would then uncordon a machine that someone may be switching off.
func keepDrained(handBack, known *sluicev1.Status) {
	safe := map[string]*sluicev1.NodeReport{}
	for _, node := range known.GetNodes() {
		if node.GetSafeToPowerOff() {
			safe[node.GetName()] = node
		}
	}
	for i, node := range handBack.GetNodes() {
		if drained := safe[node.GetName()]; drained != nil && !spec.Final(node.GetState()) {
			handBack.Nodes[i] = proto.CloneOf(drained)
		}
	}
}
