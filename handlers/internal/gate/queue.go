package gate

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/clock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// policyCheck is how often the admission loop looks for a reloaded policy.
	policyCheck = 250 * time.Millisecond
	// listTimeout is how long listing the nodes may take before the waiters are told of the outage.
	listTimeout = time.Minute
	// Each round looks at every waiter, and every waiter causes a round. Pausing between rounds in
	// proportion to the waiters keeps the cost linear.
	pausePerWaiter = 20 * time.Microsecond
)

// Waiter is a request in the queue. Its fields are guarded by the gate's mutex.
type Waiter struct {
	// News is raised when Result has changed.
	News wake.Signal

	gate   *Gate
	need   need
	ticket *Ticket
	why    string
	err    error
	gaveUp bool
}

// Join queues a request. It gets a ticket once the limits allow it, first come, first served.
func (g *Gate) Join(ctx context.Context, r Request) *Waiter {
	w := &Waiter{News: wake.New(), gate: g, need: r.need()}
	if n, p := w.need, g.policy(); !n.unavailable && !n.slot && !n.turn && !p.Paused {
		w.ticket = &Ticket{gate: g, need: n, limits: limitsOf(p)}
		w.News.Raise()
		return w
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queue = append(g.queue, w)
	if g.admissionLoop == nil {
		// It ends with the queue, not with the request that found the queue empty.
		ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
		g.admissionLoop = &admissionLoop{gate: g, notified: wake.New(), stop: stop}
		go g.admissionLoop.run(ctx)
	}
	g.admissionLoop.notify()
	return w
}

// Result is the ticket or the error that has ended the wait, or else why it goes on.
func (w *Waiter) Result() (ticket *Ticket, why string, err error) {
	w.gate.mu.Lock()
	defer w.gate.mu.Unlock()
	return w.ticket, w.why, w.err
}

// GiveUp leaves the queue, and releases a ticket that came too late.
func (w *Waiter) GiveUp() {
	g := w.gate
	g.mu.Lock()
	w.gaveUp = true
	g.dequeue(func(other *Waiter) bool { return other == w })
	ticket := w.ticket
	g.mu.Unlock()
	ticket.Release()
}

// dequeue needs g.mu.
func (g *Gate) dequeue(leaves func(*Waiter) bool) {
	g.queue = slices.DeleteFunc(g.queue, leaves)
	if len(g.queue) == 0 && g.admissionLoop != nil {
		g.admissionLoop.stop()
		g.admissionLoop = nil
	}
}

// admissionLoop admits waiters. It runs only while there are any.
type admissionLoop struct {
	gate     *Gate
	notified wake.Signal
	stop     func()
}

// notify accepts a nil admissionLoop.
func (l *admissionLoop) notify() {
	if l != nil {
		l.notified.Raise()
	}
}

func (l *admissionLoop) run(ctx context.Context) {
	g := l.gate
	defer g.nodes.Listen(l.notified)()
	ticks := time.Tick(policyCheck)
	var next time.Time
	for judged := g.policy(); ; {
		select {
		case <-ctx.Done():
			return
		case <-l.notified:
		case now := <-ticks:
			if reflect.DeepEqual(judged, g.policy()) && (next.IsZero() || now.Before(next)) {
				continue
			}
		}
		judged = g.policy()
		g.mu.Lock()
		waiters := slices.Clone(g.queue)
		g.mu.Unlock()
		next = l.round(ctx, waiters)
		_ = clock.Sleep(ctx, time.Duration(len(waiters))*pausePerWaiter) // The select hears of ctx's end.
	}
}

// round judges the waiters in order. It returns when to do so again if nothing else happens.
func (l *admissionLoop) round(ctx context.Context, waiters []*Waiter) (next time.Time) {
	g, p := l.gate, l.gate.policy()
	countNodes := false
	needs := make([]need, len(waiters))
	for i, w := range waiters {
		needs[i] = w.need
		countNodes = countNodes || countsNodes(p, w.need) && !p.Paused
	}

	next = time.Now().Add(listTimeout)
	err := g.judge(ctx, g.api.WithRetryTimeout(listTimeout), countNodes, func(t *tally) {
		now := time.Now()
		for _, w := range waiters {
			if w.gaveUp {
				continue
			}
			o := t.obstacle(p, w.need, now)
			var err error
			switch {
			case o.why == "":
				w.ticket = g.issue(t, w.need, p)
			case o.final:
				err = halt.Skipped(sluicev1.Reason_REASON_NO_ROOM, "%s", o.why)
				delete(t.counted, w.need.node) // The place that it was promised is for the next.
			case o.until.After(now):
				next = wake.Earliest(next, o.until)
			}
			w.tell(o.why, err)
		}
		g.dequeue(func(w *Waiter) bool { return w.ticket != nil || w.err != nil })
	}, needs...)
	if err == nil || ctx.Err() != nil {
		return next
	}

	// A missing right is final. An outage is not: without the nodes nothing is admitted, for now.
	why := "the nodes cannot be counted: " + err.Error()
	if !kube.Is(err, model.Forbidden) {
		err = nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range waiters {
		w.tell(why, err)
	}
	g.dequeue(func(w *Waiter) bool { return w.err != nil })
	return time.Now()
}

func (w *Waiter) tell(why string, err error) {
	if w.ticket != nil || err != nil || why != w.why {
		w.why, w.err = why, err
		w.News.Raise()
	}
}
