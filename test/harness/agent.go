package harness

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/test/localcluster"
)

// AgentOptions adjusts StartAgent.
type AgentOptions struct {
	// Server is the address to poll.
	Server string
	// Cluster is the agent's name for its cluster, by default DefaultCluster.
	Cluster string
	// Policy is the text of a policy file. Empty means no file.
	Policy string
	// NoReplaceFirst withholds the right that the chart's rbac.replaceFirst grants.
	NoReplaceFirst bool
	// LeaderElectNamespace turns on leader election. Agents that compete name the
	// same existing namespace, such as a Fixture's.
	LeaderElectNamespace string
	// Identity replaces the chart's ServiceAccount.
	Identity *localcluster.Identity
	// Secure leaves out --plaintext.
	Secure bool
	// Args come last, so they override.
	Args, Env []string
}

// Agent is a running sluice-agent.
type Agent struct {
	*Program

	// Identity has a token that no other agent uses.
	Identity   localcluster.Identity
	PolicyFile string

	cluster *Cluster
}

// StartAgent starts sluice-agent as the chart's ServiceAccount, so that a right
// that the chart lacks fails the test. It does not wait for the link to the
// server; AwaitReady does.
func StartAgent(t TB, c *Cluster, o AgentOptions) *Agent {
	t.Helper()
	a := &Agent{cluster: c}
	if o.Identity != nil {
		a.Identity = *o.Identity
	} else {
		a.Identity = c.AgentIdentity(t, !o.NoReplaceFirst)
	}
	httpAddr := FreeAddr(t)
	args := []string{
		"--server", o.Server, "--cluster", cmp.Or(o.Cluster, DefaultCluster),
		"--kubeconfig", a.Identity.Kubeconfig, "--http-listen", httpAddr,
	}
	if !o.Secure {
		args = append(args, "--plaintext")
	}
	if o.Policy != "" {
		a.PolicyFile = filepath.Join(t.TempDir(), "policy.yaml")
		a.SetPolicy(t, o.Policy)
		args = append(args, "--policy", a.PolicyFile)
	}
	if o.LeaderElectNamespace != "" {
		c.grantLease(t, a.Identity, o.LeaderElectNamespace)
		args = append(args, "--leader-elect", "--leader-elect-namespace", o.LeaderElectNamespace)
	}
	a.Program = NewProgram(t, Binary(t, "sluice-agent"), append(args, o.Args...), o.Env)
	a.HTTPAddr = httpAddr
	a.Start(t)
	return a
}

// SetPolicy replaces the policy the way that a kubelet updates a mounted
// ConfigMap, by swapping a link. The agent must have been started with a Policy.
func (a *Agent) SetPolicy(t TB, policy string) {
	t.Helper()
	file, err := os.CreateTemp(filepath.Dir(a.PolicyFile), "version-")
	Check(t, err)
	_, err = file.WriteString(policy)
	Check(t, cmp.Or(err, file.Close()))
	link := file.Name() + ".link"
	Check(t, os.Symlink(file.Name(), link))
	Check(t, os.Rename(link, a.PolicyFile))
}

// Requests returns what this agent has asked of the API server.
func (a *Agent) Requests(t TB) localcluster.Requests {
	t.Helper()
	return a.cluster.Requests(t).By(a.Identity)
}
