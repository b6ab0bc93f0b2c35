package rollout

import (
	"cmp"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// viewLag is how long a change that an action or another replica has seen may take to show in the view.
const viewLag = 5 * time.Second

// timedOut is false without a view, because a node may have become Ready while the agent is away.
func (p *pass) timedOut(n *sluicev1.RolloutNode) bool {
	return p.seen.Nodes != nil && p.passed(n.GetSince().AsTime().Add(p.NodeTimeout))
}

func (p *pass) awaitReplacement(n *sluicev1.RolloutNode) {
	switch state := p.replacementFor(n); {
	case state != nil:
		n.ReplacementName, n.ReplacementUid = state.GetName(), state.GetUid()
		p.proceed(n)
	case p.timedOut(n):
		p.fail(n, "no new node that matches the selector was Ready and schedulable within %s", p.NodeTimeout)
	default:
		n.Message = "waiting for a new node to be Ready"
	}
}

func (p *pass) awaitBoot(n *sluicev1.RolloutNode) {
	state := p.seen.Nodes.find(n)
	rebooted := state != nil && state.GetBootId() != n.GetBootId()
	switch {
	case rebooted && !p.passed(n.GetHoldTime().AsTime()):
		n.Message = "waiting, because its reboot task was run twice and may reboot it again"
	case rebooted && state.GetReady():
		if state.GetUid() != n.GetUid() && !p.seen.Foreign[state.GetUid()] {
			n.ReplacementName, n.ReplacementUid = state.GetName(), state.GetUid()
		}
		p.proceed(n)
	case !p.timedOut(n):
		n.Message = "waiting for it to be Ready, with a new boot id"
	case rebooted:
		p.fail(n, "it has rebooted, but was not Ready within %s", p.NodeTimeout)
	default:
		p.fail(n, "it did not report a new boot id within %s", p.NodeTimeout)
	}
}

// soak checks the workloads again at its end, because a pod that is Ready once may still crash.
func (p *pass) soak(n *sluicev1.RolloutNode) {
	since := n.GetSince().AsTime()
	switch {
	case p.Soak == 0:
		p.proceed(n)
	case n.GetAction() != nil:
		p.awaitWorkloads(n)
	case p.seen.Nodes == nil:
	case p.passed(since.Add(min(viewLag, p.Soak))) && !p.seen.Nodes[inService(n)].GetReady():
		p.fail(n, "node %s did not stay Ready for the soak", cmp.Or(n.GetReplacementName(), n.GetName()))
	case p.passed(since.Add(p.Soak)):
		p.awaitWorkloads(n)
	default:
		n.Message = "soaking until " + since.Add(p.Soak).UTC().Format(time.RFC3339)
	}
}
