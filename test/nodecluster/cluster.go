//go:build linux && realnodes

// Package nodecluster runs a Kubernetes cluster with three real nodes on one
// Linux machine: each has a kubelet, containerd, runc, CNI plugins and
// kube-proxy, in namespaces of its own. It needs root and cgroup v1.
//
// The cluster has no route out, changes no kernel setting of the host, and goes
// with the process that started it, even after kill -9.
package nodecluster

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
	"github.com/sluice/sluice/test/process"
)

const (
	nodeCount  = 3
	routerName = "router"
)

// Cluster is a control plane and its nodes.
type Cluster struct {
	*harness.Cluster

	Nodes []*Node
	// Network is the control plane's. Nodes, pods and Services can be reached
	// from there, and from the host's network not at all.
	Network *Network
	// SharedDir appears on every node as SharedPath, like a network file system.
	SharedDir string

	dir     string
	cgroup  cgroup
	clients atomic.Uint32
}

// Start installs any missing program, and returns once every node is Ready and
// has WorkloadImage. The cluster is removed when the test ends.
func Start(t harness.TB) *Cluster {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatalf("real nodes need root, to make namespaces, mounts and cgroups")
	}
	c := &Cluster{}
	var err error
	c.cgroup, err = newClusterCgroup()
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, c.cgroup.remove()) })
	c.dir, err = process.TempDir("nodes")
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, os.RemoveAll(c.dir)) })
	c.SharedDir = filepath.Join(c.dir, "shared")
	harness.Check(t, os.Mkdir(c.SharedDir, 0o755))
	image := c.writeWorkloadImage(t)

	c.Network = newRouter(t)
	t.Cleanup(func() { harness.Check(t, c.Network.file.Close()) })
	controlPlane, err := localcluster.StartForKubelets(t.Context(), c.Network, net.ParseIP(controlPlaneIP))
	harness.Check(t, err)
	c.Cluster = harness.AdoptCluster(t, controlPlane)

	for number := 1; number <= nodeCount; number++ {
		node := c.newNode(t, number)
		node.boot(t)
		c.Nodes = append(c.Nodes, node)
	}
	// This kube-proxy lets the test reach Services from a place that is never
	// drained. It has to be told of some Node, though it uses only its address family.
	c.newMachine(t, routerName).start(t, c.Network, kubeProxy(t, c.Nodes[0].Name))
	c.LoadImage(t, image, workloadRepository)
	for _, node := range c.Nodes {
		node.awaitReady(t)
	}
	return c
}

// PrioritizeEndpoints gives the control plane and its kube-proxy the CPU before
// the nodes, from now on.
//
// When a pod is deleted, its kubelet races the EndpointSlice controller and the
// client's kube-proxy. On machines of their own those two would not wait for
// three nodes' CPU time, and here that wait varies with the host's load. This
// removes it, but errs the other way: now the kubelet waits for them.
func (c *Cluster) PrioritizeEndpoints(t harness.TB) {
	t.Helper()
	controlPlane := c.cgroup.child("control-plane")
	if _, err := os.Stat(controlPlane.cpuFile("cpu.shares")); err == nil {
		return
	}
	harness.Check(t, controlPlane.create())
	for _, pid := range c.PIDs() {
		harness.Check(t, os.WriteFile(controlPlane.cpuFile("cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	}
	harness.Check(t, controlPlane.runBeforeSiblings())
	harness.Check(t, c.cgroup.child(routerName).runBeforeSiblings())
}

// Node returns the node with that name.
func (c *Cluster) Node(t harness.TB, name string) *Node {
	t.Helper()
	i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		t.Fatalf("there is no node %q", name)
	}
	return c.Nodes[i]
}
