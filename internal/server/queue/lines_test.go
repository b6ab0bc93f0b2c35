package queue_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (r *rig) createSpec(s *sluicev1.ActionSpec) string {
	r.t.Helper()
	return r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: s})
}

func waitFor(node string, timeout time.Duration) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_WaitForNodes{WaitForNodes: &sluicev1.WaitForNodes{
		Condition: sluicev1.NodeCondition_NODE_CONDITION_REBOOTED, Timeout: durationpb.New(timeout),
	}}}
}

func byProviderID(id string) *sluicev1.ActionSpec {
	s := drain("")
	s.ProviderId = id
	return s
}

func (r *rig) listed(filter queue.Filter, want ...string) {
	r.t.Helper()
	filter.Cluster = "a"
	var got []string
	for filter.Limit = 2; ; {
		page, err := r.List(r.t.Context(), filter)
		check(r.t, err)
		for _, record := range page.Records {
			got, filter.Before = append(got, record.Action.GetId()), filter.PlaceOf(record)
		}
		if !page.More {
			break
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("%+v lists %q, want %q", filter, got, want)
	}
}

func TestWhatChangesNothingNeitherWaitsNorHoldsUp(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		dryRun := drain("n1")
		dryRun.DryRun = true
		wait, first, dry := r.createSpec(waitFor("n1", time.Hour)), r.create("n1"), r.createSpec(dryRun)
		second := r.create("n1")

		leases, err := r.Poll(t.Context(), queue.Poll{Cluster: "a", Limit: 10, ReadOnly: true})
		check(t, err)
		equal(t, "read-only leases", len(leases), 2)
		r.poll(first)
		r.listed(queue.Filter{Node: "n1"}, second, dry, first, wait)
	})
}

func TestActionsWithOnlyAProviderIDTakeTurnsByItAndKeepTheirNode(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		round, a, b := r.createSpec(pool()), r.createSpec(byProviderID("aws:///a")), r.createSpec(byProviderID("aws:///\x00"))
		r.createSpec(byProviderID("aws:///a"))
		held := r.poll(round, a, b)[1]

		held.ack(&sluicev1.Status{State: running, NodeUid: "uid", NodeName: "n1"}, proceed)
		held.ack(status(pending), recorded)

		equal(t, "the next delivery's node", r.lease(a).GetLastStatus().GetNodeName(), "n1")
		r.listed(queue.Filter{Node: "n1"}, a)
	})
}

func TestAPoolIsListedUnderTheNodesThatItPicked(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		before, round, after := r.create("n1"), r.createSpec(pool()), r.create("n1")
		held := r.poll(before, round)[1]
		nodes := []*sluicev1.NodeReport{{Name: "n1", State: running}, {Name: "n1", State: running}, {Name: "\x00"}, {Name: "n2", State: skipped}}
		held.ack(&sluicev1.Status{State: running, Nodes: nodes}, proceed)
		held.ack(&sluicev1.Status{State: failed, Nodes: nodes}, recorded)

		r.listed(queue.Filter{Node: "n1"}, after, round, before)
		r.listed(queue.Filter{Node: "n1", States: []sluicev1.State{failed}}, round)
		r.listed(queue.Filter{Node: "n1", States: []sluicev1.State{pending}}, after)
		r.listed(queue.Filter{Node: "n1", IDPrefix: round[:8]}, round)
		r.listed(queue.Filter{Node: "n2"})

		check(t, errorOf(r.store.Prune(t.Context(), time.Now().Add(time.Hour))))
		r.listed(queue.Filter{Node: "n1"}, after, before)
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestAnActionNamesTheOneThatItWaitsForEvenWhenItExpires(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		first, second, last := r.create("n1"), r.create("n1"), r.createWithTTL("n1", time.Minute)
		names := func(status *sluicev1.Status, id string) {
			t.Helper()
			equal(t, status.GetMessage()+" names "+id, strings.Contains(status.GetMessage(), id), true)
		}
		held := r.start(first)
		names(r.is(last, pending), first)
		held.ack(status(succeeded), recorded)
		r.start(second)
		names(r.is(last, pending), second)

		r.pass(time.Minute)

		names(r.is(last, expired), second)
	})
}

func TestAWaitOutlivesTheDefaultTTLAndItsAgents(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		id := r.createSpec(waitFor("n1", 3*time.Hour))
		r.lease(id).ack(&sluicev1.Status{State: running, BootId: "first"}, proceed)
		for range 20 {
			r.pass(leaseTime)
			held := r.lease(id)
			equal(t, "boot id", held.GetLastStatus().GetBootId(), "first")
			held.ack(status(running), proceed)
		}
		equal(t, "state after a cancel", r.cancel(id).GetStatus().GetState(), canceled)
	})
}
