package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
)

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	harness.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// secureServer starts a server with TLS and tokens, and returns a shell whose config file has the admin's token.
func secureServer(t *testing.T, args ...string) (*harness.Server, *certs.Pair, shell) {
	t.Helper()
	const admin = "an-admin-token-that-is-long-enough-0123456789"
	ca := certs.NewCA(t)
	pair := ca.Issue(t, "127.0.0.1")
	server := harness.StartServer(t, harness.ServerOptions{Secure: true, Args: append(args,
		"--tls-cert-file", pair.CertFile, "--tls-key-file", pair.KeyFile, "--admin-token-file", save(t, admin))})
	config := fmt.Sprintf("server: %s\ncaFile: %s\ntoken: %s\ncluster: prod\n", server.Addr, ca.CertFile, admin)
	return server, ca, newShell(t, "SLUICE_CONFIG="+save(t, config))
}

func TestEnrollingAClusterAndRotatingTokens(t *testing.T) {
	t.Parallel()
	server, ca, admin := secureServer(t)
	c := harness.SharedCluster(t)
	node := harness.NewFixture(t, c).Node("a")
	tokenID := func(p *process) string { return regexp.MustCompile(`token (\S+) for`).FindStringSubmatch(p.all())[1] }

	newShell(t).run("list --server "+server.Addr, 1, "--ca-file")
	newShell(t).run("list --plaintext --server "+server.Addr, 1, "cannot reach")
	newShell(t).run("list --server "+server.Addr+" --ca-file "+ca.CertFile, 1, "SLUICE_TOKEN")

	admin.run("cluster add prod", 0, "cluster/prod added", "token add --role=agent --cluster=prod")
	admin.run("cluster list", 0, "never")
	agentToken := save(t, admin.run("token add --role agent --cluster prod", 0).stdout.String())
	harness.StartAgent(t, c, harness.AgentOptions{
		Server: server.Addr, Cluster: "prod", Secure: true, Args: []string{"--ca-file", ca.CertFile, "--token-file", agentToken},
	}).AwaitReady(t)

	first := admin.run("token add fleet --role write --cluster prod --ttl 24h", 0, "write token")
	old := admin.with("SLUICE_TOKEN=" + first.line())
	old.run("drain "+node, 0, "safe to power off")
	old.run("list -o wide", 0, "fleet")
	old.run("cluster add other", 1)
	if clusters := old.run("cluster list", 0, "prod").line(); strings.Contains(clusters, "never") {
		t.Errorf("the agent has not been seen:\n%s", clusters)
	}

	successor := admin.with("SLUICE_TOKEN=" + admin.run("token rotate "+tokenID(first)[:6]+" --overlap 1h", 0, "stays valid").line())
	old.run("list", 0)
	admin.run("token revoke "+tokenID(first), 0, "revoked")
	old.run("list", 1)
	successor.run("list", 0)
	if tokens := admin.run("token list --all -o yaml", 0, "revoked: true").line(); strings.Contains(tokens, first.line()) {
		t.Error("the list shows a secret")
	}

	admin.run("cluster add idle", 0)
	admin.run("drain n1 --cluster idle --no-wait", 0)
	admin.run("cluster remove idle", 1, "--abandon-actions")
	admin.run("cluster remove idle --abandon-actions", 0, "removed")
}

func TestConformanceUsesItsOwnClusterAndToken(t *testing.T) {
	t.Parallel()
	_, _, admin := secureServer(t)
	admin = admin.with("SLUICE_CLUSTER=prod")
	admin.run("cluster add conformance", 0)
	token := save(t, admin.run("token add --role agent --cluster conformance", 0).line())

	admin.run("conformance", 1) // An admin's token is no agent's.
	report := admin.run("conformance --max-lease-wait 1s --agent-token-file "+token, 0, "skip  ").line()
	if passed := strings.Count("\n"+report, "\npass  "); passed < 10 {
		t.Errorf("%d rules passed:\n%s", passed, report)
	}
}

func TestWithNoClusterChosenAnIDIsFoundAnywhereAndErrorsNameTheClusters(t *testing.T) {
	t.Parallel()
	server, ca, admin := secureServer(t)
	ids := map[string]string{}
	for _, cluster := range []string{"edge", "prod", "secret"} {
		admin.run("cluster add "+cluster, 0)
		ids[cluster] = admin.run("drain n1 --no-wait --cluster "+cluster, 0).line()
	}
	token := admin.run("token add --role write --cluster edge,prod", 0).line()
	sh := newShell(t, "SLUICE_SERVER="+server.Addr, "SLUICE_CA_FILE="+ca.CertFile, "SLUICE_TOKEN="+token)

	sh.run("get "+ids["prod"][:8], 0, ids["prod"])
	sh.run("cancel "+ids["edge"][:8], 0, "drain canceled")
	sh.run("watch "+ids["edge"][:8], 1, "drain canceled")
	sh.run("get "+ids["secret"][:8], 1, "no action in the clusters that your token covers")
	sh.run("cancel "+ids["prod"][:8]+" --cluster edge", 1, `no action in cluster "edge"`)
	for _, line := range []string{"list", "watch", "drain n1", "list --cluster typo"} {
		sh.run(line, 1, "edge, prod; pick one with --cluster")
	}
	admin.run("list --cluster typo", 1, "edge, prod, secret")
}
