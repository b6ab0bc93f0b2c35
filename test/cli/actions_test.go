package cli_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func setUp(t *testing.T) (*harness.Stack, *harness.Fixture, shell) {
	t.Helper()
	t.Parallel()
	s := harness.Shared(t)
	return s, harness.NewFixture(t, s.Cluster), shellFor(t, s.Server)
}

func exists(t *testing.T, c *harness.Cluster, node string) bool {
	t.Helper()
	_, err := c.Client.CoreV1().Nodes().Get(t.Context(), node, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		harness.Check(t, err)
	}
	return err == nil
}

func TestANodesLife(t *testing.T) {
	s, f, sh := setUp(t)
	node, _ := f.Node("a"), f.Node("spare")
	f.Deployment("web", node, 3)
	f.Budget("web", "web", harness.MaxUnavailable("1"))
	f.DaemonSet("logs", node)

	sh.run("taint node/"+node+" old:PreferNoSchedule", 0, "tainted")
	sh.run("taint "+node+" new=1:preferNoSchedule old-", 0, "tainted")
	if taints := f.GetNode(node).Spec.Taints; len(taints) != 1 || taints[0].ToString() != "new=1:PreferNoSchedule" {
		t.Errorf("taints = %v", taints)
	}
	sh.run("delete "+node, 1, "delete failed (NodeNotEmpty)", "--drain", "--allow-running-pods")

	drain := sh.run("drain "+node+" --ignore-daemonsets --note upgrade", 0)
	if !regexp.MustCompile(`^node/` + node + ` drained in \S+: 3 evicted, 1 DaemonSet pod ignored; safe to power off$`).MatchString(drain.line()) {
		t.Errorf("stdout = %q", drain.line())
	}
	if narration := drain.stderr.String(); strings.Count(narration, " evicted\n") != 3 || strings.ContainsAny(narration, "\x1b\r") {
		t.Errorf("want a plain line for each eviction:\n%s", narration)
	}
	if all := sh.run("uncordon "+node, 0, "uncordoned").all(); strings.Contains(all, ": cordoned") {
		t.Errorf("an uncordon says that it cordoned:\n%s", all)
	}
	if f.GetNode(node).Spec.Unschedulable {
		t.Error("the node is still cordoned")
	}

	sh.run("delete "+node+" --drain", 0, "deleted", "safe to power off")
	if exists(t, s.Cluster, node) {
		t.Error("the node still exists")
	}
	sh.run("delete "+node, 3, "NodeNotFound")
	sh.run("delete "+node+" --ignore-not-found", 0)

	row := strings.Fields(sh.run("list --node "+node+" --state failed", 0, "NodeNotEmpty").line())
	sh.run("get "+row[len(row)-6], 0, "delete node/"+node)
}

func TestForcePermitsUnmanagedPodsAndNeverBypassesAPDB(t *testing.T) {
	_, f, sh := setUp(t)
	node := blockedNode(f)
	f.Pod("bare", node)
	f.Deployment("cache", node, 1, func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	})

	if refused := sh.run("drain "+node, 1, "/bare", "--force", "/cache-", "--delete-emptydir-data").all(); strings.Contains(refused, "protect_") {
		t.Errorf("a remedy names a field of the API:\n%s", refused)
	}
	dry := sh.run("drain "+node+" --force --delete-emptydir-data --dry-run", 1, "would fail (DisruptionBudget)")
	for _, row := range []string{`/bare +lost +Unmanaged`, `/cache-\S+ +lost +LocalData`, `/web-\S+ +blocked +DisruptionBudget \S*keep-web`} {
		if !regexp.MustCompile(row).MatchString(dry.line()) {
			t.Errorf("the dry run has no row like %q:\n%s", row, dry.line())
		}
	}
	if f.GetNode(node).Spec.Unschedulable || len(f.PodsOn(node)) != 3 {
		t.Fatal("a refused drain or a dry run changed the node")
	}

	sh.run("drain "+node+" --force --delete-emptydir-data --timeout 2s", 1, "failed (DisruptionBudget)", "keep-web", "--replace-first", "; cordoned")
	f.AwaitPods("web", node, 1)

	var action sluicev1.Action
	bypass := sh.run("drain "+node+" --force --delete-emptydir-data --disable-eviction -o json", 0)
	harness.Check(t, protojson.Unmarshal([]byte(bypass.line()), &action))
	if status := action.GetStatus(); !status.GetSafeToPowerOff() || status.GetCounts().GetDeleted() < 1 || len(f.PodsOn(node)) > 0 {
		t.Errorf("--disable-eviction: %v", status)
	}
}

