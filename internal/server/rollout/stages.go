package rollout

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	pending     = sluicev1.RolloutStage_ROLLOUT_STAGE_PENDING
	tainting    = sluicev1.RolloutStage_ROLLOUT_STAGE_TAINTING
	waiting     = sluicev1.RolloutStage_ROLLOUT_STAGE_WAITING
	adding      = sluicev1.RolloutStage_ROLLOUT_STAGE_ADDING
	joining     = sluicev1.RolloutStage_ROLLOUT_STAGE_JOINING
	draining    = sluicev1.RolloutStage_ROLLOUT_STAGE_DRAINING
	removing    = sluicev1.RolloutStage_ROLLOUT_STAGE_REMOVING
	deleting    = sluicev1.RolloutStage_ROLLOUT_STAGE_DELETING
	rebooting   = sluicev1.RolloutStage_ROLLOUT_STAGE_REBOOTING
	booting     = sluicev1.RolloutStage_ROLLOUT_STAGE_BOOTING
	uncordoning = sluicev1.RolloutStage_ROLLOUT_STAGE_UNCORDONING
	untainting  = sluicev1.RolloutStage_ROLLOUT_STAGE_UNTAINTING
	recovering  = sluicev1.RolloutStage_ROLLOUT_STAGE_RECOVERING
	soaking     = sluicev1.RolloutStage_ROLLOUT_STAGE_SOAKING
	done        = sluicev1.RolloutStage_ROLLOUT_STAGE_DONE
	vanished    = sluicev1.RolloutStage_ROLLOUT_STAGE_VANISHED
	abandoned   = sluicev1.RolloutStage_ROLLOUT_STAGE_ABANDONED

	maxMessage, maxWarnings = 512, 5
)

// The stages that a node goes through once it has its turn.
var (
	surgeFlow   = []sluicev1.RolloutStage{adding, joining, draining, recovering, removing, deleting, soaking, done}
	replaceFlow = []sluicev1.RolloutStage{draining, removing, deleting, adding, joining, recovering, soaking, done}
	managedFlow = []sluicev1.RolloutStage{draining, deleting, joining, recovering, soaking, done}
	rebootFlow  = []sluicev1.RolloutStage{draining, rebooting, booting, uncordoning, untainting, recovering, soaking, done}
)

func (p *pass) flow(n *sluicev1.RolloutNode) []sluicev1.RolloutStage {
	switch {
	case p.GetSpec().GetMode() == sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT:
		return rebootFlow
	case p.GetSpec().GetManaged():
		return managedFlow
	case n.GetSurge():
		return surgeFlow
	default:
		return replaceFlow
	}
}

// begun reports whether the node has had its turn and has not ended. It may have failed.
func begun(n *sluicev1.RolloutNode) bool { return n.GetStage() > waiting && !ended(n) }

func ended(n *sluicev1.RolloutNode) bool { return n.GetStage() >= done }

// advance takes a node through as many stages as what has been observed allows.
func (p *pass) advance(n *sluicev1.RolloutNode) {
	for before := sluicev1.RolloutStage(0); n.GetStage() != before && !ended(n); {
		before = n.GetStage()
		if p.givesUp(n) && p.interrupt(n) {
			p.windDown(n)
		} else {
			p.work(n)
		}
	}
}

func (p *pass) work(n *sluicev1.RolloutNode) {
	switch n.GetStage() {
	case tainting, untainting:
		p.changeTaint(n)
	case waiting:
		if p.gone(n) {
			p.lose(n)
		}
	case adding, removing, rebooting:
		p.runTask(n)
	case joining:
		p.awaitReplacement(n)
	case draining:
		p.drain(n)
	case deleting:
		p.deleteNode(n)
	case booting:
		p.awaitBoot(n)
	case uncordoning:
		p.uncordon(n)
	case recovering:
		p.awaitWorkloads(n)
	case soaking:
		p.soak(n)
	default:
	}
}

func (d *draft) enter(n *sluicev1.RolloutNode, stage sluicev1.RolloutStage) {
	n.Stage, n.Since, n.Message, n.Task = stage, timestamppb.New(d.now), "", nil
	if ended(n) {
		n.Workloads, n.DrainIds, n.SafeTime = nil, nil, nil
	}
}

// proceed moves a node on from a stage that has ended well.
func (p *pass) proceed(n *sluicev1.RolloutNode) {
	switch stage := n.GetStage(); {
	case p.givesUp(n):
		p.windDown(n)
	case stage == tainting:
		p.enter(n, waiting)
	case stage == uncordoning && !n.GetMachineDone():
		p.enter(n, untainting)
	case stage == untainting && !n.GetMachineDone():
		p.enter(n, recovering)
	case stage == recovering && !n.GetMachineDone() && !n.GetTainted():
		p.enter(n, vanished)
	case stage == draining && n.GetSurge() && len(n.GetDrainIds()) == 1:
		p.enter(n, removing) // The drain has waited for the workloads. A second one would not know the first's.
	default:
		flow := p.flow(n)
		p.enter(n, flow[slices.Index(flow, stage)+1])
	}
}

// lose gives up on a node that has gone. It may only have stopped matching, so it is still restored. The
// workloads that were moved off it are still waited for.
func (p *pass) lose(n *sluicev1.RolloutNode) {
	warn(n, "it was deleted, or stopped matching the selector, so its machine was left alone")
	p.enter(n, uncordoning)
}

// fail leaves a node at its stage until the rollout is resumed. One that is being restored goes on all the same.
func (p *pass) fail(n *sluicev1.RolloutNode, format string, args ...any) {
	why := clip(fmt.Sprintf(format, args...))
	if p.givesUp(n) {
		warn(n, "%s", why)
		p.windDown(n)
		return
	}
	n.Failure, n.Message = why, ""
	p.RecentFailures++
	p.note(sluicev1.EventKind_EVENT_KIND_BLOCKED, "", fmt.Sprintf("node %s failed: %s", n.GetName(), why))
	switch {
	case p.GetState() != running:
		return
	case int(p.GetRecentFailures()) >= p.MaxFailures:
		p.State, p.Message = paused, fmt.Sprintf("max_failures is %d, and node %s failed: %s", p.MaxFailures, n.GetName(), why)
	case p.tally().done < p.Canary:
		p.State, p.Message = paused, fmt.Sprintf("node %s failed before the canary was done: %s", n.GetName(), why)
	default:
		return
	}
	p.note(sluicev1.EventKind_EVENT_KIND_PAUSED, "", p.GetMessage())
}

func warn(n *sluicev1.RolloutNode, format string, args ...any) {
	if text := clip(fmt.Sprintf(format, args...)); text != n.GetFailure() && !slices.Contains(n.GetWarnings(), text) {
		n.Warnings = appendLatest(n.GetWarnings(), text, maxWarnings)
	}
}

// appendLatest drops the oldest entries of a list that would grow too long.
func appendLatest(list []string, entry string, most int) []string {
	list = append(list, entry)
	return list[max(len(list)-most, 0):]
}

func clip(text string) string { return spec.Clip(text, maxMessage) }
