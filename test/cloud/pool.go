package cloud

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/test/harness"
)

// Pool is a fixture's nodes as machines. It carries out each task id once, however often that is delivered.
type Pool struct {
	*harness.Fixture
	// Old names the nodes that it began with.
	Old []string

	t        harness.TB
	cluster  *harness.Cluster
	bootTime time.Duration

	mu         sync.Mutex
	tasks      map[string]func() error // by id
	counts     map[string]int          // by kind and node, as in "remove t1-n0"
	deliveries int
	// machines is the pool's size now, and most is the largest that it has been.
	machines, most int
}

// NewPool adds the nodes. A machine takes bootTime to join or to reboot.
func NewPool(t harness.TB, c *harness.Cluster, size int, bootTime time.Duration) *Pool {
	t.Helper()
	p := &Pool{Fixture: harness.NewFixture(t, c), t: t, cluster: c, bootTime: bootTime, tasks: map[string]func() error{}, counts: map[string]int{}, machines: size, most: size}
	for i := range size {
		p.Old = append(p.Old, p.Node(fmt.Sprint("n", i)))
	}
	return p
}

// Perform is for Hook. It refuses to switch off a node that has a pod, or could get one.
func (p *Pool) Perform(task Task) error {
	p.mu.Lock()
	if p.deliveries++; p.tasks[task.ID] == nil {
		p.counts[task.Kind+" "+task.Node]++
		p.machines += map[string]int{"add": 1, "remove": -1}[task.Kind]
		p.most = max(p.most, p.machines)
		p.tasks[task.ID] = sync.OnceValue(func() error { return p.perform(p.t.Context(), task) })
	}
	once := p.tasks[task.ID]
	p.mu.Unlock()
	if task.Kind != "add" {
		if err := CheckEmpty(p.t.Context(), p.cluster, task.Node); err != nil {
			return err
		}
	}
	return once()
}

func (p *Pool) perform(ctx context.Context, task Task) error {
	nodes := p.cluster.Client.CoreV1().Nodes()
	switch task.Kind {
	case "add":
		if err := clock.Sleep(ctx, p.bootTime); err != nil {
			return err
		}
		_, err := nodes.Create(ctx, p.NewNode("for-"+task.Node), metav1.CreateOptions{})
		return err
	case "remove":
		return p.cluster.KillKubelet(ctx, task.Node)
	default:
		if err := p.cluster.SetNodeReady(ctx, task.Node, corev1.ConditionUnknown); err != nil {
			return err
		}
		if err := clock.Sleep(ctx, p.bootTime); err != nil {
			return err
		}
		if _, err := nodes.PatchStatus(ctx, task.Node, fmt.Appendf(nil, `{"status":{"nodeInfo":{"bootID":%q}}}`, task.ID)); err != nil {
			return err
		}
		return p.cluster.SetNodeReady(ctx, task.Node, corev1.ConditionTrue)
	}
}

// CheckEmpty fails unless the node is cordoned, and has no pod but those of DaemonSets.
func CheckEmpty(ctx context.Context, c *harness.Cluster, name string) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if !node.Spec.Unschedulable {
		return fmt.Errorf("node %s is not cordoned", name)
	}
	pods, err := c.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if owner := metav1.GetControllerOf(&pod); owner == nil || owner.Kind != "DaemonSet" {
			return fmt.Errorf("node %s has pod %s", name, pod.Name)
		}
	}
	return nil
}

// Record is what a pool has been asked to do.
type Record struct {
	// Tasks counts the distinct tasks, by kind and node, as in "remove t1-n0".
	Tasks map[string]int
	// Repeats counts the deliveries of tasks that had been delivered before.
	Repeats int
	// MostMachines is the largest that the pool has been.
	MostMachines int
}

// Record returns what has happened so far.
func (p *Pool) Record() Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Record{Tasks: maps.Clone(p.counts), Repeats: p.deliveries - len(p.tasks), MostMachines: p.most}
}
