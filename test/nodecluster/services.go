//go:build linux && realnodes

package nodecluster

import (
	"embed"
	"os"
	"strings"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster/internal/boot"
	"github.com/sluice/sluice/test/toolchain"
)

// Files on a node's disk. Those in config/ name them too.
const (
	runtimeSocket = "containerd.sock"
	staticPodDir  = "manifests"
)

//go:embed config
var configuration embed.FS

func (n *Node) writeConfiguration(t harness.TB) {
	t.Helper()
	values := strings.NewReplacer("$NAME", n.Name, "$POD_RANGE", n.podRange(), "$CLUSTER_RANGE", clusterRange,
		"$PROGRAMS", programsDir(t), "$SANDBOX_IMAGE", WorkloadImage)
	for _, dir := range []string{"config", staticPodDir} {
		harness.Check(t, os.Mkdir(n.path(dir), 0o755))
	}
	files, err := configuration.ReadDir("config")
	harness.Check(t, err)
	for _, file := range files {
		name := "config/" + file.Name()
		template, err := configuration.ReadFile(name)
		harness.Check(t, err)
		harness.Check(t, os.WriteFile(n.path(name), []byte(values.Replace(string(template))), 0o600))
	}
}

func (n *Node) services(t harness.TB) []boot.Service {
	t.Helper()
	return []boot.Service{
		{Path: harness.Tool(t, toolchain.Containerd), Args: []string{"--config=config/containerd.toml"}},
		{
			Path:  harness.Tool(t, toolchain.Kubelet),
			Args:  []string{"--config=config/kubelet.yaml", "--kubeconfig=kubeconfig", "--node-ip=" + n.ip()},
			After: runtimeSocket,
		},
		kubeProxy(t, n.Name),
	}
}

func kubeProxy(t harness.TB, node string) boot.Service {
	t.Helper()
	return boot.Service{Path: harness.Tool(t, toolchain.KubeProxy), Args: []string{
		"--kubeconfig=kubeconfig", "--hostname-override=" + node, "--proxy-mode=nftables",
		// Zero leaves these settings as the host has them.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0",
	}}
}
