// Package process runs the child processes of tests, the demo and benchmarks.
// None of them outlives its parent, even if the parent is killed.
package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Command says what to run.
type Command struct {
	Path string
	Args []string
	// Env is the whole environment; nil inherits the parent's.
	Env []string
	// Dir is the working directory; empty inherits the parent's.
	Dir string
	// LogFile has standard output and standard error appended to it.
	LogFile string
	// Attr can give the process another root directory or user.
	Attr syscall.SysProcAttr
	// Network is where it runs; nil is the parent's network.
	Network Network
}

// Network is a network namespace.
type Network interface {
	// Do calls f, whose sockets and child processes then belong to the namespace.
	Do(f func() error) error
}

// Process is one run of a Command.
type Process struct {
	cmd     *exec.Cmd
	logFile string
	done    chan struct{}
}

// Start runs the command in the background.
func Start(c Command) (*Process, error) {
	group, err := guardedGroup()
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(c.LogFile, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(c.Path, c.Args...) //nolint:noctx // Stop, Kill or the guard ends it.
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = c.Env, c.Dir, log, log
	c.Attr.Setpgid, c.Attr.Pgid = true, group
	cmd.SysProcAttr = &c.Attr
	if c.Network != nil {
		err = c.Network.Do(cmd.Start)
	} else {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logFile: c.LogFile, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // The outcome is in ProcessState.
	}()
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Wait blocks until the process has ended, and says how it did.
func (p *Process) Wait() *os.ProcessState {
	<-p.done
	return p.cmd.ProcessState
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill is kill -9. It returns once the process has ended.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM, and returns an error unless the process then exits with
// status 0 within the grace period. After that period it is killed.
func (p *Process) Stop(grace time.Duration) error {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
		return fmt.Errorf("%s ignored SIGTERM for %s", p.name(), grace)
	}
	if !p.Wait().Success() {
		return p.ExitError()
	}
	return nil
}

// ExitError waits for the process to end, and describes that with the end of its log.
func (p *Process) ExitError() error {
	state := p.Wait()
	log, err := os.ReadFile(p.logFile)
	return errors.Join(fmt.Errorf("%s ended with %s:\n%s", p.name(), state, Tail(string(log), 20)), err)
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

// Tail returns the last lines of a log.
func Tail(log string, lines int) string {
	all := strings.Split(strings.TrimRight(log, "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
