package queue_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func TestCreateRacesWithItsOwnRetries(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		request := &sluicev1.CreateActionRequest{Cluster: "a", Spec: drain("n1"), RequestId: `it's "é" $1; --`, Ttl: durationpb.New(time.Hour + 1)}
		other := newRig(t, r.database, 10)
		ids := make([]string, 10)
		var retries sync.WaitGroup
		for i := range ids {
			retries.Go(func() { ids[i] = []*rig{r, other}[i%2].createFrom(request) })
		}
		retries.Wait()
		equal(t, "distinct actions", len(slices.Compact(ids)), 1)
		r.start(ids[0]).ack(status(succeeded), recorded)
		equal(t, "action after its end", r.createFrom(request), ids[0])
	})
}

func TestRequestIDIsReusedForOtherContent(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		taint := func(effect string) *sluicev1.ActionSpec {
			return &sluicev1.ActionSpec{NodeName: "n1", Kind: &sluicev1.ActionSpec_TaintNode{TaintNode: &sluicev1.TaintNode{Add: []*sluicev1.Taint{{Key: "k", Effect: effect}}}}}
		}
		id := r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", RequestId: "key", Spec: taint("noschedule")})
		equal(t, "action for another spelling", r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", RequestId: "key", Spec: taint("NoSchedule")}), id)
		for _, request := range []*sluicev1.CreateActionRequest{
			{Cluster: "a", RequestId: "key", Spec: taint("NoExecute")},
			{Cluster: "a", RequestId: "key", Spec: taint("NoSchedule"), Ttl: durationpb.New(time.Minute)},
		} {
			_, err := r.Create(t.Context(), request, "tester")
			refused(t, err, queue.Exists)
		}
		if r.createFrom(&sluicev1.CreateActionRequest{Cluster: "b", RequestId: "key", Spec: drain("n2")}) == id {
			t.Fatal("a request id reached into another cluster")
		}
	})
}

func TestBadRequestNamesItsFieldAndStoresNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		future := drain("n1")
		future.GetDrainNode().ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 0x01})
		for _, c := range []struct {
			field   string
			request *sluicev1.CreateActionRequest
		}{
			{"spec", &sluicev1.CreateActionRequest{}},
			{"kind", &sluicev1.CreateActionRequest{Spec: &sluicev1.ActionSpec{NodeName: "n1"}}},
			{"node_name", &sluicev1.CreateActionRequest{Spec: drain("N 1")}},
			{"drain_node", &sluicev1.CreateActionRequest{Spec: future}},
			{"ttl", &sluicev1.CreateActionRequest{Spec: drain("n1"), Ttl: durationpb.New(0)}},
			{"ttl", &sluicev1.CreateActionRequest{Spec: drain("n1"), Ttl: durationpb.New(-time.Second)}},
			{"ttl", &sluicev1.CreateActionRequest{Spec: drain("n1"), Ttl: &durationpb.Duration{Seconds: 1 << 62}}},
			{"request_id", &sluicev1.CreateActionRequest{Spec: drain("n1"), RequestId: "a\x00b"}},
			{"request_id", &sluicev1.CreateActionRequest{Spec: drain("n1"), RequestId: strings.Repeat("x", 257)}},
		} {
			c.request.Cluster = "a"
			_, err := r.Create(t.Context(), c.request, "tester")
			refused(t, err, queue.Invalid)
			if !strings.HasPrefix(err.Error(), c.field) {
				t.Errorf("%q does not name %s", err, c.field)
			}
		}
		_, err := r.Create(t.Context(), &sluicev1.CreateActionRequest{Cluster: "nowhere", Spec: drain("n1")}, "tester")
		refused(t, err, queue.NotFound)
		equal(t, "stored actions", len(r.list(queue.Filter{})), 0)
	})
}

func TestFullQueueRefusesOnlyNewActionsOfThatCluster(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		r := newRig(t, database, 2)
		request := &sluicev1.CreateActionRequest{Cluster: "a", Spec: drain("n1"), RequestId: "key"}
		first := r.createFrom(request)
		r.create("n2")
		_, err := r.Create(t.Context(), &sluicev1.CreateActionRequest{Cluster: "a", Spec: drain("n3")}, "tester")
		refused(t, err, queue.Exhausted)
		equal(t, "repeated action", r.createFrom(request), first)
		r.createFrom(&sluicev1.CreateActionRequest{Cluster: "b", Spec: drain("n3")})
		r.cancel(first)
		r.create("n3")
	})
}

