package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/sluice/sluice/handlers/internal/model"
)

// pageSize bounds the memory that a list of the whole cluster takes.
const pageSize = 500

// Source is a set of objects of type T that can be listed and watched.
type Source[T metav1.Object] struct {
	options               metav1.ListOptions
	listRight, watchRight Right
	list                  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch                 func(context.Context, metav1.ListOptions) (watch.Interface, error)
	// group is what a WatchCache files an object under. It never changes for an object.
	group func(T) string
}

type listWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func newSource[T metav1.Object, L runtime.Object](api listWatcher[L], list, watch Right, options metav1.ListOptions) Source[T] {
	return Source[T]{
		options: options, listRight: list, watchRight: watch, watch: api.Watch, group: T.GetNamespace,
		list: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return api.List(ctx, o) },
	}
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// Nodes selects nodes by label.
func (c *Client) Nodes(selector string) Source[*corev1.Node] {
	return newSource[*corev1.Node](c.core.Nodes(), listNodes, watchNodes,
		metav1.ListOptions{LabelSelector: selector, Limit: pageSize})
}

// NodeNamed selects whichever node has this name.
func (c *Client) NodeNamed(name string) Source[*corev1.Node] {
	return newSource[*corev1.Node](c.core.Nodes(), listNodes, watchNodes, named(name))
}

// PodsOn selects a node's pods. The list is not paged, so that the API server can use its index.
func (c *Client) PodsOn(node string) Source[*corev1.Pod] {
	return newSource[*corev1.Pod](c.core.Pods(metav1.NamespaceAll), listPods, watchPods,
		metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
}

// UnscheduledPods selects the pods that have no node, and groups them by model.Controller.String.
func (c *Client) UnscheduledPods() Source[*corev1.Pod] {
	source := c.PodsOn("")
	source.options.Limit, source.group = pageSize, func(pod *corev1.Pod) string { return model.ControllerOf(pod).String() }
	return source
}

// Pods selects pods by label, in one namespace or in all.
func (c *Client) Pods(namespace, selector string) Source[*corev1.Pod] {
	return newSource[*corev1.Pod](c.core.Pods(namespace), listPods, watchPods,
		metav1.ListOptions{LabelSelector: selector, Limit: pageSize})
}

// podNamed selects whichever pod has this name. The agent has no right to get a pod.
func (c *Client) podNamed(namespace, name string) Source[*corev1.Pod] {
	return newSource[*corev1.Pod](c.core.Pods(namespace), listPods, watchPods, named(name))
}

// NetworkPolicies selects every NetworkPolicy, for a list only.
func (c *Client) NetworkPolicies() Source[*networkingv1.NetworkPolicy] {
	return listOnly[*networkingv1.NetworkPolicy](c.networking.NetworkPolicies(metav1.NamespaceAll), listNetworkPolicies)
}

// Services selects a namespace's Services, for a list only.
func (c *Client) Services(namespace string) Source[*corev1.Service] {
	return listOnly[*corev1.Service](c.core.Services(namespace), listServices)
}

// PDBs selects every PodDisruptionBudget.
func (c *Client) PDBs() Source[*policyv1.PodDisruptionBudget] {
	return newSource[*policyv1.PodDisruptionBudget](c.policy.PodDisruptionBudgets(metav1.NamespaceAll),
		listPDBs, watchPDBs, metav1.ListOptions{Limit: pageSize})
}

// PDBNamed selects whichever PodDisruptionBudget has this name.
func (c *Client) PDBNamed(namespace, name string) Source[*policyv1.PodDisruptionBudget] {
	return newSource[*policyv1.PodDisruptionBudget](c.policy.PodDisruptionBudgets(namespace), listPDBs, watchPDBs, named(name))
}

// Attachments selects every VolumeAttachment, since the API cannot select them by node, and groups them by node.
func (c *Client) Attachments() Source[*storagev1.VolumeAttachment] {
	source := newSource[*storagev1.VolumeAttachment](c.storage.VolumeAttachments(),
		listAttachments, watchAttachments, metav1.ListOptions{Limit: pageSize})
	source.group = func(attachment *storagev1.VolumeAttachment) string { return attachment.Spec.NodeName }
	return source
}

// AttachmentNamed selects whichever VolumeAttachment has this name. The agent has no right to get one.
func (c *Client) AttachmentNamed(name string) Source[*storagev1.VolumeAttachment] {
	source := c.Attachments()
	source.options = named(name)
	return source
}

// Cached makes lists cheap for the API server, and no longer consistent.
func (s Source[T]) Cached() Source[T] {
	s.options.ResourceVersion, s.options.Limit = "0", 0
	return s
}

// A Digest reduces an object to the part worth keeping, or drops it by returning false.
type Digest[T, V any] func(T) (V, bool)

// Whole is the Digest that keeps everything.
func Whole[T any](object T) (T, bool) { return object, true }

// List returns a consistent view of the source: it shows every write that finished before the call.
func List[T metav1.Object, V any](ctx context.Context, c *Client, source Source[T], digest Digest[T, V]) ([]V, error) {
	var values []V
	err := c.call(ctx, func(ctx context.Context, progressed func()) error {
		values = []V{} // Not nil, which callers take for not listed.
		_, err := source.each(ctx, progressed, func(object T) {
			if value, keep := digest(object); keep {
				values = append(values, value)
			}
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// each visits every object, page by page, and returns the version from which to watch.
func (s Source[T]) each(ctx context.Context, progressed func(), visit func(T)) (string, error) {
	options := s.options
	for {
		page, err := s.list(ctx, options)
		if err != nil {
			return "", classify(s.listRight, err)
		}
		// With allocation, so that an object that is kept does not hold on to its whole page.
		if err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			if object, ok := item.(T); ok {
				visit(object)
			}
			return nil
		}); err != nil {
			return "", err
		}
		list, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		if options.Continue = list.GetContinue(); options.Continue == "" {
			return list.GetResourceVersion(), nil
		}
		progressed()
	}
}
