// Package plan decides what a drain does next. It makes no request and reads no clock.
//
// A Drain holds what is known: the pods on the node, and what was sent for each and answered. Next is a
// pure function from that, the PDBs and the time to a Plan. Package drain carries plans out against a
// cluster, Simulate carries them out against a simulation, and package report puts them into words, so a
// drain, its dry run and its live status follow the same rules.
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
	// Settle is how long after a cordon a binding that was already under way may still land.
	Settle = 500 * time.Millisecond
	// maxAllowance caps Drain.allowance.
	maxAllowance = 30 * time.Second
	// answerWait is how long after its timeout a drain waits for the answers that say why it has failed.
	answerWait = 5 * time.Second
	// schedulerLag is the longest that a scheduler is taken to go on using a node after its cordon.
	schedulerLag = 5 * time.Second
)

// Drain is the state of one attempt at draining one node.
type Drain struct {
	// Options may be replaced between plans, as when the policy changes.
	Options Options
	// Unreachable is set while the node's kubelet is silent, so that none confirms that a pod has stopped.
	Unreachable bool

	// Workloads may be replaced between plans.
	Workloads Workloads

	// Gone lists the pods that have left the node in this attempt, and Volumes those yet to be detached.
	Gone    []*TrackedPod
	Volumes []string
	// Earlier has the pods that earlier attempts saw go, and their warnings. Unseen are the last reports on
	// those that have gone since.
	Earlier *sluicev1.Status
	Unseen  []*sluicev1.PodReport

	start, timeout time.Time         // When the node was cordoned, and when eviction times out.
	began          time.Time         // When this attempt began.
	owed           time.Duration     // The least time that this attempt gets to evict in, once it has seen the pods.
	extended       bool              // The timeout has been moved for a late pod.
	confirmed      sluicev1.Fallback // The strongest fallback step that has been confirmed.

	observed bool
	pods     []*TrackedPod // On the node, by namespace and name.
	byUID    map[types.UID]*TrackedPod
	inFlight int

	removedFrom map[string]bool         // Origins of pods that were told to go.
	drawnOn     map[string]time.Time    // When an eviction last used a disruption of each PDB.
	examined    map[types.UID]Answer    // What Examine found of each controller.
	ordinary    map[types.UID]ownerMemo // ReplicaSets whose pods need, or can have, no replacement first.

	blockedSince time.Time // Since when the open wave has had only blocked pods that critical ones wait for.
	gaveWay      bool      // Critical pods no longer wait for the others.

	clearSince   time.Time // When the last pod went.
	volumesKnown bool
}

// TrackedPod is a pod with its history.
type TrackedPod struct {
	*model.Pod
	inFlight bool
	returned bool   // Its controller put it here in place of one that was removed.
	located  bool   // For the agent's pod: other nodes have been considered.
	Stranded string // For the agent's pod: why none of them can run it.

	openedAt  time.Time // When its wave opened.
	reachedAt time.Time // When the fallback got to its wave.
	Last      Answer
	lastAt    time.Time
	lastSeen  string  // The circumstances in which the last request was sent.
	setbacks  int     // Answers in a row that were not a grant.
	failures  int     // Those of them that were errors in the fallback.
	Refusal   *Answer // The answer to an eviction that lets the fallback, or the deadline, delete it.
	RefusedBy []string
	replacing
	// Shortfall is set if the deadline leaves the pod less than its grace period.
	Shortfall *Shortfall

	RemovedAs           sluicev1.Outcome // How it was last told to go.
	DeletedAtLastMoment bool
	StoppingSince       time.Time
	forcedAt            time.Time

	Verdict Verdict
	Since   time.Time // When the verdict's reason last changed.
}

// ownerMemo is why a ReplicaSet's pods are drained the ordinary way.
type ownerMemo struct {
	obstacle string
	pdbState model.PDBState // The worst that was considered.
}

// New starts, or resumes, a drain whose clock began at start. Last is the status of the previous attempt.
func New(options Options, start, now time.Time, last *sluicev1.Status) *Drain {
	d := &Drain{
		Options:     options,
		start:       start,
		began:       now,
		timeout:     start.Add(options.EvictionTimeout),
		byUID:       map[types.UID]*TrackedPod{},
		Earlier:     last,
		removedFrom: map[string]bool{},
		drawnOn:     map[string]time.Time{},
		examined:    map[types.UID]Answer{},
		ordinary:    map[types.UID]ownerMemo{},
	}
	// Time in which nobody was evicting says nothing about whether eviction works. Unless the last attempt
	// has said when it stopped, that may have been a long time.
	d.owed = d.allowance()
	if stopped := last.GetStopTime(); stopped != nil && !now.After(d.timeout) {
		d.owed = min(d.owed, d.timeout.Sub(stopped.AsTime()))
	}
	d.timeout = latest(d.timeout, now.Add(d.owed))
	return d
}

// allowance is the time to evict in that a drain gets when its timeout ran down while it was not evicting.
func (d *Drain) allowance() time.Duration { return min(maxAllowance, d.Options.EvictionTimeout) }

// TimesOutAt is when eviction times out.
func (d *Drain) TimesOutAt() time.Time {
	at, fallback := d.timeout, d.Options.Fallback >= sluicev1.Fallback_FALLBACK_DELETE
	if d.HasDeadline() && (!fallback || at.After(d.outOfTimeAt())) {
		at = d.outOfTimeAt()
	}
	if fallback {
		return latest(at, d.mayDeleteAt())
	}
	return at
}

