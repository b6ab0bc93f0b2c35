package gate

import (
	"context"
	"slices"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/wake"
)

// WithProviderID returns the names of the nodes that have this provider id and, unless it is empty, this UID.
// The API server cannot select by provider id, so the answer comes from the shared watch, and may lag a little.
func (g *Gate) WithProviderID(ctx context.Context, api *kube.Client, providerID, uid string) ([]string, error) {
	defer g.Hold()()
	cache, err := g.nodes.OpenCurrent(ctx, api)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, node := range cache.Where(func(n nodeState) bool { return n.providerID == providerID && (uid == "" || n.uid == uid) }) {
		names = append(names, node.name)
	}
	slices.Sort(names)
	return names, nil
}

// Listen raises the signal whenever a node changes, once WithProviderID has opened the watch.
func (g *Gate) Listen(changed wake.Signal) (stop func()) { return g.nodes.Listen(changed) }
