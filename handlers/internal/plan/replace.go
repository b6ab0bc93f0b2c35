package plan

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// replaceCircumstances tells a Replace in flight from an eviction.
const replaceCircumstances = "replace"

// Replacement is what is known of a detached pod's replacement.
type Replacement struct {
	// Available is from when it counts as available. If it is not Ready yet, that is zero and Why says
	// what is known.
	Available time.Time
	Why       string
	// Unwanted is set if none will come, because the Deployment has been deleted or scaled to zero.
	Unwanted bool
}

// replacing is how far a pod has got in being replaced first.
type replacing struct {
	// detaching and released are set while the view does not show those steps yet.
	detaching, released bool
	Replacement         Replacement
	// EndedEarly is set if something else removed the pod while it was still needed.
	EndedEarly bool
	// Unreplaced is set if its last moment came while it was still needed.
	Unreplaced bool

	// DisconnectedAt is when this attempt took the pod out of its Services. If it has no Services, or an
	// obstacle keeps it in them, staysConnected is set.
	DisconnectedAt     time.Time
	staysConnected     bool
	ConnectionObstacle string
	// reconnectedFrom is the pod as it was seen before it was last put back into them.
	reconnectedFrom *model.Pod
}

// ObserveReplacement takes in what is known of a detached pod's replacement.
func (d *Drain) ObserveReplacement(pod *model.Pod, replacement Replacement) {
	if t := d.byUID[pod.UID]; t != nil {
		t.Replacement = replacement
	}
}

// WasDetached reports whether the pod's replacement has been started first.
func (t *TrackedPod) WasDetached() bool { return t.Detached != nil || t.detaching }

// noteEarlyEnd is called on seeing a pod terminating or gone.
func (t *TrackedPod) noteEarlyEnd(now time.Time) {
	if t.stillNeeded(now) && t.StoppingSince.IsZero() && !t.Terminating() && !t.Finished && !t.inFlight {
		t.EndedEarly = true
	}
}

// stillNeeded reports whether the pod is detached, and no replacement serves in its place yet.
func (t *TrackedPod) stillNeeded(now time.Time) bool {
	return t.WasDetached() && !t.Replacement.Unwanted && (t.Replacement.Available.IsZero() || now.Before(t.Replacement.Available))
}

// foundDisconnected reports whether the pod was taken out of its Services, and so out of its PDB, at a
// time that is not known: by another drain, before a restart, or by a write whose answer was lost.
func (p *pass) foundDisconnected(t *TrackedPod) bool {
	return t.Disconnected() && t.DisconnectedAt.IsZero() && !p.Options.SkipEviction && t.failures < maxFailures
}

// judgeFoundDisconnected has the pod rejoin its PDB before any drain evicts it.
func (p *pass) judgeFoundDisconnected(t *TrackedPod) Verdict {
	var verdict Verdict
	if t.Pod != t.reconnectedFrom {
		verdict = p.pursueNow(t, Step{Op: Reconnect})
	}
	verdict = orReplacement(verdict)
	verdict.spent = p.InFallback() && p.passed(cmp.Or(t.reachedAt, p.now).Add(p.Options.DeleteTimeout))
	return verdict
}

// judgeDetached holds back a detached pod until its replacement has settled and its connections have drained.
func (p *pass) judgeDetached(t *TrackedPod, pdbs []*model.PDB) (verdict Verdict, held bool) {
	available := !t.Replacement.Available.IsZero() && p.passed(t.Replacement.Available)
	settled := available && p.passed(t.Replacement.Available.Add(p.Options.SettleTime))
	disconnected := !t.DisconnectedAt.IsZero()
	switch {
	case t.released:
	case t.Replacement.Unwanted:
		// Its PDB would keep it for ever, where without the drain its ReplicaSet would have deleted it.
		verdict = p.pursueNow(t, Step{Op: Release})
	case disconnected && !settled:
		verdict = p.pursueNow(t, Step{Op: Reconnect})
	case !settled:
	case disconnected && !p.passed(t.DisconnectedAt.Add(p.Options.ConnectionDrain)):
	case !disconnected && !t.staysConnected && p.Options.ConnectionDrain > 0:
		verdict = p.judgeEviction(t, Disconnect, pdbs)
	default:
		return Verdict{}, false
	}
	return orReplacement(verdict), true
}

// pursueNow is pursue for a step that the refusal of an earlier eviction must not delay.
func (p *pass) pursueNow(t *TrackedPod, step Step) Verdict {
	if t.Last.Kind == model.PDBRefused {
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
func (p *pass) judgeReplacement(t *TrackedPod, pdbs []*model.PDB) (verdict Verdict, held bool) {
	if !p.Options.ReplaceFirst || !t.OfDeployment() && !t.OfRollout() {
		return Verdict{}, false
	}
	if t.Detached != nil {
		return p.judgeDetached(t, pdbs)
	}
	step := Step{Op: Replace, circumstances: replaceCircumstances}
	for _, b := range pdbs {
		step.PDBState, step.Required = max(step.PDBState, b.State(t.Pod)), max(step.Required, b.Desired)
		if b.SelectsHash() {
			step.PDBOnHash = b.Name
		}
	}
	memo, studied := p.ordinary[t.Owner.UID]
	switch {
	case !t.Ready && step.PDBState != model.NeverAllows:
		return Verdict{}, false // It serves nobody.
	case p.replacing[t.Owner.UID] != nil:
		return orReplacement(Verdict{}), true
	case studied && (memo.obstacle != "" || memo.pdbState >= step.PDBState):
		return Verdict{}, false
	}
	p.replacing[t.Owner.UID] = t
	return orReplacement(p.pursueNow(t, step)), true
}
