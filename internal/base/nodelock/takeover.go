package nodelock

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var errStopped = errors.New("the action was stopped while it waited for its node")

// SupersededError ends an action whose node a later one has taken over.
type SupersededError struct{ By string }

func (e *SupersededError) Error() string {
	return "superseded by action " + e.By + ", which has taken the node over; nothing was restored"
}

// Status returns the superseded action's result, built on the last status that it reported, which may be nil.
func (e *SupersededError) Status(last *sluicev1.Status) *sluicev1.Status {
	status := &sluicev1.Status{}
	proto.Merge(status, last)
	status.State, status.Reason, status.Message = sluicev1.State_STATE_CANCELED, sluicev1.Reason_REASON_SUPERSEDED, e.Error()
	status.NextState, status.StopTime = sluicev1.State_STATE_UNSPECIFIED, nil
	spec.DropSafe(status)
	return status
}

// Confirm calls confirm, which has the backend confirm the status. If that starts an action which supersedes,
// Confirm then stops the earlier actions on its node, and returns when it holds the lock. No handler writes
// before it is confirmed, so even one that knows nothing of this never works beside another.
// Stopped, which may be nil, is closed when the action's lease ends. Report must not block.
func (c *Claim) Confirm(ctx context.Context, status *sluicev1.Status, stopped <-chan struct{}, report func(*sluicev1.Status), confirm func() error) error {
	if !c.supersedes || status.GetNodeUid() == "" {
		return confirm()
	}
	l := c.locks
	l.mu.Lock()
	defer l.mu.Unlock()
	own := cmp.Or(c.found, c.turn)

	// The backend is about to say that the earlier actions restored nothing. That is too late for one whose
	// uncordon is on its way, which gets its own result stored first. BeginRestore holds the others back.
	if !l.await(func() bool {
		return c.tookOver || !slices.ContainsFunc(l.queues[own.node], func(t *ticket) bool { return t.restoring && t.claim.before(c) })
	}, ctx.Done(), stopped) {
		return errStopped
	}
	c.starting++
	l.mu.Unlock()
	err := confirm()
	l.mu.Lock()
	c.starting--
	l.notify()
	switch {
	case err != nil:
		return err
	case c.superseded != nil:
		return c.superseded
	case !c.tookOver:
		c.tookOver = true
		c.takeOver(own)
		if id := status.GetProviderId(); id != "" {
			c.supersedeByProviderID(id, status.GetNodeUid())
		}
	}
	// A cancel does not end this wait: from here on, it is for this action to restore the node.
	l.await(func() bool { return !l.stopping(own.node, c) }, nil, stopped)
	if holder := l.holder(own.node); holder != nil && holder != own {
		waiting := proto.CloneOf(status)
		waiting.Message = "waiting for action " + holder.claim.action + ", which is at work on this node and cannot be superseded"
		report(waiting)
	}
	if !l.await(func() bool { return l.holder(own.node) == own }, ctx.Done(), stopped) {
		return errStopped
	}
	return nil
}

// stopping reports whether the holder of a node's lock has been told to stop for this successor.
func (l *Locks) stopping(node string, successor *Claim) bool {
	t := l.holder(node)
	return t != nil && (t.claim.before(successor) || t.claim != successor && t.claim.superseded != nil) &&
		(!t.ofPool || slices.ContainsFunc(l.listeners[node], func(listener *takeoverListener) bool { return listener.claim == t.claim }))
}

func (c *Claim) willTakeOver() bool { return c.supersedes && !c.tookOver }

// join is enqueue for the action's own node. Of two deliveries, the earlier action's may come second.
func (c *Claim) join(node string, behind *ticket) *ticket {
	t := c.locks.enqueue(node, c, behind)
	if successor := c.successorOn(node); successor != nil {
		successor.supersede(t)
	} else if c.tookOver && node != "" {
		c.takeOver(t)
	}
	return t
}

// successorOn returns a later action that has taken the node over and has not ended, or nil.
func (c *Claim) successorOn(node string) *Claim {
	for _, t := range c.locks.queues[node] {
		if t.claim.tookOver && c.before(t.claim) {
			return t.claim
		}
	}
	return nil
}

