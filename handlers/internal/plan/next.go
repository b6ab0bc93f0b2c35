package plan

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	waiting      = sluicev1.Outcome_OUTCOME_WAITING
	blocked      = sluicev1.Outcome_OUTCOME_BLOCKED
	terminating  = sluicev1.Outcome_OUTCOME_TERMINATING
	evicted      = sluicev1.Outcome_OUTCOME_EVICTED
	deleted      = sluicev1.Outcome_OUTCOME_DELETED
	forceDeleted = sluicev1.Outcome_OUTCOME_FORCE_DELETED
	left         = sluicev1.Outcome_OUTCOME_LEFT
	vanished     = sluicev1.Outcome_OUTCOME_VANISHED

	noReason = sluicev1.Reason_REASON_UNSPECIFIED
)

// Phase is what a plan asks of whoever carries it out.
type Phase int

// The phases.
const (
	// Working: send the steps, and plan again on any change or at Wake.
	Working Phase = iota
	// NeedsConfirmation: get the backend's fresh confirmation, then call Allow with the plan's ToConfirm.
	NeedsConfirmation
	// NeedsVolumes: call ObserveVolumes.
	NeedsVolumes
	// Drained: nothing is left to wait for, if the pods were observed by a live list.
	Drained
	// Failed: nothing more can be done.
	Failed
)

// Plan is what to do now, and where each pod stands.
type Plan struct {
	Phase Phase
	// Steps are in order of urgency. Any that is not sent comes up again in the next plan.
	Steps []Step
	// ToConfirm is the step of the fallback that needs the backend's confirmation.
	ToConfirm sluicev1.Fallback
	// Wake is when time alone would change the plan.
	Wake time.Time
	// Due, if set, is when to stop waiting for the backend and plan again, because a pod's last moment has come.
	Due time.Time

	Verdicts  []Verdict
	wave      int
	remaining int
	// turns are the moments at which a deadline changes what is done about a pod.
	turns []time.Time
	// holdsCriticalPods is set while only blocked pods keep the critical ones waiting, and givesWay once
	// that has lasted too long.
	holdsCriticalPods, givesWay bool
	// AfterPods is what holds the drain once no pod does.
	AfterPods sluicev1.Reason
	// unschedulable counts the replacements that block the drain then.
	unschedulable int
}

// Verdict is where one pod stands.
type Verdict struct {
	Outcome sluicev1.Outcome
	Reason  sluicev1.Reason

	Pod  *TrackedPod
	PDBs []*model.PDB
	// Stall is set if the pod waits for a replacement that cannot start.
	Stall *Stall
	// open is set once the pod's wave is.
	open bool
	// spent is set when the fallback can do no more about the pod.
	spent bool
}

// PDBNames names the PDBs that cover the pod.
func (v Verdict) PDBNames() []string {
	var names []string
	for _, pdb := range v.PDBs {
		names = append(names, pdb.Name)
	}
	return names
}

// PDBs returns the PDBs of a namespace.
type PDBs func(namespace string) []model.PDB

// pass is the scratch space of one call of Next.
type pass struct {
	*Drain
	Plan
	now       time.Time
	lookUp    PDBs
	pdbs      map[string][]model.PDB
	replacing map[types.UID]*TrackedPod // For each ReplicaSet, the pod whose replacement is under way.
	examining map[types.UID]bool        // The controllers for which this pass has offered an Examine.
	waves     []int                     // With a deadline: all the waves that the drain has had, in order, but the agent's.
	running   int                       // The pods, other than the agent's, that have yet to be told to stop.
}

// Next plans the drain's next moves. It changes nothing.
func (d *Drain) Next(pdbs PDBs, now time.Time) Plan {
	p := d.judgePods(pdbs, now)
	if p.outlastsBlockedWave() {
		merged := *d
		merged.gaveWay = true
		p = merged.judgePods(pdbs, now)
		p.givesWay = true
	}
	p.conclude()
	return p.Plan
}

