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

	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/clock"
)

// WatchCache keeps digests of a source's objects in memory.
//
// It is not an informer, for three reasons. A drain needs to replace the view with a consistent list at
// a moment of its choosing; it needs to hear of a missing right; and informers start with a streaming
// list, which misses updates on an etcd without watch progress.
//
// List, Follow and Stop belong to one goroutine at a time; the rest is safe for any.
type WatchCache[T metav1.Object, V any] struct {
	source  Source[T]
	digest  Digest[T, V]
	changed func()
	stop    func() // Nil unless following.
	version string // Where the next watch starts. Empty: list first.

	mu    sync.Mutex
	items map[string]map[string]V // By namespace, then name.
	err   error
	// forbidden is set once RBAC has refused for too long for a starting API server to explain it.
	forbidden bool
}

// NewWatchCache makes no request. It calls changed, which must not block, after each change that it follows.
func NewWatchCache[T metav1.Object, V any](source Source[T], digest Digest[T, V], changed func()) *WatchCache[T, V] {
	return &WatchCache[T, V]{source: source, digest: digest, changed: changed}
}

// List stops following, and replaces the view with a consistent list.
func (w *WatchCache[T, V]) List(ctx context.Context, c *Client) error {
	w.Stop()
	return c.call(ctx, w.relist)
}

// Follow keeps the view current in the background until Stop. It does nothing if already following.
func (w *WatchCache[T, V]) Follow(ctx context.Context) {
	if w.stop == nil {
		w.stop = wake.Go(ctx, w.follow)
	}
}

// Stop ends Follow.
func (w *WatchCache[T, V]) Stop() {
	if w.stop != nil {
		w.stop()
		w.stop = nil
	}
}

// Items returns the view, in no order.
func (w *WatchCache[T, V]) Items() []V {
	w.mu.Lock()
	defer w.mu.Unlock()
	var items []V
	for _, namespace := range w.items {
		items = slices.AppendSeq(slices.Grow(items, len(namespace)), maps.Values(namespace))
	}
	return items
}

// In returns one namespace's part of the view, in no order.
func (w *WatchCache[T, V]) In(namespace string) []V {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.items[namespace]))
}

// Get returns one object's digest, or the zero value. A node's namespace is "".
func (w *WatchCache[T, V]) Get(namespace, name string) V {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.items[namespace][name]
}

// Err says why the view is not being kept current, or is nil. The cache goes on trying.
func (w *WatchCache[T, V]) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// Forbidden is Err if that is a missing right, and otherwise nil.
func (w *WatchCache[T, V]) Forbidden() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.forbidden {
		return w.err
	}
	return nil
}

func (w *WatchCache[T, V]) setErr(err error, forbidden bool) {
	w.mu.Lock()
	w.err, w.forbidden = err, forbidden
	w.mu.Unlock()
}

func (w *WatchCache[T, V]) relist(ctx context.Context, progressed func()) error {
	items := map[string]map[string]V{}
	version, err := w.source.each(ctx, progressed, func(object T) {
		if value, keep := w.digest(object); keep {
			put(items, object, value)
		}
	})
	if err != nil {
		return err
	}
	w.version = version
	w.mu.Lock()
	w.items, w.err = items, nil
	w.mu.Unlock()
	return nil
}

func put[V any](items map[string]map[string]V, object metav1.Object, value V) {
	if items[object.GetNamespace()] == nil {
		items[object.GetNamespace()] = map[string]V{}
	}
	items[object.GetNamespace()][object.GetName()] = value
}

func (w *WatchCache[T, V]) follow(ctx context.Context) {
	pause := newBackoff()
	var denial Denial
	for {
		began := time.Now()
		err := w.catchUp(ctx)
		if ctx.Err() != nil {
			return
		}
		if forbidden := denial.Lasts(err); err != nil {
			w.setErr(err, forbidden)
			w.changed()
		}
		if time.Since(began) > pause.MaxInterval {
			pause.Reset()
		}
		if clock.Sleep(ctx, pause.NextBackOff()) != nil {
			return
		}
	}
}

// catchUp lists if it has to, then applies events until the watch ends.
func (w *WatchCache[T, V]) catchUp(ctx context.Context) error {
	if w.version == "" {
		if err := w.relist(ctx, func() {}); err != nil {
			return err
		}
		w.changed()
	}
	err := w.watch(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// Whatever the error, a list is the way back that always works.
	w.version = ""
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	}
	return classify(w.source.watchRight, err)
}

func (w *WatchCache[T, V]) watch(ctx context.Context) error {
	options := w.source.options
	options.Limit, options.ResourceVersion, options.AllowWatchBookmarks = 0, w.version, true
	watcher, err := w.source.watch(ctx, options)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		w.version = object.GetResourceVersion()
		if event.Type != watch.Bookmark && w.apply(event.Type, object) {
			w.changed()
		}
	}
	return nil
}

// apply reports whether the event concerned the view.
func (w *WatchCache[T, V]) apply(event watch.EventType, object T) bool {
	value, keep := w.digest(object)
	w.mu.Lock()
	defer w.mu.Unlock()
	if keep && event != watch.Deleted {
		put(w.items, object, value)
		return true
	}
	_, had := w.items[object.GetNamespace()][object.GetName()]
	delete(w.items[object.GetNamespace()], object.GetName())
	return had
}