// takeOver makes own the next to hold its node's lock, and stops the earlier actions there.
func (c *Claim) takeOver(own *ticket) {
	l := c.locks
	queue := l.queues[own.node]
	if at := slices.Index(queue, own); at > 1 {
		l.setQueue(own.node, slices.Insert(slices.Delete(queue, at, at+1), 1, own))
	}
	for _, t := range slices.Clone(l.queues[own.node]) {
		// A later action can have got the lock first, if one of the two names the node by its provider id and the
		// other by its name. A drain with a deadline cannot wait for it.
		inTheWay := c.hasDeadline && l.holder(own.node) == t && !t.claim.supersedes && !t.restoring
		if (t.claim.before(c) || inTheWay) && !t.ofPool {
			c.supersede(t)
		}
	}
	for _, listener := range l.listeners[own.node] {
		if listener.claim.before(c) {
			listener.stop(&SupersededError{By: c.action})
		}
	}
}

// supersedeByProviderID stops the earlier actions that have only the node's provider id, and so may not be in its queue yet.
func (c *Claim) supersedeByProviderID(providerID, nodeUID string) {
	key := spec.LockKey(&sluicev1.ActionSpec{ProviderId: providerID, Kind: &sluicev1.ActionSpec_DrainNode{}})
	for _, t := range slices.Clone(c.locks.queues[key]) {
		if t.claim.before(c) && cmp.Or(t.claim.nodeUID, nodeUID) == nodeUID {
			c.supersede(t)
		}
	}
}

// supersede stops a ticket's action. One that is at work keeps the lock until it has stopped. One that has
// ended keeps its result, but not the lock: if it is delivered again, join or Sluice's annotation on the node stops it.
func (c *Claim) supersede(t *ticket) {
	earlier := t.claim
	if !earlier.ended && earlier.superseded == nil {
		earlier.superseded, c.predecessors = &SupersededError{By: c.action}, append(c.predecessors, earlier.action)
		if earlier.stop != nil {
			earlier.stop(earlier.superseded)
		}
	}
	if earlier.stop == nil || c.locks.holder(t.node) != t {
		c.locks.release(t)
	}
}

// Predecessors returns the ids of the actions that this one has stopped, other than pools.
func (c *Claim) Predecessors() []string {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	return slices.Clone(c.predecessors)
}

// A takeoverListener is a pool's request, made with OnTakeover, to hear when it loses one of its nodes.
type takeoverListener struct {
	claim *Claim
	stop  func(error)
}

// OnTakeover is for a pool, which goes on when it loses one node. Until forget, stop is called when a later action
// takes the node over, or at once if one has. Stop must not block. That action waits for the pool to unlock the node.
func (c *Claim) OnTakeover(node string, stop func(cause error)) (forget func()) {
	l, listener := c.locks, &takeoverListener{c, stop}
	l.mu.Lock()
	defer l.mu.Unlock()
	if successor := c.successorOn(node); successor != nil {
		stop(&SupersededError{By: successor.action})
	}
	if l.listeners == nil {
		l.listeners = map[string][]*takeoverListener{}
	}
	l.listeners[node] = append(l.listeners[node], listener)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.listeners[node] = slices.DeleteFunc(l.listeners[node], func(other *takeoverListener) bool { return other == listener }); len(l.listeners[node]) == 0 {
			delete(l.listeners, node)
		}
	}
}

// AwaitSuccessor waits while the backend is being asked to start a later action that would take the node over.
// If that action does, the wait lasts until ctx ends, as it then will.
func (c *Claim) AwaitSuccessor(ctx context.Context, node string) error {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	return c.awaitSuccessor(ctx, node)
}

func (c *Claim) awaitSuccessor(ctx context.Context, node string) error {
	c.locks.await(func() bool {
		return !slices.ContainsFunc(c.locks.queues[node], func(t *ticket) bool {
			return (t.claim.starting > 0 || t.claim.tookOver) && c.before(t.claim)
		})
	}, ctx.Done(), nil)
	return context.Cause(ctx)
}

// BeginRestore is AwaitSuccessor for the write that undoes a cordon. No successor then starts until this action's
// result is stored. No backend ends a pool for a successor, so a pool holds one back only until done.
func (c *Claim) BeginRestore(ctx context.Context, node string) (done func(), err error) {
	l := c.locks
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := c.awaitSuccessor(ctx, node); err != nil {
		return nil, err
	}
	t := l.holder(node)
	if t == nil || t.claim != c {
		return func() {}, nil
	}
	t.restoring = true
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		t.restoring = !t.ofPool
		l.notify()
	}, nil
}

// Takeovers is the part of a Claim that handlers use. A session offers it to them by embedding it.
type Takeovers interface {
	Predecessors() []string
	OnTakeover(node string, stop func(cause error)) (forget func())
	AwaitSuccessor(ctx context.Context, node string) error
	BeginRestore(ctx context.Context, node string) (done func(), err error)
}
