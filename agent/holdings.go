package agent

import (
	"context"
	"sync"
)

// maxHeld bounds the agent's memory, since actions that wait take no slot. It is
// twice the nodes of the largest cluster that Kubernetes supports.
const maxHeld = 10_000

// holdings are the deliveries that the agent has, and the slots that they take.
type holdings struct {
	slots int
	freed chan struct{} // wakes the poll loop

	mu      sync.Mutex
	latest  map[string]*delivery // by action
	running map[*delivery]bool   // false while it waits and takes no slot
	taken   int
}

func newHoldings(slots int) *holdings {
	return &holdings{
		slots:   slots,
		freed:   make(chan struct{}, 1),
		latest:  map[string]*delivery{},
		running: map[*delivery]bool{},
	}
}

// find returns the action's latest delivery, if it is still held.
func (h *holdings) find(action string) *delivery {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.latest[action]
}

func (h *holdings) add(d *delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.latest[d.action] = d
	h.running[d] = true
	h.taken++
}

func (h *holdings) remove(d *delivery) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running[d] {
		h.taken--
	}
	delete(h.running, d)
	if h.latest[d.action] == d {
		delete(h.latest, d.action)
	}
	signal(h.freed)
}

// setRunning takes or frees d's slot. Taking never waits: an action whose turn
// has come may hold the very room that the others are waiting for.
func (h *holdings) setRunning(d *delivery, running bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if was, held := h.running[d]; !held || was == running {
		return
	}
	h.running[d] = running
	if running {
		h.taken++
	} else {
		h.taken--
		signal(h.freed)
	}
}

func (h *holdings) count() (running, waiting int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.taken, len(h.running) - h.taken
}

// awaitFreeSlots returns how many actions to ask for, once that is at least one.
func (h *holdings) awaitFreeSlots(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		running, waiting := h.count()
		if free := min(h.slots-running, maxHeld-running-waiting); free > 0 {
			return free, nil
		}
		select {
		case <-h.freed:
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
