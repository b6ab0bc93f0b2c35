// Package placement estimates whether a pod that leaves its node could run on another. It applies the
// scheduler's main filters to a snapshot, and knows nothing of preemption, topology spread, host ports or
// nodes that an autoscaler would add.
package placement

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

// Cluster is a snapshot of everything but one node, and of that node's pods.
type Cluster struct {
	api     *kube.Client
	hosts   []*host
	leaving map[types.UID]*corev1.Pod
	placed  map[types.UID]bool
	ready   map[types.UID]int
}

// host is a node that could take pods.
type host struct {
	node      *corev1.Node
	free      corev1.ResourceList
	residents []resident
}

// resident is a pod on a host, as far as affinity needs it.
type resident struct {
	namespace string
	labels    labels.Set
}

// Survey reads the cluster's nodes and pods, a page at a time. Nodes that are drained alongside take no pods,
// and theirs do not count as Ready.
func Survey(ctx context.Context, api *kube.Client, draining string, alongside ...string) (*Cluster, error) {
	hosts, err := kube.List(ctx, api, api.Nodes(""), func(node *corev1.Node) (*host, bool) {
		node.ManagedFields, node.Annotations, node.Status.Images = nil, nil, nil
		return &host{node: node, free: node.Status.Allocatable.DeepCopy()}, node.Name != draining && !slices.Contains(alongside, node.Name)
	})
	if err != nil {
		return nil, err
	}
	type sighting struct {
		resident
		node     string
		requests corev1.ResourceList
		readyFor types.UID
		whole    *corev1.Pod
	}
	sightings, err := kube.List(ctx, api, api.Pods(corev1.NamespaceAll, ""), func(pod *corev1.Pod) (sighting, bool) {
		digest, _ := model.NewPod(pod)
		s := sighting{resident: resident{pod.Namespace, pod.Labels}, node: pod.Spec.NodeName, requests: requests(pod)}
		if digest.Ready && !digest.Terminating() && !slices.Contains(alongside, s.node) {
			s.readyFor = digest.Owner.UID
		}
		if s.node == draining {
			s.whole = pod
		}
		return s, !digest.Finished
	})
	if err != nil {
		return nil, err
	}

	c := &Cluster{api: api, hosts: hosts, leaving: map[types.UID]*corev1.Pod{}, placed: map[types.UID]bool{}, ready: map[types.UID]int{}}
	byName := map[string]*host{}
	for _, h := range hosts {
		byName[h.node.Name] = h
	}
	for _, s := range sightings {
		c.ready[s.readyFor]++
		if s.whole != nil {
			c.leaving[s.whole.UID] = s.whole
		} else if h := byName[s.node]; h != nil {
			h.add(s.resident, s.requests)
		}
	}
	return c, nil
}

// Ready counts the Ready pods of a controller, on any node.
func (c *Cluster) Ready(owner types.UID) int { return c.ready[owner] }

func requests(pod *corev1.Pod) corev1.ResourceList {
	list := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	list[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return list
}

func (h *host) add(r resident, requests corev1.ResourceList) {
	h.residents = append(h.residents, r)
	for name, amount := range requests {
		if free, has := h.free[name]; has {
			free.Sub(amount)
			h.free[name] = free
		}
	}
}
