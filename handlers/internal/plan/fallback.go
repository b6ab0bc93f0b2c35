package plan

import (
	"cmp"
	"time"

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

// mayUse reports whether this step of the fallback is open to the pod.
func (p *pass) mayUse(step sluicev1.Fallback, t *tracked) bool {
	return p.Options.Fallback >= step && !p.Options.evictOnly(t.Pod)
}

// judgeFallback evicts once more, and deletes on a refusal.
func (p *pass) judgeFallback(t *tracked) Verdict {
	mayDelete := p.mayUse(sluicev1.Fallback_FALLBACK_DELETE, t)
	step := Step{Op: Evict, Grace: p.Options.grace(t.Pod)}
	var verdict Verdict
	switch {
	case t.failures >= maxFailures:
		verdict = setbackVerdict(t)
		verdict.Outcome, verdict.spent = blocked, true
	case t.last.Kind == NamespaceTerminating:
		verdict = setbackVerdict(t)
		verdict.spent = p.passed(cmp.Or(t.reachedAt, p.now).Add(p.Options.DeleteTimeout))
	case t.refusal != nil && !mayDelete,
		// Without a fallback, as after a pause, the drain would not have touched these pods.
		p.Options.Fallback < sluicev1.Fallback_FALLBACK_DELETE && (t.OptOut.waits(p.now) || p.Options.ReplaceFirst && t.ofDeployment()):
		verdict = Verdict{Outcome: blocked, Reason: sluicev1.Reason_REASON_POLICY, spent: true}
	case mayDelete && (t.refusal != nil || p.Options.SkipEviction || t.OptOut.waits(p.now)):
		step.Op = Delete
		verdict = p.pursue(t, step)
	default:
		verdict = p.pursue(t, step)
	}
	verdict.budgets = p.covering(t)
	return verdict
}

// judgeStopping waits for a pod that has been told to go, and in the fallback forces one that overstays.
func (p *pass) judgeStopping(t *tracked) Verdict {
	verdict := Verdict{Outcome: terminating, Reason: sluicev1.Reason_REASON_TERMINATING}
	switch {
	case len(t.Finalizers) > 0 && (t.Grace == 0 || t.Finished || !p.Unreachable):
		verdict.Reason = sluicev1.Reason_REASON_FINALIZER
	case p.Unreachable:
		verdict.Reason = sluicev1.Reason_REASON_NODE_UNREACHABLE
	}
	graceOver := t.stoppingSince.Add(t.Grace + kubeletSlack)
	if p.passed(graceOver) || verdict.Reason == sluicev1.Reason_REASON_NODE_UNREACHABLE {
		verdict.Outcome = blocked
	}
	if !p.inFallback() || p.waveOf(t) > p.wave {
		return verdict
	}
	patience := latest(cmp.Or(t.reachedAt, p.now), t.stoppingSince).Add(p.Options.DeleteTimeout)
	switch {
	case !t.forcedAt.IsZero():
		verdict.spent = p.passed(t.forcedAt.Add(min(finalizerWait, p.Options.DeleteTimeout)))
	case !p.passed(graceOver) && !p.passed(patience):
	case !p.mayUse(sluicev1.Fallback_FALLBACK_FORCE_DELETE, t):
		verdict.spent = true
	case t.failures >= maxFailures:
		verdict = setbackVerdict(t)
		verdict.spent = true
	case p.leave < sluicev1.Fallback_FALLBACK_FORCE_DELETE:
		p.Leave = sluicev1.Fallback_FALLBACK_FORCE_DELETE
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
	for _, v := range p.verdicts {
		if v.spent && v.Reason == sluicev1.Reason_REASON_KUBERNETES_ERROR {
			p.Phase = Failed // No more deletes on the word of an API server that is failing.
			return
		}
		if v.Outcome != left && p.waveOf(v.pod) == p.wave && !v.spent {
			hopeless = false
		}
	}
	switch {
	case hopeless:
		p.Phase = Failed
	case p.Leave != sluicev1.Fallback_FALLBACK_UNSPECIFIED:
		p.Phase = NeedsLeave
	}
}
