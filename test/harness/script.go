package harness

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/sluice/sluice/test/process"
)

// Main runs a program the way that a test is run, and returns its exit status.
// Ctrl-C ends the TB's context.
func Main(run func(TB)) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if !runScript(ctx, run) {
		return 1
	}
	return 0
}

// Scope runs one step of a program, cleaning up after it as after a subtest.
func Scope(t TB, run func(TB)) {
	t.Helper()
	if !runScript(t.Context(), run) {
		t.Fatalf("stopped after a failure")
	}
}

func runScript(ctx context.Context, run func(TB)) (ok bool) {
	ctx, cancel := context.WithCancel(ctx)
	s := &script{context: func() context.Context { return ctx }}
	untilExit(func() { run(s) })
	cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		untilExit(cleanup)
	}
	return !s.Failed()
}

// untilExit gives f a goroutine of its own, which Fatalf may end.
func untilExit(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

// script is a TB outside "go test".
type script struct {
	context func() context.Context

	mu       sync.Mutex
	failed   bool
	cleanups []func()
}

func (s *script) Context() context.Context { return s.context() }

func (*script) Helper() {}

func (*script) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *script) Errorf(format string, args ...any) {
	s.Logf(format, args...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failed = true
}

func (s *script) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *script) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}

func (s *script) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *script) TempDir() string {
	dir, err := process.TempDir("script")
	Check(s, err)
	return dir
}
