// Package snapshot reads a whole cluster into a compact form, for dry runs and whatever else needs to see
// every node. A snapshot is never changed once made, so its readers share it. It is a few seconds old, so
// nothing that permits a write may rest on it.
package snapshot

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"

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

	pdbs                         map[string]SelectorIndex[*model.PDB]
	hasClaims, selectsNamespaces bool

	mu      sync.Mutex
	derived map[string]*derivation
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

// Find returns, for each name or provider id, the nodes that have it.
func (c *Cluster) Find(references []string) [][]*Node {
	byProviderID := sync.OnceValue(func() map[string][]*Node {
		nodes := map[string][]*Node{}
		for _, node := range c.Nodes {
			nodes[node.Spec.ProviderID] = append(nodes[node.Spec.ProviderID], node)
		}
		return nodes
	})
	found := make([][]*Node, len(references))
	for i, reference := range references {
		if node := c.Node(reference); node != nil {
			found[i] = []*Node{node}
		} else {
			found[i] = byProviderID()[reference]
		}
	}
	return found
}

// Covering returns the PDBs whose selectors match the pod, by name. The caller must not change them.
func (c *Cluster) Covering(pod *model.Pod) []*model.PDB {
	var found []*model.PDB
	for pdb := range c.pdbs[pod.Namespace].Candidates(pod.Labels) {
		if pdb.Selector.Matches(pod.Labels) {
			found = append(found, pdb)
		}
	}
	slices.SortFunc(found, func(a, b *model.PDB) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// read holds no more than one page of whole objects at a time.
func read(ctx context.Context, api *kube.Client) (*Cluster, error) {
	began, compactor := time.Now(), newCompactor()
	nodes, err := kube.List(ctx, api, api.Nodes(""), compactor.node)
	if err != nil {
		return nil, err
	}
	pods, err := kube.List(ctx, api, api.Pods(corev1.NamespaceAll, ""), compactor.pod)
	if err != nil {
		return nil, err
	}
	pdbs, err := kube.List(ctx, api, api.PDBs(), model.NewPDB)
	if err != nil {
		return nil, err
	}
	return compactor.cluster(began, nodes, pods, pdbs), nil
}

// Of makes a snapshot, with its details and workloads, from objects that are at hand. Nothing about it
// needs a request afterwards.
func Of(objects iter.Seq[runtime.Object]) *Cluster {
	var (
		nodes []*Node
		pods  []Pod
		pdbs  []model.PDB
	)
	compactor, details, workloads, jobs := newCompactor(), newDetails(), newWorkloads(), newJobs()
	for object := range objects {
		switch o := object.(type) {
		case *corev1.Node:
			node, _ := compactor.node(o)
			nodes = append(nodes, node)
		case *corev1.Pod:
			pod, _ := compactor.pod(o)
			pods = append(pods, pod)
		case *policyv1.PodDisruptionBudget:
			if pdb, ok := model.NewPDB(o); ok {
				pdbs = append(pdbs, pdb)
			}
		default:
			details.add(o)
			workloads.add(o)
			jobs.add(o)
		}
	}
	c := compactor.cluster(time.Now(), nodes, pods, pdbs)
	c.derived[detailsKey], c.derived[workloadsKey], c.derived[jobsKey] = known(details), known(workloads), known(jobs)
	return c
}

func (c *compactor) cluster(began time.Time, nodes []*Node, pods []Pod, pdbs []model.PDB) *Cluster {
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	cluster := &Cluster{
		Began: began, Nodes: nodes, selectsNamespaces: c.selectsNamespaces,
		pdbs: map[string]SelectorIndex[*model.PDB]{}, derived: map[string]*derivation{},
	}
	for _, pod := range pods {
		cluster.add(pod)
	}
	for i, pdb := range pdbs {
		first(cluster.pdbs, pdb.Namespace, func() SelectorIndex[*model.PDB] { return SelectorIndex[*model.PDB]{} }).Add(pdb.Selector, &pdbs[i])
	}
	return cluster
}

func (c *Cluster) add(pod Pod) {
	c.hasClaims = c.hasClaims || len(pod.Claims) > 0
	if node := c.Node(pod.Node); node != nil {
		node.Pods = append(node.Pods, pod)
		if !pod.Finished {
			node.Requested = node.Requested.Plus(pod.Needs.Requests)
		}
	} else if pod.Node == "" && !pod.Finished {
		c.Unscheduled = append(c.Unscheduled, pod)
	}
}
