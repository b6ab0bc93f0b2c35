package agent

import (
	"slices"
	"sync"
)

// nodeLocks lets one action at a time work on a node, in order of arrival. The
// bundled server sees to that itself, but other backends may not.
type nodeLocks struct {
	mu     sync.Mutex
	queues map[string][]*ticket // The first in each queue holds the lock.
}

// A ticket is a place in a node's queue.
type ticket struct {
	node string
	// granted is closed when the ticket holds the lock.
	granted chan struct{}
}

func newNodeLocks() *nodeLocks {
	return &nodeLocks{queues: map[string][]*ticket{}}
}

// enqueue joins a node's queue directly behind another ticket, or at the end if
// that one is nil or gone. The empty name, which is a pool's, has no queue.
func (l *nodeLocks) enqueue(node string, behind *ticket) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.insert(node, behind)
}

// try returns nil if the lock is held or awaited.
func (l *nodeLocks) try(node string) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queues[node]) > 0 {
		return nil
	}
	return l.insert(node, nil)
}

func (l *nodeLocks) insert(node string, behind *ticket) *ticket {
	t := &ticket{node: node, granted: make(chan struct{})}
	queue := l.queues[node]
	at := len(queue)
	if i := slices.Index(queue, behind); i >= 0 {
		at = i + 1
	}
	if node != "" {
		l.queues[node] = slices.Insert(queue, at, t)
	}
	if at == 0 {
		close(t.granted)
	}
	return t
}

// release gives up the lock, or the place in its queue. A repeat does nothing.
func (l *nodeLocks) release(t *ticket) {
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
		close(queue[0].granted)
	}
}
