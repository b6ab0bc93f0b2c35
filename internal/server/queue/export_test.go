package queue

import (
	"context"
	"time"
)

func (q *Queue) Sweep(ctx context.Context) error { return q.sweep(ctx) }

func (q *Queue) Hear(change Change) { q.waiters.notify(change) }

// SetUptime makes the queue believe that it has been running for so long.
func (q *Queue) SetUptime(d time.Duration) { q.outages.resumed = time.Now().Add(-d) }

// Subscribers counts the open polls and watches.
func (q *Queue) Subscribers() (n int) {
	q.waiters.mu.Lock()
	defer q.waiters.mu.Unlock()
	for t, subscribers := range q.waiters.byTopic {
		if t.subject != missed && t.subject != unjournaled {
			n += len(subscribers)
		}
	}
	return n
}
