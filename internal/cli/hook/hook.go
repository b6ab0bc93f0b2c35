// Package hook runs the user's program for a rollout's tasks.
//
// Its main duty is that nothing of a hook runs on after its task has failed or been lost: the node may be
// back in service by then, and a late reboot would take its pods down.
package hook

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// outputDelay is how long a hook's output is read for after it has exited, if a child of it keeps the pipes open.
const outputDelay = 500 * time.Millisecond

var arguments = map[sluicev1.TaskKind]string{
	sluicev1.TaskKind_TASK_KIND_ADD: "add", sluicev1.TaskKind_TASK_KIND_REMOVE: "remove", sluicev1.TaskKind_TASK_KIND_REBOOT: "reboot",
}

// A Hook is the absolute path of a program.
type Hook string

// Find returns the hook at a path, or an error if nothing executable is there. A name with no slash is looked up in $PATH.
func Find(path string) (Hook, error) {
	found, err := exec.LookPath(path)
	if err == nil {
		found, err = filepath.Abs(found)
	}
	return Hook(found), err
}

// Run runs the hook for a task, and returns nil if it exits 0. Show gets each line of its output, unescaped, and
// from two goroutines. The hook's process group is killed if the hook fails, or the context ends first.
func (h Hook) Run(ctx context.Context, task *sluicev1.Task, show func(line string)) error {
	argument, known := arguments[task.GetKind()]
	if !known {
		return fmt.Errorf("this release of sluice does not know tasks of kind %s", task.GetKind())
	}
	stdout, stderr := newOutputs(show)
	cmd := exec.CommandContext(ctx, string(h), argument) //nolint:gosec // Running the user's hook is the point.
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = environment(task), stdout, stderr, outputDelay
	// In a session of its own, Ctrl-C does not reach it, and a prompt for a password fails instead of hanging.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	dieWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	// To Linux, the parent is the thread that started the hook, so that thread has to outlive it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("the hook did not start: %w", err)
	}
	defer guard(ctx, cmd.Process.Pid)()
	err := cmd.Wait()
	stdout.flush()
	stderr.flush()
	if cmd.ProcessState != nil && cmd.ProcessState.Success() {
		return nil // It may have left the reboot or the new machine to a child, and the rollout waits for those.
	}
	_ = cmd.Cancel() // It fails if the hook left nothing running.
	if reason := stderr.end(); reason != "" {
		return fmt.Errorf("%w: %s", err, reason)
	}
	return err
}

// guard has a process group killed if this process dies, which closes the guard's stdin. The kernel would kill
// only the hook itself, and not the cloud's CLI that it is waiting for. Where there is no /bin/sh, as in
// Sluice's image, the kernel is all that there is.
func guard(ctx context.Context, group int) (dismiss func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", `read -r line; kill -s KILL -- "-$1"`, "sluice-hook-guard", strconv.Itoa(group)) //nolint:gosec // A number.
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Setsid: true}
	if _, err := cmd.StdinPipe(); err != nil || cmd.Start() != nil {
		return cancel
	}
	return func() {
		cancel()
		_ = cmd.Wait() // It was killed.
	}
}

// environment is this process's own, with the task added and Sluice's tokens taken out.
func environment(task *sluicev1.Task) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "SLUICE_") && strings.Contains(name, "TOKEN")
	})
	return append(inherited, "SLUICE_TASK_ID="+task.GetId(), "SLUICE_CLUSTER="+task.GetCluster(), "SLUICE_NODE="+task.GetNodeName(),
		"SLUICE_PROVIDER_ID="+task.GetProviderId(), "SLUICE_ZONE="+task.GetZone())
}
