//go:build linux && realnodes

package nodecluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/harness"
)

// Node is one of the cluster's machines.
type Node struct {
	*machine

	Name string
	// Network is new after each PowerOn.
	Network *Network

	cluster *Cluster
	number  int
}

func (c *Cluster) newNode(t harness.TB, number int) *Node {
	t.Helper()
	n := &Node{Name: fmt.Sprintf("node-%d", number), cluster: c, number: number}
	n.machine = c.newMachine(t, n.Name)
	n.writeConfiguration(t)
	t.Cleanup(func() {
		if n.Network != nil {
			harness.Check(t, n.Network.file.Close())
		}
	})
	return n
}

// HasPower is false between PowerOff and PowerOn.
func (n *Node) HasPower() bool { return n.running != nil }

// PowerOff cuts the power: every process on the node is killed, and nobody is
// told. The disk keeps all that was written, flushed or not.
func (n *Node) PowerOff(t harness.TB) {
	t.Helper()
	// The link goes first, or the kernel would close each connection politely.
	n.cluster.Network.IP(t, "link delete "+n.Name)
	n.stop(t)
	harness.Check(t, n.Network.file.Close())
	n.Network = nil
}

// PowerOn boots the node with a new boot id, and waits until pods can be
// scheduled there, unless it is cordoned. A deleted Node registers again.
func (n *Node) PowerOn(t harness.TB) {
	t.Helper()
	n.boot(t)
	n.awaitReady(t)
}

func (n *Node) boot(t harness.TB) {
	t.Helper()
	n.connect(t)
	n.start(t, n.Network, n.services(t)...)
}

func (n *Node) awaitReady(t harness.TB) {
	t.Helper()
	n.await(t, func() error {
		node, err := n.cluster.Client.CoreV1().Nodes().Get(t.Context(), n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		tainted := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
		})
		if !ready || tainted || node.Status.NodeInfo.BootID != n.spec.BootID {
			return fmt.Errorf("%s is not Ready since it booted: conditions %v, taints %v", n.Name, node.Status.Conditions, node.Spec.Taints)
		}
		return nil
	})
}

// RunStaticPod gives the kubelet a manifest, until the test ends.
func (n *Node) RunStaticPod(t harness.TB, pod *corev1.Pod) {
	t.Helper()
	pod = pod.DeepCopy()
	pod.APIVersion, pod.Kind = "v1", "Pod"
	manifest, err := json.Marshal(pod)
	harness.Check(t, err)
	// The rename keeps the kubelet from reading half a file.
	draft, path := n.path(pod.Name+".json"), n.path(filepath.Join(staticPodDir, pod.Name+".json"))
	harness.Check(t, os.WriteFile(draft, manifest, 0o600))
	harness.Check(t, os.Rename(draft, path))
	t.Cleanup(func() { harness.Check(t, os.Remove(path)) })
}
