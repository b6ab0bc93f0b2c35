package process

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// guardedGroup returns a process group that is killed when this process ends.
// Being a group of its own, it also does not hear the terminal's Ctrl-C, which
// leaves the order of shutdown to the parent.
var guardedGroup = sync.OnceValues(func() (int, error) { return afterExit("kill -9 0") })

var scratch = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "sluice-")
	if err != nil {
		return "", err
	}
	// The second try is for files that the children wrote as they were killed.
	_, err = afterExit(`rm -rf "$1" || { sleep 1; rm -rf "$1"; }`, dir)
	return dir, err
})

// TempDir makes a directory that is removed when this process ends, however it ends.
func TempDir(prefix string) (string, error) {
	parent, err := scratch()
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, prefix+"-")
}

// AfterExit has a shell run the script when this process ends, however it ends.
// The children are killed at the same moment, so some may still be alive.
func AfterExit(script string, args ...string) error {
	_, err := afterExit(script, args...)
	return err
}

// afterExit has a shell run the script once this process is gone, and returns
// the id of the shell's new process group. The shell waits on a pipe that only
// the kernel closes; unlike a parent-death signal, that works on macOS too.
func afterExit(script string, args ...string) (int, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer r.Close()

	cmd := exec.Command("/bin/sh", append([]string{"-c", "read _; " + script, "sh"}, args...)...) //nolint:noctx // It has to outlive every context.
	cmd.Stdin = r
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("start the guard process: %w", err)
	}
	holdForEver(w)
	return cmd.Process.Pid, nil
}
