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

// Obstacles is what an action waits for, of the things that leave it stuck if they last.
type Obstacles struct {
	// Reason is the main one, or REASON_UNSPECIFIED if there is none. Node is set for a pool.
	Reason        sluicev1.Reason
	Message, Node string
	Pods          []*sluicev1.PodReport
}

// ObstaclesIn reads a running action's status.
func ObstaclesIn(status *sluicev1.Status) (o Obstacles) {
	// A pool's nodes have reasons of their own, and those that have failed keep their blocked pods.
	candidates, finished := []Obstacles{{Reason: status.GetReason(), Message: status.GetMessage()}}, map[string]bool{}
	for _, node := range status.GetNodes() {
		finished[node.GetName()] = spec.Final(node.GetState())
		if !finished[node.GetName()] {
			candidates = append(candidates, Obstacles{Reason: node.GetReason(), Message: node.GetMessage(), Node: node.GetName()})
		}
	}
	// A pod within its grace period may show a reason, such as its Job's finalizer, that is no obstacle yet.
	ignored := slices.Clone(routine)
	for _, pod := range status.GetPods() {
		switch {
		case finished[pod.GetNodeName()]:
		case needsHelp(pod), pod.GetOutcome() == sluicev1.Outcome_OUTCOME_WAITING && !slices.Contains(routine, pod.GetReason()):
			o.Pods = append(o.Pods, pod)
		case pod.GetOutcome() == sluicev1.Outcome_OUTCOME_TERMINATING && !slices.Contains(ignored, pod.GetReason()):
			ignored = append(ignored, pod.GetReason())
		}
	}
	if i := slices.IndexFunc(candidates, func(c Obstacles) bool { return !slices.Contains(ignored, c.Reason) }); i >= 0 {
		o.Reason, o.Message, o.Node = candidates[i].Reason, candidates[i].Message, candidates[i].Node
	} else if len(o.Pods) > 0 {
		o.Reason, o.Message, o.Node = o.Pods[0].GetReason(), status.GetMessage(), o.Pods[0].GetNodeName()
	}
	return o
}

func (o Obstacles) none() bool {
	return o.Reason == sluicev1.Reason_REASON_UNSPECIFIED && len(o.Pods) == 0
}

func (o Obstacles) needHelp() bool { return slices.ContainsFunc(o.Pods, needsHelp) }

func needsHelp(pod *sluicev1.PodReport) bool {
	return pod.GetOutcome() == sluicev1.Outcome_OUTCOME_BLOCKED
}

// judgeStuck runs on every ack of a running action, with the status from before it, and reports whether it changed the record.
func (r *Record) judgeStuck(now time.Time, before *sluicev1.Status, stuckAfter time.Duration) bool {
	status, wasWaiting, wasStuck := r.Action.GetStatus(), r.WaitingSince, r.Action.GetStuckTime() != nil
	obstacles := ObstaclesIn(status)
	blocked := obstacles.needHelp()
	restoring := r.Action.GetCancelRequested() || status.GetNextState() != sluicev1.State_STATE_UNSPECIFIED
	switch {
	case obstacles.none() || restoring || spec.ReadOnly(r.Action.GetSpec()):
		r.WaitingSince = time.Time{}
	case r.WaitingSince.IsZero(), blocked && !wasStuck && !ObstaclesIn(before).needHelp():
		r.WaitingSince = now
	case blocked: // A blocked pod keeps the action stuck, however many other pods leave.
	case workDone(status) > workDone(before), status.GetCounts().GetVanished() > before.GetCounts().GetVanished():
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
