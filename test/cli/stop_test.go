package cli_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
)

// A runbook runs a page's commands one at a time, so that a test can look at the cluster between them.
type runbook struct {
	shell
	commands []string
	names    *strings.Replacer
}

// next runs the page's next command, which must start as given and succeed.
func (r *runbook) next(start string, texts ...string) *process {
	r.t.Helper()
	if len(r.commands) == 0 || !strings.HasPrefix(r.commands[0], "sluice "+start) {
		r.t.Fatalf("want %q next, and the page has %q", start, r.commands)
	}
	command := r.names.Replace(r.commands[0])
	r.commands = r.commands[1:]
	return r.command("sh", "-c", command).start().expect(0, texts...)
}

// awaitOutput runs a command until it prints the text.
func (sh shell) awaitOutput(line, text string) (p *process) {
	sh.t.Helper()
	harness.Eventually(sh.t, line+" to print "+text, func() bool {
		p = sh.run(line, 0)
		return strings.Contains(p.all(), text)
	})
	return p
}

func TestStopEverything(t *testing.T) {
	t.Parallel()
	s := harness.StartStack(t, harness.SharedCluster(t), harness.AgentOptions{Cluster: "prod", Policy: "maxConcurrentDrains: 10\n"})
	f, pool := harness.NewFixture(t, s.Cluster), harness.NewFixture(t, s.Cluster)
	sh := shellFor(t, s.Server).with(installed(t), "SLUICE_CLUSTER=prod")
	stuckNode, drainedNode, heldNode, poolNode := blockedNode(f), f.Node("drained"), f.Node("held"), blockedNode(pool)
	cordoned := func(node string) bool { return f.GetNode(node).Spec.Unschedulable }
	tainted := func() bool {
		return slices.ContainsFunc(pool.GetNode(poolNode).Spec.Taints, func(taint corev1.Taint) bool { return strings.Contains(taint.Key, "sluice") })
	}

	sh.run("drain "+drainedNode, 0)
	stuck := sh.run("drain --no-wait "+stuckNode, 0).line()
	queued := sh.run("drain --no-wait --fallback delete "+stuckNode, 0).line()
	sh.run("drain n1 --no-wait --cluster edge", 0)
	rollout := sh.run("rollout start --reboot --no-wait --canary 0 --max-unavailable 100% -l "+pool.NodeSelector, 0).line()
	sh.awaitOutput("stuck -A", pool.Namespace+"/keep-web")
	sh.awaitOutput("stuck -A", f.Namespace+"/keep-web")
	sh.run("stuck", 0, "1 action stuck on DisruptionBudget "+f.Namespace+"/keep-web", "--replace-first", stuck[:8])
	if got := sh.run("list -A --stuck", 0).column("REASON"); got != "DisruptionBudget,Stuck DisruptionBudget,Stuck" {
		t.Errorf("the stuck actions' reasons are %q", got)
	}

	page := &runbook{sh, examples(t, "docs/stop-everything.md"), strings.NewReplacer(" n1 ", " "+drainedNode+" ", "3f2a9c1e", rollout[:8])}
	page.next("pause -A", "the whole fleet paused", "incident 4711")
	sh.run("get "+stuck, 0, "State:      Running", "Stuck:")
	page.next("cancel --all -A", "2 canceled before they started, 2 stopping", "node/"+stuckNode+" drain canceled", "node/"+poolNode+" drain canceled")
	if cordoned(stuckNode) || cordoned(poolNode) || len(f.PodsOn(stuckNode)) != 1 {
		t.Error("the canceled drains have not left their nodes as they were")
	}
	sh.run("get "+queued, 0, "canceled before it started")
	sh.run("get "+stuck, 0, "Delivered", "Started", "Blocked", "CancelRequested", "Ended")

	// What drives Sluice has not been stopped yet.
	late := sh.sluice("drain --deadline 10m " + heldNode).start().await("waiting, because the cluster was paused by")
	sh.awaitOutput("rollout status "+rollout, "State:    Paused")
	if got := page.next("list -A").column("STATE"); got != "Pending" {
		t.Errorf("the unfinished actions are %q", got)
	}
	if shown := page.next("stuck -A", "incident 4711", "Paused rollouts", rollout[:8]).line(); strings.Contains(shown, "stuck on") {
		t.Error("a canceled drain is still stuck")
	}
	page.next("cancel --all -A", "1 canceled before they started, 0 stopping")
	late.expect(1, "drain canceled")
	held := sh.run("cordon --no-wait "+drainedNode, 0).line()
	page.next("uncordon", "uncordoned")
	page.next("rollout list", "Paused")
	page.next("rollout abort", "stopping")
	sh.awaitOutput("list --state pending --node "+poolNode, "taint")
	if cordoned(drainedNode) || cordoned(heldNode) || !tainted() {
		t.Errorf("want no cordon during the pause, and the rollout's taint still there: %v", pool.GetNode(poolNode).Spec.Taints)
	}

	page.next("resume --cluster prod", "the rest of the fleet stays paused")
	sh.run("watch "+held, 0, "cordoned")
	sh.awaitOutput("rollout status "+rollout, "State:    Aborted")
	sh.run("rollout status "+rollout, 0, "Blocked", "CancelRequested", "Ended")
	if tainted() {
		t.Error("the aborted rollout has left its taint")
	}
	if got := sh.run("cluster list", 0).column("SERVER-PAUSE"); got != "<none> fleet" {
		t.Errorf("the pauses are %q", got)
	}
	page.next("resume -A", "the whole fleet resumed")
	sh.run("stuck -A", 0, "Nothing is stuck")
	if len(page.commands) > 0 {
		t.Errorf("the page also has %q", page.commands)
	}
}
