package queue_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var states = []sluicev1.State{pending, running, succeeded, skipped, failed, canceled, expired}

func pool() *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainPool{DrainPool: &sluicev1.DrainPool{NodeSelector: "pool=blue", MaxUnavailable: "3"}}}
}

func everyKind() []*sluicev1.ActionSpec {
	return []*sluicev1.ActionSpec{
		drain("n1"), pool(),
		{NodeName: "n1", Kind: &sluicev1.ActionSpec_DeleteNode{DeleteNode: &sluicev1.DeleteNode{}}},
		{NodeName: "n1", Kind: &sluicev1.ActionSpec_UncordonNode{UncordonNode: &sluicev1.UncordonNode{}}},
		{NodeName: "n1", Kind: &sluicev1.ActionSpec_TaintNode{TaintNode: &sluicev1.TaintNode{Add: []*sluicev1.Taint{{Key: "k", Effect: "NoSchedule"}}}}},
	}
}

func TestSafeToPowerOffIsStoredOnlyAfterARealSuccess(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		for _, s := range everyKind() {
			for _, s.DryRun = range []bool{false, true} {
				for _, state := range states {
					id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: s})
					now := timestamppb.Now()
					claim := &sluicev1.Status{State: state, SafeToPowerOff: true, VerifyTime: now, Nodes: []*sluicev1.NodeReport{
						{State: succeeded, SafeToPowerOff: true, VerifyTime: now}, {State: failed, SafeToPowerOff: true, VerifyTime: now},
					}}
					h := r.lease(id)
					_, err := r.Ack(t.Context(), []*sluicev1.AckActionsRequest{h.next(claim)}, onlyA)
					check(t, err)

					stored, kind := r.is(id, state), spec.Kind(s)
					what := fmt.Sprintf("%s, dry run %t, %v", kind, s.GetDryRun(), state)
					equal(t, what, stored.GetSafeToPowerOff(), !s.GetDryRun() && state == succeeded && (kind == "drain" || kind == "delete"))
					equal(t, what+", drained node", stored.GetNodes()[0].GetSafeToPowerOff(), !s.GetDryRun() && kind == "drainPool" && state != pending)
					equal(t, what+", failed node", stored.GetNodes()[1].GetSafeToPowerOff(), false)
					equal(t, what+", verify_time", stored.GetVerifyTime() != nil, stored.GetSafeToPowerOff())
					for _, node := range stored.GetNodes() {
						equal(t, what+", a node's verify_time", node.GetVerifyTime() != nil, node.GetSafeToPowerOff())
					}
					if !spec.Final(state) {
						h.ack(status(failed), recorded)
					}
				}
			}
		}
	})
}

func TestLostPoolVouchesForNoNode(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: pool()})
		r.lease(id).ack(&sluicev1.Status{State: running, NextState: canceled, Nodes: []*sluicev1.NodeReport{
			{State: succeeded, SafeToPowerOff: true, VerifyTime: timestamppb.Now()},
		}}, proceed)
		r.pass(leaseTime)
		r.pass(time.Hour)
		result := r.is(id, failed)
		equal(t, "safe", result.GetNodes()[0].GetSafeToPowerOff(), false)
		equal(t, "verify_time", result.GetNodes()[0].GetVerifyTime(), nil)
		equal(t, "next_state", result.GetNextState(), sluicev1.State_STATE_UNSPECIFIED)
	})
}

// model makes random moves as operators, agents and time, and checks what must hold after each.
type model struct {
	rig     *rig
	cluster string
	ids     []string
	leases  []*held
	latest  map[string]string // Action id to token.
	finals  map[string]*sluicev1.Action
}

func TestInvariantsHoldInAnyOrderOfEvents(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		run := 0
		property := rapid.Custom(func(rt *rapid.T) int {
			run++
			m := &model{rig: r, cluster: fmt.Sprint("run", run), latest: map[string]string{}, finals: map[string]*sluicev1.Action{}}
			_, err := r.store.CreateCluster(t.Context(), m.cluster, nil)
			check(t, err)
			moves := []func(*rapid.T){m.create, m.poll, m.poll, m.ack, m.ack, m.ack, m.ack, m.cancel, m.wait}
			for range 40 {
				rapid.SampledFrom(moves).Draw(rt, "move")(rt)
				m.check()
			}
			// Left alone, everything ends.
			r.pass(2 * time.Hour)
			r.pass(2 * time.Hour)
			m.check()
			equal(t, "finished actions", len(m.finals), len(m.ids))
			return len(m.leases)
		})
		leases := 0
		for seed := range 12 {
			leases += property.Example(seed)
		}
		if leases < 20 {
			t.Fatalf("only %d leases were tried", leases)
		}
	})
}

func (m *model) create(rt *rapid.T) {
	m.ids = append(m.ids, m.rig.createFrom(&sluicev1.CreateActionRequest{
		Cluster: m.cluster, Spec: drain(rapid.SampledFrom([]string{"n1", "n2"}).Draw(rt, "node")),
		Ttl: durationpb.New(rapid.SampledFrom([]time.Duration{2 * time.Minute, time.Hour}).Draw(rt, "ttl")),
	}))
}

func (m *model) poll(*rapid.T) {
	leases, err := m.rig.Poll(m.rig.t.Context(), queue.Poll{Cluster: m.cluster, Limit: 2})
	check(m.rig.t, err)
	for _, lease := range leases {
		m.leases, m.latest[lease.GetActionId()] = append(m.leases, &held{Lease: lease}), lease.GetToken()
	}
}

