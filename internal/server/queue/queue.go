// Package queue is the life of an action on the backend: stored, leased,
// acked, canceled, expired and pruned. The rules are written once, here; a
// Store only keeps records and runs one cluster's transactions in turn.
//
// docs/protocol.md defines lease, lapse, ack and hand-back. The code also uses these terms:
//
//   - A line is the unfinished actions of a cluster that have the same spec.LockKey. They take turns, oldest first.
//   - A query is a hidden, read-only action whose caller waits for the answer. See Queue.Ask.
//   - A suspect is an action that may be what kills its agents, because its leases keep lapsing.
//   - A new change is an action that has not started, and is neither read-only nor an uncordon. A pause holds only those.
package queue

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Options configure a Queue. All are required.
type Options struct {
	// LeaseDuration is how long a lease lasts after each answered ack.
	LeaseDuration time.Duration
	// Retention is how long a finished action is kept.
	Retention time.Duration
	// MaxUnfinished bounds a cluster's pending and running actions.
	MaxUnfinished int
	// StuckAfter is how long an action may wait, with no pod leaving, before it is stuck.
	StuckAfter time.Duration
	// Observe is called with each event after its commit, on the replica that committed it.
	Observe func(Event, *sluicev1.Action)
	Log     logrus.FieldLogger
}

// Event is a step in an action's life.
type Event int

// The steps that Options.Observe is called with.
const (
	Created Event = iota
	Delivered
	Lapsed
	Finished
)

// Queue is one replica's view of the actions in a Store.
type Queue struct {
	store   Store
	options Options
	waiters *waiters
	outages *outageTracker
}

// New returns a queue on store. Nothing lapses or expires unless Run is running.
func New(store Store, options Options) *Queue {
	return &Queue{
		store: store, options: options, waiters: newWaiters(), outages: newOutageTracker(options.LeaseDuration),
	}
}

// edit is a transaction on one cluster, with what to announce once it commits.
type edit struct {
	Tx
	outages *outageTracker
	change  Change
	events  []observation
	byID    map[string]*Record
}

type observation struct {
	event  Event
	action *sluicev1.Action
}

func (q *Queue) edit(ctx context.Context, cluster string, selection Selection, fn func(*edit) error) error {
	e, began := &edit{outages: q.outages, change: Change{Cluster: cluster}}, time.Now()
	err := q.store.Update(ctx, cluster, selection, func(tx Tx) error {
		e.Tx = tx
		q.outages.transacted(cluster, began, false) // Heartbeats may have been waiting for the same lock.
		return fn(e)
	})
	_, refused := errors.AsType[*RefusalError](err)
	callerLeft := errors.Is(err, context.Canceled) && time.Since(began) < minHangUp
	q.outages.transacted(cluster, began, err != nil && !refused && !callerLeft)
	if err != nil {
		return err
	}
	if len(e.change.Actions) > 0 || e.change.Work {
		q.announce(e.change)
	}
	for _, o := range e.events {
		q.options.Observe(o.event, o.action)
	}
	return nil
}

// announce tells the polls and watches of every replica.
func (q *Queue) announce(change Change) {
	q.waiters.notify(change)
	q.store.Publish(change)
}

// selected returns the selected record with this id, or nil.
func (e *edit) selected(id string) *Record {
	if e.byID == nil {
		e.byID = map[string]*Record{}
		for _, r := range e.Selected().Records {
			e.byID[r.Action.GetId()] = r
		}
	}
	return e.byID[id]
}

func (e *edit) observe(event Event, r *Record) {
	if !r.Query {
		e.events = append(e.events, observation{event, r.Action})
	}
}

// save stores a change that watchers are to see.
func (e *edit) save(r *Record) error {
	if err := e.Save(r); err != nil {
		return err
	}
	e.saved(r)
	return nil
}

// saved notes what to announce of a change.
func (e *edit) saved(r *Record) {
	e.outages.stored(r, e.Now())
	e.change.Actions = append(e.change.Actions, r.Action.GetId())
	switch {
	case spec.Final(r.state()):
		e.observe(Finished, r)
		// Another action may have been waiting for this one's node.
		e.change.Work = e.change.Work || e.Unfinished() > 0
	case r.state() == sluicev1.State_STATE_PENDING:
		e.change.Work = true
	}
}

// renew stores a heartbeat that changed nothing that watchers see.
func (e *edit) renew(r *Record) {
	e.outages.stored(r, e.Now())
	e.Renew(r)
}

// catchUp applies what the passing of time has done to r. Every transaction
// starts with it, so no rule depends on how promptly the sweep runs.
func (e *edit) catchUp(r *Record) error {
	r.PausedBy = e.PausedBy()
	if spec.Final(r.state()) || e.Now().Before(r.Due()) {
		return nil
	}
	// An action that had to wait for suspects was not abandoned: an agent did come for it.
	blameAgent := e.outages.agentAtFault(r) && (r.state() == sluicev1.State_STATE_RUNNING || e.Now().Sub(e.HeldBackAt()) >= abandonAfter)
	lastHeartbeat := r.Deadline.Add(-e.outages.lease)
	if r.timeOut(e.Now(), blameAgent, e.outages.kept(r, lastHeartbeat)) {
		e.observe(Lapsed, r)
	}
	return e.save(r)
}
