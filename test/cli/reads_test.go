package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
)

func TestSeeingAndSelectingNodesThroughAServerAndLocally(t *testing.T) {
	t.Parallel()
	c := harness.SharedCluster(t)
	s := harness.StartStack(t, c, harness.AgentOptions{Policy: "writableLabelPrefixes: [example.com/]"})
	for _, mode := range []shell{
		shellFor(t, s.Server),
		newShell(t, "KUBECONFIG="+c.Admin.Kubeconfig, "SLUICE_LOCAL=true", "SLUICE_POLICY="+s.Agent.PolicyFile),
	} {
		f := harness.NewFixture(t, c)
		machine, all := "aws:///zone/"+f.Namespace, " -l "+f.NodeSelector
		a, b := f.Node("a", func(node *corev1.Node) { node.Spec.ProviderID = machine }), f.Node("b")
		f.Deployment("web", a, 2)

		mode.run("label"+all+" example.com/state=old", 0, "node/"+a+" labeled", "node/"+b+" labeled")
		mode.run("cordon "+machine, 0, "node/"+a+" cordoned")
		table := mode.run("nodes -o wide -l example.com/state,"+f.NodeSelector, 0).line()
		if !regexp.MustCompile(`\n` + a + ` +Ready,SchedulingDisabled .* 2/2 .* sluice/.* ` + machine + ` .*\n` + b + ` +Ready `).MatchString(table) {
			t.Errorf("got:\n%s", table)
		}
		mode.run("uncordon"+all, 0)
		mode.run("wait"+all+" --for ready --count 2", 0, "nodes/"+f.NodeSelector+" ready")
		mode.run("wait "+a+" --for gone --timeout 1ms", 1, "timed out", "still exists")

		file := filepath.Join(t.TempDir(), "actions.yaml")
		harness.Check(t, os.WriteFile(file, []byte(strings.NewReplacer("MACHINE", machine, "ALL", f.NodeSelector, "NODE", b).Replace(`
- {providerId: "MACHINE", labelNode: {set: {example.com/version: 1.10}, remove: [example.com/state]}}
- {inspectNodes: {nodeSelector: ALL, pageSize: 10}}
- {nodeName: NODE, waitForNodes: {condition: gone, timeout: 1m}}
- {nodeName: NODE, deleteNode: {}}`)), 0o600))
		mode.run("apply -f "+file, 0, "STATUS", "node/"+b+" gone")
		if labels := f.GetNode(a).Labels; labels["example.com/version"] != "1.10" || labels["example.com/state"] != "" {
			t.Errorf("got %v", labels)
		}
	}
}

func TestTheAutoscalerExampleRemovesWhatCanGoTogetherWithNoKubeconfig(t *testing.T) {
	s, f, sh := setUp(t)
	a, b, blocked := f.Node("a"), f.Node("b"), f.Node("blocked")
	f.Deployment("web", a, 2)
	f.Deployment("db", blocked, 1)
	f.Budget("keep-db", "db", harness.MinAvailable("1"))
	sh = sh.with("KUBECONFIG=/does/not/exist")
	sh.run("nodes --removable -l "+f.NodeSelector, 0, "no (DisruptionBudget)", "keep-db", "--replace-first")
	sh.run("plan -l "+f.NodeSelector, 1, "would fail (DisruptionBudget)", "keep-db")

	sh.command(harness.Build(t, "./examples/autoscaler"), "-plaintext", "-server", s.Server.Addr, "-selector", f.NodeSelector, "-max", "5").start().
		expect(0, "retired "+a, "retired "+b, "keeping "+blocked, "keep-db", "removed 2 of 3 nodes")

	if exists(t, s.Cluster, a) || exists(t, s.Cluster, b) {
		t.Error("a retired node still exists")
	}
	f.AwaitPods("web", blocked, 2)
}
