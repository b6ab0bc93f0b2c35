package agent

import (
	"context"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/base/spec"
)

// maxLeases bounds the agent's memory, since actions that wait take no slot. It is
// twice the nodes of the largest cluster that Kubernetes supports.
const maxLeases = 10_000

// readOnlySlots is how many actions that change nothing may run beside a full set of ordinary slots.
const readOnlySlots = 16

// supersedingSlots is the same for actions that supersede. A cloud takes spot machines back by the hundred.
const supersedingSlots = 256

// A lane is a set of slots, each for one running action. The main poll fills the ordinary lane.
// While that is full, the overflow poll fills the other two.
type lane int

const (
	ordinary lane = iota
	readOnly
	superseding
)

// byLane holds a count for each lane.
type byLane [superseding + 1]int

// activeLeases tracks the deliveries that the agent is working on, and the slots that they take.
type activeLeases struct {
	slots int
	freed chan struct{} // wakes the poll loop
	// overflow wakes the loop that polls while the ordinary slots are full.
	overflow chan struct{}

	mu      sync.Mutex
	latest  map[string]*delivery // by action
	running map[*delivery]bool   // false while it waits and takes no slot
	taken   byLane
	// queued are the reads that wait for a slot. The overflow poll cannot ask for actions that supersede
	// without also asking for reads, so it may bring more reads than there are slots.
	queued []*delivery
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
	s := d.lease.GetSpec()
	query := s.GetInspectNodes() != nil || s.GetPlanRemoval() != nil
	if query && l.taken[readOnly] < readOnlySlots {
		d.lane = readOnly
	}
	l.running[d] = false
	switch {
	case d.lane == readOnly && spec.Supersedes(s):
		d.lane = superseding
	case d.lane == readOnly && l.taken[readOnly] >= readOnlySlots && s.GetWaitForNodes() == nil:
		at := len(l.queued)
		if query { // Its caller is waiting for the answer.
			at = 0
		}
		d.gotSlot, l.queued = make(chan struct{}), slices.Insert(l.queued, at, d)
		l.startQueuedReads()
		return
	}
	l.setRunningLocked(d, true)
}

// startQueuedReads gives the free read-only slots to the reads that wait for one. It never gives them an ordinary
// slot, or a stream of reads would keep an older change waiting at the backend for ever.
func (l *activeLeases) startQueuedReads() {
	for len(l.queued) > 0 && l.taken[readOnly] < readOnlySlots {
		d := l.queued[0]
		l.queued = l.queued[1:]
		l.setRunningLocked(d, true)
		close(d.gotSlot)
	}
}

func (l *activeLeases) remove(d *delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued = slices.DeleteFunc(l.queued, func(other *delivery) bool { return other == d })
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
		l.startQueuedReads()
		signal(l.freed)
	}
	signal(l.overflow)
}

func (l *activeLeases) count() (running, waiting int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	running = l.totalTaken()
	return running, len(l.running) - running
}

func (l *activeLeases) totalTaken() int {
	return l.taken[ordinary] + l.taken[readOnly] + l.taken[superseding]
}

// free returns how many more actions each lane can take.
func (l *activeLeases) free() byLane {
	l.mu.Lock()
	defer l.mu.Unlock()
	left := maxLeases - len(l.running)
	return byLane{
		ordinary:    min(l.slots-l.taken[ordinary], left),
		readOnly:    min(readOnlySlots-l.taken[readOnly], left+readOnlySlots),
		superseding: min(supersedingSlots-l.taken[superseding], left+supersedingSlots),
	}
}

// waitingWith counts the actions that wait, or returns 0 if d is not one of them.
func (l *activeLeases) waitingWith(d *delivery) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running[d] {
		return 0
	}
	return len(l.running) - l.totalTaken()
}

// awaitFreeSlots returns how many actions to ask for, once that is at least one.
func (l *activeLeases) awaitFreeSlots(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		if free := l.free()[ordinary]; free > 0 {
			return free, nil
		}
		l.wakeOverflowPoll()
		select {
		case <-l.freed:
		case <-ctx.Done():
		}
	}
	return 0, ctx.Err()
}

// awaitOverflow returns what the overflow poll is to ask for. It looks after each wake-up, and returns
// once the ordinary slots are full and another lane has a free one.
func (l *activeLeases) awaitOverflow(ctx context.Context) (pollRequest, error) {
	for ctx.Err() == nil {
		select {
		case <-l.overflow:
			switch free := l.free(); {
			case free[ordinary] > 0:
			case free[superseding] > 0:
				return pollRequest{lane: readOnly, count: min(free[superseding], readOnlySlots), alsoSuperseding: true}, nil
			case free[readOnly] > 0:
				return pollRequest{lane: readOnly, count: free[readOnly]}, nil
			}
		case <-ctx.Done():
		}
	}
	return pollRequest{}, ctx.Err()
}

func (l *activeLeases) wakeOverflowPoll() { signal(l.overflow) }

// signal leaves one wake-up in a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
