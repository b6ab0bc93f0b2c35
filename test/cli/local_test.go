package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

// setUpLocal gives the shell a kubeconfig, and no server.
func setUpLocal(t *testing.T) (*harness.Fixture, shell) {
	t.Helper()
	t.Parallel()
	c := harness.SharedCluster(t)
	return harness.NewFixture(t, c), newShell(t, "KUBECONFIG="+c.Admin.Kubeconfig)
}

// installed returns a PATH setting under which sluice is also a kubectl plugin.
func installed(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name, target := range map[string]string{
		"sluice":                  harness.Binary(t, "sluice"),
		"kubectl-sluice":          harness.Binary(t, "sluice"),
		"kubectl_complete-sluice": harness.Binary(t, "sluice"),
		"kubectl":                 harness.Tool(t, toolchain.Kubectl),
		"grpcurl":                 harness.Tool(t, toolchain.Grpcurl),
	} {
		harness.Check(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	return "PATH=" + dir + string(os.PathListSeparator) + os.Getenv("PATH")
}

func TestTheKubectlPluginNeedsNoServer(t *testing.T) {
	f, sh := setUpLocal(t)
	node := blockedNode(f)
	sh = sh.with(installed(t))

	sh.command("sh", "-c", "kubectl sluice drain "+node+" --replace-first").start().expect(0, "1 evicted; safe to power off")
	if pods := f.PodsOn(node); len(pods) > 0 {
		t.Errorf("%d pods remain", len(pods))
	}
	sh.command("sh", "-c", "kubectl __complete sluice uncordon "+node).start().expect(0, node+"\n")
	sh.run("uncordon --local "+node, 0)
	sh.run("taint --local "+node+" a=b:NoSchedule", 0)
	sh.run("drain --local -l "+f.NodeSelector+" --max-unavailable 100% --dry-run --pod-selector app=none", 0, "would succeed")
	sh.run("delete --local "+node+" "+node+"-none", 3, "node/"+node+" deleted")
}

func TestInterruptingALocalDrainCancelsAndRestores(t *testing.T) {
	f, sh := setUpLocal(t)
	node := blockedNode(f)

	drain := sh.sluice("drain --local " + node).start().await("keep-web")
	if !f.GetNode(node).Spec.Unschedulable {
		t.Error("the node is not cordoned")
	}
	drain.interrupt().expect(1, "Canceling", "drain canceled")
	if f.GetNode(node).Spec.Unschedulable || len(f.PodsOn(node)) != 1 {
		t.Error("the node was not restored")
	}
}

func TestALocalActionObeysAPolicy(t *testing.T) {
	f, sh := setUpLocal(t)
	master := f.Node("master", harness.NodeLabel("node-role.kubernetes.io/control-plane", ""))
	sh.run("drain --local "+master, 1, "failed (Policy)", "protectedNodes", "--policy")

	file := filepath.Join(t.TempDir(), "policy.yaml")
	harness.Check(t, os.WriteFile(file, []byte("protectedNodes: []\n"), 0o600))
	sh.run("drain --local "+master+" --policy "+file, 0, "drained")
	sh.run("drain --local "+master+" --context elsewhere", 2, "elsewhere")
}
