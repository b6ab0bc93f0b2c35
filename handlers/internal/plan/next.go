package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	waiting      = sluicev1.Outcome_OUTCOME_WAITING
	blocked      = sluicev1.Outcome_OUTCOME_BLOCKED
	terminating  = sluicev1.Outcome_OUTCOME_TERMINATING
	evicted      = sluicev1.Outcome_OUTCOME_EVICTED
	lost         = sluicev1.Outcome_OUTCOME_LOST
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
	// NeedsLeave: get the backend's fresh confirmation, then call Allow with the plan's Leave.
	NeedsLeave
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
	Leave sluicev1.Fallback
	// Wake is when time alone would change the plan.
	Wake time.Time

	verdicts  []Verdict
	wave      int
	remaining int
	// holdsCriticalPods is set while only blocked pods keep the critical ones waiting, and givesWay once
	// that has lasted too long.
	holdsCriticalPods, givesWay bool
	// afterPods is what holds the drain once no pod does.
	afterPods sluicev1.Reason
}

// Verdict is where one pod stands.
type Verdict struct {
	Outcome sluicev1.Outcome
	Reason  sluicev1.Reason

	pod     *tracked
	budgets []*Budget
	// spent is set when the fallback can do no more about the pod.
	spent bool
}

// pass is the scratch space of one call of Next.
type pass struct {
	*Drain
	Plan
	now       time.Time
	lookUp    Budgets
	budgets   map[string][]Budget
	replacing map[types.UID]*tracked // For each ReplicaSet, the pod whose replacement is under way.
}

// Next plans the drain's next moves. It changes nothing.
func (d *Drain) Next(budgets Budgets, now time.Time) Plan {
	p := d.judgePods(budgets, now)
	if p.outlastsBlockedWave() {
		merged := *d
		merged.gaveWay = true
		p = merged.judgePods(budgets, now)
		p.givesWay = true
	}
	p.conclude()
	return p.Plan
}

func (d *Drain) judgePods(budgets Budgets, now time.Time) *pass {
	p := &pass{Drain: d, now: now, lookUp: budgets, budgets: map[string][]Budget{}, replacing: map[types.UID]*tracked{}}
	p.verdicts = make([]Verdict, len(d.pods))
	p.wave = agentOrder
	for i, t := range d.pods {
		if reason := p.stays(t); reason != noReason {
			p.verdicts[i] = Verdict{Outcome: left, Reason: reason, pod: t}
			continue
		}
		p.remaining++
		p.wave = min(p.wave, d.waveOf(t))
		if t.stoppingSince.IsZero() && (t.Detached != nil || t.detaching || t.inFlight && t.lastSeen == replaceCircumstances) {
			p.replacing[t.Owner.UID] = t
		}
	}
	for i, t := range d.pods {
		if p.verdicts[i].pod == nil {
			p.verdicts[i] = p.judge(t)
			p.verdicts[i].pod = t
		}
	}
	return p
}

// stays says why the drain leaves a pod on the node, if it does.
func (p *pass) stays(t *tracked) sluicev1.Reason {
	finishedOnItsWayOut := t.Harmless() == sluicev1.Reason_REASON_FINISHED && !t.stoppingSince.IsZero()
	switch {
	case !t.Workload() && !finishedOnItsWayOut:
		return t.Harmless()
	case p.Options.exempts(t.Pod) != noReason:
		return p.Options.exempts(t.Pod)
	case t.returned:
		return sluicev1.Reason_REASON_RETURNED
	case t.stranded != "":
		return sluicev1.Reason_REASON_AGENT_POD
	case t.Terminating() && p.Options.SkipOverdue > 0 && p.passed(t.DueBy.Add(p.Options.SkipOverdue)):
		return sluicev1.Reason_REASON_TERMINATING
	default:
		return noReason
	}
}

// judge decides about a pod that has to go.
func (p *pass) judge(t *tracked) Verdict {
	switch {
	case !t.stoppingSince.IsZero():
		return p.judgeStopping(t)
	case p.Options.protects(t.Pod) != noReason:
		return Verdict{Outcome: blocked, Reason: p.Options.protects(t.Pod), spent: true}
	case p.waveOf(t) > p.wave:
		return Verdict{Outcome: waiting, Reason: sluicev1.Reason_REASON_EARLIER_WAVE}
	case p.isAgent(t) && !t.located:
		return p.pursue(t, Step{Op: Locate})
	case p.foundDisconnected(t):
		return p.judgeFoundDisconnected(t)
	case p.inFallback():
		return p.judgeFallback(t)
	case t.OptOut.waits(p.now):
		p.passed(t.OptOut.Until)
		return Verdict{Outcome: waiting, Reason: sluicev1.Reason_REASON_OPTED_OUT}
	}
	budgets := p.covering(t)
	if verdict, held := p.judgeReplacement(t, budgets); held {
		return verdict
	}
	return p.judgeEviction(t, Evict, budgets)
}

// covering returns this pass's copies of the pod's budgets, so that room taken by one pod is gone for the next.
func (p *pass) covering(t *tracked) []*Budget {
	budgets, known := p.budgets[t.Namespace]
	if !known {
		budgets = slices.Clone(p.lookUp(t.Namespace))
		p.budgets[t.Namespace] = budgets
	}
	return covering(budgets, t.Pod)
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
func (p *pass) offer(t *tracked, step Step) {
	if t.inFlight {
		return
	}
	step.Pod = t.Pod
	p.Steps = append(p.Steps, step)
	if step.Budget != nil {
		step.Budget.Taken++
	}
}

// pursue offers a step that only a setback can delay.
func (p *pass) pursue(t *tracked, step Step) Verdict {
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
	case p.inFallback():
		p.concludeFallback()
	case !p.passed(p.Deadline()):
	case p.Options.Fallback >= sluicev1.Fallback_FALLBACK_DELETE:
		p.Phase, p.Leave = NeedsLeave, sluicev1.Fallback_FALLBACK_DELETE
	default:
		p.Phase = Failed
	}
	if p.Phase != Working {
		p.Steps = nil
	}
	// Evictions that should be granted go before those that probably will not.
	slices.SortStableFunc(p.Steps, func(a, b Step) int {
		switch {
		case a.LongShot == b.LongShot:
			return 0
		case b.LongShot:
			return -1
		default:
			return 1
		}
	})
}

func (p *pass) concludeClear() {
	clearSince := p.clearSince
	if clearSince.IsZero() {
		clearSince = p.now
	}
	waitsForVolumes := p.Options.VolumeTimeout > 0
	switch {
	case p.inFlight > 0:
		// The answer says how the pod went.
	case waitsForVolumes && !p.volumesKnown:
		p.Phase = NeedsVolumes
	case waitsForVolumes && len(p.volumes) > 0:
		p.afterPods = sluicev1.Reason_REASON_VOLUME_ATTACHED
		if p.passed(clearSince.Add(p.volumeTimeout())) {
			p.Phase = Failed
		}
	case !p.passed(p.start.Add(p.Options.Hold)):
		p.afterPods = sluicev1.Reason_REASON_LOAD_BALANCER_HOLD
	case p.passed(p.start.Add(Settle)):
		p.Phase = Drained
	}
}

// Staying returns the pods that a plan leaves running on the node.
func (p Plan) Staying() []*Pod {
	var pods []*Pod
	for _, v := range p.verdicts {
		if v.Outcome == left && !v.pod.Finished {
			pods = append(pods, v.pod.Pod)
		}
	}
	return pods
}
