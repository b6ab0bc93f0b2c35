package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestApplyWaitsForChangesAndForWorkloads(t *testing.T) {
	_, f, sh := setUp(t)
	node, _ := f.Node("a"), f.Node("spare")
	f.Deployment("web", node, 1)
	apply := func(format string, args ...any) string {
		file := filepath.Join(t.TempDir(), "wait.yaml")
		harness.Check(t, os.WriteFile(file, fmt.Appendf(nil, format, args...), 0o600))
		return "apply -f " + file
	}
	result := func(line string) *sluicev1.Action {
		var action sluicev1.Action
		harness.Check(t, protojson.Unmarshal([]byte(sh.run(line+" -o json", 0).stdout.String()), &action))
		return &action
	}

	const changed = `waitForNodes: {condition: changed, nodeSelector: "kubernetes.io/hostname=%s", known: [%s], timeout: %s}`
	first := result(apply(changed, node, "", "1h"))
	nodes := first.GetStatus().GetNodeChanges().GetNodes()
	if len(nodes) != 1 || first.GetStartTime() != nil {
		t.Fatalf("got {%v}", first)
	}
	sh.run("get "+first.GetId(), 0, "matching nodes: 1")
	known := fmt.Sprint(nodes[0].GetFingerprint())
	sh.run(apply(changed, node, "-1", "1h"), 2, "known", "whole number")
	sh.run(apply(changed, node, known, "1ms"), 0, " unchanged")

	listed := result("drain " + node + " --list-workloads").GetStatus().GetWorkloads()
	if len(listed) != 1 {
		t.Fatalf("got %v", listed)
	}
	sh.run(apply(`{nodeName: %s, waitForNodes: {condition: NODE_CONDITION_WORKLOADS_READY, workloads: [%s]}}`, node, protojson.MarshalOptions{}.Format(listed[0])),
		0, "node/"+node+" workloads-ready")
	sh.run(apply(changed, node, known, "1h"), 0, " changed")
}
