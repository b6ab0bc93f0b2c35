package agent

import (
	"context"
	"sync"
)

// maxLeases bounds the agent's memory, since actions that wait take no slot. It is
// twice the nodes of the largest cluster that Kubernetes supports.
const maxLeases = 10_000

// readOnlySlots is how many actions that change nothing may run beside a full set of ordinary slots.
const readOnlySlots = 16

// A lane is a set of slots, with a poll of its own.
type lane int

const (
	ordinary lane = iota
	readOnly
)

// activeLeases tracks the deliveries that the agent is working on, and the slots that they take.
type activeLeases struct {
	slots int
	freed chan struct{} // wakes the poll loop
	// overflow wakes the loop that polls for read-only actions.
	overflow chan struct{}

	mu      sync.Mutex
	latest  map[string]*delivery // by action
	running map[*delivery]bool   // false while it waits and takes no slot
	taken   [2]int               // by lane
}

func newActiveLeases(slots int) *activeLeases {
	return &activeLeases{
		slots:    slots,
		freed:    make(chan struct{}, 1),
		overflow: make(chan struct{}, 1),
		latest:   map[string]*delivery{},
		running:  map[*delivery]bool{},
	}
}

// find returns the action's latest delivery, if it is still held.
func (l *activeLeases) find(action string) *delivery {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.latest[action]
}

func (l *activeLeases) add(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest[d.action] = d
	// A listing or a plan takes an ordinary slot only if it has to, so that readers do not hold up changes.
	if s := d.lease.GetSpec(); (s.GetInspectNodes() != nil || s.GetPlanRemoval() != nil) && l.taken[readOnly] < readOnlySlots {
		d.lane = readOnly
	}
	l.running[d] = false
	l.setRunningLocked(d, true)
}

func (l *activeLeases) remove(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setRunningLocked(d, false)
	delete(l.running, d)
	if l.latest[d.action] == d {
		delete(l.latest, d.action)
	}
	signal(l.freed)
}

// setRunning takes or frees d's slot. Taking never waits: an action whose turn
// has come may be the one that has to finish before the policy's limit lets the others start.
func (l *activeLeases) setRunning(d *delivery, running bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setRunningLocked(d, running)
}

func (l *activeLeases) setRunningLocked(d *delivery, running bool) {
	running = running && d.lease.GetSpec().GetWaitForNodes() == nil
	if was, held := l.running[d]; !held || was == running {
		return
	}
	l.running[d] = running
	if running {
		l.taken[d.lane]++
	} else {
		l.taken[d.lane]--
		signal(l.freed)
	}
	signal(l.overflow)
}

func (l *activeLeases) count() (running, waiting int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	running = l.taken[ordinary] + l.taken[readOnly]
	return running, len(l.running) - running
}

// free returns how many more actions each lane can take.
func (l *activeLeases) free() (ordinaryFree, readOnlyFree int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	left := maxLeases - len(l.running)
	return min(l.slots-l.taken[ordinary], left), min(readOnlySlots-l.taken[readOnly], left+readOnlySlots)
}

// waitingWith counts the actions that wait, or returns 0 if d is not one of them.
func (l *activeLeases) waitingWith(d *delivery) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running[d] {
		return 0
	}
	return len(l.running) - l.taken[ordinary] - l.taken[readOnly]
}

// awaitFreeSlots returns how many actions to ask for, once that is at least one.
func (l *activeLeases) awaitFreeSlots(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		if free, _ := l.free(); free > 0 {
			return free, nil
		}
		l.recheck()
		select {
		case <-l.freed:
		case <-ctx.Done():
		}
	}
	return 0, ctx.Err()
}

// awaitOverflow returns how many read-only actions to ask for, once a change or a recheck
// finds that to be at least one, and the ordinary slots full.
func (l *activeLeases) awaitOverflow(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		select {
		case <-l.overflow:
			if ordinaryFree, free := l.free(); ordinaryFree <= 0 && free > 0 {
				return free, nil
			}
		case <-ctx.Done():
		}
	}
	return 0, ctx.Err()
}

func (l *activeLeases) recheck() { signal(l.overflow) }

// signal leaves one wake-up in a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
