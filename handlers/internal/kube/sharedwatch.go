package kube

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/wake"
)

// listIsCurrentFor keeps a watch that always fails, as for a missing right, from causing a list on every look.
const listIsCurrentFor = time.Second

// SharedWatch is one WatchCache of many objects, such as all nodes, for all the actions that run or wait. It starts
// when the first of them needs it and stops when the last has ended, so an idle agent holds nothing.
type SharedWatch[T metav1.Object, V any] struct {
	source  Source[T]
	digest  Digest[T, V]
	listing wake.Semaphore

	mu        sync.Mutex
	holders   int
	listeners map[wake.Signal]bool
	cache     *WatchCache[T, V] // Nil until the first Open.
	listedAt  time.Time         // Zero until the first list has ended.
	// doubts counts the calls of Doubt, and settled those of them that came before the last list.
	doubts, settled int
}

// NewSharedWatch makes no request.
func NewSharedWatch[T metav1.Object, V any](source Source[T], digest Digest[T, V]) *SharedWatch[T, V] {
	return &SharedWatch[T, V]{source: source, digest: digest, listing: wake.NewSemaphore(1), listeners: map[wake.Signal]bool{}}
}

// Hold keeps the watch going, once it has been opened, until release. It makes no request.
func (s *SharedWatch[T, V]) Hold() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders++
	return func() {
		var unused *WatchCache[T, V]
		s.mu.Lock()
		if s.holders--; s.holders == 0 {
			unused, s.cache, s.listedAt = s.cache, nil, time.Time{}
		}
		s.mu.Unlock()
		if unused != nil {
			unused.Stop()
		}
	}
}

// Listen is Hold, and also raises the signal on every change.
func (s *SharedWatch[T, V]) Listen(changed wake.Signal) (stop func()) {
	release := s.Hold()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[changed] = true
	return func() {
		s.mu.Lock()
		delete(s.listeners, changed)
		s.mu.Unlock()
		release()
	}
}

// Announce raises the listeners' signals.
func (s *SharedWatch[T, V]) Announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for listener := range s.listeners {
		listener.Raise()
	}
}

// Open returns the cache to a holder. It lists first only if nobody has yet, or after Doubt.
func (s *SharedWatch[T, V]) Open(ctx context.Context, api *Client) (*WatchCache[T, V], error) {
	s.mu.Lock()
	doubts := s.doubts
	s.mu.Unlock()
	if err := s.listing.Acquire(ctx); err != nil {
		return nil, err
	}
	defer s.listing.Release()

	s.mu.Lock()
	if s.cache == nil {
		s.cache = NewWatchCache(s.source, s.digest, s.Announce)
	}
	cache, listed, settled := s.cache, !s.listedAt.IsZero(), s.settled >= doubts
	doubts = s.doubts
	s.mu.Unlock()
	if listed && settled {
		return cache, nil
	}

	err := cache.List(ctx, api)
	if listed || err == nil {
		cache.Follow(context.WithoutCancel(ctx)) // It ends with its last holder, not with this one.
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.listedAt, s.settled = time.Now(), doubts
	s.mu.Unlock()
	if listed {
		s.Announce()
	}
	return cache, nil
}

// OpenCurrent is Open for a holder that cannot act on an old view. It also lists if the watch has failed.
func (s *SharedWatch[T, V]) OpenCurrent(ctx context.Context, api *Client) (*WatchCache[T, V], error) {
	s.mu.Lock()
	if s.cache != nil && !s.cache.Current() && time.Since(s.listedAt) > listIsCurrentFor {
		s.doubts++
	}
	s.mu.Unlock()
	return s.Open(ctx, api)
}

// Doubt has the next Open list again, because the watch may be missing something.
func (s *SharedWatch[T, V]) Doubt() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doubts++
}

// Learn is WatchCache.Learn. A watch that is not open has no use for it, since it starts with a list.
func (s *SharedWatch[T, V]) Learn(object T) {
	s.mu.Lock()
	cache := s.cache
	s.mu.Unlock()
	if cache != nil {
		cache.Learn(object)
	}
}