func (d *Drain) judgePods(pdbs PDBs, now time.Time) *pass {
	p := &pass{Drain: d, now: now, lookUp: pdbs, pdbs: map[string][]model.PDB{}, replacing: map[types.UID]*TrackedPod{}, examining: map[types.UID]bool{}}
	p.Verdicts = make([]Verdict, len(d.pods))
	p.wave = agentOrder
	for i, t := range d.pods {
		if reason := p.stays(t); reason != noReason {
			p.Verdicts[i] = Verdict{Outcome: left, Reason: reason, Pod: t}
			continue
		}
		p.remaining++
		p.wave = min(p.wave, d.waveOf(t))
		if t.StoppingSince.IsZero() && !d.isAgent(t) {
			p.running++
		}
		if t.StoppingSince.IsZero() && (t.WasDetached() || t.inFlight && t.lastSeen == replaceCircumstances) {
			p.replacing[t.Owner.UID] = t
		}
	}
	p.listWaves()
	for i, t := range d.pods {
		if p.Verdicts[i].Pod == nil {
			p.Verdicts[i] = p.judgeStall(t, p.judge(t))
			p.Verdicts[i].Pod, p.Verdicts[i].open = t, p.waveIsOpen(t)
			if d.Options.MeetsDeadline {
				p.turns = append(p.turns, p.opensAt(t), p.lastMoment(t), d.mayDeleteAt())
			}
		}
	}
	return p
}

// classify is Options.Classify, except that a pod which has finished on its way out is still waited for.
func (p *pass) classify(t *TrackedPod) (model.Disposition, sluicev1.Reason) {
	if !t.Finished || t.StoppingSince.IsZero() {
		return p.Options.Classify(t.Pod)
	}
	stopping := *t.Pod
	stopping.Finished = false
	return p.Options.Classify(&stopping)
}

// stays says why the drain leaves a pod on the node, if it does.
func (p *pass) stays(t *TrackedPod) sluicev1.Reason {
	switch disposition, reason := p.classify(t); {
	case disposition == model.Ignore || disposition == model.Skip:
		return reason
	case t.returned:
		return sluicev1.Reason_REASON_RETURNED
	case t.Stranded != "":
		return sluicev1.Reason_REASON_AGENT_POD
	case t.Terminating() && p.Options.SkipOverdue > 0 && p.passed(t.DueBy.Add(p.Options.SkipOverdue)):
		return sluicev1.Reason_REASON_TERMINATING
	default:
		return noReason
	}
}

// judge decides about a pod that has to go.
func (p *pass) judge(t *TrackedPod) Verdict {
	switch disposition, reason := p.classify(t); {
	case !t.StoppingSince.IsZero():
		return p.judgeStopping(t)
	case disposition == model.Protect:
		return Verdict{Outcome: blocked, Reason: reason, spent: true}
	case p.atLastMoment(t):
		return p.judgeLastMoment(t)
	case !p.waveIsOpen(t):
		p.replaceAhead(t)
		return Verdict{Outcome: waiting, Reason: sluicev1.Reason_REASON_EARLIER_WAVE}
	case p.isAgent(t) && !t.located:
		return p.pursue(t, Step{Op: Locate})
	case p.foundDisconnected(t):
		return p.judgeFoundDisconnected(t)
	case !p.InFallback() && t.OptOut.Waits(p.now):
		p.passed(t.OptOut.Until)
		return Verdict{Outcome: waiting, Reason: sluicev1.Reason_REASON_OPTED_OUT}
	}
	pdbs := p.covering(t)
	if verdict, held := p.judgeExamination(t, pdbs); held {
		return verdict
	}
	if p.InFallback() {
		return p.judgeFallback(t)
	}
	if verdict, held := p.judgeReplacement(t, pdbs); held {
		return verdict
	}
	return p.judgeEviction(t, Evict, pdbs)
}

// covering returns this pass's copies of the pod's PDBs, so that a disruption used by one pod is gone for the next.
func (p *pass) covering(t *TrackedPod) []*model.PDB {
	pdbs, known := p.pdbs[t.Namespace]
	if !known {
		pdbs = slices.Clone(p.lookUp(t.Namespace))
		p.pdbs[t.Namespace] = pdbs
	}
	return model.Covering(pdbs, t.Pod)
}

