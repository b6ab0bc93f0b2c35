package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)(?:^<!-- ([^\n]*) -->\\s*)?^```[a-z]*\n(.*?)^```")
	commandLine = regexp.MustCompile(`(?m)^(?:\$ )?(?:bin/)?((?:sluice|kubectl sluice|grpcurl) (?:.*\\\n)*.*)`)
	exitComment = regexp.MustCompile(`# exit (\d+)`)
)

// examples returns the sluice and grpcurl commands in a page's code blocks. So
// that none is forgotten, a block with any must follow either <!-- tested --> or
// <!-- not tested: why -->.
func examples(t *testing.T, page string) []string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(t), page))
	harness.Check(t, err)
	var commands []string
	for _, block := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
		for _, command := range commandLine.FindAllStringSubmatch(block[2], -1) {
			if block[1] == "tested" {
				commands = append(commands, command[1])
			} else if !strings.HasPrefix(block[1], "not tested: ") {
				t.Errorf("%s: the block with %q is not marked as tested or not", page, command[1])
			}
		}
	}
	return commands
}

// runExamples runs the pages' commands in order, on nodes n1 to n6 of the pool
// "blue". Each must exit 0, or as a comment "# exit N" says. In them, ./hook is
// examples/hook, and 3f2a9c1e is the id of the latest rollout.
func runExamples(t *testing.T, pages ...string) []string {
	t.Helper()
	var commands []string
	for _, page := range pages {
		commands = append(commands, examples(t, page)...)
	}
	s := harness.StartStack(t, harness.NewCluster(t), harness.AgentOptions{})
	f := harness.NamedFixture(t, s.Cluster, "shop")
	for i := 1; i <= 6; i++ {
		f.Node("", harness.NodeLabel("pool", "blue"), func(node *corev1.Node) {
			node.Name = fmt.Sprint("n", i)
			node.Labels[corev1.LabelHostname] = node.Name
		})
	}
	f.Node("spare")
	f.Deployment("web", "n1", 3, harness.StopsIn(100*time.Millisecond))
	f.Budget("web", "web", harness.MaxUnavailable("1"))
	f.Deployment("api", "n2", 1)
	f.DaemonSet("logs", "n1")

	sh := shellFor(t, s.Server).with("KUBECONFIG="+s.Cluster.Admin.Kubeconfig, installed(t))
	rollout := ""
	for _, command := range commands {
		code := 0
		if comment := exitComment.FindStringSubmatch(command); comment != nil {
			code, _ = strconv.Atoi(comment[1])
		}
		p := sh.command("sh", "-c", strings.NewReplacer("127.0.0.1:7443", s.Server.Addr, "3f2a9c1e", rollout).Replace(command))
		if p.cmd.Dir = t.TempDir(); strings.Contains(command, "./hook") {
			harness.Check(t, os.Symlink(harness.Build(t, "./examples/hook"), filepath.Join(p.cmd.Dir, "hook")))
		}
		if id := rolloutID.FindStringSubmatch(p.start().expect(code).all()); id != nil {
			rollout = id[1]
		}
		// grpcurl does not wait, and its exit code says only that the action was stored.
		if id := regexp.MustCompile(`"id": "([^"]+)"`).FindStringSubmatch(p.line()); strings.Contains(command, "/CreateAction") {
			if status := s.Operator.Wait(t, id[1]).GetStatus(); status.GetState() != sluicev1.State_STATE_SUCCEEDED {
				t.Errorf("%s: %v", command, status)
			}
		}
	}
	return commands
}

func TestTheREADMEsExamples(t *testing.T) {
	t.Parallel()
	commands := strings.Join(runExamples(t, "README.md"), "\n")
	if !strings.Contains(commands, "grpcurl ") || !strings.Contains(commands, "sluice drain ") {
		t.Errorf("want at least a grpcurl line and a drain; ran:\n%s", commands)
	}
}

func TestTheCLIPagesExamples(t *testing.T) {
	t.Parallel()
	if commands := runExamples(t, "docs/cli.md"); len(commands) < 5 {
		t.Errorf("ran only %q", commands)
	}
}

func TestTheScaleDownGuidesExamples(t *testing.T) {
	t.Parallel()
	if commands := runExamples(t, "docs/scale-down.md"); len(commands) < 5 {
		t.Errorf("ran only %q", commands)
	}
}

func TestTheSpotGuidesExamples(t *testing.T) {
	t.Parallel()
	if commands := runExamples(t, "docs/spot-interruptions.md"); len(commands) < 4 {
		t.Errorf("ran only %q", commands)
	}
}

// The guides share a cluster, so the second reboots the nodes that the first has added.
func TestTheRolloutGuidesExamples(t *testing.T) {
	t.Parallel()
	commands := strings.Join(runExamples(t, "docs/replace-a-node-pool.md", "docs/patch-and-reboot.md"), "\n")
	if strings.Count(commands, "--hook ./hook") != 2 || !strings.Contains(commands, "rollout abort") {
		t.Errorf("want a replacement, a reboot and an abort; ran:\n%s", commands)
	}
}
