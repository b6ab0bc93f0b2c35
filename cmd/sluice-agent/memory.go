package main

import (
	"context"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sluice/sluice/agent"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// idleAfter outlasts the few seconds for which the handlers keep a snapshot of the cluster.
	idleAfter = 10 * time.Second
	// From manyActions on, the heap may grow by only crowdedGCPercent between collections.
	manyActions, crowdedGCPercent = 1000, 25
)

// gcTuner is a handler that fits the garbage collector to the number of actions that run or wait.
//
// With none, it returns memory to the system: an idle agent allocates too little to set off a collection, and
// would stay as large as its last burst for minutes. With thousands, it collects sooner: waiting actions are
// most of the heap and make little garbage, so letting the heap double would only waste memory.
type gcTuner struct {
	agent.Handler

	mu      sync.Mutex
	actions int
	idle    *time.Timer
	// restore is set while the percentage is crowdedGCPercent.
	restore func()
}

func (g *gcTuner) Handle(ctx context.Context, lease *sluicev1.Lease, session agent.Session) *sluicev1.Status {
	g.count(+1)
	defer g.count(-1)
	return g.Handler.Handle(ctx, lease, session)
}

func (g *gcTuner) count(change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.idle != nil {
		g.idle.Stop()
	}
	switch g.actions += change; {
	case g.actions == 0:
		g.idle = time.AfterFunc(idleAfter, func() {
			debug.FreeOSMemory() // Pooled buffers survive one collection.
			debug.FreeOSMemory()
		})
	case g.actions >= manyActions && g.restore == nil:
		usual := debug.SetGCPercent(crowdedGCPercent)
		g.restore = func() { debug.SetGCPercent(usual) }
	case g.actions < manyActions/2 && g.restore != nil:
		g.restore()
		g.restore = nil
	}
}
