package kube

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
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
	items map[string]map[string]V // By group, then name.
	// shown is the version that the lists and events have brought the view to, and ahead holds what has
	// been learnt of later ones.
	shown string
	ahead map[key]learnt[V]
	err   error
	// inDoubt is set from when a watch has ended with no sign of life, or expired, until the next list or event.
	inDoubt bool
	// forbidden is set once RBAC has refused for too long for a starting API server to explain it.
	forbidden bool
}

// key names an object. Its group is its namespace, unless the source says otherwise.
type key struct{ group, name string }

type learnt[V any] struct {
	version string
	value   V
	keep    bool
}

// NewWatchCache makes no request. It calls changed, which must not block, after each change that it follows.
func NewWatchCache[T metav1.Object, V any](source Source[T], digest Digest[T, V], changed func()) *WatchCache[T, V] {
	return &WatchCache[T, V]{source: source, digest: digest, changed: changed, items: map[string]map[string]V{}, ahead: map[key]learnt[V]{}}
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
	for _, group := range w.items {
		items = slices.AppendSeq(slices.Grow(items, len(group)), maps.Values(group))
	}
	return items
}

// Where returns the part of the view that matches, in no order.
func (w *WatchCache[T, V]) Where(match func(V) bool) (items []V) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, group := range w.items {
		for _, item := range group {
			if match(item) {
				items = append(items, item)
			}
		}
	}
	return items
}

// In returns one group's part of the view, in no order.
func (w *WatchCache[T, V]) In(group string) []V {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.items[group]))
}

// Get returns one object's digest, or the zero value. The group is its namespace, so "" for a node,
// unless the source groups by something else.
func (w *WatchCache[T, V]) Get(group, name string) V {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.items[group][name]
}

// Learn takes in an object as a write or a live read has returned it, so that the view shows it at once and
// not only when the watch has caught up.
func (w *WatchCache[T, V]) Learn(object T) {
	k, version := w.keyOf(object), object.GetResourceVersion()
	value, keep := w.digest(object)
	w.mu.Lock()
	news := later(version, w.shown) && later(version, w.ahead[k].version)
	if news {
		w.ahead[k] = learnt[V]{version, value, keep}
		set(w.items, k, value, keep)
	}
	w.mu.Unlock()
	if news {
		w.changed()
	}
}

// later compares two versions of one resource. Every version is later than none.
func later(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return than == "" || err == nil && order > 0
}

func (w *WatchCache[T, V]) keyOf(object T) key { return key{w.source.group(object), object.GetName()} }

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

// Current reports whether the view is being kept current, as far as can be told.
func (w *WatchCache[T, V]) Current() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err == nil && !w.inDoubt
}

func (w *WatchCache[T, V]) setInDoubt(inDoubt bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inDoubt = inDoubt
}

func (w *WatchCache[T, V]) setErr(err error, forbidden bool) {
	w.mu.Lock()
	w.err, w.forbidden = err, forbidden
	w.mu.Unlock()
}

func (w *WatchCache[T, V]) relist(ctx context.Context, progressed func()) error {
	w.mu.Lock()
	earlier := maps.Clone(w.ahead)
	w.mu.Unlock()
	items := map[string]map[string]V{}
	version, err := w.source.each(ctx, progressed, func(object T) {
		value, keep := w.digest(object)
		set(items, w.keyOf(object), value, keep)
	})
	if err != nil {
		return err
	}
	w.version = version
	w.mu.Lock()
	defer w.mu.Unlock()
	// Only what was learnt during the list can be missing from it.
	maps.DeleteFunc(w.ahead, func(k key, l learnt[V]) bool { return l.version == earlier[k].version || !later(l.version, version) })
	for k, l := range w.ahead {
		set(items, k, l.value, l.keep)
	}
	w.items, w.shown, w.err, w.inDoubt = items, version, nil, false
	return nil
}

// set files a value, or removes it. It reports whether that concerned the items.
func set[V any](items map[string]map[string]V, k key, value V, keep bool) bool {
	group := items[k.group]
	if !keep {
		_, had := group[k.name]
		delete(group, k.name)
		if len(group) == 0 {
			delete(items, k.group)
		}
		return had
	}
	if group == nil {
		group = map[string]V{}
		items[k.group] = group
	}
	group[k.name] = value
	return true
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
	from := w.version
	err := w.watch(ctx)
	if ctx.Err() == nil {
		// client-go reports a connection that was cut while the watch was being opened as an empty watch.
		w.setInDoubt(err != nil || w.version == from)
	}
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
		w.setInDoubt(false)
		if event.Type != watch.Bookmark && w.apply(event.Type, object) {
			w.changed()
		}
	}
	return nil
}

// apply reports whether the event concerned the view.
func (w *WatchCache[T, V]) apply(event watch.EventType, object T) bool {
	k := w.keyOf(object)
	value, keep := w.digest(object)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.shown = object.GetResourceVersion()
	if l, known := w.ahead[k]; known && later(l.version, w.shown) {
		return false
	}
	delete(w.ahead, k)
	return set(w.items, k, value, keep && event != watch.Deleted)
}
