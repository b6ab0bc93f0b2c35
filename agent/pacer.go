package agent

import (
	"sync"
	"time"
)

// pacer times the acks of one lease. It has no goroutine between them: thousands of actions may be waiting,
// and their stacks would be most of the agent's memory.
type pacer struct {
	// beat sends an ack, and returns when it left. It never runs twice at once.
	beat func() time.Time
	// interval is the gap between beats when nothing hurries them.
	interval func() time.Duration

	mu    sync.Mutex
	timer *time.Timer
	// The next beat is due this gap after the last.
	last             time.Time
	gap              time.Duration
	beating, stopped bool
	done             sync.WaitGroup
}

// start schedules the first beat for one interval from now.
func (p *pacer) start(interval func() time.Duration, beat func() time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.beat, p.interval, p.gap, p.last = beat, interval, interval(), time.Now()
	p.timer = time.AfterFunc(p.gap, p.fire)
}

// hurry brings the next beat forward, to at most this gap after the last one. A beat that is under way
// does not count as the next.
func (p *pacer) hurry(gap time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if gap < p.gap {
		p.gap = gap
		p.schedule()
	}
}

func (p *pacer) schedule() {
	if !p.beating && !p.stopped {
		p.timer.Reset(time.Until(p.last.Add(p.gap)))
	}
}

func (p *pacer) fire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.beating || p.stopped {
		return
	}
	p.beating, p.gap = true, p.interval()
	p.done.Add(1)
	defer p.done.Done()

	p.mu.Unlock()
	sent := p.beat()
	p.mu.Lock()

	p.beating, p.last = false, sent
	p.schedule()
}

// stop returns once no beat runs, and none will.
func (p *pacer) stop() {
	p.mu.Lock()
	p.stopped = true
	p.timer.Stop()
	p.mu.Unlock()
	p.done.Wait()
}
