package delivery_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/certs"
	"github.com/sluice/sluice/test/harness"
)

// wantRun runs sluice-agent to its end, and wants the exit code and each phrase in the output.
func wantRun(t *testing.T, env, args []string, code int, phrases ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), harness.Binary(t, "sluice-agent"), args...)
	cmd.Env = append(harness.Environ(), env...)
	output, err := cmd.CombinedOutput()
	words := strings.Join(strings.Fields(string(output)), " ")
	missing := slices.DeleteFunc(slices.Clone(phrases), func(phrase string) bool { return strings.Contains(words, phrase) })
	if cmd.ProcessState.ExitCode() != code || len(missing) > 0 {
		t.Errorf("%q: %v, want exit code %d and %q in:\n%s", args, err, code, missing, output)
	}
}

func TestCheckNamesTheLayerAtFaultAndItsRemedy(t *testing.T) {
	s := newSecureSite(t)
	plain := harness.StartServer(t, harness.ServerOptions{})
	mutual := harness.StartServer(t, harness.ServerOptions{Secure: true, Args: []string{
		"--tls-cert-file", s.pair.CertFile, "--tls-key-file", s.pair.KeyFile, "--client-ca-file", s.ca.CertFile,
		"--admin-token-file", writeFile(t, "an-admin-token-for-this-test"),
	}})
	env := []string{ // As the chart passes them.
		"SLUICE_SERVER=" + s.server.Addr, "SLUICE_CA_FILE=" + s.ca.CertFile, "SLUICE_TOKEN_FILE=" + s.tokenFile,
		"SLUICE_KUBECONFIG=" + s.cluster.AgentIdentity(t, false).Kubeconfig,
	}
	for _, c := range []struct {
		args    []string
		code    int
		phrases []string
	}{
		{nil, 0, []string{"ok link", "ok tls", "ok token", "note rbac may not patch pods", "rbac.replaceFirst=true"}},
		{[]string{"--server", harness.FreeAddr(t)}, 1, []string{"FAIL link", "refused", "skip tls", "skip token"}},
		{[]string{"--ca-file", certs.NewCA(t).CertFile}, 1, []string{"ok link", "FAIL tls", "as --ca-file", "skip token"}},
		{[]string{"--server-name", "other.test"}, 1, []string{"FAIL tls", "as --server-name"}},
		{[]string{"--server", plain.Addr}, 1, []string{"FAIL tls", "pass --plaintext"}},
		{[]string{"--plaintext", "--ca-file="}, 1, []string{"FAIL tls", "drop --plaintext"}},
		{[]string{"--server", mutual.Addr}, 1, []string{"FAIL tls", "--cert-file"}},
		{[]string{"--token-file", writeFile(t, "wrong")}, 1, []string{"ok tls", "FAIL token", "current agent token"}},
		{[]string{"--cluster", "another"}, 1, []string{"FAIL token", "check --cluster"}},
		{[]string{"--kubeconfig="}, 1, []string{"FAIL kubernetes", "skip rbac", "note token"}},
	} {
		wantRun(t, env, append([]string{"check"}, c.args...), c.code, c.phrases...)
	}
}

func TestCheckReportsEveryFaultAtOnce(t *testing.T) {
	s := newSecureSite(t)
	nobody, err := s.cluster.ServiceAccount(t.Context(), s.Namespace, "nobody")
	harness.Check(t, err)
	wantRun(t, nil, []string{
		"check", "--server", s.server.Addr, "--ca-file", s.ca.CertFile, "--token-file", writeFile(t, "wrong"),
		"--kubeconfig", nobody.Kubeconfig, "--policy", writeFile(t, "pasued: true\n"), "--leader-elect", "--pod-namespace", "home",
	}, 1,
		"FAIL policy", "pasued", "FAIL token", "may not create pods/eviction", "may not get namespaces kube-system",
		"may not watch leases.coordination.k8s.io sluice-agent in namespace home", "rbac.create=true")
}

func TestCheckLeavesAWaitingActionToTheAgent(t *testing.T) {
	s := newSecureSite(t)
	id := s.operator.Create(t, harness.Drain(s.node, &sluicev1.DrainNode{})).GetId()
	identity := s.cluster.AgentIdentity(t, true)
	wantRun(t, nil, append(s.agentArgs(), "check", "--server", s.server.Addr, "--kubeconfig", identity.Kubeconfig), 0, "ok rbac")

	if action := s.operator.Get(t, id); action.GetStatus().GetState() != pending || action.GetStartTime() != nil {
		t.Errorf("after the check: {%v}", action)
	}
	s.agent(harness.AgentOptions{Server: s.server.Addr, Secure: true, Args: s.agentArgs()})
	s.wantSafe(id)
}

func TestMistakesStopTheAgentAtOnceAndAreNamed(t *testing.T) {
	t.Parallel()
	wantRun(t, nil, []string{"--max-actions=0", "--poll-wait=0", "--pod-name=p", "--log-format=xml"}, 2,
		"--max-actions", "--poll-wait", "--pod-namespace", "--log-format")
	wantRun(t, []string{"SLUICE_MAX_ACTIONS=many"}, nil, 2, "SLUICE_MAX_ACTIONS")
	wantRun(t, nil, []string{"chekc"}, 2, "chekc")
	wantRun(t, nil, []string{"--policy", writeFile(t, "paused: maybe\n")}, 1, "--server", "--kubeconfig", "paused")
	wantRun(t, nil, []string{"--version"}, 0, "sluice-agent version")
}
