package plan

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// slowRetry backs up the watch on PDBs. A blocked pod costs at most two requests in a minute.
	slowRetry = 30 * time.Second
	// maxRetryPause is for what no watch reports, such as a webhook that has changed its mind.
	maxRetryPause = 25 * time.Second
)

// judgeEviction sends an Evict, or a Disconnect, when the PDBs, as they are seen, would grant an eviction.
func (p *pass) judgeEviction(t *TrackedPod, op Op, pdbs []*model.PDB) Verdict {
	step := Step{Op: op, Covering: pdbs, Grace: p.grace(t), circumstances: circumstances(t.Pod, pdbs)}
	verdict := Verdict{Outcome: waiting}
	switch {
	case len(pdbs) > 1:
		step.ExpectDenied = true
		verdict = Verdict{Outcome: blocked, Reason: sluicev1.Reason_REASON_OVERLAPPING_BUDGETS}
	case len(pdbs) == 0 || pdbs[0].Waives(t.Pod):
	case pdbs[0].Allowed > pdbs[0].Taken:
		step.PDB = pdbs[0]
	default:
		step.ExpectDenied = true
		verdict.Reason = sluicev1.Reason_REASON_DISRUPTION_BUDGET
		if b := pdbs[0]; b.NeverAllows() || b.CountsNoPods() && t.Unmanaged() || b.Fault != "" || !t.Ready && b.Allowed <= 0 {
			verdict.Outcome = blocked
		}
	}
	if p.passed(p.evictAt(t, step, pdbs)) {
		p.offer(t, step)
	}
	// An answer that the PDBs do not explain says more than they do.
	if t.Last.Kind != 0 && (t.Last.Kind != model.PDBRefused || !step.ExpectDenied && step.circumstances == t.lastSeen) {
		verdict = setbackVerdict(t)
	}
	verdict.PDBs = pdbs
	return verdict
}

// evictAt is when to send a pod's next eviction.
func (p *pass) evictAt(t *TrackedPod, step Step, pdbs []*model.PDB) time.Time {
	switch {
	case t.Last.Kind != 0 && t.Last.Kind != model.PDBRefused:
		return p.retryAt(t)
	case !step.ExpectDenied && step.circumstances == t.lastSeen:
		return p.retryAt(t) // The watch promised a disruption once before, and was wrong.
	case !step.ExpectDenied:
		return p.now
	}
	drawnOn, drawn := p.drawnOn[pdbs[0].Key()]
	if t.Last.Kind == 0 && (len(pdbs) > 1 || pdbs[0].Allowed <= 0 && !drawn) {
		return p.now // Some operators open a PDB only on seeing an eviction refused.
	}
	return latest(cmp.Or(t.openedAt, p.now), t.lastAt, drawnOn).Add(t.jittered(slowRetry))
}

// retryAt is when a request may be repeated after a setback. With none, that is at once.
func (p *pass) retryAt(t *TrackedPod) time.Time {
	if t.Last.Kind == 0 {
		return p.now
	}
	pause, hurried := 2*time.Second, p.InFallback() || p.atLastMoment(t)
	if t.Last.Kind == model.Unavailable || hurried {
		pause = 250 * time.Millisecond
	}
	// A short timeout still gets a few tries.
	longest := min(max(p.Options.EvictionTimeout/4, time.Second), maxRetryPause)
	if hurried || t.Last.Kind == model.Forbidden {
		longest = time.Second // Past the timeout an outage has to show quickly, and so does a missing right.
	}
	pause = min(pause<<min(2*(t.setbacks-1), 10), longest)
	if t.Last.Kind == model.Unavailable {
		pause = max(pause, min(t.Last.RetryAfter, longest))
	}
	return t.lastAt.Add(t.jittered(pause))
}

// jittered adds up to a fifth to a pause. It hashes instead of drawing, to keep plans pure.
func (t *TrackedPod) jittered(pause time.Duration) time.Duration {
	hash := fnv.New32a()
	hash.Write([]byte(t.UID))
	hash.Write([]byte{byte(t.setbacks)})
	return pause + pause*time.Duration(hash.Sum32()%1000)/5000
}

// circumstances sums up all that decides whether PDBs grant an eviction.
func circumstances(pod *model.Pod, pdbs []*model.PDB) string {
	parts := []string{strconv.FormatBool(pod.Ready)}
	for _, b := range pdbs {
		parts = append(parts, b.Version)
	}
	return strings.Join(parts, ",")
}

// setbackVerdict explains a pod by the last answer about it.
func setbackVerdict(t *TrackedPod) Verdict {
	verdict := Verdict{Outcome: waiting, Reason: t.Last.Kind.Reason()}
	if verdict.Reason == sluicev1.Reason_REASON_WEBHOOK {
		verdict.Outcome = blocked
	}
	return verdict
}

func latest(moments ...time.Time) time.Time { return slices.MaxFunc(moments, time.Time.Compare) }
