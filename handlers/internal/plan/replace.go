package plan

import sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

// replaceCircumstances tells a Replace in flight from an eviction.
const replaceCircumstances = "replace"

// judgeReplacement holds back a Deployment's pod until it is known to need no replacement first, or has
// one. A ReplicaSet's pods take turns, so that it never surges by more than one.
func (p *pass) judgeReplacement(t *tracked, budgets []*Budget) (verdict Verdict, held bool) {
	if !p.Options.ReplaceFirst || !t.ofDeployment() {
		return Verdict{}, false
	}
	verdict = Verdict{Outcome: waiting, Reason: sluicev1.Reason_REASON_REPLACEMENT}
	if t.Detached != nil {
		return verdict, t.standInAt.IsZero() || !p.passed(t.standInAt)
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
		return verdict, true
	case studied && (memo.obstacle != "" || memo.squeeze >= step.Squeeze):
		return Verdict{}, false
	}
	p.replacing[t.Owner.UID] = t
	if t.last.Kind == BudgetRefused {
		p.offer(t, step) // The refusal was of an eviction, and is the reason for this step.
	} else if setback := p.pursue(t, step); setback.Reason != noReason {
		verdict = setback
	}
	return verdict, true
}
