package plan

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// kubeletSlack is how long after its grace period a kubelet may take to report a pod stopped.
	kubeletSlack = 30 * time.Second
	// finalizerWait is how long controllers get to clear their finalizers from a force-deleted pod.
	finalizerWait = 30 * time.Second
	// maxFailures is how many errors about one pod the fallback puts up with.
	maxFailures = 5
)

// mayUse reports whether this step of the fallback may be used on the pod.
func (p *pass) mayUse(step sluicev1.Fallback, t *TrackedPod) bool {
	return p.Options.Fallback >= step && !p.Options.evictOnly(t.Pod)
}

// judgeFallback evicts once more, and deletes on a refusal.
func (p *pass) judgeFallback(t *TrackedPod) Verdict {
	mayDelete := p.mayUse(sluicev1.Fallback_FALLBACK_DELETE, t)
	step := Step{Op: Evict, Grace: p.grace(t)}
	var verdict Verdict
	switch {
	case t.failures >= maxFailures:
		verdict = setbackVerdict(t)
		verdict.Outcome, verdict.spent = blocked, true
	case t.Last.Kind == model.NamespaceTerminating:
		verdict = setbackVerdict(t)
		verdict.spent = p.passed(cmp.Or(t.reachedAt, p.now).Add(p.Options.DeleteTimeout))
	case t.Refusal != nil && !mayDelete,
		// Without a fallback, as after a pause, the drain would not have touched these pods.
		p.Options.Fallback < sluicev1.Fallback_FALLBACK_DELETE && (t.OptOut.Waits(p.now) || p.Options.ReplaceFirst && t.OfDeployment()):
		verdict = Verdict{Outcome: blocked, Reason: sluicev1.Reason_REASON_POLICY, spent: true}
	case mayDelete && (t.Refusal != nil || p.Options.SkipEviction || t.OptOut.Waits(p.now)):
		step.Op = Delete
		verdict = p.pursue(t, step)
	default:
		verdict = p.pursue(t, step)
	}
	verdict.PDBs = p.covering(t)
	return verdict
}

// judgeStopping waits for a pod that has been told to go, and in the fallback forces one that overstays.
func (p *pass) judgeStopping(t *TrackedPod) Verdict {
	verdict := Verdict{Outcome: terminating, Reason: sluicev1.Reason_REASON_TERMINATING}
	switch {
	case len(t.Finalizers) > 0 && (t.Grace == 0 || t.Finished || !p.Unreachable):
		verdict.Reason = sluicev1.Reason_REASON_FINALIZER
	case p.Unreachable:
		verdict.Reason = sluicev1.Reason_REASON_NODE_UNREACHABLE
	}
	graceOver := t.StoppingSince.Add(t.Grace + kubeletSlack)
	if p.passed(graceOver) || verdict.Reason == sluicev1.Reason_REASON_NODE_UNREACHABLE {
		verdict.Outcome = blocked
	}
	if !p.InFallback() || !p.waveIsOpen(t) {
		return verdict
	}
	deleteTimeoutAt := latest(cmp.Or(t.reachedAt, p.now), t.StoppingSince).Add(p.Options.DeleteTimeout)
	switch {
	case !t.forcedAt.IsZero():
		verdict.spent = p.passed(t.forcedAt.Add(min(finalizerWait, p.Options.DeleteTimeout)))
	case !p.passed(graceOver) && !p.passed(deleteTimeoutAt) && !p.outOfTime(t):
	case !p.mayUse(sluicev1.Fallback_FALLBACK_FORCE_DELETE, t):
		verdict.spent = true
	case t.failures >= maxFailures:
		verdict = setbackVerdict(t)
		verdict.spent = true
	case p.confirmed < sluicev1.Fallback_FALLBACK_FORCE_DELETE:
		p.ToConfirm = sluicev1.Fallback_FALLBACK_FORCE_DELETE
	default:
		p.pursue(t, Step{Op: Force, Grace: new(int64(0))})
	}
	if verdict.spent {
		verdict.Outcome = blocked
	}
	return verdict
}

// concludeFallback fails the drain once the open wave has only pods that nothing more can be done about.
// Later waves are then spared: the node would not be empty either way.
func (p *pass) concludeFallback() {
	hopeless := true
	for _, v := range p.Verdicts {
		if v.spent && v.Reason == sluicev1.Reason_REASON_KUBERNETES_ERROR {
			p.Phase = Failed // Nothing more is deleted while the API server is failing.
			return
		}
		if v.Outcome != left && v.open && !v.spent {
			hopeless = false
		}
	}
	switch {
	case hopeless:
		p.Phase = Failed
	case p.ToConfirm != sluicev1.Fallback_FALLBACK_UNSPECIFIED:
		p.Phase = NeedsConfirmation
	}
}
