package queue

import (
	"context"
	"time"
)

func (q *Queue) Sweep(ctx context.Context) error { return q.sweep(ctx) }

func (q *Queue) Hear(change Change) { q.signals.raise(change) }

// SetUptime makes the queue believe that it has been running for so long.
func (q *Queue) SetUptime(d time.Duration) { q.witness.resumed = time.Now().Add(-d) }

// Subscribers counts the open polls and watches.
func (q *Queue) Subscribers() (n int) {
	q.signals.mu.Lock()
	defer q.signals.mu.Unlock()
	for t, subscribers := range q.signals.subscribers {
		if t.subject != missed {
			n += len(subscribers)
		}
	}
	return n
}
