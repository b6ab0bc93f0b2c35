package queue

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// When an agent dies, the leases of all its actions lapse, and any one of them may be the cause.
// So the more lapses an action has in a row, the fewer others it is delivered with.
const (
	// SuspectLapses makes an action a suspect. The stores' indexes have this number in them.
	SuspectLapses = 2
	// SuspectsAtOnce is how many suspects of a cluster may run together.
	SuspectsAtOnce = 8
	// aloneLapses stops all other deliveries to the cluster until the action is cleared or has ended. Its next
	// lapse may still be the fault of an action that was running already, but the one after that cannot be.
	aloneLapses = 3
	maxLapses   = aloneLapses + 2

	// An agent clears an action by keeping it for steadyLeases lease durations, and for twice as long
	// as the last agent did. An action that kills its agents slowly never gets that far.
	steadyLeases = 4
	// alwaysSteady ends that wait. Agents that die further apart are taken to have other reasons.
	alwaysSteady = time.Hour
)

// nextSuspects takes a cluster's suspects in the order of Tx.Suspects. It returns those
// to deliver now, and whether the actions that are not suspects have to wait.
func nextSuspects(suspects []*Record) (deliver []*Record, othersWait bool) {
	running := 0
	for running < len(suspects) && suspects[running].state() == sluicev1.State_STATE_RUNNING {
		running++
	}
	pending := suspects[running:]
	switch {
	case running > 0 && suspects[0].Lapses >= aloneLapses:
		return nil, true
	case len(pending) == 0 || pending[0].Lapses < aloneLapses:
		return pending, false
	case running > 0:
		return nil, true
	default:
		return pending[:1], true
	}
}

// waitsForPolicy reports whether the current lease has only waited, for its turn to start or for nodes, which harms no agent.
func (r *Record) waitsForPolicy() bool {
	return !r.started() && r.Sequence > 0 &&
		(r.Action.GetStatus().GetReason() == sluicev1.Reason_REASON_NO_ROOM || r.Action.GetSpec().GetWaitForNodes() != nil)
}

// countLapse notes that an agent fell silent after it had kept the action for so long.
func (r *Record) countLapse(lasted time.Duration) {
	if r.waitsForPolicy() {
		return
	}
	r.Lapses, r.Lasted = r.Lapses+1, lasted
	if r.Lapses >= SuspectLapses {
		r.Action.Status.Message = fmt.Sprintf(
			"agents stopped answering %d times in a row while they ran it, so it waits to run apart from other actions", r.Lapses)
	}
}

func (r *Record) clearLapses() { r.Lapses, r.Lasted = 0, 0 }

// steadyAfter is how long an agent has to keep the action to clear it.
func (r *Record) steadyAfter(lease time.Duration) time.Duration {
	return max(steadyLeases*lease, min(2*r.Lasted, alwaysSteady))
}

// noteProgress reports whether the action has got further than ever before. One that
// gets further with each agent will finish, whatever kills them.
func (r *Record) noteProgress() bool {
	done, before := workDone(r.Action.GetStatus()), r.WorkDone
	r.WorkDone = max(before, done)
	return done > before
}

// workDone counts the pods that an action has removed, and the nodes of a pool that it has finished.
func workDone(status *sluicev1.Status) int64 {
	done := int64(status.GetCounts().GetEvicted()) + int64(status.GetCounts().GetDeleted()) + int64(status.GetCounts().GetForceDeleted())
	for _, node := range status.GetNodes() {
		if spec.Final(node.GetState()) {
			done++
		}
	}
	return done
}
