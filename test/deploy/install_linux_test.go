package deploy

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

const serverName = "sluice.example.com"

func TestTheImage(t *testing.T) {
	t.Parallel()
	img := buildImage(t)

	t.Run("agrees with the Dockerfile", func(t *testing.T) {
		command, err := json.Marshal(img.Config.Cmd)
		harness.Check(t, err)
		want := fmt.Sprintf("FROM scratch\nCOPY --from=build /rootfs /\nUSER %s\nENV %s\nCMD %s\n", img.Config.User, strings.Join(img.Config.Env, " "), command)
		if !strings.HasSuffix(string(read(t, harness.Root(t), "deploy/Dockerfile")), want) || img.Config.User != "65532:65532" {
			t.Errorf("the Dockerfile should end as follows, with a user that is not root:\n%s", want)
		}
	})
	t.Run("has the public roots where Go looks for them", func(t *testing.T) {
		roots := read(t, img.unpack(t), "etc/ssl/certs/ca-certificates.crt")
		if count := strings.Count(string(roots), "BEGIN CERTIFICATE"); count < 50 || !x509.NewCertPool().AppendCertsFromPEM(roots) {
			t.Errorf("the image has %d roots", count)
		}
	})
	t.Run("sets Go's memory limit", func(t *testing.T) { checkMemoryLimits(t, img) })
	t.Run("drains a node when installed with helm", func(t *testing.T) { installAndDrain(t, img) })
}

// installAndDrain follows docs/install.md, with client certificates on top.
func installAndDrain(t *testing.T, img image) {
	c := harness.NewCluster(t)
	system := harness.NewFixture(t, c)
	system.Node("system")
	system.Create(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")},
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "sim", VolumeHandle: "disk"}},
	}})
	run := func(name toolchain.Tool, args ...string) {
		t.Helper()
		_, err := tool(t, c, name, append(args, "--namespace", harness.AgentNamespace)...)
		harness.Check(t, err)
	}
	install := func(chart, values string) {
		t.Helper()
		run(toolchain.Helm, "install", filepath.Base(chart), chart, "--wait", "--set", "bindAddress=127.0.0.1,httpPort="+port(t, harness.FreeAddr(t))+","+values)
	}

	addr, adminToken := harness.FreeAddr(t), rand.Text()+rand.Text()
	ca := certs.NewCA(t)
	issued := ca.Issue(t, serverName) // It serves for the clients too.
	cert, key := issued.CertFile, issued.KeyFile
	run(toolchain.Kubectl, "apply", "-f", "deploy/agent/namespace.yaml")
	run(toolchain.Kubectl, "create", "secret", "tls", "sluice-server-tls", "--cert", cert, "--key", key)
	run(toolchain.Kubectl, "create", "secret", "generic", "ca", "--from-file=ca.crt="+ca.CertFile)
	run(toolchain.Kubectl, "create", "secret", "generic", "sluice-server-admin", "--from-literal=token="+adminToken)
	install(serverChart, "tls.clientCASecret=ca,grpcPort="+port(t, addr))
	newContainer(t, c, img, awaitPods(t, c, "sluice-server", 1)[0]).start()

	home, cli := t.TempDir(), filepath.Join(img.unpack(t), "usr/bin/sluice")
	sluice := func(token string, args ...string) (string, error) {
		return harness.Try(t, home, []string{
			"HOME=" + home, "XDG_CONFIG_HOME=" + home, "SLUICE_SERVER=" + addr, "SLUICE_SERVER_NAME=" + serverName, "SLUICE_TOKEN=" + token,
			"SLUICE_CA_FILE=" + ca.CertFile, "SLUICE_CERT_FILE=" + cert, "SLUICE_KEY_FILE=" + key,
		}, cli, args...)
	}
	_, err := sluice(adminToken, "cluster", "add", "prod")
	harness.Check(t, err)
	agentToken, err := sluice(adminToken, "token", "add", "--role", "agent", "--cluster", "prod")
	harness.Check(t, err)

	run(toolchain.Kubectl, "create", "secret", "generic", "sluice-agent", "--from-literal=server="+addr, "--from-literal=token="+agentToken)
	install(agentChart, "server.caSecret=ca,server.clientCertSecret=sluice-server-tls,server.name="+serverName+",policy.maxFallback=none")
	agent := newContainer(t, c, img, awaitPods(t, c, "sluice-agent", 2)[0])
	agent.start()
	check := agent.program("/usr/bin/sluice-agent", "check")
	if check.Launch(t); !check.Process().Wait().Success() {
		t.Error("sluice-agent check fails in the pod")
	}

	f := harness.NewFixture(t, c)
	node, _ := f.Node("old"), f.Node("spare")
	f.Deployment("web", node, 2)
	if _, err := sluice("not-"+adminToken, "drain", node, "--cluster", "prod"); err == nil {
		t.Fatal("the server took a wrong token")
	}
	if _, err := sluice(adminToken, "drain", node, "--cluster", "prod", "--fallback", "delete"); err == nil || !strings.Contains(err.Error(), "maxFallback") {
		t.Fatalf("the chart's policy was not applied: %v", err)
	}
	_, err = sluice(adminToken, "drain", node, "--cluster", "prod")
	harness.Check(t, err)
	checkDrained(t, f, node)
}

func port(t *testing.T, addr string) string {
	t.Helper()
	_, port, err := net.SplitHostPort(addr)
	harness.Check(t, err)
	return port
}
