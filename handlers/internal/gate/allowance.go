package gate

import (
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Allowance says what the policy's limits allow in a cluster, beside the actions that have been admitted. It
// promises nothing: each action is judged again when it comes.
func (g *Gate) Allowance(cluster *snapshot.Cluster) *sluicev1.Allowance {
	p, counted := g.policy(), map[string]bool{}
	for _, node := range cluster.Nodes {
		if model.NodeUnavailable(node.Node) {
			counted[node.Name] = true
		}
	}
	allowance := &sluicev1.Allowance{Paused: p.Paused, UnavailableNodes: int32(len(counted))}
	if p.MaxUnavailable == nil {
		return allowance
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for ticket := range g.tickets {
		if ticket.need.unavailable {
			counted[ticket.need.node] = true
		}
	}
	allowance.NodesLeft = new(int32(max(p.MaxUnavailable.Of(len(cluster.Nodes))-len(counted), 0)))
	return allowance
}
