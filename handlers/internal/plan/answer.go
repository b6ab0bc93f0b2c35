package plan

import "time"

// Sent records that a step is under way.
func (d *Drain) Sent(step Step, now time.Time) {
	t := d.byUID[step.Pod.UID]
	t.inFlight, t.lastSeen = true, step.circumstances
	d.inFlight++
	if step.Budget != nil {
		d.drawnOn[step.Budget.Key()] = now
	}
}

// Answered records how a step ended.
func (d *Drain) Answered(step Step, answer Answer, now time.Time) {
	t := d.byUID[step.Pod.UID]
	t.inFlight = false
	d.inFlight--
	if answer.Kind != Granted {
		d.setBack(t, step, answer, now)
		return
	}
	t.startAfresh()
	switch step.Op {
	case Evict:
		t.removal = evicted
		d.stopping(t, evicted, now)
	case Delete:
		t.removal = deleted
		d.stopping(t, deleted, now)
	case Force:
		t.removal, t.forcedAt = forceDeleted, now
	case Replace:
		t.detaching = answer.Detached
		if !answer.Detached {
			d.ordinary[t.Owner.UID] = ownerMemo{obstacle: answer.Obstacle, squeeze: step.Squeeze}
		}
	case Locate:
		t.located, t.stranded = true, answer.Obstacle
	case Disconnect:
		t.staysConnected, t.connectionObstacle = !answer.Disconnected, answer.Obstacle
		if answer.Disconnected {
			t.disconnectedAt = now
		}
	case Reconnect:
		t.disconnectedAt, t.reconnectedFrom = time.Time{}, step.Pod
	case Release:
		t.released = true
	}
}

// startAfresh keeps the setbacks of one step from counting against the next.
func (t *tracked) startAfresh() { t.last, t.setbacks, t.failures = Answer{}, 0, 0 }

func (d *Drain) setBack(t *tracked, step Step, answer Answer, now time.Time) {
	t.last, t.lastAt = answer, now
	t.setbacks++
	switch {
	case !d.inFallback() || answer.Kind == NamespaceTerminating || answer.Kind == Forbidden:
	case step.Op == Evict && (answer.Kind == BudgetRefused || answer.Kind == WebhookRefused):
		t.refusal, t.refusedBy = &answer, names(t.verdict.budgets)
		t.startAfresh()
	default:
		t.failures++
	}
}
