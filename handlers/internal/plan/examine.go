package plan

import "github.com/sluice/sluice/handlers/internal/model"

// judgeExamination holds back a controller's pods until the controller has been read, where that tells the
// user something: whether a Job outlives their eviction, or whether replace_first would get past their PDB.
func (p *pass) judgeExamination(t *TrackedPod, pdbs []*model.PDB) (verdict Verdict, held bool) {
	mayAdvise := len(pdbs) == 1 && pdbs[0].NeverAllows() && t.OfDeployment() && !p.Options.ReplaceFirst && !p.InFallback()
	if _, done := p.examined[t.Owner.UID]; done || !mayAdvise && !t.OfJob() || t.Last.Kind != 0 {
		return Verdict{}, false
	}
	step := Step{Op: Examine, PDBState: model.NeverAllows, circumstances: examineCircumstances}
	if mayAdvise && pdbs[0].SelectsHash() {
		step.PDBOnHash = pdbs[0].Name
	}
	for _, other := range p.pods {
		if other.Owner.UID != t.Owner.UID || !p.Options.Removes(other.Pod) {
			continue
		}
		if other.inFlight && other.lastSeen == examineCircumstances {
			return Verdict{Outcome: waiting}, true
		}
		step.Siblings++
	}
	if !p.examining[t.Owner.UID] {
		p.examining[t.Owner.UID] = true
		p.offer(t, step)
	}
	return Verdict{Outcome: waiting}, true
}

// examineCircumstances tells an Examine in flight from an eviction.
const examineCircumstances = "examine"

// CanBeReplacedFirst reports whether the pod's Deployment has been found to allow that, and if not, why not.
func (d *Drain) CanBeReplacedFirst(t *TrackedPod) (can bool, obstacle string) {
	answer, done := d.examined[t.Owner.UID]
	return done && t.OfDeployment() && answer.Obstacle == "" && answer.Message == "", answer.Obstacle
}

// JobFailure says why evicting the pod fails its Job for good, or is "". Unknown says why the Job could not be read.
func (d *Drain) JobFailure(t *TrackedPod) (why, unknown string) {
	if !t.OfJob() {
		return "", ""
	}
	answer := d.examined[t.Owner.UID]
	return answer.Obstacle, answer.Message
}
