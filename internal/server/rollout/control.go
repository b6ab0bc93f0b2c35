package rollout

import (
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// ErrOver says that a rollout can no longer be paused or resumed.
var ErrOver = errors.New("the rollout has ended, or is stopping")

// Pause starts no more drains. A rollout that is paused already keeps its reason.
func Pause(r *sluicev1.Rollout, by string, now time.Time) (*sluicev1.Rollout, error) {
	d := newDraft(r, now)
	switch r.GetState() {
	case running:
		d.State, d.Message = paused, "paused by "+by
		d.note(sluicev1.EventKind_EVENT_KIND_PAUSED, by, "")
	case paused:
	default:
		return r, ErrOver
	}
	return d.result(), nil
}

// Resume goes on, and either tries each failed node's stage again or gives up on it.
func Resume(r *sluicev1.Rollout, skipFailed bool, by string, now time.Time) (*sluicev1.Rollout, error) {
	if r.GetState() != running && r.GetState() != paused {
		return r, ErrOver
	}
	d := newDraft(r, now)
	d.State, d.Message, d.RecentFailures = running, "", 0
	for _, n := range r.GetNodes() {
		switch {
		case n.GetFailure() == "" || n.GetSkipped():
		case skipFailed:
			d.edit(n, func(n *sluicev1.RolloutNode) { n.Skipped = true })
		default:
			d.edit(n, d.retry)
		}
	}
	if r.GetState() == paused || d.nodesChanged {
		what := ""
		if skipFailed && d.nodesChanged {
			what = "skipped the nodes that had failed"
		}
		d.note(sluicev1.EventKind_EVENT_KIND_RESUMED, by, what)
	}
	return d.result(), nil
}

func (d *draft) retry(n *sluicev1.RolloutNode) {
	// A failed drain has given up its place under max_unavailable.
	if n.GetStage() == draining && !n.GetSurge() {
		d.enter(n, waiting)
	}
	if t := n.GetTask(); t != nil && (t.GetFailure() != "" || !t.GetReported()) {
		t.Reported, t.Failure, t.Wanted, t.Retried = false, "", n.GetStage() != adding, t.GetAttempts() > 0
	}
	n.Failure, n.Since = "", timestamppb.New(d.now)
}

// Abort has the rollout restore what it can, and end. One that has ended, or is stopping, stays as it is.
func Abort(r *sluicev1.Rollout, by string, now time.Time) *sluicev1.Rollout {
	d := newDraft(r, now)
	if r.GetState() == running || r.GetState() == paused {
		d.State, d.NextState, d.Message = stopping, aborted, "aborted by "+by
		d.note(sluicev1.EventKind_EVENT_KIND_CANCEL_REQUESTED, by, "")
	}
	return d.result()
}

// interrupt is for a node that is to be restored. It cancels what should not go on, and reports whether the node can leave its stage now.
func (p *pass) interrupt(n *sluicev1.RolloutNode) bool {
	switch stage := n.GetStage(); {
	case stage == booting || stage == uncordoning || stage == untainting || stage == deleting && n.GetMachineDone():
		return false // These lead back to a cluster that is in order.
	case n.GetAction() != nil:
		n.Action.Cancel = true
		return false
	default:
		return n.GetTask() == nil // Otherwise runTask lets it end.
	}
}

// windDown picks the next stage of a node that is to be restored.
func (p *pass) windDown(n *sluicev1.RolloutNode) {
	stage := n.GetStage()
	// A task that has failed may also have got as far as the machine, if that has stopped reporting.
	down := n.GetTask().GetAttempts() > 0 && p.seen.Nodes != nil && !p.seen.Nodes[n.GetUid()].GetReady()
	if stage != adding && !n.GetMachineDone() && (mayHaveActed(n.GetTask()) || down) {
		n.Cordoned = false
		warn(n, "it stays cordoned, because its %s task may still take effect", taskName(n.GetTask()))
	}
	switch replaces := p.GetSpec().GetMode() == sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE; {
	case n.GetMachineDone() && stage == removing:
		p.enter(n, deleting)
	case n.GetMachineDone() && stage == rebooting:
		p.enter(n, booting)
	case n.GetCordoned():
		p.enter(n, uncordoning)
	case n.GetTainted():
		p.enter(n, untainting)
	case n.GetMachineDone() && n.GetFailure() == "" && (!replaces || n.GetReplacementUid() != ""):
		p.enter(n, done)
	default:
		if replaces && n.GetMachineDone() && n.GetReplacementUid() == "" {
			warn(n, "its machine is gone, and no new node has been seen in its place")
		} else if n.GetSurge() && !n.GetMachineDone() {
			warn(n, "a machine may have been added for it, so the pool may have one too many")
		}
		p.enter(n, abandoned)
	}
}
