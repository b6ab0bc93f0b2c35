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
	// Each waiter that is told news sends a status. If only the nodes behind its rule have changed, it hears of
	// that after this long for each waiter in the queue, so all together send 5 such statuses a second at most.
	retellPerWaiter = 200 * time.Millisecond
)

// Waiter is a request in the queue. Its fields are guarded by the gate's mutex.
type Waiter struct {
	// News is raised when Result has changed.
	News wake.Signal

	gate   *Gate
	need   need
	ticket *Ticket
	// obstacle is the latest, and told the one that News was last raised for, at toldAt.
	obstacle, told obstacle
	toldAt         time.Time
	err            error
	gaveUp         bool
}

// Join queues a request. It gets a ticket once the limits allow it, in order of arrival. Only a drain
// that can have one of deadlineDrainsPerHour goes ahead of the others.
func (g *Gate) Join(ctx context.Context, r Request) *Waiter {
	p := g.policy()
	w := &Waiter{News: wake.New(), gate: g, need: r.need(p)}
	if w.need.free() && !p.Paused {
		w.ticket = &Ticket{gate: g, need: w.need, limits: limitsOf(p)}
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
	return w.ticket, w.obstacle.String(), w.err
}

// WaitsPast reports whether the wait is known to last beyond that time.
func (w *Waiter) WaitsPast(t time.Time) bool {
	w.gate.mu.Lock()
	defer w.gate.mu.Unlock()
	return w.obstacle.notBefore && w.obstacle.until.After(t)
}

// GiveUp leaves the queue, and releases a ticket that came too late.
func (w *Waiter) GiveUp() {
	g := w.gate
	g.mu.Lock()
	w.gaveUp = true
	g.dequeue()
	ticket := w.ticket
	g.mu.Unlock()
	ticket.Release()
}

// dequeue removes the waiters that are done. It needs g.mu.
func (g *Gate) dequeue() {
	g.queue = slices.DeleteFunc(g.queue, (*Waiter).done)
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
	followsPods := false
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
		if judged.MaxPendingPods != nil && !followsPods {
			followsPods = true
			context.AfterFunc(ctx, g.unscheduled.Listen(l.notified))
		}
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
	needs := make([]need, len(waiters))
	for i, w := range waiters {
		needs[i] = w.need
	}
	retell := time.Duration(len(waiters)) * retellPerWaiter

	next = time.Now().Add(listTimeout)
	err := g.judge(ctx, g.api.WithRetryTimeout(listTimeout), p, needs, func(t *tally) {
		for _, w := range waiters {
			if !w.done() && !p.Paused && t.hasPassFor(w.need) {
				w.settle(t, retell)
			}
		}
		for _, w := range waiters {
			if !w.done() {
				next = wake.Earliest(next, w.settle(t, retell))
			}
		}
		g.dequeue()
	})
	if err == nil || ctx.Err() != nil {
		return next
	}

	// A missing right is final. An outage is not: without the nodes nothing is admitted, for now.
	outage := obstacle{why: "the nodes cannot be counted", detail: ": " + err.Error()}
	if !kube.Is(err, model.Forbidden) {
		err = nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range waiters {
		if !w.done() {
			w.tell(outage, err, retell)
		}
	}
	g.dequeue()
	return time.Now()
}

// settle gives the waiter its verdict. It returns when to judge it again, or zero if only a change can help.
func (w *Waiter) settle(t *tally, retell time.Duration) (next time.Time) {
	v := t.verdict(w.need)
	switch {
	case v.err != nil:
	case v.why == "":
		w.ticket = w.gate.issue(t, w.need, v.pass)
	case v.final:
		v.err = halt.Skipped(sluicev1.Reason_REASON_NO_ROOM, "%s", v.obstacle)
		t.withdraw(w.need)
	case v.until.After(t.now):
		next = v.until
	}
	return wake.Earliest(next, w.tell(v.obstacle, v.err, retell))
}

// done needs g.mu. A loop that is ending can judge once more, beside its successor, and must not give a
// waiter a second ticket.
func (w *Waiter) done() bool { return w.gaveUp || w.ticket != nil || w.err != nil }

// tell gives the waiter its obstacle or error, and raises News if that is worth a status. It returns when there
// will be more to tell, or zero.
func (w *Waiter) tell(o obstacle, err error, retell time.Duration) (next time.Time) {
	now, deadline := time.Now(), w.need.deadline
	if w.ticket == nil && err == nil && !deadline.IsZero() && !now.Before(deadline) {
		message := "the policy's limits did not let it start before its deadline: " + o.String()
		err = &halt.Error{State: sluicev1.State_STATE_EXPIRED, Reason: sluicev1.Reason_REASON_NO_ROOM, Message: message}
		if w.need.resumed { // Expired would say that nothing was done.
			err = halt.Failed(sluicev1.Reason_REASON_DEADLINE, "the drain was interrupted, and could not go on before its deadline: %s", o)
		}
	}
	w.obstacle, w.err = o, err
	if !w.done() && o.why == w.told.why {
		if o.detail == w.told.detail {
			return deadline
		}
		if due := w.toldAt.Add(retell); now.Before(due) {
			return wake.Earliest(deadline, due)
		}
	}
	w.told, w.toldAt = o, now
	w.News.Raise()
	return deadline
}
