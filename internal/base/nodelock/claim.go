package nodelock

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A Claim is all the locks of one delivery of an action.
type Claim struct {
	locks                    *Locks
	action, nodeUID          string
	byProviderID, supersedes bool
	hasDeadline              bool
	order                    order

	// turn is the action's place in the queue that it waits in before it is handled.
	turn *ticket
	// found is for an action with only a provider id: its place in the queue of the node that has that id.
	found *ticket
	// poolTickets are the locks that TryLock has taken for the nodes of a pool.
	poolTickets []*ticket

	// stop is set from Begin until End.
	stop func(error)
	// ended is set from End on.
	ended bool
	// superseded is set once a later action has taken this one's node over.
	superseded *SupersededError

	// starting counts the requests to start that the backend has yet to answer, for an action that supersedes.
	starting int
	tookOver bool
	// predecessors are the actions that it has stopped.
	predecessors []string
}

// Claim joins the queue with this key: directly behind the action's earlier delivery, if that is not nil.
// Received is when the lease came, and the same for all that came together.
func (l *Locks) Claim(action, key string, lease *sluicev1.Lease, received time.Time, earlier *Claim) *Claim {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, last := lease.GetSpec(), lease.GetLastStatus()
	started := last.GetNodeUid() != "" || len(last.GetNodes()) > 0
	l.arrivals++
	c := &Claim{
		locks: l, action: action, nodeUID: cmp.Or(last.GetNodeUid(), s.GetNodeUid()), byProviderID: spec.ByProviderID(s), supersedes: spec.Supersedes(s),
		hasDeadline: spec.Deadline(s) > 0,
		order:       order{created: received.Add(-lease.GetAge().AsDuration()), received: received, arrival: l.arrivals, resumed: started},
	}
	// A successor that is resumed has passed the policy and the backend already. It takes the node over again as
	// it joins the queue, because the agent may have died before it had stopped the earlier actions.
	c.tookOver = c.supersedes && started
	if earlier == nil {
		earlier = &Claim{}
	} else {
		c.order, c.predecessors = earlier.order, earlier.predecessors
	}
	// One that has started takes its place at once, or a later action that has the node's name would overtake it.
	// It then waits for no turn, which an action that is behind it in the node's queue may hold.
	if c.byProviderID && key != "" && started && last.GetNodeName() != "" {
		c.found, key = c.join(last.GetNodeName(), earlier.found), ""
	}
	c.turn = c.join(key, earlier.turn)
	return c
}

// Granted is closed when the action may be handled. An action that is to take its node over may be handled
// at once, and gets the lock in Confirm.
func (c *Claim) Granted() <-chan struct{} {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	if c.willTakeOver() {
		now := make(chan struct{})
		close(now)
		return now
	}
	return c.turn.granted
}

// WaitsFor returns the id of the action whose turn it is.
func (c *Claim) WaitsFor() string { return c.Holder(c.turn.node) }

// Holder returns the id of the action that holds a node's lock, or "".
func (c *Claim) Holder(node string) string {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	if t := c.locks.holder(node); t != nil {
		return t.claim.action
	}
	return ""
}

// TryLock takes a node's lock, unless it is held or awaited. An action with only a provider id joins the
// node's queue instead, gets the lock when it asks again in its turn, and keeps it until Release. If that
// action is to take the node over, it may go on at once, and gets the lock in Confirm.
func (c *Claim) TryLock(node string) (unlock func(), ok bool) {
	l := c.locks
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.byProviderID && c.found == nil && c.superseded == nil {
		c.found = c.join(node, nil)
	}
	switch {
	case c.superseded != nil:
		return nil, false
	case c.found != nil && c.found.node == node:
		if l.holder(node) == c.found || c.willTakeOver() {
			return func() {}, true
		}
		return nil, false
	case l.placeFor(node, c) > 0:
		return nil, false
	}
	t := l.enqueue(node, c, nil)
	t.ofPool, c.poolTickets = true, append(c.poolTickets, t)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.release(t)
	}, true
}

// Begin says that work on the action has begun, and how to stop it if it is superseded. Stop must not block.
func (c *Claim) Begin(stop func(cause error)) {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	if c.stop = stop; c.superseded != nil {
		stop(c.superseded)
	}
}

// End says that the action's handler has returned, or will not be called. It frees the locks that a pool left
// behind, as one that panics does. If the action has been superseded it frees them all, and returns by whom.
func (c *Claim) End() *SupersededError {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	c.stop, c.ended = nil, true
	c.release(c.superseded != nil)
	return c.superseded
}

// Release frees every lock.
func (c *Claim) Release() {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	c.release(true)
}

func (c *Claim) release(all bool) {
	for _, t := range c.poolTickets {
		c.locks.release(t)
	}
	if c.poolTickets = nil; all {
		c.locks.release(c.found)
		c.locks.release(c.turn)
	}
}
