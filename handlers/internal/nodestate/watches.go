package nodestate

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Watches has one shared watch for each selector that is in use. The API server does the selecting, so no labels are kept.
type Watches struct {
	api *kube.Client

	mu         sync.Mutex
	bySelector map[string]*Watch
}

// Watch follows the nodes that match one selector.
type Watch struct {
	*kube.SharedWatch[*corev1.Node, *sluicev1.NodeState]
	users int // Guarded by the mutex of Watches.
}

// NewWatches makes no request.
func NewWatches(api *kube.Client) *Watches {
	return &Watches{api: api, bySelector: map[string]*Watch{}}
}

// Use returns the selector's watch, and keeps it going until release. It makes no request.
func (ws *Watches) Use(selector string) (w *Watch, release func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w = ws.bySelector[selector]; w == nil {
		w = &Watch{SharedWatch: kube.NewSharedWatch(ws.api.Nodes(selector), func(node *corev1.Node) (*sluicev1.NodeState, bool) { return Of(node), true })}
		ws.bySelector[selector] = w
	}
	w.users++
	stop := w.Hold()
	return w, func() {
		ws.mu.Lock()
		if w.users--; w.users == 0 {
			delete(ws.bySelector, selector)
		}
		ws.mu.Unlock()
		stop()
	}
}

// Nodes returns the matching nodes, in no order. While the watch is failing, it returns no nodes and says why in
// stale; the watch goes on trying, and tells its listeners when it is back. Any other error is final.
func (w *Watch) Nodes(ctx context.Context, api *kube.Client) (nodes []*sluicev1.NodeState, stale, err error) {
	cache, err := w.Open(ctx, api)
	if err == nil && cache.Err() == nil && !cache.Current() {
		// The watch has ended with no error and no sign of life. Only a list can tell whether it has missed anything.
		w.Doubt()
		cache, err = w.Open(ctx, api)
	}
	if err != nil {
		return nil, nil, err
	}
	if stale := cache.Err(); stale != nil {
		return nil, stale, cache.Forbidden()
	}
	return cache.Items(), nil, nil
}
