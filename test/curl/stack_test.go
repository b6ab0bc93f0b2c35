//go:build curl

package curl

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
)

// stack is a server with TLS and tokens, and an agent for the cluster "prod".
type stack struct {
	*harness.Fixture
	server   *harness.Server
	operator *harness.Operator
	// env is what the page has its reader set, with a write token.
	env []string
}

func start(t *testing.T) *stack {
	t.Helper()
	const adminSecret = "the-first-admin-token"
	ca, adminFile := certs.NewCA(t), filepath.Join(t.TempDir(), "admin.token")
	harness.Check(t, os.WriteFile(adminFile, []byte(adminSecret), 0o600))
	serving, cluster := ca.Issue(t, "127.0.0.1"), harness.SharedCluster(t)
	server := harness.StartServer(t, harness.ServerOptions{Secure: true, Web: true, Args: []string{
		"--tls-cert-file", serving.CertFile, "--tls-key-file", serving.KeyFile, "--admin-token-file", adminFile,
	}})
	conn, err := transport.Dial(transport.ClientOptions{Server: server.Addr, CAFile: ca.CertFile, Token: adminSecret})
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, conn.Close()) })
	admin := sluicev1.NewAdminServiceClient(conn)
	_, err = admin.CreateCluster(t.Context(), &sluicev1.CreateClusterRequest{Name: "prod"})
	harness.Check(t, err)
	token := func(role sluicev1.Role) string {
		made, err := admin.CreateToken(t.Context(), &sluicev1.CreateTokenRequest{Role: role, Clusters: []string{"prod"}})
		harness.Check(t, err)
		return made.GetSecret()
	}
	harness.StartAgent(t, cluster, harness.AgentOptions{
		Server: server.Addr, Cluster: "prod", Secure: true,
		Env: []string{"SLUICE_CA_FILE=" + ca.CertFile, "SLUICE_TOKEN=" + token(sluicev1.Role_ROLE_AGENT)},
	}).AwaitReady(t)
	secret := token(sluicev1.Role_ROLE_WRITE)
	return &stack{
		Fixture: harness.NewFixture(t, cluster), server: server,
		operator: &harness.Operator{Client: sluicev1.NewOperatorServiceClient(conn), Cluster: "prod"},
		env: []string{
			"SLUICE_URL=https://" + server.WebAddr, "SLUICE_TOKEN=" + secret, "AUTH=Authorization: Bearer " + secret,
			"CURL_CA_BUNDLE=" + ca.CertFile, "SSL_CERT_FILE=" + ca.CertFile, "no_proxy=*",
		},
	}
}
