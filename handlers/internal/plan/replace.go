package plan

import (
	"cmp"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// replaceCircumstances tells a Replace in flight from an eviction.
const replaceCircumstances = "replace"

// StandIn is what is known of a detached pod's replacement.
type StandIn struct {
	// Available is from when it counts as available. If it is not Ready yet, that is zero and Why says
	// what is known.
	Available time.Time
	Why       string
	// Unwanted is set if none will come, because the Deployment has been deleted or scaled to zero.
	Unwanted bool
}

// replacement is how far a pod has got in being replaced first.
type replacement struct {
	// detaching and released are set while the view does not show those steps yet.
	detaching, released bool
	standIn             StandIn
	// endedEarly is set if something else removed the pod while it was still needed.
	endedEarly bool

	// disconnectedAt is when this attempt took the pod out of its Services. If it has no Services, or an
	// obstacle keeps it in them, staysConnected is set.
	disconnectedAt     time.Time
	staysConnected     bool
	connectionObstacle string
	// reconnectedFrom is the pod as it was seen before it was last put back into them.
	reconnectedFrom *Pod
}

// ObserveStandIn takes in what is known of a detached pod's replacement.
func (d *Drain) ObserveStandIn(pod *Pod, standIn StandIn) {
	if t := d.byUID[pod.UID]; t != nil {
		t.standIn = standIn
	}
}

// noteEarlyEnd is called on seeing a pod terminating or gone.
func (t *tracked) noteEarlyEnd(now time.Time) {
	covered := !t.standIn.Available.IsZero() && !now.Before(t.standIn.Available) || t.standIn.Unwanted
	if (t.Detached != nil || t.detaching) && t.stoppingSince.IsZero() && !t.Terminating() && !t.Finished && !t.inFlight && !covered {
		t.endedEarly = true
	}
}

// foundDisconnected reports whether the pod was taken out of its Services, and so out of its budget, at a
// time that is not known: by another drain, before a restart, or by a write whose answer was lost.
func (p *pass) foundDisconnected(t *tracked) bool {
	return t.Disconnected() && t.disconnectedAt.IsZero() && !p.Options.SkipEviction && t.failures < maxFailures
}

// judgeFoundDisconnected has the pod rejoin its budget before any drain evicts it.
func (p *pass) judgeFoundDisconnected(t *tracked) Verdict {
	var verdict Verdict
	if t.Pod != t.reconnectedFrom {
		verdict = p.pursueNow(t, Step{Op: Reconnect})
	}
	verdict = orReplacement(verdict)
	verdict.spent = p.inFallback() && p.passed(cmp.Or(t.reachedAt, p.now).Add(p.Options.DeleteTimeout))
	return verdict
}

// judgeDetached holds back a detached pod until its replacement has settled and its connections have drained.
func (p *pass) judgeDetached(t *tracked, budgets []*Budget) (verdict Verdict, held bool) {
	available := !t.standIn.Available.IsZero() && p.passed(t.standIn.Available)
	settled := available && p.passed(t.standIn.Available.Add(p.Options.SettleTime))
	disconnected := !t.disconnectedAt.IsZero()
	switch {
	case t.released:
	case t.standIn.Unwanted:
		// Its budget would keep it for ever, where without the drain its ReplicaSet would have deleted it.
		verdict = p.pursueNow(t, Step{Op: Release})
	case disconnected && !settled:
		verdict = p.pursueNow(t, Step{Op: Reconnect})
	case !settled:
	case disconnected && !p.passed(t.disconnectedAt.Add(p.Options.ConnectionDrain)):
	case !disconnected && !t.staysConnected && p.Options.ConnectionDrain > 0:
		verdict = p.judgeEviction(t, Disconnect, budgets)
	default:
		return Verdict{}, false
	}
	return orReplacement(verdict), true
}

// pursueNow is pursue for a step that the refusal of an earlier eviction must not delay.
func (p *pass) pursueNow(t *tracked, step Step) Verdict {
	if t.last.Kind == BudgetRefused {
		p.offer(t, step)
		return Verdict{}
	}
	return p.pursue(t, step)
}

// orReplacement explains a pod by its replacement, unless something else holds it.
func orReplacement(verdict Verdict) Verdict {
	if verdict.Reason == noReason {
		return Verdict{Outcome: waiting, Reason: sluicev1.Reason_REASON_REPLACEMENT}
	}
	return verdict
}

// judgeReplacement holds back a Deployment's pod until it is known to need no replacement first, or has
// one. A ReplicaSet's pods take turns, so that it never surges by more than one.
func (p *pass) judgeReplacement(t *tracked, budgets []*Budget) (verdict Verdict, held bool) {
	if !p.Options.ReplaceFirst || !t.ofDeployment() {
		return Verdict{}, false
	}
	if t.Detached != nil {
		return p.judgeDetached(t, budgets)
	}
	step := Step{Op: Replace, circumstances: replaceCircumstances}
	for _, b := range budgets {
		step.Squeeze, step.Required = max(step.Squeeze, b.squeeze(t.Pod)), max(step.Required, b.Desired)
		if b.selectsHash() {
			step.BudgetOnHash = b.Name
		}
	}
	memo, studied := p.ordinary[t.Owner.UID]
	switch {
	case !t.Ready && step.Squeeze != Shut:
		return Verdict{}, false // It serves nobody.
	case p.replacing[t.Owner.UID] != nil:
		return orReplacement(Verdict{}), true
	case studied && (memo.obstacle != "" || memo.squeeze >= step.Squeeze):
		return Verdict{}, false
	}
	p.replacing[t.Owner.UID] = t
	return orReplacement(p.pursueNow(t, step)), true
}
