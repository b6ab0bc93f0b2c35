package plan

import (
	"cmp"
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// slowRetry backs up the watch on budgets. With its jitter, a blocked pod costs at most three requests
// in a minute.
const slowRetry = 25 * time.Second

// judgeEviction sends an Evict, or a Disconnect, when the budgets, as they are seen, would grant an eviction.
func (p *pass) judgeEviction(t *tracked, op Op, budgets []*Budget) Verdict {
	step := Step{Op: op, Covering: budgets, Grace: p.Options.grace(t.Pod), circumstances: circumstances(t.Pod, budgets)}
	verdict := Verdict{Outcome: waiting}
	switch {
	case len(budgets) > 1:
		step.LongShot = true
		verdict = Verdict{Outcome: blocked, Reason: sluicev1.Reason_REASON_OVERLAPPING_BUDGETS}
	case len(budgets) == 0 || budgets[0].waives(t.Pod):
	case budgets[0].Allowed > budgets[0].Taken:
		step.Budget = budgets[0]
	default:
		step.LongShot = true
		verdict.Reason = sluicev1.Reason_REASON_DISRUPTION_BUDGET
		if b := budgets[0]; b.shut() || b.Fault != "" || !t.Ready && b.Allowed <= 0 {
			verdict.Outcome = blocked
		}
	}
	if p.passed(p.evictAt(t, step, budgets)) {
		p.offer(t, step)
	}
	// An answer that the budgets do not explain says more than they do.
	if t.last.Kind != 0 && (t.last.Kind != BudgetRefused || !step.LongShot && step.circumstances == t.lastSeen) {
		verdict = setbackVerdict(t)
	}
	verdict.budgets = budgets
	return verdict
}

// evictAt is when to send a pod's next eviction.
func (p *pass) evictAt(t *tracked, step Step, budgets []*Budget) time.Time {
	switch {
	case t.last.Kind != 0 && t.last.Kind != BudgetRefused:
		return p.retryAt(t)
	case !step.LongShot && step.circumstances == t.lastSeen:
		return p.retryAt(t) // The view promised room once before, and was wrong.
	case !step.LongShot:
		return p.now
	}
	drawnOn, drawn := p.drawnOn[budgets[0].Key()]
	if t.last.Kind == 0 && (len(budgets) > 1 || budgets[0].Allowed <= 0 && !drawn) {
		return p.now // Some operators open a budget only on seeing an eviction refused.
	}
	return latest(cmp.Or(t.openedAt, p.now), t.lastAt, drawnOn).Add(t.jittered(slowRetry))
}

// retryAt is when a request may be repeated after a setback. With none, that is at once.
func (p *pass) retryAt(t *tracked) time.Time {
	if t.last.Kind == 0 {
		return p.now
	}
	pause := 2 * time.Second
	if t.last.Kind == Unavailable || p.inFallback() {
		pause = 250 * time.Millisecond
	}
	// A short timeout still gets a few tries.
	longest := min(max(p.Options.EvictionTimeout/4, time.Second), slowRetry)
	if p.inFallback() || t.last.Kind == Forbidden {
		longest = time.Second // Past the timeout an outage has to show quickly, and so does a missing right.
	}
	pause = min(pause<<min(2*(t.setbacks-1), 10), longest)
	if t.last.Kind == Unavailable {
		pause = max(pause, min(t.last.RetryAfter, longest))
	}
	return t.lastAt.Add(t.jittered(pause))
}

// jittered adds up to a fifth to a pause. It hashes instead of drawing, to keep plans pure.
func (t *tracked) jittered(pause time.Duration) time.Duration {
	hash := fnv.New32a()
	hash.Write([]byte(t.UID))
	hash.Write([]byte{byte(t.setbacks)})
	return pause + pause*time.Duration(hash.Sum32()%1000)/5000
}

// circumstances sums up all that decides whether budgets grant an eviction.
func circumstances(pod *Pod, budgets []*Budget) string {
	parts := []string{strconv.FormatBool(pod.Ready)}
	for _, b := range budgets {
		parts = append(parts, b.Version)
	}
	return strings.Join(parts, ",")
}

// setbackVerdict explains a pod by the last answer about it.
func setbackVerdict(t *tracked) Verdict {
	verdict := Verdict{Outcome: waiting, Reason: t.last.Reason()}
	if verdict.Reason == sluicev1.Reason_REASON_WEBHOOK {
		verdict.Outcome = blocked
	}
	return verdict
}

func latest(first time.Time, rest ...time.Time) time.Time {
	for _, moment := range rest {
		if moment.After(first) {
			first = moment
		}
	}
	return first
}
