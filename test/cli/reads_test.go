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