func (m *model) ack(rt *rapid.T) {
	if len(m.leases) == 0 {
		m.create(rt)
		return
	}
	t, h := m.rig.t, m.leases[max(0, len(m.leases)-1-rapid.IntRange(0, 2).Draw(rt, "lease"))]
	ack := h.next(rapid.SampledFrom([]*sluicev1.Status{starting(), noRoom(), status(pending), status(succeeded), status(canceled), status(expired)}).Draw(rt, "status"))
	ack.Sequence = max(1, ack.GetSequence()-rapid.Int32Range(0, 1).Draw(rt, "staleness"))
	responses, err := m.rig.Ack(t.Context(), []*sluicev1.AckActionsRequest{ack}, func(string) bool { return true })
	check(t, err)
	action, verdict := m.rig.get(h.GetActionId()), responses[0].GetVerdict()
	switch {
	case h.GetToken() != m.latest[h.GetActionId()]:
		equal(t, "verdict on an old lease", verdict, lost)
	case verdict == proceed:
		equal(t, "state after CONTINUE", action.GetStatus().GetState(), running)
		equal(t, "cancel requested before CONTINUE", action.GetCancelRequested(), false)
		equal(t, "allowed to write but not started", spec.Starts(ack.GetStatus()) && action.GetStartTime() == nil, false)
	case verdict == recorded && ack.GetStatus().GetState() == succeeded:
		equal(t, "state after RECORDED", action.GetStatus().GetState(), succeeded)
	}
}

func (m *model) cancel(rt *rapid.T) {
	if len(m.ids) > 0 {
		_, err := m.rig.Cancel(m.rig.t.Context(), m.cluster, rapid.SampledFrom(m.ids).Draw(rt, "action"), "test")
		check(m.rig.t, err)
	}
}

func (m *model) wait(rt *rapid.T) {
	m.rig.jump(rapid.SampledFrom([]time.Duration{3 * time.Minute, leaseTime, time.Hour}).Draw(rt, "time"))
	if rapid.Bool().Draw(rt, "sweep") {
		m.rig.pass(0)
	}
}

func (m *model) check() {
	t := m.rig.t
	page, err := m.rig.List(t.Context(), queue.Filter{Scope: queue.Scope{Cluster: m.cluster}, Limit: 1000})
	check(t, err)
	equal(t, "actions", len(page.Records), len(m.ids))
	busy := map[string]bool{}
	for _, r := range slices.Backward(page.Records) {
		action, state, node := r.Action, r.Action.GetStatus().GetState(), r.Action.GetSpec().GetNodeName()
		if before := m.finals[action.GetId()]; before != nil && !proto.Equal(before, action) {
			t.Fatalf("a final action changed from %v to %v", before, action)
		}
		if spec.Final(state) {
			m.finals[action.GetId()] = action
		} else {
			equal(t, "delivered past an earlier action of its node", busy[node] && action.GetAttempts() > 0, false)
			busy[node] = true
		}
		if start := action.GetStartTime(); start != nil {
			equal(t, "started in time", start.AsTime().Before(action.GetExpireTime().AsTime()), true)
			equal(t, "expired after its start", state == expired, false)
		}
	}
}

// FuzzAck sends any bytes that decode as an ack, with and without a live token, against a dry run.
func FuzzAck(f *testing.F) {
	for _, state := range append(states, 0, 99) {
		for _, token := range []string{"", "a//", "a/00000000-0000-0000-0000-000000000000/x", "\x00/'/"} {
			seed, err := proto.Marshal(&sluicev1.AckActionsRequest{LeaseToken: token, Sequence: 1, Status: &sluicev1.Status{
				State: state, NodeUid: "uid", SafeToPowerOff: true, Nodes: []*sluicev1.NodeReport{{State: succeeded, SafeToPowerOff: true}},
			}})
			check(f, err)
			f.Add(seed, token == "")
		}
	}
	shared := newRig(f, filepath.Join(f.TempDir(), "sluice.db"), 1)
	f.Fuzz(func(t *testing.T, raw []byte, live bool) {
		ack := &sluicev1.AckActionsRequest{}
		if proto.Unmarshal(raw, ack) != nil {
			return
		}
		r, s := &rig{Queue: shared.Queue, t: t, store: shared.store}, drain("n1")
		s.DryRun = true
		id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: s})
		h := r.lease(id)
		if live {
			ack.LeaseToken = h.GetToken()
		}
		before := r.get(id)
		responses, err := r.Ack(t.Context(), []*sluicev1.AckActionsRequest{ack}, onlyA)
		check(t, err)
		_, err = proto.Marshal(responses[0])
		check(t, err)

		after, verdict := r.get(id), responses[0].GetVerdict()
		rejected := verdict == lost || verdict == invalid
		equal(t, "accepted without the token", !live && !rejected, false)
		equal(t, "rejected but stored", rejected && !proto.Equal(before, after), false)
		equal(t, "safe after a dry run", after.GetStatus().GetSafeToPowerOff() ||
			slices.ContainsFunc(after.GetStatus().GetNodes(), (*sluicev1.NodeReport).GetSafeToPowerOff), false)
		r.pass(2 * time.Hour)
		r.pass(2 * time.Hour)
	})
}
