// Package placement estimates whether a pod that leaves its node could run on another. It applies the
// scheduler's main filters to a snapshot, and knows nothing of preemption, topology spread, host ports or
// nodes that an autoscaler would add.
package placement

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// Cluster is a snapshot, with the pods that have been placed on it since.
type Cluster struct {
	api      *kube.Client
	snapshot *snapshot.Cluster
	draining string
	leaving  map[string]bool
	// arrived has the pods that have been placed, by their new node.
	arrived map[*snapshot.Node][]snapshot.Pod
	placed  map[types.UID]bool
}

// New prepares to place one node's pods. Nodes that are drained alongside take no pods, and theirs do not count as Ready.
func New(api *kube.Client, view *snapshot.Cluster, draining string, alongside ...string) *Cluster {
	c := &Cluster{
		api: api, snapshot: view, draining: draining, leaving: map[string]bool{draining: true},
		arrived: map[*snapshot.Node][]snapshot.Pod{}, placed: map[types.UID]bool{},
	}
	for _, name := range alongside {
		c.leaving[name] = true
	}
	return c
}

// Ready counts the Ready pods of a controller, on any node.
func (c *Cluster) Ready(owner types.UID) int {
	ready := c.snapshot.Ready(owner)
	for name := range c.leaving {
		for _, pod := range c.podsOn(name) {
			if name != c.draining && pod.Owner.UID == owner && pod.Ready && !pod.Terminating() && !pod.Finished {
				ready--
			}
		}
	}
	return ready
}

func (c *Cluster) podsOn(name string) []snapshot.Pod {
	if node := c.snapshot.Node(name); node != nil {
		return node.Pods
	}
	return nil
}
