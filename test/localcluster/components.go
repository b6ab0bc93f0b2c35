package localcluster

import (
	"embed"
	"net"
	"os"
	"strings"

	"github.com/sluice/sluice/test/toolchain"
)

// ServiceRange holds every ClusterIP.
const ServiceRange = "10.96.0.0/16"

//go:embed *.yaml
var configuration embed.FS

func (c *Cluster) writeConfiguration() error { return os.CopyFS(c.dir, configuration) }

// drainControllers are those that react to a drain. The attach-detach controller is
// left out so that a hand-made VolumeAttachment stays until the test removes it.
var drainControllers = []string{
	"daemonset", "deployment", "disruption", "endpointslice", "garbagecollector", "job", "namespace",
	"nodelifecycle", "persistentvolume-binder", "podgc", "pv-protection", "pvc-protection",
	"replicaset", "replicationcontroller", "resourcequota", "serviceaccount", "statefulset", "taint-eviction-controller",
}

// arguments returns a part's flags. Paths are relative to the cluster's directory.
func (c *Cluster) arguments(tool toolchain.Tool) []string {
	if c.network != nil {
		return append(c.commonArguments(tool), c.argumentsForKubelets(tool)...)
	}
	return append(c.commonArguments(tool), argumentsForKwok[tool]...)
}

func (c *Cluster) commonArguments(tool toolchain.Tool) []string {
	return map[toolchain.Tool][]string{
		toolchain.Etcd: {
			"--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn",
			"--listen-client-urls=http://" + c.etcdAddr, "--advertise-client-urls=http://" + c.etcdAddr,
			"--listen-peer-urls=http://" + c.peerAddr, "--initial-advertise-peer-urls=http://" + c.peerAddr,
			"--initial-cluster=default=http://" + c.peerAddr,
		},
		toolchain.KubeAPIServer: {
			"--etcd-servers=http://" + c.etcdAddr, "--secure-port=" + c.apiPort(),
			"--service-cluster-ip-range=" + ServiceRange,
			"--tls-cert-file=" + certFile, "--tls-private-key-file=" + keyFile,
			"--token-auth-file=" + tokenFile, "--authorization-mode=RBAC",
			"--service-account-issuer=https://kubernetes.default.svc",
			"--service-account-key-file=" + signingKeyFile, "--service-account-signing-key-file=" + signingKeyFile,
			"--audit-policy-file=audit-policy.yaml", "--audit-log-path=" + auditFile,
			"--audit-log-maxsize=100000", // Megabytes: the reader does not follow a rotation.
		},
		toolchain.KubeControllerManager: {"--kubeconfig=kube-controller-manager.kubeconfig", "--leader-elect=false", "--secure-port=0"},
		toolchain.KubeScheduler:         {"--secure-port=0"},
	}[tool]
}

var argumentsForKwok = map[toolchain.Tool][]string{
	toolchain.KubeAPIServer: {
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", // It would refuse a loopback address.
		// Without these two, a new namespace and a new node can be used at once.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
	},
	toolchain.KubeControllerManager: {
		"--kube-api-qps=500", "--kube-api-burst=1000",
		"--controllers=" + strings.Join(drainControllers, ","),
		// Nodes send no heartbeats, and keep the Ready status that a test gives
		// them without losing their pods. NoSchedule taints still follow a
		// cordon or a condition, and NoExecute taints still remove pods.
		"--node-monitor-period=1000h", "--node-monitor-grace-period=2000h",
	},
	toolchain.KubeScheduler: {"--config=scheduler.yaml"},
	toolchain.Kwok: {
		"--kubeconfig=kwok.kubeconfig", "--config=stages.yaml", "--cidr=10.128.0.1/12",
		"--manage-all-nodes=false", "--manage-nodes-with-label-selector=" + kubeletKey + "!=" + kubeletDead,
		"--node-lease-duration-seconds=0",
	},
}

func (c *Cluster) apiPort() string {
	_, port, _ := net.SplitHostPort(c.apiAddr)
	return port
}