// list pages through cluster "a", two actions at a time.
func (r *rig) list(filter queue.Filter) (ids []string) {
	r.t.Helper()
	filter.Cluster, filter.Limit = "a", 2
	for more := true; more; {
		page, err := r.List(r.t.Context(), filter)
		check(r.t, err)
		for _, record := range page.Records {
			ids, filter.Before = append(ids, record.Action.GetId()), filter.PlaceOf(record)
		}
		more = page.More
	}
	return ids
}

func TestListAgreesWithAPlainFilter(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		var ids []string
		for i := range 12 {
			ids = append(ids, r.create(fmt.Sprint("n", i%3)))
			r.createFrom(&sluicev1.CreateActionRequest{Cluster: "b", Spec: drain("n1")})
		}
		r.poll(ids[:3]...)[1].ack(status(failed), recorded)
		for _, i := range []int{3, 4, 7, 11} {
			r.cancel(ids[i])
		}
		var actions []*sluicev1.Action
		for _, id := range slices.Backward(ids) {
			actions = append(actions, r.get(id))
		}
		for _, node := range []string{"", "n1", "n1' OR ''='"} {
			for _, prefix := range []string{"", ids[4][:1], strings.ToUpper(ids[4][:8]), ids[4], "%", "\x00"} {
				for _, states := range [][]sluicev1.State{nil, {pending}, {canceled, running, failed, running}} {
					var want []string
					for _, a := range actions {
						if (node == "" || a.GetSpec().GetNodeName() == node) && strings.HasPrefix(a.GetId(), strings.ToLower(prefix)) &&
							(states == nil || slices.Contains(states, a.GetStatus().GetState())) {
							want = append(want, a.GetId())
						}
					}
					filter := queue.Filter{Node: node, IDPrefix: prefix, States: states}
					if diff := cmp.Diff(want, r.list(filter)); diff != "" {
						t.Errorf("%+v: %s", filter, diff)
					}
				}
			}
		}
	})
}

func TestLargeStatusesShortenPagesAndPolls(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		ids := []string{r.create("n1"), r.create("n2")}
		for _, h := range r.poll(ids...) {
			h.ack(&sluicev1.Status{State: pending, Message: strings.Repeat("x", 2<<20-100)}, recorded)
		}
		page, err := r.List(t.Context(), queue.Filter{Scope: queue.Scope{Cluster: "a"}, Limit: 100})
		check(t, err)
		equal(t, "page", fmt.Sprint(len(page.Records), page.More), "1 true")
		for _, id := range ids {
			if size := proto.Size(r.lease(id).Lease); size > queue.MaxPageBytes {
				t.Errorf("a lease of %d bytes", size)
			}
		}
	})
}

func TestRetentionPrunesOnlyWhatFinishedLongAgo(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		old := r.cancel(r.create("n1"))
		waiting := r.createWithTTL("n2", 3*retention)
		r.pass(retention - time.Hour)
		recent := r.cancel(r.create("n3"))
		r.pass(2 * time.Hour)
		r.background(r.Run)
		eventually(t, "the prune", func() bool { return len(r.list(queue.Filter{})) == 2 })

		equal(t, "kept", fmt.Sprint(r.list(queue.Filter{})), fmt.Sprint([]string{recent.GetId(), waiting}))
		_, err := r.Get(t.Context(), old.GetId())
		refused(t, err, queue.NotFound)
		refused(t, receive(t, r.watchCluster(old.GetRevision()-1).ended), queue.OutOfRange)
		refused(t, receive(t, r.watchCluster(recent.GetRevision()+1).ended), queue.OutOfRange)
		for _, after := range []int64{0, old.GetRevision()} {
			equal(t, "first snapshot", receive(t, r.watchCluster(after).snapshots).GetId(), waiting)
		}
	})
}
