//go:build linux && realnodes

package nodecluster

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// The control plane's network is the router, with a veth pair to each node.
// No network has a default route, or a link to the host's.
const (
	clusterRange   = "10.0.0.0/8"
	controlPlaneIP = "10.250.0.1"
	clientRange    = "10.251.0.0/16"

	// LoadBalancerIP is routed to kube-proxy, for a test to give to a Service of type LoadBalancer.
	LoadBalancerIP = "10.97.0.1"
)

func (n *Node) ip() string       { return fmt.Sprintf("10.250.%d.2", n.number) }
func (n *Node) gateway() string  { return fmt.Sprintf("10.250.%d.1", n.number) }
func (n *Node) podRange() string { return fmt.Sprintf("10.244.%d.0/24", n.number) }

func newRouter(t harness.TB) *Network {
	t.Helper()
	router := newNetwork(t)
	router.IP(t, "address add "+controlPlaneIP+"/32 dev lo")
	router.IP(t, "route add local "+clientRange+" dev lo")
	// A socket needs some route before kube-proxy's rules can redirect it. A
	// bridge with no ports leads nowhere.
	router.IP(t, "link add services up type bridge")
	for _, virtual := range []string{localcluster.ServiceRange, LoadBalancerIP} {
		router.IP(t, "route add "+virtual+" dev services src "+controlPlaneIP)
	}
	return router
}

// connect gives the node a new network, so that no connection, rule or
// neighbour entry survives a power cut.
func (n *Node) connect(t harness.TB) {
	t.Helper()
	n.Network = newNetwork(t)
	router := n.cluster.Network
	router.IP(t, "link add "+n.Name+" up type veth peer name eth0 netns "+n.Network.path())
	router.IP(t, "address add "+n.gateway()+"/24 dev "+n.Name)
	n.Network.IP(t, "link set eth0 up")
	n.Network.IP(t, "address add "+n.ip()+"/24 dev eth0")
	n.Network.IP(t, "route add "+clusterRange+" via "+n.gateway())
	// Or a packet for a pod that is gone would go back and forth between node and router.
	n.Network.IP(t, "route add unreachable "+n.podRange())
	router.IP(t, "route add "+n.podRange()+" via "+n.ip())
}

// NextClient returns a source address in the control plane's network that none
// of the last 65,535 calls returned.
//
// A connection that got no answer leaves a conntrack entry for two minutes. One
// that reuses its address and port is sent to the same pod, even if that is long gone.
func (c *Cluster) NextClient() net.Addr {
	n, ip := c.clients.Add(1), netip.MustParsePrefix(clientRange).Addr().As4()
	return &net.TCPAddr{IP: net.IPv4(ip[0], ip[1], byte(n>>8), byte(n))}
}
