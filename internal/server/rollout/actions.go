package rollout

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// TaintKey is the key of the PreferNoSchedule taint on the nodes that a rollout has yet to do. The taint's value is the rollout's id.
	TaintKey = "sluice/rollout"

	maxDrainIDs, maxWorkloads = 20, spec.MaxWorkloads
)

// result is how an action ended.
type result struct {
	*sluicev1.Action
	// withdrawn is set if it ended because the rollout canceled it.
	withdrawn bool
}

func (r result) succeeded() bool { return r.GetStatus().GetState() == sluicev1.State_STATE_SUCCEEDED }

// canceledInPause reports whether an action was canceled unstarted during a pause, as by a cancel of everything. One that
// restores a node is then asked for again, because a stopping rollout would otherwise leave its taint or its cordon.
func (p *pass) canceledInPause(r result) bool {
	return p.seen.PausedBy != "" && r.GetCancelRequested() && r.GetStartTime() == nil && r.GetStatus().GetState() == sluicev1.State_STATE_CANCELED
}

func (r result) foundNoNode() bool {
	reason := r.GetStatus().GetReason()
	return reason == sluicev1.Reason_REASON_NODE_NOT_FOUND || reason == sluicev1.Reason_REASON_NODE_REPLACED
}

func (r result) String() string {
	state := spec.EnumName(r.GetStatus().GetState())
	return fmt.Sprintf("its %s (action %.8s) ended as %s: %s", spec.Kind(r.GetSpec()), r.GetId(), state, r.GetStatus().GetMessage())
}

// act asks for an action on the node unless it has one, and returns its result once it has ended.
func (p *pass) act(n *sluicev1.RolloutNode, s *sluicev1.ActionSpec) (_ result, over bool) {
	if n.GetAction() == nil {
		s.NodeName, s.Note = n.GetName(), "rollout "+p.GetId()
		if !spec.ReadOnly(s) {
			s.NodeUid = n.GetUid()
		}
		n.ActionCount++
		n.Action = &sluicev1.RolloutAction{RequestId: fmt.Sprintf("rollout/%s/%d/%d", p.GetId(), n.GetPosition(), n.GetActionCount()), Spec: s}
	}
	action := p.seen.Actions[n.GetAction().GetRequestId()]
	if !spec.Final(action.GetStatus().GetState()) {
		if action != nil {
			n.Action.Id, n.Message = action.GetId(), clip(action.GetStatus().GetMessage())
		}
		return result{}, false
	}
	withdrawn := n.GetAction().GetCancel() && action.GetStatus().GetState() == sluicev1.State_STATE_CANCELED
	n.Action, n.Message = nil, ""
	return result{action, withdrawn}, true
}

func (p *pass) changeTaint(n *sluicev1.RolloutNode) {
	taints, change := []*sluicev1.Taint{{Key: TaintKey, Value: p.GetId(), Effect: "PreferNoSchedule"}}, &sluicev1.TaintNode{}
	adds := n.GetStage() == tainting
	n.Tainted = true
	if adds {
		change.Add = taints
	} else {
		change.Remove = taints
	}
	r, over := p.act(n, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_TaintNode{TaintNode: change}})
	switch {
	case !over:
	case !adds && p.canceledInPause(r):
		p.wake = p.now
	case r.succeeded() || r.foundNoNode():
		n.Tainted = adds
		p.proceed(n)
	default:
		// A taint that never started is not there, and a stopping rollout tries to remove one only once.
		n.Tainted = adds && r.GetStartTime() != nil || !adds && !p.givesUp(n)
		p.fail(n, "%s", r)
	}
}

func (p *pass) drain(n *sluicev1.RolloutNode) {
	closed := p.whyClosed()
	switch action := p.seen.Actions[n.GetAction().GetRequestId()]; {
	case n.GetAction() == nil && closed != "" && !n.GetSurge():
		p.enter(n, waiting)
		return
	case n.GetAction() == nil && closed != "":
		n.Message = "waiting, because " + closed
		return
	case n.GetAction() == nil && p.seen.Nodes == nil:
		return
	case n.GetAction() == nil && n.GetSurge() && p.seen.Nodes[n.GetReplacementUid()] == nil:
		warn(n, "its replacement %s went before it was drained", n.GetReplacementName())
		n.ReplacementName, n.ReplacementUid = "", ""
		p.enter(n, joining)
		return
	case n.GetAction() == nil && n.GetSurge() && !p.seen.Nodes.serves(n.GetReplacementUid()):
		n.Message = "waiting, because its replacement " + n.GetReplacementName() + " is cordoned or not Ready"
		p.hold("node %s is %s", n.GetName(), n.GetMessage())
		return
	case action != nil && action.GetStartTime() == nil && closed != "":
		n.Action.Cancel = true // It waits for the policy, and would otherwise start at any time.
	}
	if p.verify(n, Drain(p.GetSpec(), n.GetSurge())) {
		p.proceed(n)
	}
}