// passed reports whether a moment has come, and if it has not, makes sure of a new plan when it does.
func (p *pass) passed(moment time.Time) bool {
	if !p.now.Before(moment) {
		return true
	}
	if p.Wake.IsZero() || moment.Before(p.Wake) {
		p.Wake = moment
	}
	return false
}

// offer adds a step, unless one for the same pod is under way.
func (p *pass) offer(t *TrackedPod, step Step) {
	if t.inFlight {
		return
	}
	step.Pod = t.Pod
	if p.Options.MeetsDeadline && step.Until.IsZero() && t.StoppingSince.IsZero() && !p.atLastMoment(t) {
		step.Until = p.lastMoment(t)
	}
	p.Steps = append(p.Steps, step)
	if step.PDB != nil {
		step.PDB.Taken++
	}
}

// pursue offers a step that only a setback can delay.
func (p *pass) pursue(t *TrackedPod, step Step) Verdict {
	if p.passed(p.retryAt(t)) {
		p.offer(t, step)
	}
	return setbackVerdict(t)
}

// conclude decides about the drain as a whole.
func (p *pass) conclude() {
	switch {
	case p.remaining == 0:
		p.concludeClear()
	case p.InFallback():
		p.concludeFallback()
	case !p.passed(p.TimesOutAt()):
	case p.Options.Fallback >= sluicev1.Fallback_FALLBACK_DELETE:
		p.Phase, p.ToConfirm = NeedsConfirmation, sluicev1.Fallback_FALLBACK_DELETE
	case p.inFlight > 0 && !p.HasDeadline() && !p.passed(p.TimesOutAt().Add(answerWait)):
		p.Steps = nil
	default:
		p.Phase = Failed
	}
	// Giving up early would leave the other pods to go down with the machine.
	if p.Phase == Failed && p.remaining > 0 && p.HasDeadline() && !p.passed(p.outOfTimeAt()) {
		p.Phase = Working
	}
	p.putUrgentFirst()
	if p.Phase != Working {
		p.Steps = nil
	}
	slices.SortStableFunc(p.Steps, func(a, b Step) int { return cmp.Compare(a.rank(), b.rank()) })
}

func (p *pass) concludeClear() {
	clearSince := cmp.Or(p.clearSince, p.now)
	waitsForVolumes := p.Options.VolumeTimeout > 0
	switch {
	case p.inFlight > 0:
		// The answer says how the pod went.
	case waitsForVolumes && !p.volumesKnown:
		p.Phase = NeedsVolumes
	case waitsForVolumes && len(p.Volumes) > 0:
		p.AfterPods = sluicev1.Reason_REASON_VOLUME_ATTACHED
		if p.passed(clearSince.Add(p.VolumeTimeout())) {
			p.Phase = Failed
		}
	case !p.passed(p.start.Add(p.Options.LoadBalancerHold)):
		p.AfterPods = sluicev1.Reason_REASON_LOAD_BALANCER_HOLD
	case p.Options.WorkloadTimeout > 0 && len(p.Workloads.Unready()) > 0:
		p.awaitWorkloads(clearSince)
	case p.passed(p.start.Add(Settle)):
		p.Phase = Drained
	}
}

// Staying returns the pods that a plan leaves running on the node.
func (p Plan) Staying() []*model.Pod {
	var pods []*model.Pod
	for _, v := range p.Verdicts {
		if v.Outcome == left && !v.Pod.Finished {
			pods = append(pods, v.Pod.Pod)
		}
	}
	return pods
}

// Blocked counts the pods that do not go by themselves, by reason.
func (p Plan) Blocked() map[sluicev1.Reason]int {
	counts := map[sluicev1.Reason]int{}
	if p.unschedulable > 0 {
		counts[sluicev1.Reason_REASON_UNSCHEDULABLE] = p.unschedulable
	}
	for _, v := range p.Verdicts {
		if v.Outcome == blocked {
			counts[v.Reason]++
		}
	}
	return counts
}
