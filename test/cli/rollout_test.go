package cli_test

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/test/harness"
)

var rolloutID = regexp.MustCompile(`(?m)^rollout ([0-9a-f]{8}): `)

// A gatedHook says that it has started, waits until the test lets it go, and then is examples/hook.
type gatedHook struct {
	t    *testing.T
	path string
}

func newGatedHook(t *testing.T) gatedHook {
	h := gatedHook{t, filepath.Join(t.TempDir(), "hook")}
	harness.Check(t, os.WriteFile(h.path, []byte(`#!/bin/sh
printf 'started\033[2J\n'
[ ! -e "$0.$SLUICE_NODE.fail" ] || { echo "no quota" >&2; exit 3; }
until [ -e "$0.$SLUICE_NODE.go" ]; do sleep 0.1; done
exec '`+harness.Build(t, "./examples/hook")+`' "$1"
`), 0o700))
	return h
}

// tell has the hook "go" or "fail" for a node from now on.
func (h gatedHook) tell(node, what string) {
	harness.Check(h.t, os.RemoveAll(h.path+"."+node+".fail"))
	harness.Check(h.t, os.WriteFile(h.path+"."+node+"."+what, nil, 0o600))
}

func TestAFailedHookPausesTheRolloutOnceTheOthersAreDone(t *testing.T) {
	s, f, sh := setUp(t)
	sh = sh.with("KUBECONFIG=" + s.Cluster.Admin.Kubeconfig)
	a, b, hook := f.Node("a"), f.Node("b"), newGatedHook(t)

	// Without surge, b needs an add after its remove, and so after the pause.
	start := sh.sluice("rollout start --replace --canary 0 --max-unavailable 2 -l " + f.NodeSelector + " --hook " + hook.path)
	hook.tell(a, "fail")
	start.start().await("node/" + b + `: remove hook: started\x1b[2J`).await("paused")
	hook.tell(b, "go")
	start.expect(1, "its remove task failed: exit status 3: no quota", "node/"+b+": done, replaced by node-", "1 of 2 nodes done, 1 failed", "--skip-failed --hook "+hook.path)

	id := rolloutID.FindStringSubmatch(start.all())[1]
	if top, _, _ := strings.Cut(sh.run("rollout status "+id, 0).line(), "Progress:"); !strings.Contains(top, "no quota") || !strings.Contains(top, "rollout resume "+id) {
		t.Errorf("want the cause and its remedy first:\n%s", top)
	}
	hook.tell(a, "go")
	sh.run("rollout resume "+id+" --hook "+hook.path, 0, "2 of 2 nodes done")
	sh.run("rollout abort "+id, 1, "too late")
	if exists(t, s.Cluster, a) || exists(t, s.Cluster, b) {
		t.Error("an old node is left")
	}
}

func TestOneInterruptLetsAHookEndAndTwoKillIt(t *testing.T) {
	s, f, sh := setUp(t)
	sh = sh.with("KUBECONFIG=" + s.Cluster.Admin.Kubeconfig)
	a, b, hook := f.Node("a"), f.Node("b"), newGatedHook(t)

	// A terminal sends Ctrl-C to the whole foreground process group.
	start := sh.with("TERM=xterm").sluice("rollout start --reboot -l " + f.NodeSelector + " --hook " + hook.path)
	keyboard := onTerminal(t, start)
	start.await("reboot hook: started").await("░  0/2 nodes")
	_, err := io.WriteString(keyboard, "\x03")
	harness.Check(t, err)
	start.await("Interrupt again")
	hook.tell(a, "go")
	start.await("rollout abort").expect(130, "The rollout goes on", "sluice rollout serve")
	if f.GetNode(a).Status.NodeInfo.BootID == "" {
		t.Error("the hook did not get to reboot the first node")
	}

	id := rolloutID.FindStringSubmatch(start.all())[1]
	serve := sh.sluice("rollout serve " + id + " --hook " + hook.path).start().await("node/" + b + ": reboot hook: started")
	harness.Check(t, serve.cmd.Process.Signal(syscall.SIGTERM))
	serve.await("Interrupt again").interrupt().expect(130, "reboot hook killed")
	// A hook that was killed has not failed, and may have acted.
	if status := sh.run("rollout status "+id, 0, "1 of 2 nodes done, 1 in flight").line(); strings.Contains(status, "failed") {
		t.Errorf("got:\n%s", status)
	}
	sh.run("rollout abort --no-wait "+id, 0, "stopping")
}

func TestARolloutThatWouldFailSaysWhy(t *testing.T) {
	_, f, sh := setUp(t)
	node, start := blockedNode(f), "rollout start --reboot -l "+f.NodeSelector
	sh.run(start+" --dry-run", 1, "Blocked:  "+node, "keep-web", "would fail on 1 of 2 nodes")
	sh.run(start+" --dry-run --replace-first", 0, "would reboot 2 nodes")
	sh.run(start+" --max-surge 1", 2, "error: --max-surge: ")
	sh.run(start+" --window someday", 2, "error: --window: ")
	sh.run(start+" --settle-time 1s", 2, "error: --settle-time: needs --replace-first")
}
