package queue_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/timeline"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (r *rig) story(id string) string {
	var lines []string
	for _, e := range r.get(id).GetTimeline() {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s/%s/%s", strings.TrimPrefix(e.GetKind().String(), "EVENT_KIND_"), e.GetBy(), e.GetMessage())))
	}
	return strings.Join(lines, "\n")
}

// waitingOn is the status of a drain with one pod that a PDB holds.
func waitingOn(outcome sluicev1.Outcome, evicted int32) *sluicev1.Status {
	s := starting()
	s.Reason, s.Message, s.Counts = sluicev1.Reason_REASON_DISRUPTION_BUDGET, "a PDB holds it", &sluicev1.PodCounts{Remaining: 1, Evicted: evicted}
	s.Pods = []*sluicev1.PodReport{{Namespace: "shop", Name: "db-0", Reason: s.GetReason(), Outcome: outcome}}
	return s
}

func TestTheTimelineSaysWhoDidWhat(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		poll := r.longPoll()
		id := r.create("n1")
		h := &held{Lease: receive(t, poll)[0], rig: r}
		h.ack(starting(), proceed)
		h.ack(waitingOn(sluicev1.Outcome_OUTCOME_WAITING, 0), proceed)
		h.ack(waitingOn(sluicev1.Outcome_OUTCOME_BLOCKED, 1), proceed)
		r.pass(leaseTime + time.Second)
		h = r.lease(id)
		forcing := starting()
		forcing.Pods = []*sluicev1.PodReport{{Namespace: "shop", Name: "db-0", NextOutcome: sluicev1.Outcome_OUTCOME_DELETED}}
		h.ack(forcing, proceed)
		r.cancel(id)
		h.ack(&sluicev1.Status{State: succeeded, Counts: &sluicev1.PodCounts{Deleted: 1}}, recorded)
		equal(t, "timeline", r.story(id), `CREATED/tester/
DELIVERED/agent waiting/
STARTED/agent waiting/
BLOCKED/agent waiting/a PDB holds it
REQUEUED//its agent stopped answering
DELIVERED/agent agent-0/
FORCED/agent agent-0/began to delete pods, with shop/db-0
CANCEL_REQUESTED/test/
ENDED/agent agent-0/succeeded`)
	})
}

func TestALongTimelineKeepsItsEndsAndThatPodsWereForced(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const rounds = 50
		id := r.create("n1")
		for i := range rounds {
			r.start(id).ack(&sluicev1.Status{State: pending, Counts: &sluicev1.PodCounts{ForceDeleted: int32(i / 10)}}, recorded)
		}
		r.lease(id).ack(status(failed), recorded)
		events, total := r.get(id).GetTimeline(), 0
		for _, e := range events {
			total += 1 + int(e.GetDroppedBefore())
		}
		equal(t, "length", len(events), timeline.MaxEvents)
		equal(t, "events, with those dropped", total, 2*rounds+len([]string{"created", "started", "forced", "delivered", "ended"}))
		equal(t, "forced", timeline.Has(events, sluicev1.EventKind_EVENT_KIND_FORCED), true)
		equal(t, "last", events[len(events)-1].GetMessage(), "failed")
	})
}

func TestWhenADrainIsStuck(t *testing.T) {
	const waiting, blocked = sluicev1.Outcome_OUTCOME_WAITING, sluicev1.Outcome_OUTCOME_BLOCKED
	stopping, volume := starting(), starting()
	stopping.Reason, volume.Reason = sluicev1.Reason_REASON_TERMINATING, sluicev1.Reason_REASON_VOLUME_ATTACHED
	finalizing := waitingOn(sluicev1.Outcome_OUTCOME_TERMINATING, 3)
	finalizing.Reason, finalizing.Pods[0].Reason = sluicev1.Reason_REASON_FINALIZER, sluicev1.Reason_REASON_FINALIZER
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		for _, step := range []struct {
			name   string
			after  time.Duration
			status *sluicev1.Status
			stuck  bool
		}{
			{"a PDB begins to hold it", 0, waitingOn(waiting, 0), false},
			{"not for long", stuckAfter / 2, waitingOn(waiting, 0), false},
			{"a pod leaves", stuckAfter / 2, waitingOn(waiting, 1), false},
			{"and then none", stuckAfter, waitingOn(waiting, 1), true},
			{"another leaves", 0, waitingOn(waiting, 2), false},
			{"a pod needs help", 6 * time.Second, waitingOn(blocked, 2), false},
			{"and still does", 6 * time.Second, waitingOn(blocked, 2), true},
			{"whatever the others do", 0, waitingOn(blocked, 3), true},
			{"it is evicted", 0, stopping, false},
			{"and takes long to stop", 2 * stuckAfter, stopping, false},
			{"as does one with a finalizer", 0, finalizing, false},
			{"within its grace period", 2 * stuckAfter, finalizing, false},
			{"its volume is attached", 0, volume, false},
			{"and stays so", stuckAfter, volume, true},
		} {
			before := r.get(id)
			r.jump(step.after)
			h.ack(step.status, proceed)
			now := r.get(id)
			equal(t, step.name, now.GetStuckTime() != nil, step.stuck)
			if step.stuck != (before.GetStuckTime() != nil) {
				equal(t, step.name+": watchers are told", now.GetRevision() > before.GetRevision(), true)
			}
			backlogs, err := r.store.Backlogs(t.Context())
			check(t, err)
			equal(t, step.name+": counted", backlogs[running].Stuck == 1, step.stuck)
			for _, cluster := range []string{"", "a"} {
				page, err := r.List(t.Context(), queue.Filter{Scope: queue.Scope{Cluster: cluster}, Stuck: true, Limit: 10})
				check(t, err)
				equal(t, step.name+": listed", len(page.Records) == 1, step.stuck)
			}
		}
		h.ack(&sluicev1.Status{State: failed, Reason: volume.GetReason()}, recorded)
		equal(t, "stuck after its end", r.get(id).GetStuckTime() != nil, false)
	})
}

func TestAPoolIsHeldUpOnlyByItsUnfinishedNodes(t *testing.T) {
	pool := &sluicev1.Status{
		Nodes: []*sluicev1.NodeReport{{Name: "n1", State: failed, Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET}, {Name: "n2", State: running}},
		Pods:  []*sluicev1.PodReport{{NodeName: "n1", Outcome: sluicev1.Outcome_OUTCOME_BLOCKED, Reason: sluicev1.Reason_REASON_DISRUPTION_BUDGET}},
	}
	equal(t, "obstacles", fmt.Sprint(queue.ObstaclesIn(pool)), fmt.Sprint(queue.Obstacles{}))
	pool.Nodes[1].Reason = sluicev1.Reason_REASON_VOLUME_ATTACHED
	equal(t, "obstacles", fmt.Sprint(queue.ObstaclesIn(pool)), fmt.Sprint(queue.Obstacles{Reason: sluicev1.Reason_REASON_VOLUME_ATTACHED, Node: "n2"}))
}
