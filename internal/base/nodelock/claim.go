package nodelock

import (
	"sync"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A Claim is all the locks of one delivery of an action.
type Claim struct {
	// turn is in the queue that the action waits in before it is handled.
	turn         *Ticket
	byProviderID bool

	mu sync.Mutex
	// found is in the queue of the node that an action with only a provider id has found.
	found  *Ticket
	others []*Ticket
}

// Claim joins the queue with this key: directly behind the action's earlier delivery, if that is not nil.
func (l *Locks) Claim(action, key string, lease *sluicev1.Lease, earlier *Claim) *Claim {
	if earlier == nil {
		earlier = &Claim{}
	}
	earlier.mu.Lock()
	defer earlier.mu.Unlock()
	c := &Claim{byProviderID: spec.ByProviderID(lease.GetSpec())}
	// One that has started takes its place at once, or a later action that has the node's name would overtake it.
	// It then waits for no turn, which an action that is behind it in the node's queue may hold.
	if last := lease.GetLastStatus(); c.byProviderID && key != "" && last.GetNodeUid() != "" && last.GetNodeName() != "" {
		c.found, key = l.Enqueue(last.GetNodeName(), action, earlier.found), ""
	}
	c.turn = l.Enqueue(key, action, earlier.turn)
	return c
}

// Granted is closed when the action may be handled.
func (c *Claim) Granted() <-chan struct{} { return c.turn.Granted }

// WaitsFor returns the id of the action whose turn it is.
func (c *Claim) WaitsFor() string { return c.Holder(c.turn.node) }

// Holder is Locks.Holder.
func (c *Claim) Holder(node string) string { return c.turn.locks.Holder(node) }

// TryLock takes a node's lock, unless it is held or awaited. An action with only a provider id joins the
// node's queue instead, gets the lock when it asks again in its turn, and keeps it until Release.
func (c *Claim) TryLock(node string) (unlock func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	locks, action := c.turn.locks, c.turn.action
	if c.byProviderID && c.found == nil {
		c.found = locks.Enqueue(node, action, nil)
	}
	if c.found != nil && c.found.node == node {
		select {
		case <-c.found.Granted:
			return func() {}, true
		default:
			return nil, false
		}
	}
	ticket := locks.Try(node, action)
	if ticket == nil {
		return nil, false
	}
	c.others = append(c.others, ticket)
	return ticket.Release, true
}

// ReleaseOthers frees the locks that a pool left behind, as one that panics does.
func (c *Claim) ReleaseOthers() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ticket := range c.others {
		ticket.Release()
	}
	c.others = nil
}

// Release frees every lock.
func (c *Claim) Release() {
	c.ReleaseOthers()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.found != nil {
		c.found.Release()
	}
	c.turn.Release()
}
