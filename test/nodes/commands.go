//go:build linux && realnodes

package nodes

import (
	"path/filepath"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/process"
	"github.com/sluice/sluice/test/toolchain"
)

// Sluice runs the command line as the administrator, and returns its standard output.
func (s *Installation) Sluice(t harness.TB, args ...string) string {
	t.Helper()
	out, err := s.TrySluice(t, args...)
	harness.Check(t, err)
	return out
}

// TrySluice is Sluice for a command that may fail.
func (s *Installation) TrySluice(t harness.TB, args ...string) (string, error) {
	return s.try(t, filepath.Join(s.dir, "sluice"), args...)
}

// Kubectl runs kubectl as the cluster's administrator.
func (s *Installation) Kubectl(t harness.TB, args ...string) string {
	t.Helper()
	out, err := s.TryKubectl(t, args...)
	harness.Check(t, err)
	return out
}

// TryKubectl is Kubectl for a command that may fail.
func (s *Installation) TryKubectl(t harness.TB, args ...string) (string, error) {
	return s.try(t, harness.Tool(t, toolchain.Kubectl), args...)
}

// Grpcurl calls a method of OperatorService, with a request and a response in JSON.
func (s *Installation) Grpcurl(t harness.TB, method, request string) string {
	t.Helper()
	out, err := s.try(t, harness.Tool(t, toolchain.Grpcurl), "-cacert", s.caFile, "-H", "authorization: Bearer "+s.adminToken,
		"-d", request, serverAddr, "sluice.v1.OperatorService/"+method)
	harness.Check(t, err)
	return out
}

// try runs a program in the control plane's network, away from the user's own settings.
func (s *Installation) try(t harness.TB, path string, args ...string) (string, error) {
	home := filepath.Join(s.dir, "home")
	return s.Network.Try(t, []string{
		"HOME=" + home, "XDG_CONFIG_HOME=" + home, "XDG_CACHE_HOME=" + home, "XDG_DATA_HOME=" + home, "KUBECONFIG=" + s.Admin.Kubeconfig,
		"SLUICE_SERVER=" + serverAddr, "SLUICE_CA_FILE=" + s.caFile, "SLUICE_TOKEN=" + s.adminToken, "SLUICE_CLUSTER=" + ClusterName,
	}, path, args...)
}

// awaitServer waits for kube-proxy, which learns of a Ready pod a moment after Helm does.
func (s *Installation) awaitServer(t harness.TB) {
	t.Helper()
	harness.Await(t, func() error {
		_, err := s.TrySluice(t, "cluster", "list")
		return err
	})
}

// Describe logs what explains most failures: the pods, and the ends of Sluice's logs.
func (s *Installation) Describe(t harness.TB) {
	t.Helper()
	for _, args := range [][]string{
		{"get", "nodes,pods", "--all-namespaces", "-o", "wide"},
		{"get", "events", "--all-namespaces", "--field-selector", "type=Warning,reason!=MissingClusterDNS"},
		{"logs", "-n", harness.AgentNamespace, "-l", "app.kubernetes.io/name", "--prefix", "--tail=30", "--ignore-errors"},
	} {
		out, err := s.TryKubectl(t, args...)
		if err != nil {
			out = err.Error()
		}
		t.Logf("kubectl %v:\n%s", args, process.Tail(out, 100))
	}
}
