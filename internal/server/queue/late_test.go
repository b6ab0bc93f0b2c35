package queue_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func drained() *sluicev1.Status {
	return &sluicev1.Status{
		State: succeeded, NodeUid: "uid", Cordoned: true, SafeToPowerOff: true, VerifyTime: timestamppb.Now(),
		Counts: &sluicev1.PodCounts{Evicted: 3}, Pods: []*sluicev1.PodReport{{Name: "web"}}, Warnings: []string{"emptyDir data was lost"},
	}
}

func poolWithASafeNode(state sluicev1.State) *sluicev1.Status {
	return &sluicev1.Status{State: state, Nodes: []*sluicev1.NodeReport{
		{Name: "n1", Uid: "uid", State: succeeded, Cordoned: true, SafeToPowerOff: true},
	}}
}

// callsSafe looks at the action in each way that an operator can.
func (r *rig) callsSafe(id string) bool {
	r.t.Helper()
	page, err := r.List(r.t.Context(), queue.Filter{Scope: queue.Scope{Cluster: "a"}, IDPrefix: id, Limit: 1})
	check(r.t, err)
	views := []*sluicev1.Action{r.get(id), page.Records[0].Action, receive(r.t, r.watchAction(id).snapshots)}
	if views[0].GetFinishTime() == nil {
		views = append(views, receive(r.t, r.watchCluster(views[0].GetRevision()-1).snapshots))
	}
	return slices.ContainsFunc(views, func(a *sluicev1.Action) bool {
		return a.GetStatus().GetSafeToPowerOff() || slices.ContainsFunc(a.GetStatus().GetNodes(), (*sluicev1.NodeReport).GetSafeToPowerOff)
	})
}

func TestSafeResultArrivesAfterTheLapse(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		remove := &sluicev1.ActionSpec{NodeName: "n1", Kind: &sluicev1.ActionSpec_DeleteNode{DeleteNode: &sluicev1.DeleteNode{}}}
		for _, s := range []*sluicev1.ActionSpec{drain("n1"), remove} {
			for _, wait := range []func(time.Duration){r.pass, r.jump} {
				id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: s})
				h := r.start(id)
				wait(leaseTime)
				r.send(h.ack(drained(), lost), lost)
				h.ack(status(succeeded), lost)
				r.is(id, pending)
				equal(t, "safe", r.callsSafe(id), false)

				again := r.lease(id)
				last := again.GetLastStatus()
				if last.GetSafeToPowerOff() || last.GetVerifyTime() != nil || last.GetCounts().GetEvicted() != 3 || len(last.GetPods()) != 1 || len(last.GetWarnings()) != 1 {
					t.Fatalf("last_status = {%v}, want the result's counts, pods and warnings, and not safe", last)
				}
				again.ack(drained(), recorded)
				equal(t, "safe once it has been verified again", r.callsSafe(id), true)
			}
		}
	})
}

func TestDelayedHeartbeatArrivesJustAheadOfALateSafeResult(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		acks := []*sluicev1.AckActionsRequest{h.next(starting()), h.next(drained())}
		r.jump(leaseTime)
		responses, err := r.Ack(t.Context(), acks, onlyA)
		check(t, err)
		equal(t, "verdict on the heartbeat", responses[0].GetVerdict(), lost)
		equal(t, "verdict on the result", responses[1].GetVerdict(), lost)
		r.is(id, pending)
	})
}

func TestSafeResultIsOvertakenByItsHandBack(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		result := h.next(drained())
		h.ack(status(pending), recorded)
		r.send(result, lost)
		r.is(id, pending)
	})
}

func TestCancelArrivesBeforeALateSafeResult(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		id := r.create("n1")
		h := r.start(id)
		r.pass(leaseTime)
		r.cancel(id)
		h.ack(drained(), lost)
		r.lease(id).ack(starting(), cancel)
	})
}

func TestPoolReportsASafeNodeAfterTheLapse(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for state, verdict := range map[sluicev1.State]sluicev1.Verdict{succeeded: lost, failed: lost, canceled: lost, pending: recorded} {
			id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: pool()})
			h := r.start(id)
			r.pass(leaseTime)
			h.ack(poolWithASafeNode(state), verdict)
			r.is(id, pending)
			equal(t, "safe while pending", r.callsSafe(id), false)

			again := r.lease(id)
			equal(t, "the handler is told which node to check again", again.GetLastStatus().GetNodes()[0].GetSafeToPowerOff(), true)
			again.ack(poolWithASafeNode(running), proceed)
			equal(t, "safe on a heartbeat that repeats last_status", r.callsSafe(id), false)
			equal(t, "safe in the answer to a cancel", r.cancel(id).GetStatus().GetNodes()[0].GetSafeToPowerOff(), false)
			again.ack(poolWithASafeNode(succeeded), recorded)
			equal(t, "safe at the end", r.callsSafe(id), true)
		}
	})
}

func TestPoolLosesItsAgentAfterReportingASafeNode(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		request := &sluicev1.CreateActionRequest{Cluster: "a", Spec: pool(), RequestId: "once"}
		id := r.createFrom(request)
		r.lease(id).ack(poolWithASafeNode(running), proceed)
		equal(t, "safe under the lease", r.callsSafe(id), true)
		r.pass(leaseTime)
		equal(t, "safe after the lapse", r.callsSafe(id), false)
		repeat, err := r.Create(t.Context(), request, "tester")
		check(t, err)
		equal(t, "safe in the answer to a repeated create", repeat.GetStatus().GetNodes()[0].GetSafeToPowerOff(), false)
	})
}

func TestHandBackCannotUndrainANodeThatWasShownAsSafe(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: pool()})
		h := r.lease(id)
		h.ack(poolWithASafeNode(running), proceed) // The agent never gets this answer.
		equal(t, "safe under the lease", r.callsSafe(id), true)
		r.pass(leaseTime)
		r.cancel(id)

		h.ack(&sluicev1.Status{State: pending, Nodes: []*sluicev1.NodeReport{{Name: "n1", Uid: "uid", State: running, Cordoned: true}}}, recorded)

		equal(t, "safe while pending", r.callsSafe(id), false)
		if node := r.lease(id).GetLastStatus().GetNodes()[0]; node.GetState() != succeeded || !node.GetSafeToPowerOff() {
			t.Errorf("last_status has {%v}, so the cancel would uncordon a machine that may be switched off", node)
		}
	})
}
