// Package nodelock lets one action at a time work on a node, in order of arrival, and lets an action that
// supersedes take a node over from earlier ones. The bundled server does that itself, but other backends may
// not, and the CLI's local mode has no server.
package nodelock

import (
	"slices"
	"sync"
)

// Locks holds a lock for each node. The zero value is ready to use.
type Locks struct {
	// mu also guards every Claim and ticket. The methods that are not exported need it.
	mu        sync.Mutex
	queues    map[string][]*ticket // The first in each queue holds the lock.
	listeners map[string][]*takeoverListener
	arrivals  int64
	// changed is closed when something that await may be waiting for has happened. It is nil if nothing waits.
	changed chan struct{}
}

// A ticket is a place in a node's queue.
type ticket struct {
	claim *Claim
	node  string
	// granted is closed when the ticket first comes to the head of the queue.
	granted chan struct{}
	// ofPool is set if the node is one of several that the action works on.
	ofPool bool
	// restoring is set once the action may have sent a write that undoes a cordon.
	restoring bool
}

// enqueue joins a node's queue: directly behind another ticket or, if that one is nil or released, in its
// turn. The empty name has no queue.
func (l *Locks) enqueue(node string, c *Claim, behind *ticket) *ticket {
	t := &ticket{claim: c, node: node, granted: make(chan struct{})}
	if node == "" {
		close(t.granted)
		return t
	}
	at := l.placeFor(node, c)
	if i := slices.Index(l.queues[node], behind); i >= 0 {
		at = i + 1
	}
	l.setQueue(node, slices.Insert(l.queues[node], at, t))
	return t
}

// placeFor is the end of the queue, except that an action which has yet to take a node over holds up no earlier one.
func (l *Locks) placeFor(node string, c *Claim) int {
	queue := l.queues[node]
	if i := slices.IndexFunc(queue, func(t *ticket) bool { return t.claim.willTakeOver() && c.before(t.claim) }); i >= 0 {
		return i
	}
	return len(queue)
}

// release gives up the lock, or the place in its queue. It accepts nil, and a repeat.
func (l *Locks) release(t *ticket) {
	if t != nil {
		l.setQueue(t.node, slices.DeleteFunc(l.queues[t.node], func(other *ticket) bool { return other == t }))
	}
}

func (l *Locks) setQueue(node string, queue []*ticket) {
	defer l.notify()
	if len(queue) == 0 {
		delete(l.queues, node)
		return
	}
	if l.queues == nil {
		l.queues = map[string][]*ticket{}
	}
	l.queues[node] = queue
	select {
	case <-queue[0].granted:
	default:
		close(queue[0].granted)
	}
}

// holder returns the ticket that holds a node's lock, or nil.
func (l *Locks) holder(node string) *ticket {
	if queue := l.queues[node]; len(queue) > 0 {
		return queue[0]
	}
	return nil
}

func (l *Locks) notify() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// await lets go of l.mu until ready returns true. It fails if one of the channels, which may be nil, is closed first.
func (l *Locks) await(ready func() bool, stop, alsoStop <-chan struct{}) bool {
	for stopped := false; !ready(); {
		if stopped {
			return false
		}
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed := l.changed
		l.mu.Unlock()
		select {
		case <-changed:
		case <-stop:
			stopped = true
		case <-alsoStop:
			stopped = true
		}
		l.mu.Lock()
	}
	return true
}
