// Package nodelock lets one action at a time work on a node, in order of arrival.
// The bundled server does that itself, but other backends may not, and the CLI's
// local mode has no server.
package nodelock

import (
	"slices"
	"sync"
)

// Locks holds a lock for each node. The zero value is ready to use.
type Locks struct {
	mu     sync.Mutex
	queues map[string][]*Ticket // The first in each queue holds the lock.
}

// A Ticket is a place in a node's queue.
type Ticket struct {
	// Granted is closed when the ticket holds the lock.
	Granted chan struct{}

	locks        *Locks
	node, action string
}

// Enqueue joins a node's queue directly behind another ticket, or at the end if
// that one is nil or released. The empty name has no queue.
func (l *Locks) Enqueue(node, action string, behind *Ticket) *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.insert(node, action, behind)
}

// Try takes a node's lock. It returns nil if the lock is held or awaited.
func (l *Locks) Try(node, action string) *Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queues[node]) > 0 {
		return nil
	}
	return l.insert(node, action, nil)
}

// Holder returns the id of the action that holds a node's lock, or "".
func (l *Locks) Holder(node string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if queue := l.queues[node]; len(queue) > 0 {
		return queue[0].action
	}
	return ""
}

func (l *Locks) insert(node, action string, behind *Ticket) *Ticket {
	if l.queues == nil {
		l.queues = map[string][]*Ticket{}
	}
	t := &Ticket{Granted: make(chan struct{}), locks: l, node: node, action: action}
	queue := l.queues[node]
	at := len(queue)
	if i := slices.Index(queue, behind); i >= 0 {
		at = i + 1
	}
	if node != "" {
		l.queues[node] = slices.Insert(queue, at, t)
	}
	if at == 0 {
		close(t.Granted)
	}
	return t
}

// Release gives up the lock, or the place in its queue. A repeat does nothing.
func (t *Ticket) Release() {
	l := t.locks
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.queues[t.node], t)
	if i < 0 {
		return
	}
	queue := slices.Delete(l.queues[t.node], i, i+1)
	if len(queue) == 0 {
		delete(l.queues, t.node)
		return
	}
	l.queues[t.node] = queue
	if i == 0 {
		close(queue[0].Granted)
	}
}
