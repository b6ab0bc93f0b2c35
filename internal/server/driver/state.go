package driver

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// entry is this replica's copy of one rollout.
type entry struct {
	id string
	// turn is held to read or write the store. So the copy follows the store in order, and a replica never loses a compare-and-swap to itself.
	turn *semaphore.Weighted
	// due is raised when the rollout's next step may have changed.
	due signal
	// pausedBy is what the latest step saw of the current cluster's pause.
	pausedBy atomic.Pointer[string]

	// These are written under both turn and Driver.mu. State is nil until it has been read.
	// Changed is closed, and replaced, when one of the other two changes.
	state   *sluicev1.Rollout
	deleted bool
	changed chan struct{}
}

// Change is one of package rollout's functions. It may be called again, with a newer state.
type Change func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error)

// add returns a rollout's entry, and has it driven unless it has ended. The caller holds mu.
func (d *Driver) add(id string, state *sluicev1.Rollout) *entry {
	if e := d.entries[id]; e != nil {
		return e
	}
	e := &entry{id: id, turn: semaphore.NewWeighted(1), due: newSignal(), changed: make(chan struct{})}
	d.keep(e, state, false)
	if !rollout.Final(state.GetState()) {
		d.entries[id], d.unstarted = e, append(d.unstarted, e)
		d.added.raise()
	}
	return e
}

// keep makes a state the entry's copy, and wakes all who wait for it. The caller holds mu.
func (d *Driver) keep(e *entry, state *sluicev1.Rollout, deleted bool) {
	if e.state == state && e.deleted == deleted {
		return
	}
	close(e.changed)
	e.state, e.deleted, e.changed = state, deleted, make(chan struct{})
	e.due.raise()
	delete(d.offering, e)
	if rollout.HasTasks(state, "") {
		close(d.offered)
		d.offering[e], d.offered = struct{}{}, make(chan struct{})
	}
}

func (d *Driver) publish(e *entry, state *sluicev1.Rollout, deleted bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.keep(e, state, deleted)
}

func (d *Driver) find(ctx context.Context, id string) (*entry, error) {
	d.mu.Lock()
	e := d.entries[id]
	d.mu.Unlock()
	switch {
	case e != nil:
		return e, nil
	case id == "":
		return nil, queue.Refuse(queue.Invalid, "id: is required")
	case !queue.ValidIDPrefix(id):
		return nil, NoRollout(id)
	}
	state, _, err := d.store.LoadRollout(ctx, id, nil)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.add(id, state), nil
}

// Adopt starts on a rollout that this replica has just stored.
func (d *Driver) Adopt(r *sluicev1.Rollout) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.add(r.GetId(), r)
}

// Get returns a rollout as it is stored now.
func (d *Driver) Get(ctx context.Context, id string) (*sluicev1.Rollout, error) {
	return d.Update(ctx, id, unchanged)
}

func unchanged(r *sluicev1.Rollout, _ time.Time) (*sluicev1.Rollout, error) { return r, nil }

// Update applies a change to the stored state, and returns the result once that is durable.
func (d *Driver) Update(ctx context.Context, id string, change Change) (*sluicev1.Rollout, error) {
	e, err := d.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return d.update(ctx, e, change)
}

func (d *Driver) update(ctx context.Context, e *entry, change Change) (*sluicev1.Rollout, error) {
	if err := e.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer e.turn.Release(1)
	for {
		was, now, err := d.store.LoadRollout(ctx, e.id, e.state)
		if queue.Refused(err, queue.NotFound) {
			d.publish(e, nil, true)
		}
		if err != nil {
			return nil, err
		}
		d.publish(e, was, false)
		next, err := change(was, now)
		if err != nil || next == was {
			return was, err
		}
		switch err := d.store.SaveRollout(ctx, was, next); {
		case errors.Is(err, ErrStale):
		case err != nil:
			return nil, err
		default:
			d.options.Observe(was, next)
			d.publish(e, next, false)
			return next, nil
		}
	}
}

// readPause returns who has paused the cluster that a rollout is at, and why, or "".
func (d *Driver) readPause(ctx context.Context, r *sluicev1.Rollout) (string, error) {
	pauses, err := d.store.PausedBy(ctx, []string{r.GetCluster()})
	return pauses[r.GetCluster()], err
}

// Watch sends a rollout's states, from the stored one to the final one, each with the nodes that
// have changed since the last. A slow watcher skips states, and holds up nobody.
func (d *Driver) Watch(ctx context.Context, id string, send func(r *sluicev1.Rollout, changed []*sluicev1.RolloutNode) error) error {
	e, err := d.find(ctx, id)
	if err != nil {
		return err
	}
	if _, err := d.update(ctx, e, unchanged); err != nil {
		return err
	}
	for sent := (*sluicev1.Rollout)(nil); ; {
		d.mu.Lock()
		state, deleted, changed := e.state, e.deleted, e.changed
		d.mu.Unlock()
		if deleted {
			return NoRollout(id)
		}
		if err := send(state, ChangedNodes(sent, state)); err != nil || rollout.Final(state.GetState()) {
			return err
		}
		sent = state
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func refused(err error) bool {
	_, ok := errors.AsType[*queue.RefusalError](err)
	return ok
}