// mayDeleteAt is when the policy's minimum time for eviction is over. A backend decides when attempts run, so
// only the time that this one has spent evicting counts.
func (d *Drain) mayDeleteAt() time.Time { return d.began.Add(d.Options.MinEviction) }

// InFlight counts the steps that have been sent and not answered.
func (d *Drain) InFlight() int { return d.inFlight }

// Observe takes in the pods that are on the node now, and reports whether any came after the first look.
func (d *Drain) Observe(pods []*model.Pod, now time.Time) (arrivals bool) {
	present := make(map[*TrackedPod]bool, len(pods))
	var added []*TrackedPod
	for _, pod := range pods {
		t, known := d.byUID[pod.UID]
		if !known {
			t = &TrackedPod{Pod: pod}
			d.byUID[pod.UID] = t
			added = append(added, t)
		}
		d.update(t, pod, now)
		present[t] = true
	}
	d.pods = slices.DeleteFunc(d.pods, func(t *TrackedPod) bool {
		if !present[t] {
			d.Gone = append(d.Gone, t)
			t.noteEarlyEnd(now)
			d.removedFrom[t.Origin()] = d.removedFrom[t.Origin()] || t.inFlight
		}
		return !present[t]
	})
	if len(added) > 0 {
		d.pods = append(d.pods, added...)
		slices.SortFunc(d.pods, func(a, b *TrackedPod) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
	}
	if !d.observed {
		d.observed, d.timeout = true, latest(d.timeout, now.Add(d.owed))
		d.resume(now)
		return false
	}
	for _, t := range added {
		// A pod that respects the cordon and lands just after it came by a race, and will not again.
		t.returned = d.removedFrom[t.Origin()] && (t.IgnoresCordon || now.Sub(d.start) > schedulerLag)
	}
	// A pod that lands while the drain only waits for volumes or load balancers gets time to be evicted, once.
	if len(added) > 0 && !d.clearSince.IsZero() && !d.extended {
		d.timeout, d.extended = latest(d.timeout, now.Add(d.allowance())), true
	}
	return len(added) > 0
}

func (d *Drain) update(t *TrackedPod, pod *model.Pod, now time.Time) {
	// A kubelet marks every pod finished on its way out. Only one that had finished before is let be.
	if pod.Terminating() && !t.Finished {
		t.noteEarlyEnd(now)
		d.stopping(t, pod.Removal, now)
		d.noteGrace(t, pod, pod.Grace, pod.DueBy.Add(-pod.Grace))
	}
	t.Pod = pod
	if pod.Detached != nil {
		t.detaching = false
	} else {
		t.released = false
	}
}

// stopping notes that a pod has been told to go, and how, if that is known.
func (d *Drain) stopping(t *TrackedPod, how sluicev1.Outcome, now time.Time) {
	if t.StoppingSince.IsZero() {
		t.StoppingSince = now
		t.startAfresh()
	}
	t.RemovedAs = cmp.Or(t.RemovedAs, how)
	d.removedFrom[t.Origin()] = true
}

// Adopt records what a plan found, so that the next can tell for how long it has been so.
func (d *Drain) Adopt(p Plan, now time.Time) {
	for _, v := range p.Verdicts {
		t := v.Pod
		if t.Since.IsZero() || v.Reason != t.Verdict.Reason {
			t.Since = now
		}
		t.Verdict = v
		if v.Outcome == left || !v.open {
			continue
		}
		t.openedAt = cmp.Or(t.openedAt, now)
		if d.InFallback() {
			t.reachedAt = cmp.Or(t.reachedAt, now)
		}
	}
	d.gaveWay = d.gaveWay || p.givesWay
	if p.holdsCriticalPods {
		d.blockedSince = cmp.Or(d.blockedSince, now)
	} else {
		d.blockedSince = time.Time{}
	}
	if p.remaining > 0 {
		d.clearSince = time.Time{}
	} else {
		d.clearSince = cmp.Or(d.clearSince, now)
	}
}

// Allow records that the backend has confirmed the fallback step that a plan asked about.
func (d *Drain) Allow(step sluicev1.Fallback) {
	if !d.InFallback() {
		for _, t := range d.pods {
			t.startAfresh() // Whatever was answered before the timeout, each eviction is tried again at once.
		}
	}
	d.confirmed = step
}

// InFallback reports whether the fallback has begun.
func (d *Drain) InFallback() bool { return d.confirmed >= sluicev1.Fallback_FALLBACK_DELETE }

// ObserveVolumes takes in the volumes that have yet to be detached from the node.
func (d *Drain) ObserveVolumes(names []string) {
	d.Volumes, d.volumesKnown = slices.Sorted(slices.Values(names)), true
}

// VolumeTimeout is how long volumes may outlast the pods.
func (d *Drain) VolumeTimeout() time.Duration {
	if d.Unreachable {
		return max(d.Options.VolumeTimeout, d.Options.UnreachableVolumeTimeout)
	}
	return d.Options.VolumeTimeout
}

// ReplacementObstacle says why the pod needed its replacement first and could not have it, or "".
func (d *Drain) ReplacementObstacle(t *TrackedPod) string { return d.ordinary[t.Owner.UID].obstacle }
