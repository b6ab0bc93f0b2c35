package cli_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/test/harness"
)

// A shell runs programs as a user would, with only the settings that the test gives it.
type shell struct {
	t   *testing.T
	env []string
}

func newShell(t *testing.T, env ...string) shell {
	home := t.TempDir()
	return shell{t, slices.Concat(harness.Environ(), []string{"HOME=" + home, "XDG_CONFIG_HOME=" + home, "NO_COLOR="}, env)}
}

// shellFor returns a shell whose sluice talks to a --dev server.
func shellFor(t *testing.T, server *harness.Server) shell {
	return newShell(t, "SLUICE_SERVER="+server.Addr, "SLUICE_PLAINTEXT=true")
}

func (sh shell) with(env ...string) shell { return shell{sh.t, slices.Concat(sh.env, env)} }

// An output can be read while its process writes.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
}

func (sh shell) command(path string, args ...string) *process {
	ctx, cancel := context.WithTimeout(sh.t.Context(), harness.Patience)
	sh.t.Cleanup(cancel)
	p := &process{t: sh.t, cmd: exec.CommandContext(ctx, path, args...)}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = sh.env, &p.stdout, &p.stderr, time.Second
	return p
}

// sluice prepares a command line, whose words hold no spaces.
func (sh shell) sluice(line string) *process {
	sh.t.Helper()
	return sh.command(harness.Binary(sh.t, "sluice"), strings.Fields(line)...)
}

// run runs sluice to its end, and expects an exit code and each of the texts.
func (sh shell) run(line string, code int, texts ...string) *process {
	sh.t.Helper()
	return sh.sluice(line).start().expect(code, texts...)
}

func (p *process) start() *process {
	p.t.Helper()
	harness.Check(p.t, p.cmd.Start())
	return p
}

func (p *process) all() string { return p.stderr.String() + p.stdout.String() }

func (p *process) await(text string) *process {
	p.t.Helper()
	harness.Await(p.t, func() error {
		if all := p.all(); !strings.Contains(all, text) {
			return errors.New("no " + text + " in:\n" + all)
		}
		return nil
	})
	return p
}

func (p *process) interrupt() *process {
	p.t.Helper()
	harness.Check(p.t, p.cmd.Process.Signal(os.Interrupt))
	return p
}

func (p *process) expect(code int, texts ...string) *process {
	p.t.Helper()
	err := p.cmd.Wait()
	if got := p.cmd.ProcessState.ExitCode(); got != code || strings.Contains(p.all(), "DATA RACE") {
		p.t.Fatalf("%v: exit code %d (%v), want %d:\n%s", p.cmd.Args[1:], got, err, code, p.all())
	}
	for _, text := range texts {
		if !strings.Contains(p.all(), text) {
			p.t.Errorf("%v: the output lacks %q:\n%s", p.cmd.Args[1:], text, p.all())
		}
	}
	return p
}

// line returns stdout, for commands that print one word.
func (p *process) line() string { return strings.TrimSpace(p.stdout.String()) }

// blockedNode returns a node whose one pod, of the app "web", is blocked by a PDB.
func blockedNode(f *harness.Fixture) string {
	node := f.Node("a")
	f.Node("spare")
	f.Deployment("web", node, 1)
	f.Budget("keep-web", "web", harness.MinAvailable("1"))
	return node
}
