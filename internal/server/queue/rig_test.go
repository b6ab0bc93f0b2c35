package queue_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// The tests of this package are the stores' conformance suite: each runs on both databases.
func TestMain(m *testing.M) { postgres.Main(m) }

const (
	pending   = sluicev1.State_STATE_PENDING
	running   = sluicev1.State_STATE_RUNNING
	succeeded = sluicev1.State_STATE_SUCCEEDED
	skipped   = sluicev1.State_STATE_SKIPPED
	failed    = sluicev1.State_STATE_FAILED
	canceled  = sluicev1.State_STATE_CANCELED
	expired   = sluicev1.State_STATE_EXPIRED

	proceed  = sluicev1.Verdict_VERDICT_CONTINUE
	cancel   = sluicev1.Verdict_VERDICT_CANCEL
	recorded = sluicev1.Verdict_VERDICT_RECORDED
	lost     = sluicev1.Verdict_VERDICT_LEASE_LOST
	invalid  = sluicev1.Verdict_VERDICT_INVALID

	// The tests move the clock, so a lease can be long enough never to lapse by accident.
	leaseTime   = 5 * time.Minute
	retention   = 30 * 24 * time.Hour
	waitTimeout = time.Minute
	stuckAfter  = 2 * time.Minute
)

// rig is a queue on a real database with the clusters "a" and "b". Its helpers work on "a".
type rig struct {
	*queue.Queue
	t        testing.TB
	database string
	store    *spy
}

// spy moves a store's clock, and counts what is asked of it.
type spy struct {
	*sqlstore.Store
	skew           atomic.Int64
	updates, reads atomic.Int64
	mute           atomic.Bool
	beforeUpdate   atomic.Pointer[func() error]
	beforeCommit   atomic.Pointer[func() error]
	afterUpdate    atomic.Pointer[func()]
}

type skewedTx struct {
	queue.Tx
	skew time.Duration
}

func (tx skewedTx) Now() time.Time { return tx.Tx.Now().Add(tx.skew) }

func (s *spy) Now(ctx context.Context) (time.Time, error) {
	now, err := s.Store.Now(ctx)
	return now.Add(time.Duration(s.skew.Load())), err
}

func (s *spy) Update(ctx context.Context, cluster string, selection queue.Selection, fn func(queue.Tx) error) error {
	s.updates.Add(1)
	if hook := s.beforeUpdate.Swap(nil); hook != nil {
		if err := (*hook)(); err != nil {
			return err
		}
	}
	if hook := s.afterUpdate.Swap(nil); hook != nil {
		defer (*hook)()
	}
	return s.Store.Update(ctx, cluster, selection, func(tx queue.Tx) error {
		err := fn(skewedTx{tx, time.Duration(s.skew.Load())})
		if hook := s.beforeCommit.Swap(nil); hook != nil && err == nil {
			return (*hook)()
		}
		return err
	})
}

func (s *spy) Get(ctx context.Context, id string) (*queue.Record, error) {
	s.reads.Add(1)
	return s.Store.Get(ctx, id)
}

func (s *spy) Publish(change queue.Change) {
	if !s.mute.Load() {
		s.Store.Publish(change)
	}
}

func onBoth(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	postgres.OnBoth(t, func(t *testing.T, database string) { test(t, newRig(t, database, 10_000)) })
}

func newRig(t testing.TB, database string, maxUnfinished int) *rig {
	t.Helper()
	log := logrus.New()
	log.SetOutput(io.Discard)
	store, err := sqlstore.Open(t.Context(), database, log)
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	for _, cluster := range []string{"a", "b"} {
		if _, err := store.CreateCluster(t.Context(), cluster, nil); !queue.Refused(err, queue.Exists) {
			check(t, err)
		}
	}
	r := &rig{t: t, database: database, store: &spy{Store: store}}
	r.Queue = queue.New(r.store, queue.Options{
		LeaseDuration: leaseTime, Retention: retention, StuckAfter: stuckAfter, MaxUnfinished: maxUnfinished, Log: log,
		Observe: func(queue.Event, *sluicev1.Action) {},
	})
	r.SetUptime(time.Hour)
	return r
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func refused(t testing.TB, err error, kind queue.Kind) {
	t.Helper()
	if !queue.Refused(err, kind) {
		t.Fatalf("got error %v, want a refusal of kind %d", err, kind)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(waitTimeout):
		t.Fatal("nothing arrived")
	}
	return value
}

// background runs fn until the test ends.
func (r *rig) background(fn func(context.Context)) {
	var group sync.WaitGroup
	group.Go(func() { fn(r.t.Context()) })
	r.t.Cleanup(group.Wait)
}

// jump moves the clock while nobody sweeps.
func (r *rig) jump(d time.Duration) { r.store.skew.Add(int64(d)) }

// pass moves the clock and sweeps.
func (r *rig) pass(d time.Duration) {
	r.t.Helper()
	r.jump(d)
	check(r.t, r.Sweep(r.t.Context()))
}

func drain(node string) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{NodeName: node, Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: &sluicev1.DrainNode{}}}
}

