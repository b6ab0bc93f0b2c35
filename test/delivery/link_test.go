package delivery_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/faultlink"
	"github.com/sluice/sluice/test/harness"
)

func TestAResultWhoseAnswerIsLostIsRecordedOnce(t *testing.T) {
	s := newSite(t, longLease)
	link := faultlink.Start(t, s.server.Addr)
	agent := s.agent(harness.AgentOptions{Server: link.Addr})
	id, release := s.heldDrain()

	link.DropAnswers()
	release()
	recorded := s.wantSafe(id)
	link.Cut()

	const result = `_actions_total{kind="drain",reason="none",state="succeeded"} 1`
	awaitSample(t, agent.Program, "sluice_agent"+result) // It counts a result once that is answered.
	if now := s.operator.Get(t, id); now.GetRevision() != recorded.GetRevision() || now.GetAttempts() != 1 || !exports(t, s.server.Program, "sluice_server"+result) {
		t.Errorf("the resend changed {%v} into {%v}, or was counted", recorded, now)
	}
}

func TestTheAgentRedialsWhenAProxyForgetsItsIdleConnection(t *testing.T) {
	s := newSite(t, shortLease)
	link := faultlink.Start(t, s.server.Addr)
	s.agent(harness.AgentOptions{Server: link.Addr, Args: []string{"--poll-wait=1s"}})
	before := link.Connections()
	link.Forget()
	harness.Eventually(t, "a new connection", func() bool { return link.Connections() > before })
	roundTrip(t, s.operator, s.node)
}

func TestTheAgentWorksThroughAProxyThatOnlyAllowsNames(t *testing.T) {
	secure := newSecureSite(t)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != serverName+":443" {
			t.Errorf("the proxy was asked to %s %s", r.Method, r.Host)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		server, err := net.Dial("tcp", secure.server.Addr)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}))
	t.Cleanup(proxy.Close)

	// The name is in no DNS: only the proxy can make anything of it.
	secure.agent(harness.AgentOptions{Server: serverName + ":443", Secure: true, Args: secure.agentArgs(), Env: []string{"HTTPS_PROXY=" + proxy.URL}})
	roundTrip(t, secure.operator, secure.node)
}

func TestARotatedTokenAndCAArePickedUpWithNoRestart(t *testing.T) {
	s := newSecureSite(t)
	link := faultlink.Start(t, s.server.Addr)
	agent := s.agent(harness.AgentOptions{Server: link.Addr, Secure: true, Args: s.agentArgs()})
	id, release := s.heldDrain()

	old := s.token
	s.token = s.newToken()
	_, err := s.admin.RevokeToken(t.Context(), &sluicev1.RevokeTokenRequest{Id: old.GetToken().GetId()})
	harness.Check(t, err)
	// The test's own connection stays open, so it needs no new handshake.
	s.ca.Overwrite(t, certs.NewCA(t))
	s.pair.Overwrite(t, s.ca.Issue(t, "127.0.0.1"))
	link.Cut()

	release()
	if action := s.wantSafe(id); action.GetAttempts() != 1 {
		t.Errorf("%d deliveries, want the drain to have gone on", action.GetAttempts())
	}
	roundTrip(t, s.operator, s.node)
	if log := agent.Log(); strings.Contains(log, old.GetSecret()) || strings.Contains(log, s.token.GetSecret()) {
		t.Error("a token is in the agent's log")
	}
}

const serverName = "sluice.test"

// A secureSite has a server with TLS and tokens.
type secureSite struct {
	*site
	ca, pair  *certs.Pair
	admin     sluicev1.AdminServiceClient
	token     *sluicev1.CreateTokenResponse
	tokenFile string
}

func newSecureSite(t *testing.T) *secureSite {
	t.Helper()
	t.Parallel()
	s := &secureSite{site: &site{t: t, cluster: harness.SharedCluster(t)}, ca: certs.NewCA(t), tokenFile: filepath.Join(t.TempDir(), "token")}
	s.Fixture, s.pair = harness.NewFixture(t, s.cluster), s.ca.Issue(t, "127.0.0.1", serverName)
	s.node = s.Node("old")
	adminFile := writeFile(t, "an-admin-token-for-this-test")
	s.server = harness.StartServer(t, harness.ServerOptions{Secure: true, Args: []string{
		"--tls-cert-file", s.pair.CertFile, "--tls-key-file", s.pair.KeyFile, "--admin-token-file", adminFile, longLease,
	}})
	conn, err := transport.Dial(transport.ClientOptions{Server: s.server.Addr, CAFile: s.ca.CertFile, TokenFile: adminFile})
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	s.admin = sluicev1.NewAdminServiceClient(conn)
	s.operator = &harness.Operator{Client: sluicev1.NewOperatorServiceClient(conn), Cluster: harness.DefaultCluster}
	_, err = s.admin.CreateCluster(t.Context(), &sluicev1.CreateClusterRequest{Name: harness.DefaultCluster})
	harness.Check(t, err)
	s.token = s.newToken()
	return s
}

func (s *secureSite) newToken() *sluicev1.CreateTokenResponse {
	s.t.Helper()
	token, err := s.admin.CreateToken(s.t.Context(), &sluicev1.CreateTokenRequest{Name: "agent", Role: sluicev1.Role_ROLE_AGENT, Clusters: []string{harness.DefaultCluster}})
	harness.Check(s.t, err)
	harness.Check(s.t, os.WriteFile(s.tokenFile, []byte(token.GetSecret()+"\n"), 0o600))
	return token
}

func (s *secureSite) agentArgs() []string {
	return []string{"--ca-file", s.ca.CertFile, "--token-file", s.tokenFile}
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	harness.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}