func TestInterruptDetachesAndThePrintedCommandsWork(t *testing.T) {
	s, f, _ := setUp(t)
	node := blockedNode(f)
	sh := newShell(t) // The printed commands must carry the flags themselves.

	drain := sh.sluice("drain "+node+" --plaintext --server "+s.Server.Addr).start().await("keep-web").interrupt().expect(130, "Detached")
	printed := func(label string) string {
		_, rest, _ := strings.Cut(drain.stderr.String(), label+": sluice ")
		line, _, _ := strings.Cut(rest, "\n")
		return line
	}
	watch := sh.sluice(printed("resume")).start().await("keep-web")
	if !f.GetNode(node).Spec.Unschedulable {
		t.Error("detaching undid the cordon")
	}
	sh.run(printed("cancel"), 0, "drain canceled")
	watch.expect(1, "drain canceled")
	if f.GetNode(node).Spec.Unschedulable {
		t.Error("the node is still cordoned")
	}
}

func TestSeveralNodesAndAPool(t *testing.T) {
	_, f, sh := setUp(t)
	a, b := f.Node("a"), f.Node("b")
	sh.run("drain "+a+" node/"+b+" "+f.Namespace+"-none", 3, "node/"+a+" drained", "node/"+b+" drained", "-none drain skipped")
	sh.run("uncordon "+a+" "+b, 0)

	pool := sh.run("drain -l "+f.NodeSelector+" --max-unavailable 100%", 0, "2 of 2 nodes drained")
	if !regexp.MustCompile(`(?m)^` + b + ` +Succeeded +<none> +yes`).MatchString(pool.line()) {
		t.Errorf("no row for %s:\n%s", b, pool.line())
	}
}

func TestApplyRunsANodesActionsInOrderAndRequestIDsOnce(t *testing.T) {
	s, f, sh := setUp(t)
	node := f.Node("a")
	f.Pod("bare", node)
	file := t.TempDir() + "/actions.yaml"
	text := "\ufeffrequestId: NODE-1\r\nspec:\r\n  nodeName: NODE\r\n  drainNode:\r\n---\r\n" +
		`{"requestId": "NODE-2", "spec": {"nodeName": "NODE", "deleteNode": {}}}`
	harness.Check(t, os.WriteFile(file, []byte(strings.ReplaceAll(text, "NODE", node)), 0o600))

	first := sh.run("apply -f "+file, 0, " drained", " deleted")
	if again := sh.run("apply -f "+file, 0); again.line() != first.line() || exists(t, s.Cluster, node) {
		t.Errorf("the first run printed\n%s\nand the second\n%s", first.line(), again.line())
	}
	sh.run("cancel "+sh.run("delete --no-wait "+node+" --request-id "+node+"-2", 0).line(), 1, "too late")
}

func TestWaitsAndWatchesOutliveTheServer(t *testing.T) {
	t.Parallel()
	server := harness.StartServer(t, harness.ServerOptions{})
	sh := shellFor(t, server)
	drain := sh.sluice("drain n1").start().await("is action")
	feed := sh.sluice("watch").start().await("Pending")

	server.Kill()
	drain.await("Retrying the server")
	server.Start(t)
	sh.run("cancel "+regexp.MustCompile(`is action (\S+)`).FindStringSubmatch(drain.all())[1], 0)

	drain.expect(1, "node/n1 drain canceled")
	if rows := feed.await("Canceled").interrupt().expect(130).line(); strings.Count(rows, "\n") != 2 {
		t.Errorf("want a header and two rows:\n%s", rows)
	}
}

func TestTheAutoscalerExamplePowersOffOnlyWhatIsSafe(t *testing.T) {
	s, f, sh := setUp(t)
	free, pinned := f.Node("free"), f.Node("pinned")
	f.Deployment("web", free, 2)
	f.Pod("pinned", pinned, harness.Annotation("sluice/drain", "skip"))
	f.Node("spare")
	retire := func(node string) *process {
		return sh.command(harness.Build(t, "./examples/autoscaler"), "-plaintext", "-server", s.Server.Addr, node).start()
	}

	retire(free).expect(0, "powering off "+free, "retired "+free)
	kept := retire(pinned).expect(1, "keeping "+pinned, "STATE_SUCCEEDED")
	if exists(t, s.Cluster, free) || !exists(t, s.Cluster, pinned) || kept.line() != "" {
		t.Errorf("want only %s retired; for the other it printed %q", free, kept.line())
	}
}