// verify drains the node, and reports whether that has just made it safe to power off.
func (p *pass) verify(n *sluicev1.RolloutNode, drain *sluicev1.DrainNode) bool {
	// Someone else may have drained the node under the rollout's cordon. This drain will overwrite the only record of that.
	if state := p.seen.Nodes[n.GetUid()]; n.GetAction() == nil && slices.Contains(n.GetDrainIds(), state.GetCordonAction()) {
		n.KeepsCordon = n.GetKeepsCordon() || isForeignAction(n, state.GetActionId())
	}
	n.Cordoned = true
	r, over := p.act(n, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: drain}})
	if !over {
		return false
	}
	n.DrainIds = appendLatest(n.GetDrainIds(), r.GetId(), maxDrainIDs)
	addWorkloads(n, r.GetStatus().GetWorkloads())
	switch {
	case r.succeeded() && r.GetStatus().GetSafeToPowerOff():
		n.SafeTime = r.GetFinishTime()
		return true
	case r.GetStatus().GetReason() == sluicev1.Reason_REASON_SUPERSEDED:
		p.wake = p.now
		warn(n, "another action took it over while it was being drained")
	case r.withdrawn, r.foundNoNode() && n.GetStage() != draining:
		p.wake = p.now
	case r.foundNoNode():
		p.lose(n)
	default:
		p.fail(n, "%s", r)
	}
	return false
}

// isForeignAction reports whether an id names an action other than the rollout's own drains of the node.
func isForeignAction(n *sluicev1.RolloutNode, action string) bool {
	return action != "" && !slices.Contains(n.GetDrainIds(), action)
}

// addWorkloads keeps the workloads of earlier drains, because a later drain no longer finds their pods on the node.
func addWorkloads(n *sluicev1.RolloutNode, more []*sluicev1.Workload) {
	for _, w := range more {
		known := slices.ContainsFunc(n.GetWorkloads(), func(other *sluicev1.Workload) bool {
			return other.GetNamespace() == w.GetNamespace() && other.GetKind() == w.GetKind() && other.GetName() == w.GetName()
		})
		if !known && len(n.GetWorkloads()) < maxWorkloads {
			n.Workloads = append(n.Workloads, w)
		}
	}
}

func (p *pass) deleteNode(n *sluicev1.RolloutNode) {
	r, over := p.act(n, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DeleteNode{DeleteNode: &sluicev1.DeleteNode{}}})
	switch {
	case !over:
	case r.succeeded() || r.foundNoNode():
		n.MachineDone, n.Cordoned, n.Tainted = true, false, false
		p.proceed(n)
	case r.withdrawn:
		p.windDown(n)
	default:
		p.fail(n, "%s", r)
	}
}

func (p *pass) uncordon(n *sluicev1.RolloutNode) {
	const kept = "it stays cordoned, because someone else has cordoned or drained it too"
	if n.GetAction() == nil {
		if n.GetCordoned() && p.seen.Nodes == nil {
			return
		}
		// An uncordon lifts the cordon of any of Sluice's actions, whose sender may be about to switch the machine off.
		state := p.seen.Nodes[n.GetUid()]
		if n.GetCordoned() && (n.GetKeepsCordon() || isForeignAction(n, state.GetCordonAction()) || isForeignAction(n, state.GetActionId())) {
			n.Cordoned = false
			warn(n, kept)
		}
		if !n.GetCordoned() {
			p.proceed(n)
			return
		}
	}
	r, over := p.act(n, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_UncordonNode{UncordonNode: &sluicev1.UncordonNode{}}})
	switch {
	case !over:
	case p.canceledInPause(r):
		p.wake = p.now
	case r.succeeded() || r.GetStatus().GetState() == sluicev1.State_STATE_SKIPPED:
		n.Cordoned = false
		if r.GetStatus().GetCordoned() && !r.foundNoNode() {
			warn(n, kept)
		}
		p.proceed(n)
	default:
		n.Cordoned = !p.givesUp(n)
		p.fail(n, "%s", r)
	}
}

func (p *pass) awaitWorkloads(n *sluicev1.RolloutNode) {
	if len(n.GetWorkloads()) == 0 {
		p.proceed(n)
		return
	}
	r, over := p.act(n, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_WaitForNodes{WaitForNodes: &sluicev1.WaitForNodes{
		Condition: sluicev1.NodeCondition_NODE_CONDITION_WORKLOADS_READY, Workloads: n.GetWorkloads(), Timeout: p.GetSpec().GetDrain().GetWorkloadTimeout(),
	}}})
	switch {
	case !over:
	case r.succeeded() || r.withdrawn:
		p.proceed(n)
	default:
		p.fail(n, "%s", r)
	}
}
