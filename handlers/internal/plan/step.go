package plan

import (
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Op is a thing to do about one pod.
type Op int

// The operations.
const (
	// Evict asks for the pod to go, if its PDB agrees.
	Evict Op = iota + 1
	// Delete removes the pod past its PDB, with a grace period.
	Delete
	// Force removes the pod's object at once.
	Force
	// Replace detaches the pod from its ReplicaSet, if that is needed and safe.
	Replace
	// Locate asks whether another node can run the pod. It is sent only for the agent's own.
	Locate
	// Disconnect takes a detached pod out of its Services, if its eviction would be granted.
	Disconnect
	// Reconnect undoes that.
	Reconnect
	// Release gives a detached pod back to a ReplicaSet that wants no replicas, and so removes it.
	Release
	// Examine reads the pod's controller, for a warning or for advice, and changes nothing.
	Examine
)

// Step is one operation on one pod.
type Step struct {
	Op  Op
	Pod *model.Pod
	// Grace is in seconds. Nil means the pod's own.
	Grace *int64
	// PDB is the one whose disruption an eviction is expected to use.
	PDB *model.PDB
	// Covering are the PDBs that cover the pod.
	Covering []*model.PDB
	// For Replace and Examine: why the pod's PDB would refuse, how many healthy pods it requires, and the name of
	// a PDB that selects on the label to be removed.
	PDBState  model.PDBState
	Required  int
	PDBOnHash string

	// Siblings is for Examine: how many of the controller's pods have to go, this one included.
	Siblings int

	// ExpectDenied marks an eviction that the PDBs, as they are seen, would refuse.
	ExpectDenied bool
	// Urgent marks a step for a pod whose last moment has come.
	Urgent bool
	// Until, if set, is when to stop waiting for the answer, because the pod's next step must not be late.
	Until time.Time

	// circumstances is what an eviction was decided on, or names a Replace or an Examine.
	circumstances string
}

// rank puts urgent steps first, and evictions that will probably be refused last.
func (s Step) rank() int {
	switch {
	case s.Urgent:
		return 0
	case s.ExpectDenied:
		return 2
	default:
		return 1
	}
}

// Answer is how a step ended.
type Answer struct {
	Kind       model.AnswerKind
	By         string // The webhook's name.
	Message    string
	RetryAfter time.Duration

	// Detached says that a granted Replace has started a replacement.
	Detached bool
	// Disconnected says that a granted Disconnect has taken the pod out of a Service.
	Disconnected bool
	// Obstacle is why a needed replacement cannot come first, why a pod cannot leave its Services, why
	// no node can run the agent, or why an eviction would fail a Job.
	Obstacle string
}

// Sent records that a step is under way.
func (d *Drain) Sent(step Step, now time.Time) {
	t := d.byUID[step.Pod.UID]
	t.inFlight, t.lastSeen = true, step.circumstances
	d.inFlight++
	if step.PDB != nil {
		d.drawnOn[step.PDB.Key()] = now
	}
}

// Answered records how a step ended.
func (d *Drain) Answered(step Step, answer Answer, now time.Time) {
	t := d.byUID[step.Pod.UID]
	t.inFlight = false
	d.inFlight--
	if d.HasDeadline() && step.Op == Replace && answer.Kind == model.Forbidden {
		answer = Answer{Kind: model.Granted, Obstacle: answer.Message} // There is no time to wait for the right.
	}
	if answer.Kind != model.Granted {
		d.setBack(t, step, answer, now)
		return
	}
	t.startAfresh()
	switch step.Op {
	case Evict:
		d.removed(t, step, evicted, now)
	case Delete:
		d.removed(t, step, deleted, now)
		t.DeletedAtLastMoment = step.Urgent
	case Force:
		t.RemovedAs, t.forcedAt = forceDeleted, now
	case Replace:
		t.detaching = answer.Detached
		if !answer.Detached {
			d.ordinary[t.Owner.UID] = ownerMemo{obstacle: answer.Obstacle, pdbState: step.PDBState}
		}
	case Locate:
		t.located, t.Stranded = true, answer.Obstacle
	case Disconnect:
		t.staysConnected, t.ConnectionObstacle = !answer.Disconnected, answer.Obstacle
		if answer.Disconnected {
			t.DisconnectedAt = now
		}
	case Reconnect:
		t.DisconnectedAt, t.reconnectedFrom = time.Time{}, step.Pod
	case Release:
		t.released = true
	case Examine:
		d.examined[t.Owner.UID] = answer
	}
}

func (d *Drain) removed(t *TrackedPod, step Step, how sluicev1.Outcome, now time.Time) {
	t.RemovedAs, t.Unreplaced = how, d.HasDeadline() && t.stillNeeded(now)
	d.stopping(t, how, now)
	d.noteGrace(t, step.Pod, step.gracePeriod(), now)
}

// gracePeriod is how long the step gives its pod to stop.
func (s Step) gracePeriod() time.Duration {
	if s.Grace == nil {
		return s.Pod.Grace
	}
	return time.Duration(*s.Grace) * time.Second
}

// startAfresh keeps the setbacks of one step from counting against the next.
func (t *TrackedPod) startAfresh() { t.Last, t.setbacks, t.failures = Answer{}, 0, 0 }

func (d *Drain) setBack(t *TrackedPod, step Step, answer Answer, now time.Time) {
	t.Last, t.lastAt = answer, now
	t.setbacks++
	refused := answer.Kind == model.PDBRefused || answer.Kind == model.WebhookRefused
	switch {
	case step.Op == Evict && refused && t.Refusal != nil: // It may not be deleted, and is asked again after a pause.
	case step.Op == Evict && (step.Urgent || d.InFallback() && refused):
		t.Refusal, t.RefusedBy = &answer, t.Verdict.PDBNames()
		t.startAfresh()
	case d.InFallback() && answer.Kind != model.NamespaceTerminating && answer.Kind != model.Forbidden:
		t.failures++
	}
}
