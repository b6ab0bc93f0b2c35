package snapshot

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/wake"
)

const (
	// keptFor is how long a snapshot is kept for readers that have yet to get their turn.
	keptFor = 5 * time.Second
	// readersAtOnce bounds the memory that work on a snapshot takes.
	readersAtOnce = 4
)

// Shared lets readers that overlap use the same snapshot. It holds none while the agent is idle.
type Shared struct {
	readers, reading wake.Semaphore
	latest           atomic.Pointer[result]
}

// result is how a read ended. A failure is shared too, or each reader would wait out an outage in turn.
type result struct {
	began   time.Time
	cluster *Cluster
	err     error
}

// NewShared makes no request.
func NewShared() *Shared {
	return &Shared{readers: wake.NewSemaphore(readersAtOnce), reading: wake.NewSemaphore(1)}
}

// Use calls work with a snapshot that shows every write which had finished by the given time. Readers that
// arrive while the cluster is being read share the next snapshot, so a burst of any size costs two.
func (s *Shared) Use(ctx context.Context, api *kube.Client, since time.Time, work func(*Cluster) error) error {
	if err := s.readers.Acquire(ctx); err != nil {
		return err
	}
	defer s.readers.Release()
	cluster, err := s.Take(ctx, api, since)
	if err != nil {
		return err
	}
	return work(cluster)
}

// Take is Use for a real drain, which must not wait behind the work of dry runs.
func (s *Shared) Take(ctx context.Context, api *kube.Client, since time.Time) (*Cluster, error) {
	if err := s.reading.Acquire(ctx); err != nil {
		return nil, err
	}
	defer s.reading.Release()
	if latest := s.latest.Load(); latest != nil && !latest.began.Before(since) {
		return latest.cluster, latest.err
	}
	s.latest.Store(nil)
	r := &result{began: time.Now()}
	r.cluster, r.err = read(ctx, api)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx) // The next reader tries for itself.
	}
	s.latest.Store(r)
	began := r.began // The timer must not keep a snapshot that has been replaced.
	time.AfterFunc(keptFor, func() {
		if latest := s.latest.Load(); latest != nil && latest.began.Equal(began) {
			s.latest.CompareAndSwap(latest, nil)
		}
	})
	return r.cluster, r.err
}
