package plan

import (
	"slices"
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
)

const (
	// deadlineMargin is the time that a pod's last moment leaves for the requests, and for the kubelet to act.
	deadlineMargin = 5 * time.Second
	// killMargin is the kubelet's part of that. Grace periods are cut to end this long before the deadline.
	killMargin = 2 * time.Second
	// lastEviction is how long the eviction at a pod's last moment may take, before the pod is deleted instead.
	lastEviction = 1500 * time.Millisecond
	// leastWait is how long the backend gets to answer while a pod is at its last moment.
	leastWait = 500 * time.Millisecond
	// minGrace is the shortest grace period that is sent. With zero, the pod would go before its containers had stopped.
	minGrace = time.Second
)

// Shortfall is how much of its grace period a pod has before the machine goes. The zero value means that
// an earlier attempt cut the grace period short, by an amount that is no longer known.
type Shortfall struct{ Has, Of time.Duration }

// HasDeadline reports whether the machine goes at a known time.
func (d *Drain) HasDeadline() bool { return !d.Options.Deadline.IsZero() }

// LastMoment is when a pod has to be told to stop, if it is to have its whole grace period before the deadline.
func (o Options) LastMoment(pod *model.Pod) time.Time {
	return o.Deadline.Add(-o.cappedGrace(pod) - deadlineMargin)
}

// lastMoment is Options.LastMoment, except that the agent's own pod keeps running while others have yet to be stopped.
func (p *pass) lastMoment(t *TrackedPod) time.Time {
	if p.isAgent(t) && p.running > 0 {
		return p.Options.Deadline.Add(-killMargin - minGrace)
	}
	return p.Options.LastMoment(t.Pod)
}

func (p *pass) atLastMoment(t *TrackedPod) bool {
	return p.Options.MeetsDeadline && p.passed(p.lastMoment(t))
}

// outOfTimeAt is the deadline, except that an attempt which begins after it still gets to stop the pods.
func (d *Drain) outOfTimeAt() time.Time {
	return latest(d.Options.Deadline, d.began.Add(deadlineMargin))
}

// outOfTime reports whether there is no point in waiting any longer for a pod that has been told to stop.
func (p *pass) outOfTime(t *TrackedPod) bool {
	return p.HasDeadline() && p.passed(latest(p.outOfTimeAt(), t.StoppingSince.Add(minGrace+killMargin)))
}

// judgeLastMoment waits for nothing. It evicts once more, and deletes the pod unless that is granted.
func (p *pass) judgeLastMoment(t *TrackedPod) Verdict {
	pdbs := p.covering(t)
	if p.Options.evictOnly(t.Pod) || !p.passed(p.mayDeleteAt()) {
		if p.foundDisconnected(t) {
			return p.judgeFoundDisconnected(t)
		}
		verdict := p.judgeEviction(t, Evict, pdbs)
		verdict.spent = p.passed(p.outOfTimeAt())
		return verdict
	}
	var verdict Verdict
	if t.Refusal == nil && !p.Options.SkipEviction {
		verdict.Outcome = waiting
		p.offer(t, Step{Op: Evict, Grace: p.grace(t), Urgent: true, Until: p.now.Add(lastEviction)})
	} else {
		verdict = p.pursue(t, Step{Op: Delete, Grace: p.grace(t), Urgent: true})
	}
	verdict.PDBs, verdict.spent = pdbs, t.failures >= maxFailures || t.Last.Kind != 0 && p.passed(p.outOfTimeAt().Add(deadlineMargin))
	return verdict
}

// putUrgentFirst keeps a wait for the backend's confirmation from costing any pod its last moment.
func (p *pass) putUrgentFirst() {
	for _, v := range p.Verdicts {
		if p.Options.MeetsDeadline && v.Outcome != left && v.Pod.StoppingSince.IsZero() {
			due := latest(p.lastMoment(v.Pod), p.now.Add(leastWait))
			if p.Due.IsZero() || due.Before(p.Due) {
				p.Due = due
			}
		}
	}
	urgent := slices.DeleteFunc(slices.Clone(p.Steps), func(s Step) bool { return !s.Urgent })
	if p.Phase == NeedsConfirmation && len(urgent) > 0 {
		p.Phase, p.Steps = Working, urgent
	}
}

// replaceAhead starts the replacement of a pod that still waits for earlier waves, if there is a deadline.
func (p *pass) replaceAhead(t *TrackedPod) {
	if p.HasDeadline() && t.Detached == nil && !t.OptOut.Waits(p.now) && !p.InFallback() {
		p.judgeReplacement(t, p.covering(t))
	}
}

// grace is the grace period to send, in seconds, or nil for the pod's own. A cap has to go with the
// first request: a kubelet does not shorten a stop that is under way.
func (p *pass) grace(t *TrackedPod) *int64 {
	grace := p.Options.cappedGrace(t.Pod)
	if p.Options.MeetsDeadline && !p.Options.evictOnly(t.Pod) {
		grace = min(grace, max(p.Options.Deadline.Sub(p.now)-killMargin, minGrace))
	}
	if grace == t.Grace {
		return nil
	}
	return new(int64(grace / time.Second))
}

// noteGrace records a shortfall for a pod that was given this long to stop, at that time.
func (d *Drain) noteGrace(t *TrackedPod, pod *model.Pod, given time.Duration, at time.Time) {
	// A kubelet that has stopped a pod deletes it once more, with zero grace.
	if !d.HasDeadline() || given == 0 || t.Shortfall != nil {
		return
	}
	has, of := min(given, max(d.Options.Deadline.Sub(at), 0).Truncate(time.Second)), max(pod.Grace, pod.OwnGrace)
	if has < of {
		t.Shortfall = &Shortfall{Has: has, Of: of}
	}
}
