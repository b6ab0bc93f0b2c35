package harness

import (
	"context"
	"fmt"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// PoolLabel is on every node of a fixture, with the fixture's name as its value.
const PoolLabel = "sim/pool"

var fixtureCount atomic.Int64

// Fixture is one test's corner of a cluster: a namespace, and nodes on which
// only its own pods are scheduled.
type Fixture struct {
	// Namespace is also the fixture's name, and the prefix of its nodes' names.
	Namespace string
	// NodeSelector matches the fixture's nodes.
	NodeSelector string

	t       TB
	cluster *Cluster
}

// NewFixture makes a fixture with a name of its own. Its nodes are deleted when the test ends.
func NewFixture(t TB, c *Cluster) *Fixture {
	t.Helper()
	return NamedFixture(t, c, fmt.Sprintf("t%d", fixtureCount.Add(1)))
}

// NamedFixture is NewFixture with a chosen name.
func NamedFixture(t TB, c *Cluster, name string) *Fixture {
	t.Helper()
	f := &Fixture{Namespace: name, NodeSelector: PoolLabel + "=" + name, t: t, cluster: c}
	f.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	t.Cleanup(func() {
		// The namespace stays, because deleting one costs a hundred requests. The
		// error is dropped because the test may have killed the API server.
		_ = c.Client.CoreV1().Nodes().DeleteCollection(context.WithoutCancel(t.Context()),
			metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: f.NodeSelector})
	})
	return f
}

// Create creates an object of any built-in kind, in the fixture's namespace if
// it needs one, and updates the object from the answer.
func (f *Fixture) Create(object runtime.Object) {
	f.t.Helper()
	Check(f.t, f.cluster.create(f.t, f.Namespace, object))
}

// Node adds a Ready node with ample capacity, and returns its full name.
func (f *Fixture) Node(name string, edits ...func(*corev1.Node)) string {
	f.t.Helper()
	node := f.NewNode(name, edits...)
	f.Create(node)
	return node.Name
}

// NewNode returns such a node for the caller to create.
func (f *Fixture) NewNode(name string, edits ...func(*corev1.Node)) *corev1.Node {
	name = f.Namespace + "-" + name
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("1000"),
		corev1.ResourceMemory: resource.MustParse("1Ti"),
		corev1.ResourcePods:   resource.MustParse("20000"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}, Labels: map[string]string{
			PoolLabel: f.Namespace, corev1.LabelHostname: name, corev1.LabelOSStable: "linux",
		}},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}},
		},
	}
	for _, edit := range edits {
		edit(node)
	}
	return node
}

// NodeLabel is an edit for Node.
func NodeLabel(key, value string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Labels[key] = value }
}

// GetNode returns a node as it is now.
func (f *Fixture) GetNode(name string) *corev1.Node {
	f.t.Helper()
	node, err := f.cluster.Client.CoreV1().Nodes().Get(f.t.Context(), name, metav1.GetOptions{})
	Check(f.t, err)
	return node
}

// SetNodeReady sets the node's Ready condition. It stays so, and no pod is evicted for it.
func (f *Fixture) SetNodeReady(node string, status corev1.ConditionStatus) {
	f.t.Helper()
	Check(f.t, f.cluster.SetNodeReady(f.t.Context(), node, status))
}

// KillKubelet makes the node Unknown and leaves its deleted pods terminating for ever.
func (f *Fixture) KillKubelet(node string) {
	f.t.Helper()
	Check(f.t, f.cluster.KillKubelet(f.t.Context(), node))
}

// Pods returns a workload's pods, on any node.
func (f *Fixture) Pods(app string) []corev1.Pod {
	f.t.Helper()
	return f.listPods(metav1.ListOptions{LabelSelector: AppLabel + "=" + app})
}

// PodsOn returns the fixture's pods on a node.
func (f *Fixture) PodsOn(node string) []corev1.Pod {
	f.t.Helper()
	return f.listPods(metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
}

func (f *Fixture) listPods(options metav1.ListOptions) []corev1.Pod {
	f.t.Helper()
	pods, err := f.cluster.Client.CoreV1().Pods(f.Namespace).List(f.t.Context(), options)
	Check(f.t, err)
	return pods.Items
}
