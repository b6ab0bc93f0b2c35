//go:build linux && realnodes

// Package nodes installs Sluice on a cluster with real kubelets, the way that
// docs/install.md says. Its tests show what only real nodes can.
package nodes

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
	"github.com/sluice/sluice/test/toolchain"
)

const (
	// ClusterName is the cluster's name at the server.
	ClusterName = "prod"

	serverAddr = nodecluster.LoadBalancerIP + ":7443"
	repository = "sluice.test/sluice"
	version    = "v0.1.0" // The charts' default tag.
)

// Installation is a cluster that runs the server and two agents.
type Installation struct {
	*nodecluster.Cluster

	// Home is the node that has Sluice's pods between tests, so that a drain of
	// another node does not move them.
	Home string

	dir, caFile, adminToken string
}

// Install starts a cluster, builds the image, and installs both charts with TLS and tokens.
func Install(t harness.TB) *Installation {
	t.Helper()
	s := &Installation{dir: t.TempDir(), adminToken: rand.Text() + rand.Text()}
	harness.Run(t, harness.Root(t), nil, "make", "image", "VERSION="+version, "DIST="+s.dir, "PLATFORMS=linux/"+runtime.GOARCH)
	harness.Run(t, harness.Root(t), nil, "make", "install", "VERSION="+version, "BINDIR="+s.dir)
	s.Cluster = nodecluster.Start(t)
	s.Home = s.Nodes[0].Name
	s.LoadImage(t, filepath.Join(s.dir, "sluice-image.tar"), repository)

	s.ScheduleOnlyOn(t, s.Home)
	s.Kubectl(t, "apply", "-f", "deploy/agent/namespace.yaml")
	ca := certs.NewCA(t)
	s.caFile = ca.CertFile
	s.installServer(t, ca.Issue(t, nodecluster.LoadBalancerIP))
	s.installAgent(t)
	s.UncordonAll(t)
	return s
}

func (s *Installation) installServer(t harness.TB, certificate *certs.Pair) {
	t.Helper()
	s.provideVolume(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go s.provideLoadBalancer(ctx)

	s.createSecret(t, "tls", "sluice-server-tls", "--cert", certificate.CertFile, "--key", certificate.KeyFile)
	s.createSecret(t, "generic", "sluice-server-admin", "--from-literal=token="+s.adminToken)
	s.installChart(t, "sluice-server", "service.type=LoadBalancer")
}

func (s *Installation) installAgent(t harness.TB) {
	t.Helper()
	s.awaitServer(t)
	s.Sluice(t, "cluster", "add", ClusterName)
	token := s.Sluice(t, "token", "add", "--role", "agent", "--cluster", ClusterName)
	s.createSecret(t, "generic", "sluice-agent", "--from-literal=server="+serverAddr, "--from-literal=token="+token)
	s.createSecret(t, "generic", "sluice-ca", "--from-file=ca.crt="+s.caFile)
	s.installChart(t, "sluice-agent", "server.caSecret=sluice-ca,rbac.replaceFirst=true")
	s.Kubectl(t, "-n", harness.AgentNamespace, "exec", "deployment/sluice-agent", "--", "sluice-agent", "check")
}

func (s *Installation) createSecret(t harness.TB, args ...string) {
	t.Helper()
	s.Kubectl(t, append([]string{"-n", harness.AgentNamespace, "create", "secret"}, args...)...)
}

func (s *Installation) installChart(t harness.TB, name, values string) {
	t.Helper()
	_, err := s.try(t, harness.Tool(t, toolchain.Helm), "install", name, "deploy/charts/"+name, "-n", harness.AgentNamespace,
		"--wait", "--timeout", harness.Patience.String(), "--set", "image.repository="+repository+","+values)
	if err != nil {
		s.Describe(t)
		t.Fatalf("%v", err)
	}
}

// provideVolume does a storage class's job, with a volume that every node can mount.
func (s *Installation) provideVolume(t harness.TB) {
	t.Helper()
	const name, serverUser = "sluice-server", 65532
	dir := filepath.Join(s.SharedDir, name)
	harness.Check(t, os.Mkdir(dir, 0o700))
	harness.Check(t, os.Chown(dir, serverUser, serverUser)) // The kubelet does not apply fsGroup to a hostPath.
	_, err := s.Client.CoreV1().PersistentVolumes().Create(t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: filepath.Join(nodecluster.SharedPath, name)}},
		},
	}, metav1.CreateOptions{})
	harness.Check(t, err)
}

// provideLoadBalancer does a cloud provider's job, once Helm has created the
// Service. If it never succeeds, Helm's wait fails.
func (s *Installation) provideLoadBalancer(ctx context.Context) {
	status := []byte(`{"status": {"loadBalancer": {"ingress": [{"ip": "` + nodecluster.LoadBalancerIP + `"}]}}}`)
	_ = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		_, err := s.Client.CoreV1().Services(harness.AgentNamespace).Patch(ctx, "sluice-server", types.MergePatchType, status, metav1.PatchOptions{}, "status")
		return err == nil, nil
	})
}
