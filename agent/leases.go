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

// supersedingSlots is how many actions that supersede may do so. A cloud takes spot machines back by the hundred.
const supersedingSlots = 256

// A lane is a set of slots. One poll fills the ordinary lane, and a second the other two.
type lane int

const (
	ordinary lane = iota
	readOnly
	superseding
)

// activeLeases tracks the deliveries that the agent is working on, and the slots that they take.
type activeLeases struct {
	slots int
	freed chan struct{} // wakes the poll loop
	// overflow wakes the loop that polls while the ordinary slots are full.
	overflow chan struct{}

	mu      sync.Mutex
	latest  map[string]*delivery // by action
	running map[*delivery]bool   // false while it waits and takes no slot
	taken   [3]int               // by lane
	// queued are the reads that wait for a slot. The second poll cannot ask for actions that supersede alone.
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
		d.slot, l.queued = make(chan struct{}), slices.Insert(l.queued, at, d)
		l.admitQueued()
		return
	}
	l.setRunningLocked(d, true)
}

// admitQueued gives the free slots to the reads that wait for one. An ordinary slot is for the backend to fill,
// or a stream of reads would keep an older change waiting for ever.
func (l *activeLeases) admitQueued() {
	for len(l.queued) > 0 && l.taken[readOnly] < readOnlySlots {
		d := l.queued[0]
		l.queued = l.queued[1:]
		l.setRunningLocked(d, true)
		close(d.slot)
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
		l.admitQueued()
		signal(l.freed)
	}
	signal(l.overflow)
}

func (l *activeLeases) count() (running, waiting int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	running = l.takenInAll()
	return running, len(l.running) - running
}

func (l *activeLeases) takenInAll() int {
	return l.taken[ordinary] + l.taken[readOnly] + l.taken[superseding]
}

// free returns how many more actions each lane can take.
func (l *activeLeases) free() [3]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	left := maxLeases - len(l.running)
	return [3]int{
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
	return len(l.running) - l.takenInAll()
}

// awaitFreeSlots returns how many actions to ask for, once that is at least one.
func (l *activeLeases) awaitFreeSlots(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		if free := l.free()[ordinary]; free > 0 {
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

// awaitOverflow returns what the second poll is to ask for, once a change or a recheck
// finds that to be something, and the ordinary slots full.
func (l *activeLeases) awaitOverflow(ctx context.Context) (ask, error) {
	for ctx.Err() == nil {
		select {
		case <-l.overflow:
			switch free := l.free(); {
			case free[ordinary] > 0:
			case free[superseding] > 0:
				return ask{lane: readOnly, count: min(free[superseding], readOnlySlots), alsoSuperseding: true}, nil
			case free[readOnly] > 0:
				return ask{lane: readOnly, count: free[readOnly]}, nil
			}
		case <-ctx.Done():
		}
	}
	return ask{}, ctx.Err()
}

func (l *activeLeases) recheck() { signal(l.overflow) }

// signal leaves one wake-up in a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
