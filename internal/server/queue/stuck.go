package queue

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// blockedFor is how long a pod has to be blocked for its action to be stuck. One refusal, or a PDB that lags, does not last that long.
const blockedFor = 5 * time.Second

// routine has the reasons for which a healthy action waits, however long that takes.
var routine = []sluicev1.Reason{
	sluicev1.Reason_REASON_UNSPECIFIED,
	sluicev1.Reason_REASON_NO_ROOM,
	sluicev1.Reason_REASON_TERMINATING,
	sluicev1.Reason_REASON_EARLIER_WAVE,
	sluicev1.Reason_REASON_LOAD_BALANCER_HOLD,
}

// Blocking reports whether an action that waits too long for this reason is stuck.
func Blocking(reason sluicev1.Reason) bool { return !slices.Contains(routine, reason) }

// BlockingPod reports whether an action that waits too long for this pod is stuck.
func BlockingPod(pod *sluicev1.PodReport) bool {
	return needsHelp(pod) || pod.GetOutcome() == sluicev1.Outcome_OUTCOME_WAITING && Blocking(pod.GetReason())
}

func needsHelp(pod *sluicev1.PodReport) bool {
	return pod.GetOutcome() == sluicev1.Outcome_OUTCOME_BLOCKED
}

// judgeStuck runs on every ack of a running action, with the status from before it, and reports whether it changed the record.
func (r *Record) judgeStuck(now time.Time, before *sluicev1.Status, stuckAfter time.Duration) bool {
	status, wasWaiting, wasStuck := r.Action.GetStatus(), r.WaitingSince, r.Action.GetStuckTime() != nil
	blocked := slices.ContainsFunc(status.GetPods(), needsHelp)
	waits := Blocking(status.GetReason()) || slices.ContainsFunc(status.GetPods(), BlockingPod)
	restoring := r.Action.GetCancelRequested() || status.GetNextState() != sluicev1.State_STATE_UNSPECIFIED
	switch {
	case !waits || restoring || spec.ReadOnly(r.Action.GetSpec()):
		r.WaitingSince = time.Time{}
	// A blocked pod stays blocked however many others leave.
	case r.WaitingSince.IsZero(), !blocked && workDone(status) > workDone(before):
		r.WaitingSince = now
	}
	if blocked {
		stuckAfter = min(stuckAfter, blockedFor)
	}
	r.Action.StuckTime = nil
	if !r.WaitingSince.IsZero() && now.Sub(r.WaitingSince) >= stuckAfter {
		r.Action.StuckTime = timestamppb.New(r.WaitingSince)
	}
	return !r.WaitingSince.Equal(wasWaiting) || wasStuck != (r.Action.GetStuckTime() != nil)
}
