package hook_test

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/cli/hook"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

var reboot = &sluicev1.Task{Id: "t1", Kind: sluicev1.TaskKind_TASK_KIND_REBOOT, Cluster: "prod", NodeName: "n1", ProviderId: "$(exit 1); a b"}

// TestMain lets this program play a runner that a test can kill.
func TestMain(m *testing.M) {
	if path := os.Getenv("RUN_HOOK"); path != "" {
		_ = hook.Hook(path).Run(context.Background(), reboot, func(string) {})
		return
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func script(t *testing.T, text string) hook.Hook {
	t.Helper()
	path := filepath.Join(t.TempDir(), "my hook")
	check(t, os.WriteFile(path, []byte("#!/bin/sh\n"+text+"\n"), 0o700))
	h, err := hook.Find(path)
	check(t, err)
	return h
}

func run(ctx context.Context, h hook.Hook, task *sluicev1.Task) (lines []string, err error) {
	var mu sync.Mutex
	err = h.Run(ctx, task, func(line string) {
		mu.Lock()
		defer mu.Unlock()
		lines = append(lines, line)
	})
	return lines, err
}

func TestAHookGetsItsTaskAndNoToken(t *testing.T) {
	for name, value := range map[string]string{"SLUICE_TOKEN": "secret", "SLUICE_TOKEN_FILE": "secret", "SLUICE_ZONE": "stale", "CLOUD_TOKEN": "its-own"} {
		t.Setenv(name, value)
	}
	lines, err := run(t.Context(), script(t, `printf '%s\n' "$#:$1" "$SLUICE_TASK_ID $SLUICE_CLUSTER $SLUICE_NODE" "$SLUICE_PROVIDER_ID"
printf '%s' "[$SLUICE_ZONE$SLUICE_TOKEN$SLUICE_TOKEN_FILE] $CLOUD_TOKEN"`), reboot)
	if want := []string{"1:reboot", "t1 prod n1", "$(exit 1); a b", "[] its-own"}; err != nil || !slices.Equal(lines, want) {
		t.Errorf("got %q, %v; want %q", lines, err, want)
	}
}

func TestAFailureIsTheStatusAndTheEndOfStderr(t *testing.T) {
	for text, want := range map[string]string{
		"echo fine; exit 3":                       "exit status 3",
		`printf 'no\n  quota \377\n' >&2; exit 1`: "exit status 1: no quota ?",
		"kill -s KILL $$":                         "signal: killed",
	} {
		if _, err := run(t.Context(), script(t, text), reboot); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	if lines, err := run(t.Context(), script(t, "echo ran"), &sluicev1.Task{Kind: 99}); err == nil || lines != nil {
		t.Errorf("a task of an unknown kind gave %q, %v", lines, err)
	}
}

func TestOutputIsBounded(t *testing.T) {
	lines, err := run(t.Context(), script(t, `exec >&2; head -c 3000000 /dev/zero | tr '\0' x; echo; seq 100000; echo the cause; exit 1`), reboot)
	if len(lines) != 1001 || len(lines[0]) > 512 || !strings.Contains(lines[1000], "first 1000 lines") {
		t.Errorf("showed %d lines, the first of %d bytes", len(lines), len(lines[0]))
	}
	if err == nil || len(err.Error()) > 512 || !strings.HasSuffix(err.Error(), "100000 the cause") {
		t.Errorf("got %v", err)
	}
}

func TestFindRefusesWhatCannotRun(t *testing.T) {
	plain := filepath.Join(t.TempDir(), "plain")
	check(t, os.WriteFile(plain, nil, 0o600))
	for _, path := range []string{plain, plain + "-missing", filepath.Dir(plain)} {
		if _, err := hook.Find(path); err == nil {
			t.Errorf("found %s", path)
		}
	}
}

// withChild returns a hook that leaves a child running, and then does the rest. Both hold a FIFO open, whose end
// shows that they are gone. Started returns once the child runs, and gives the function that waits for that end.
func withChild(t *testing.T, rest string) (_ hook.Hook, started func() (gone func())) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fifo")
	check(t, syscall.Mkfifo(path, 0o600))
	return script(t, "exec 3>'"+path+"'\n(echo >&3; exec sleep 60) &\n"+rest), func() func() {
		fifo, err := os.Open(path)
		check(t, err)
		_, err = fifo.Read(make([]byte, 1))
		check(t, err)
		return func() {
			t.Helper()
			defer fifo.Close()
			check(t, fifo.SetReadDeadline(time.Now().Add(20*time.Second)))
			if _, err := io.ReadAll(fifo); err != nil {
				t.Errorf("the hook or its child still runs: %v", err)
			}
		}
	}
}

func TestTheChildOfAHookThatSucceedsGoesOnAndHoldsNothingUp(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	check(t, syscall.Mkfifo(fifo, 0o600))
	pipe, err := os.OpenFile(fifo, os.O_RDWR, 0)
	check(t, err)
	defer pipe.Close()

	// The child cannot end before the test has written to it, which is after Run.
	check(t, script(t, "exec 3<'"+fifo+"'\n(read -r _ <&3; touch '"+fifo+".done') &").Run(t.Context(), reboot, func(string) {}))
	_, err = pipe.WriteString("\n")
	check(t, err)

	harness.Await(t, func() error {
		_, err := os.Stat(fifo + ".done")
		return err
	})
}

func TestTheChildOfAHookThatFailsIsKilled(t *testing.T) {
	h, started := withChild(t, "exit 1")
	result := make(chan error)
	go func() { result <- h.Run(t.Context(), reboot, func(string) {}) }()
	if started()(); <-result == nil {
		t.Error("a hook that failed counts as done")
	}
}

func TestTheEndOfTheContextKillsTheWholeGroup(t *testing.T) {
	h, started := withChild(t, "trap '' TERM INT; wait")
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- h.Run(ctx, reboot, func(string) {}) }()
	gone := started()
	cancel()
	if gone(); <-result == nil {
		t.Error("a hook that was killed counts as done")
	}
}

func TestKillingTheRunnerKillsTheWholeGroup(t *testing.T) {
	h, started := withChild(t, "wait")
	runner := exec.CommandContext(t.Context(), os.Args[0])
	runner.Env = append(os.Environ(), "RUN_HOOK="+string(h))
	check(t, runner.Start())
	gone := started()
	check(t, runner.Process.Kill())
	gone()
	_ = runner.Wait()
}
