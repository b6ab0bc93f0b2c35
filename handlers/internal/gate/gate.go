package gate

import (
	"context"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/handlers/policy"
)

// inheritance is how long a predecessor's unfinished drains keep their slots if they are not redelivered.
const inheritance = 2 * time.Minute

// Gate hands out places under the policy's limits. Judging a request and counting it are one step, and a
// ticket counts until its action ends, by when the node itself shows what was done to it.
type Gate struct {
	api    *kube.Client
	policy func() policy.Policy
	// nodes is the shared watch, which is also told of every node that an action reads or writes.
	nodes *kube.SharedWatch[*corev1.Node, nodeState]
	// judging is held while requests are judged.
	judging wake.Semaphore

	mu            sync.Mutex
	tickets       map[*Ticket]bool
	queue         []*Waiter
	admissionLoop *admissionLoop // Nil while the queue is empty.
	lastTaint     map[string]time.Time
	// inherited holds the nodes that were being drained when this agent took over, until inheritedUntil.
	// It is nil until the nodes are first counted.
	inherited      map[string]bool
	inheritedUntil time.Time
}

// New makes no request.
func New(api *kube.Client, current func() policy.Policy) *Gate {
	return &Gate{
		api: api, policy: current, nodes: kube.NewSharedWatch(api.Nodes(""), newNodeState), judging: wake.NewSemaphore(1),
		tickets: map[*Ticket]bool{}, lastTaint: map[string]time.Time{},
	}
}

// Hold keeps the watch on nodes going until release, so that actions which overlap list the nodes only once.
func (g *Gate) Hold() (release func()) { return g.nodes.Hold() }

// Saw takes in a node as an action has just read or written it. It must come before the action's ticket is
// released: the watch could lag behind a cordon, and its place under maxUnavailable would be given out again.
func (g *Gate) Saw(node *corev1.Node) { g.nodes.Learn(node) }

// Recount is in place of Saw for a write that got no answer, and may have landed all the same.
func (g *Gate) Recount() { g.nodes.Doubt() }

// AwaitUncordon returns nil once a node that an action has just seen cordoned is schedulable again.
func (g *Gate) AwaitUncordon(ctx context.Context, node *corev1.Node) error {
	changed := wake.New()
	defer g.nodes.Listen(changed)()
	cache, err := g.nodes.Open(ctx, g.api)
	for err == nil {
		if s := cache.Get("", node.Name); s.uid == string(node.UID) && !s.cordoned {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// Forget has the gate learn again from the nodes what is under way, as after another agent's term.
func (g *Gate) Forget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inherited = nil
}

// Ticket is an admitted request's share of the limits. Its methods accept a nil Ticket.
type Ticket struct {
	gate *Gate
	need need
	// limits are those that it was admitted under.
	limits limits
}

// Covers reports whether the ticket is still good for a request. The request may have grown since it was
// admitted, and the policy's limits may have changed.
func (t *Ticket) Covers(r Request) bool {
	n := r.need()
	return t != nil && (t.need.unavailable || !n.unavailable) && (t.need.slot || !n.slot) && (t.need.turn || !n.turn) &&
		t.limits == limitsOf(t.gate.policy())
}

// Tainted spends the zone's turn. A ticket that is released without it passes the turn on.
func (t *Ticket) Tainted() {
	if t != nil && t.need.turn {
		t.gate.mu.Lock()
		defer t.gate.mu.Unlock()
		t.gate.lastTaint[t.need.zone] = time.Now()
	}
}

// Release ends the ticket's claim.
func (t *Ticket) Release() {
	if t == nil {
		return
	}
	g := t.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.tickets, t)
	if t.need.slot {
		delete(g.inherited, t.need.node)
	}
	g.admissionLoop.notify()
}

// Reserve is for a pool. It goes through the requests in order, and gives each a ticket if that
// fits under both its PoolLimit and the policy's limit, or else says why not. It does not wait.
func (g *Gate) Reserve(ctx context.Context, api *kube.Client, requests []Request) (tickets []*Ticket, whyNot string, err error) {
	tickets = make([]*Ticket, len(requests))
	err = g.judge(ctx, api, true, func(t *tally) {
		for i, r := range requests {
			n := r.need()
			n.slot = false // Each node queues for its own.
			p := g.policy()
			if why := t.exceedsMaxUnavailable(p, n); why != "" {
				whyNot = why
			} else {
				tickets[i] = g.issue(t, n, p)
			}
		}
	}, requests[0].need())
	return tickets, whyNot, err
}

// Obstacle says why a request would have to wait, or "". It takes nothing.
func (g *Gate) Obstacle(ctx context.Context, api *kube.Client, r Request) (why string, err error) {
	p, n := g.policy(), r.need()
	err = g.judge(ctx, api, countsNodes(p, n), func(t *tally) { why = t.obstacle(p, n, time.Now()).why }, n)
	return why, err
}

// judge calls decide, holding g.mu, with a tally that no other judgement can change meanwhile.
func (g *Gate) judge(ctx context.Context, api *kube.Client, countNodes bool, decide func(*tally), needs ...need) error {
	if err := g.judging.Acquire(ctx); err != nil {
		return err
	}
	defer g.judging.Release()
	defer g.Hold()()
	// Tickets are counted before the nodes: one that is released meanwhile may have cordoned too late for them.
	t := &tally{unavailable: map[string]bool{}, counted: map[string]bool{}, draining: map[string]bool{}, tainting: map[string]bool{}}
	g.mu.Lock()
	for ticket := range g.tickets {
		t.add(ticket.need)
	}
	for _, n := range needs {
		countNodes = countNodes || g.inherited == nil && (n.slot || n.turn)
	}
	g.mu.Unlock()

	var nodes []nodeState
	if countNodes {
		cache, err := g.nodes.OpenCurrent(ctx, api)
		if err != nil {
			return err
		}
		nodes = cache.Items()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if countNodes {
		g.learn(nodes, t)
	}
	if time.Now().Before(g.inheritedUntil) {
		maps.Copy(t.draining, g.inherited)
	}
	t.lastTaint = g.lastTaint
	decide(t)
	return nil
}

// learn adds the nodes to the tally, and takes over from them what a predecessor left under way.
func (g *Gate) learn(nodes []nodeState, t *tally) {
	t.nodes = len(nodes)
	first, stillDraining := g.inherited == nil, map[string]bool{}
	for _, node := range nodes {
		if node.unavailable {
			t.unavailable[node.name], t.counted[node.name] = true, true
		}
		if node.draining && (first || g.inherited[node.name]) {
			stillDraining[node.name] = true
		}
		if first && node.tainted.After(g.lastTaint[node.zone]) {
			// The stored time is cut to whole seconds, and comes from another clock.
			g.lastTaint[node.zone] = wake.Earliest(node.tainted.Add(time.Second), time.Now())
		}
	}
	g.inherited = stillDraining
	if first {
		g.inheritedUntil = time.Now().Add(inheritance)
	}
}

func (g *Gate) issue(t *tally, n need, p policy.Policy) *Ticket {
	ticket := &Ticket{gate: g, need: n, limits: limitsOf(p)}
	g.tickets[ticket] = true
	t.add(n)
	return ticket
}
