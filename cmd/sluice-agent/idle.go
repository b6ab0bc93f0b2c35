package main

import (
	"context"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// idleAfter outlasts the few seconds for which the handlers keep a snapshot of the cluster.
const idleAfter = 10 * time.Second

// shrinkWhenIdle returns memory to the system once no action has run for a while. An idle agent allocates
// too little to set off the garbage collector, so it would stay as large as its last burst for minutes.
type shrinkWhenIdle struct {
	agent.Handler

	mu      sync.Mutex
	running int
	timer   *time.Timer
}

func (s *shrinkWhenIdle) Handle(ctx context.Context, lease *sluicev1.Lease, session agent.Session) *sluicev1.Status {
	s.count(+1)
	defer s.count(-1)
	return s.Handler.Handle(ctx, lease, session)
}

func (s *shrinkWhenIdle) count(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.running += change; s.running == 0 {
		s.timer = time.AfterFunc(idleAfter, debug.FreeOSMemory)
	}
}
