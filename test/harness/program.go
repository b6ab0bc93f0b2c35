package harness

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/test/process"
)

const logLinesOnFailure = 60

// Program is a long-running child that can be stopped and started again. It is
// killed when the test ends. A data race or a crash in it fails the test, and a
// failed test shows the end of its log.
type Program struct {
	// Command is what Start runs. It may be changed between runs.
	Command process.Command
	// HTTPAddr serves /healthz, /readyz and /metrics.
	HTTPAddr string

	mu      sync.Mutex
	current *process.Process
}

// NewProgram prepares a program, to run in Environ plus env, without starting it.
func NewProgram(t TB, path string, args, env []string) *Program {
	t.Helper()
	dir := t.TempDir()
	p := &Program{Command: process.Command{
		Path: path, Args: args, Env: append(Environ(), env...),
		Dir: dir, LogFile: filepath.Join(dir, "log"),
	}}
	t.Cleanup(func() {
		p.Kill()
		p.inspect(t, 0)
	})
	return p
}

// Environ is this process's environment without the user's own Sluice,
// Kubernetes and proxy settings, which could send a child to a real cluster.
func Environ() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasPrefix(name, "SLUICE_") || strings.HasPrefix(name, "KUBE") || strings.HasSuffix(name, "_PROXY")
	})
	// By default the race detector holds up every exit for a second.
	return append(env, "KUBECONFIG="+os.DevNull, "GORACE=atexit_sleep_ms=0")
}

// Launch starts the program and returns at once.
func (p *Program) Launch(t TB) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil && p.current.Running() {
		t.Fatalf("%s is already running", p.name())
	}
	started, err := process.Start(p.Command)
	Check(t, err)
	p.current = started
}

// Start starts the program and waits until /healthz answers.
func (p *Program) Start(t TB) {
	t.Helper()
	p.Launch(t)
	p.AwaitOK(t, "/healthz")
}

// AwaitReady waits until /readyz answers. For an agent that means that the
// server has answered a poll, or that it is standing by.
func (p *Program) AwaitReady(t TB) {
	t.Helper()
	p.AwaitOK(t, "/readyz")
}

// Stop sends SIGTERM and expects a clean exit.
func (p *Program) Stop(t TB) {
	t.Helper()
	Check(t, p.Process().Stop(Patience))
}

// Kill is kill -9.
func (p *Program) Kill() {
	if current := p.Process(); current != nil {
		current.Kill()
	}
}

// Process returns the latest run, for its id, signals and exit status.
func (p *Program) Process() *process.Process {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// Log returns the output of all runs so far.
func (p *Program) Log() string {
	log, _ := os.ReadFile(p.Command.LogFile) // There is none before the first run.
	return string(log)
}

// Metrics returns the text of /metrics.
func (p *Program) Metrics(t TB) string {
	t.Helper()
	body, err := p.Get(t, "/metrics")
	Check(t, err)
	return body
}

// Get fetches a path from HTTPAddr. Any status but 200 is an error.
func (p *Program) Get(t TB, path string) (string, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+p.HTTPAddr+path, http.NoBody)
	if err != nil {
		return "", err
	}
	req.Close = true
	resp, err := (&http.Client{Timeout: Patience}).Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", p.name(), path, resp.Status, body)
	}
	return string(body), err
}

// AwaitOK waits until Get succeeds, and fails at once if the program ends.
func (p *Program) AwaitOK(t TB, path string) {
	t.Helper()
	Await(t, func() error {
		if current := p.Process(); !current.Running() {
			Check(t, current.ExitError())
		}
		_, err := p.Get(t, path)
		return err
	})
}

// inspect judges the log from the given offset on.
func (p *Program) inspect(t TB, offset int) {
	t.Helper()
	log := "\n" + p.Log()[offset:]
	for _, alarm := range []string{"\nWARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
		if at := strings.Index(log, alarm); at >= 0 {
			t.Errorf("%s:%.8000s", p.name(), log[at:])
		}
	}
	if t.Failed() {
		t.Logf("the end of %s's log:\n%s", p.name(), process.Tail(log, logLinesOnFailure))
	}
}

func (p *Program) name() string { return filepath.Base(p.Command.Path) }

// FreeAddr returns a loopback address that is reserved for this process.
func FreeAddr(t TB) string {
	t.Helper()
	addr, err := process.FreeAddr()
	Check(t, err)
	return addr
}
