package localcluster

import (
	"context"
	"net"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/sluice/sluice/test/process"
	"github.com/sluice/sluice/test/toolchain"
)

// Network is a network namespace in which a control plane can run.
type Network interface {
	process.Network
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// StartForKubelets is Start for real kubelets, which reach the API server at
// the given address of the network. There is no kwok, and every controller and
// admission plugin runs with its default request rates and grace periods.
//
// A program that uses one of its kubeconfig files has to run in the network.
func StartForKubelets(ctx context.Context, network Network, address net.IP) (*Cluster, error) {
	return start(ctx, &Cluster{network: network, nodeFacingIP: address}, toolchain.KubeControllerManager, toolchain.KubeScheduler)
}

// WriteNodeKubeconfig writes the administrator's kubeconfig as a node needs it.
func (c *Cluster) WriteNodeKubeconfig(path string) error {
	config, err := clientcmd.LoadFromFile(c.Admin.Kubeconfig)
	if err != nil {
		return err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + net.JoinHostPort(c.nodeFacingIP.String(), c.apiPort())
	}
	return clientcmd.WriteToFile(*config, path)
}

func (c *Cluster) argumentsForKubelets(tool toolchain.Tool) []string {
	return map[toolchain.Tool][]string{
		toolchain.KubeAPIServer: {
			"--advertise-address=" + c.nodeFacingIP.String(),
			"--kubelet-preferred-address-types=InternalIP", // There is no DNS.
		},
		toolchain.KubeControllerManager: {
			"--root-ca-file=" + certFile,
			"--flex-volume-plugin-dir=volume-plugins", // It would create the default one on the host.
		},
		toolchain.KubeScheduler: {"--kubeconfig=kube-scheduler.kubeconfig", "--leader-elect=false"},
	}[tool]
}

// inClusterIPs are where nodes and pods reach the API server.
func (c *Cluster) inClusterIPs() []net.IP {
	if c.network == nil {
		return nil
	}
	return []net.IP{c.nodeFacingIP, net.IPv4(10, 96, 0, 1)} // The first of ServiceRange.
}
