// Package snapshot reads a whole cluster into a compact form, for dry runs and whatever else needs to see
// every node. A snapshot is never changed once made, so its readers share it. It is a few seconds old, so
// nothing that permits a write may rest on it.
package snapshot

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

// Cluster is the cluster's nodes, pods and PDBs.
type Cluster struct {
	// Began is when the first list began. The snapshot shows every write that had finished by then.
	Began time.Time
	// Nodes are in order of name.
	Nodes []*Node
	// Unscheduled are the pods that have no node yet.
	Unscheduled []Pod

	pdbs  map[string][]model.PDB
	ready map[types.UID]int
}

// Node is a node, as model.TrimNode leaves it, with its pods.
type Node struct {
	*corev1.Node
	// Pods include those that have finished, and Requested is the sum of the others' requests.
	Pods                   []Pod
	Requested, Allocatable Resources
}

// Pod is what a drain knows of a pod, and what the scheduler does.
type Pod struct {
	*model.Pod
	Needs *Needs
}

// Node returns the node of this name, or nil.
func (c *Cluster) Node(name string) *Node {
	if i, found := slices.BinarySearchFunc(c.Nodes, name, func(n *Node, name string) int { return cmp.Compare(n.Name, name) }); found {
		return c.Nodes[i]
	}
	return nil
}

// PDBs returns a namespace's PodDisruptionBudgets, which the caller must not change.
func (c *Cluster) PDBs(namespace string) []model.PDB { return c.pdbs[namespace] }

// Ready counts a controller's pods that are Ready and not terminating.
func (c *Cluster) Ready(owner types.UID) int { return c.ready[owner] }

// read holds no more than one page of whole objects at a time.
func read(ctx context.Context, api *kube.Client) (*Cluster, error) {
	c := &Cluster{Began: time.Now(), pdbs: map[string][]model.PDB{}, ready: map[types.UID]int{}}
	compactor := newCompactor()
	var err error
	if c.Nodes, err = kube.List(ctx, api, api.Nodes(""), compactor.node); err != nil {
		return nil, err
	}
	slices.SortFunc(c.Nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	pods, err := kube.List(ctx, api, api.Pods(corev1.NamespaceAll, ""), compactor.pod)
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		c.add(pod)
	}
	pdbs, err := kube.List(ctx, api, api.PDBs(), model.NewPDB)
	if err != nil {
		return nil, err
	}
	for _, pdb := range pdbs {
		c.pdbs[pdb.Namespace] = append(c.pdbs[pdb.Namespace], pdb)
	}
	return c, nil
}

func (c *Cluster) add(pod Pod) {
	if pod.Ready && !pod.Terminating() && !pod.Finished {
		c.ready[pod.Owner.UID]++
	}
	if node := c.Node(pod.Node); node != nil {
		node.Pods = append(node.Pods, pod)
		if !pod.Finished {
			node.Requested = node.Requested.Plus(pod.Needs.Requests)
		}
	} else if pod.Node == "" && !pod.Finished {
		c.Unscheduled = append(c.Unscheduled, pod)
	}
}