func (r *rig) createFrom(request *sluicev1.CreateActionRequest) string {
	r.t.Helper()
	action, err := r.Create(r.t.Context(), request, "tester")
	check(r.t, err)
	return action.GetId()
}

func (r *rig) create(node string) string {
	r.t.Helper()
	return r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: drain(node)})
}

func (r *rig) createWithTTL(node string, ttl time.Duration) string {
	r.t.Helper()
	return r.createFrom(&sluicev1.CreateActionRequest{Cluster: "a", Spec: drain(node), Ttl: durationpb.New(ttl)})
}

func (r *rig) get(id string) *sluicev1.Action {
	r.t.Helper()
	action, err := r.Get(r.t.Context(), id)
	check(r.t, err)
	return action
}

func (r *rig) is(id string, state sluicev1.State) *sluicev1.Status {
	r.t.Helper()
	status := r.get(id).GetStatus()
	equal(r.t, "state", status.GetState(), state)
	return status
}

func (r *rig) cancel(id string) *sluicev1.Action {
	r.t.Helper()
	action, err := r.Cancel(r.t.Context(), "a", id, "test")
	check(r.t, err)
	return action
}

// held is a lease in the hands of an agent.
type held struct {
	*sluicev1.Lease
	rig      *rig
	sequence int32
}

// poll expects exactly these actions, in this order.
func (r *rig) poll(want ...string) []*held {
	r.t.Helper()
	leases, err := r.Poll(r.t.Context(), queue.Poll{Cluster: "a", AgentID: "agent-0", Limit: 500})
	check(r.t, err)
	equal(r.t, "leases", len(leases), len(want))
	all := make([]*held, len(leases))
	for i, lease := range leases {
		equal(r.t, "leased action", lease.GetActionId(), want[i])
		all[i] = &held{Lease: lease, rig: r}
	}
	return all
}

func (r *rig) lease(id string) *held {
	r.t.Helper()
	return r.poll(id)[0]
}

func (r *rig) start(id string) *held {
	r.t.Helper()
	h := r.lease(id)
	h.ack(starting(), proceed)
	return h
}

func status(state sluicev1.State) *sluicev1.Status { return &sluicev1.Status{State: state} }

func starting() *sluicev1.Status {
	return &sluicev1.Status{State: running, NodeUid: "uid", ProviderId: "machine", Cordoned: true}
}

func noRoom() *sluicev1.Status {
	return &sluicev1.Status{State: running, Reason: sluicev1.Reason_REASON_NO_ROOM, Message: "3 nodes are out"}
}

func (h *held) next(status *sluicev1.Status) *sluicev1.AckActionsRequest {
	h.sequence++
	return &sluicev1.AckActionsRequest{LeaseToken: h.GetToken(), ActionId: h.GetActionId(), Sequence: h.sequence, Status: status}
}

func (h *held) ack(status *sluicev1.Status, want sluicev1.Verdict) *sluicev1.AckActionsRequest {
	h.rig.t.Helper()
	ack := h.next(status)
	h.rig.send(ack, want)
	return ack
}

func onlyA(cluster string) bool { return cluster == "a" }

func (r *rig) send(ack *sluicev1.AckActionsRequest, want sluicev1.Verdict) {
	r.t.Helper()
	responses, err := r.Ack(r.t.Context(), []*sluicev1.AckActionsRequest{ack}, onlyA)
	check(r.t, err)
	equal(r.t, "verdict ("+responses[0].GetMessage()+")", responses[0].GetVerdict(), want)
}

// watcher is a watch in the background, whose snapshots wait until they are taken.
type watcher struct {
	snapshots chan *sluicev1.Action
	ended     chan error
}

func (r *rig) watch(start func(context.Context, func(*sluicev1.Action) error) error) watcher {
	w := watcher{make(chan *sluicev1.Action), make(chan error, 1)}
	r.background(func(ctx context.Context) {
		w.ended <- start(ctx, func(action *sluicev1.Action) error {
			select {
			case w.snapshots <- action:
				return nil
			case <-ctx.Done():
				return errors.New("the test has ended")
			}
		})
	})
	return w
}

func (r *rig) watchAction(id string) watcher {
	return r.watch(func(ctx context.Context, send func(*sluicev1.Action) error) error {
		return r.WatchAction(ctx, id, send)
	})
}

func (r *rig) watchCluster(after int64) watcher {
	return r.watch(func(ctx context.Context, send func(*sluicev1.Action) error) error {
		return r.WatchCluster(ctx, "a", after, send)
	})
}

// longPoll returns once the poll is waiting.
func (r *rig) longPoll() <-chan []*sluicev1.Lease {
	r.t.Helper()
	before, result := r.Subscribers(), make(chan []*sluicev1.Lease, 1)
	r.background(func(ctx context.Context) {
		leases, _ := r.Poll(ctx, queue.Poll{Cluster: "a", AgentID: "waiting", Limit: 1, Wait: time.Hour})
		result <- leases
	})
	eventually(r.t, "the poll to wait", func() bool { return r.Subscribers() > before || len(result) > 0 })
	return result
}
