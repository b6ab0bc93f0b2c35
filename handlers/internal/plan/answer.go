package plan

import (
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
)

// Sent records that a step is under way.
func (d *Drain) Sent(step Step, now time.Time) {
	t := d.byUID[step.Pod.UID]
	t.inFlight, t.lastSeen = true, step.circumstances
	d.inFlight++
	if step.PDB != nil {
		d.drawnOn[step.PDB.Key()] = now
	}
}

// Answered records how a step ended.
func (d *Drain) Answered(step Step, answer Answer, now time.Time) {
	t := d.byUID[step.Pod.UID]
	t.inFlight = false
	d.inFlight--
	if answer.Kind != model.Granted {
		d.setBack(t, step, answer, now)
		return
	}
	t.startAfresh()
	switch step.Op {
	case Evict:
		t.RemovedAs = evicted
		d.stopping(t, evicted, now)
	case Delete:
		t.RemovedAs = deleted
		d.stopping(t, deleted, now)
	case Force:
		t.RemovedAs, t.forcedAt = forceDeleted, now
	case Replace:
		t.detaching = answer.Detached
		if !answer.Detached {
			d.ordinary[t.Owner.UID] = ownerMemo{obstacle: answer.Obstacle, pdbState: step.PDBState}
		}
	case Locate:
		t.located, t.Stranded = true, answer.Obstacle
	case Disconnect:
		t.staysConnected, t.ConnectionObstacle = !answer.Disconnected, answer.Obstacle
		if answer.Disconnected {
			t.DisconnectedAt = now
		}
	case Reconnect:
		t.DisconnectedAt, t.reconnectedFrom = time.Time{}, step.Pod
	case Release:
		t.released = true
	}
}

// startAfresh keeps the setbacks of one step from counting against the next.
func (t *TrackedPod) startAfresh() { t.Last, t.setbacks, t.failures = Answer{}, 0, 0 }

func (d *Drain) setBack(t *TrackedPod, step Step, answer Answer, now time.Time) {
	t.Last, t.lastAt = answer, now
	t.setbacks++
	switch {
	case !d.InFallback() || answer.Kind == model.NamespaceTerminating || answer.Kind == model.Forbidden:
	case step.Op == Evict && (answer.Kind == model.PDBRefused || answer.Kind == model.WebhookRefused):
		t.Refusal, t.RefusedBy = &answer, t.Verdict.PDBNames()
		t.startAfresh()
	default:
		t.failures++
	}
}
