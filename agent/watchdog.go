package agent

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// stuckAfter is how far past its deadline a step must be to count as stuck.
const stuckAfter = time.Minute

// watchdog notices steps that outlast their own deadlines.
type watchdog struct {
	mu    sync.Mutex
	steps map[*step]struct{}
}

type step struct {
	name string
	due  time.Time
}

func newWatchdog() *watchdog {
	return &watchdog{steps: map[*step]struct{}{}}
}

// expect announces a step that should call done within the given time.
func (w *watchdog) expect(name string, within time.Duration) (done func()) {
	s := &step{name: name, due: time.Now().Add(within)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.steps[s] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.steps, s)
	}
}

// expectAfter announces a step that should call done as soon as ctx has ended.
func (w *watchdog) expectAfter(ctx context.Context, name string) (done func()) {
	announced := make(chan func(), 1)
	callOff := context.AfterFunc(ctx, func() { announced <- w.expect(name, 0) })
	return func() {
		if !callOff() {
			(<-announced)()
		}
	}
}

func (w *watchdog) check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for s := range w.steps {
		if late := time.Since(s.due); late > stuckAfter {
			return fmt.Errorf("%s is stuck: %s past its deadline", s.name, late.Round(time.Second))
		}
	}
	return nil
}
