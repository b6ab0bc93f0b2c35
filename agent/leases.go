package agent

import (
	"context"
	"sync"
)

// maxLeases bounds the agent's memory, since actions that wait take no slot. It is
// twice the nodes of the largest cluster that Kubernetes supports.
const maxLeases = 10_000

// activeLeases tracks the deliveries that the agent is working on, and the slots that they take.
type activeLeases struct {
	slots int
	freed chan struct{} // wakes the poll loop

	mu      sync.Mutex
	latest  map[string]*delivery // by action
	running map[*delivery]bool   // false while it waits and takes no slot
	taken   int
}

func newActiveLeases(slots int) *activeLeases {
	return &activeLeases{
		slots:   slots,
		freed:   make(chan struct{}, 1),
		latest:  map[string]*delivery{},
		running: map[*delivery]bool{},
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
	l.running[d] = true
	l.taken++
}

func (l *activeLeases) remove(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running[d] {
		l.taken--
	}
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
	if was, held := l.running[d]; !held || was == running {
		return
	}
	l.running[d] = running
	if running {
		l.taken++
	} else {
		l.taken--
		signal(l.freed)
	}
}

func (l *activeLeases) count() (running, waiting int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.taken, len(l.running) - l.taken
}

// waitingWith counts the actions that wait, or returns 0 if d is not one of them.
func (l *activeLeases) waitingWith(d *delivery) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running[d] {
		return 0
	}
	return len(l.running) - l.taken
}

// awaitFreeSlots returns how many actions to ask for, once that is at least one.
func (l *activeLeases) awaitFreeSlots(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		running, waiting := l.count()
		if free := min(l.slots-running, maxLeases-running-waiting); free > 0 {
			return free, nil
		}
		select {
		case <-l.freed:
		case <-ctx.Done():
		}
	}
	return 0, ctx.Err()
}

// signal leaves one wake-up in a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
