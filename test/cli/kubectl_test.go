package cli_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
)

// editedKubeconfig returns a KUBECONFIG setting for a changed copy of the admin's.
func editedKubeconfig(t *testing.T, edit func(*clientcmdapi.Config, *clientcmdapi.Context)) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(harness.SharedCluster(t).Admin.Kubeconfig)
	harness.Check(t, err)
	edit(config, config.Contexts[config.CurrentContext])
	path := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Check(t, clientcmd.WriteToFile(*config, path))
	return "KUBECONFIG=" + path
}

func TestKubectlsGlobalFlagsPickTheIdentityAndTheCluster(t *testing.T) {
	f, sh := setUpLocal(t)
	node, host := f.Node("a"), harness.SharedCluster(t).Admin.Config.Host
	// The Sluice server's token must never be taken for kubectl's --token.
	sh = sh.with(installed(t), "SLUICE_TOKEN=for-the-sluice-server", editedKubeconfig(t, func(config *clientcmdapi.Config, current *clientcmdapi.Context) {
		config.AuthInfos["nobody"] = config.AuthInfos[current.AuthInfo].DeepCopy()
		config.AuthInfos["nobody"].Impersonate = "nobody"
		config.Clusters["second"] = config.Clusters[current.Cluster]
	}))
	kubectl := func(line string) *process { return sh.command("sh", "-c", "kubectl sluice "+line).start() }

	kubectl("-n shop drain "+node+" --dry-run --request-timeout 30s --cache-dir /nowhere").expect(0, "would succeed")
	kubectl("drain "+node+" --dry-run -v 6").expect(0, "/api/v1/nodes/"+node)
	kubectl("drain "+node+" --dry-run --as ada --as-group system:masters").expect(0, "as ada")
	kubectl("drain "+node+" --dry-run -s "+host).expect(0, "directly on "+host)
	kubectl("drain "+node+" --dry-run --kube-cluster second").expect(0, "directly on "+host)
	kubectl("drain "+node+" --kube-cluster third").expect(2, `"third"`)
	kubectl("drain "+node+" --token wrong").expect(1, "cannot use")
	as, user := kubectl("drain "+node+" --as nobody"), kubectl("drain "+node+" --user nobody")
	as.expect(1, "Forbidden")
	user.expect(1, "Forbidden")
	if f.GetNode(node).Spec.Unschedulable {
		t.Error("a user with no rights cordoned the node")
	}
}

// Given both, the API server would go by the certificate.
func TestATokenFlagReplacesTheKubeconfigsCertificate(t *testing.T) {
	t.Parallel()
	pair := certs.NewCA(t).Issue(t, "admin")
	var got atomic.Value
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got.Store(r.Header.Get("Authorization") + strings.Repeat(" and a certificate", len(r.TLS.PeerCertificates)))
		w.WriteHeader(http.StatusUnauthorized)
	}))
	api.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	api.StartTLS()
	defer api.Close()
	sh := newShell(t, editedKubeconfig(t, func(config *clientcmdapi.Config, current *clientcmdapi.Context) {
		config.AuthInfos[current.AuthInfo] = &clientcmdapi.AuthInfo{ClientCertificate: pair.CertFile, ClientKey: pair.KeyFile}
	}))

	sh.run("uncordon n1 --local --insecure-skip-tls-verify --token mine -s "+api.URL, 1, "cannot use")
	if got.Load() != "Bearer mine" {
		t.Errorf("the API server got %q", got.Load())
	}
	sh.run("uncordon n1 --local --token mine -s "+strings.Replace(api.URL, "https", "http", 1), 2, "--token", "https")
}

func TestRequestTimeoutEndsARequestThatHangs(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/api":
		case attempts.Add(1) == 1:
			<-r.Context().Done()
		default:
			http.NotFound(w, r)
		}
	}))
	defer api.Close()
	newShell(t, "KUBECONFIG="+save(t, "")).run("uncordon n1 --local --request-timeout 1s -s "+api.URL, 3, "NodeNotFound")
}
