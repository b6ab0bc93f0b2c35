package kube

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Mirror keeps digests of a source's objects in memory.
//
// It is not an informer, for three reasons. A drain needs to replace the view with a consistent list at
// a moment of its choosing; it needs to hear of a missing right; and informers start with a streaming
// list, which misses updates on an etcd without watch progress.
//
// List, Follow and Stop belong to one goroutine at a time; the rest is safe for any.
type Mirror[T metav1.Object, V any] struct {
	source  Source[T]
	digest  Digest[T, V]
	changed func()
	stop    func() // Nil unless following.
	version string // Where the next watch starts. Empty: list first.

	mu      sync.Mutex
	items   map[string]map[string]V // By namespace, then name.
	trouble error
	// forbidden is set once RBAC has refused for too long for a starting API server to explain it.
	forbidden bool
}

// NewMirror makes no request. It calls changed, which must not block, after each change that it follows.
func NewMirror[T metav1.Object, V any](source Source[T], digest Digest[T, V], changed func()) *Mirror[T, V] {
	return &Mirror[T, V]{source: source, digest: digest, changed: changed}
}

// List stops following, and replaces the view with a consistent list.
func (m *Mirror[T, V]) List(ctx context.Context, c *Client) error {
	m.Stop()
	_, err := call(ctx, c, m.source.listRight, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, m.relist(ctx)
	})
	return err
}

// Follow keeps the view current in the background until Stop. It does nothing if already following.
func (m *Mirror[T, V]) Follow(ctx context.Context) {
	if m.stop != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { m.follow(ctx) })
	m.stop = func() {
		cancel()
		running.Wait()
	}
}

// Stop ends Follow.
func (m *Mirror[T, V]) Stop() {
	if m.stop != nil {
		m.stop()
		m.stop = nil
	}
}

// Items returns the view, in no order.
func (m *Mirror[T, V]) Items() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	var items []V
	for _, namespace := range m.items {
		items = slices.AppendSeq(slices.Grow(items, len(namespace)), maps.Values(namespace))
	}
	return items
}

// In returns one namespace's part of the view, in no order.
func (m *Mirror[T, V]) In(namespace string) []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.items[namespace]))
}

// Get returns one object's digest, or the zero value. A node's namespace is "".
func (m *Mirror[T, V]) Get(namespace, name string) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.items[namespace][name]
}

// Trouble says why the view is not being kept current, or is nil. The mirror goes on trying.
func (m *Mirror[T, V]) Trouble() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.trouble
}

// Forbidden is Trouble if that is a missing right, and otherwise nil.
func (m *Mirror[T, V]) Forbidden() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.forbidden {
		return m.trouble
	}
	return nil
}

func (m *Mirror[T, V]) setTrouble(err error, forbidden bool) {
	m.mu.Lock()
	m.trouble, m.forbidden = err, forbidden
	m.mu.Unlock()
}

func (m *Mirror[T, V]) relist(ctx context.Context) error {
	items := map[string]map[string]V{}
	version, err := m.source.each(ctx, func(object T) {
		if value, keep := m.digest(object); keep {
			put(items, object, value)
		}
	})
	if err != nil {
		return err
	}
	m.version = version
	m.mu.Lock()
	m.items, m.trouble = items, nil
	m.mu.Unlock()
	return nil
}

func put[V any](items map[string]map[string]V, object metav1.Object, value V) {
	if items[object.GetNamespace()] == nil {
		items[object.GetNamespace()] = map[string]V{}
	}
	items[object.GetNamespace()][object.GetName()] = value
}

func (m *Mirror[T, V]) follow(ctx context.Context) {
	pause := newBackoff()
	var denial Denial
	for {
		began := time.Now()
		err := m.catchUp(ctx)
		if ctx.Err() != nil {
			return
		}
		if forbidden := denial.Lasts(IsForbidden(err)); err != nil {
			m.setTrouble(err, forbidden)
			m.changed()
		}
		if time.Since(began) > pause.MaxInterval {
			pause.Reset()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause.NextBackOff()):
		}
	}
}

// catchUp lists if it has to, then applies events until the watch ends.
func (m *Mirror[T, V]) catchUp(ctx context.Context) error {
	if m.version == "" {
		if err := m.relist(ctx); err != nil {
			return explain(m.source.listRight, err)
		}
		m.changed()
	}
	err := m.watch(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// Whatever the error, a list is the way back that always works.
	m.version = ""
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	return explain(m.source.watchRight, err)
}

func (m *Mirror[T, V]) watch(ctx context.Context) error {
	options := m.source.options
	options.Limit, options.ResourceVersion, options.AllowWatchBookmarks = 0, m.version, true
	watcher, err := m.source.watch(ctx, options)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		m.version = object.GetResourceVersion()
		if event.Type != watch.Bookmark && m.apply(event.Type, object) {
			m.changed()
		}
	}
	return nil
}

// apply reports whether the event concerned the view.
func (m *Mirror[T, V]) apply(event watch.EventType, object T) bool {
	value, keep := m.digest(object)
	m.mu.Lock()
	defer m.mu.Unlock()
	if keep && event != watch.Deleted {
		put(m.items, object, value)
		return true
	}
	_, had := m.items[object.GetNamespace()][object.GetName()]
	delete(m.items[object.GetNamespace()], object.GetName())
	return had
}
