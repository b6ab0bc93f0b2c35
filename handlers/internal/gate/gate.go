package gate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/handlers/internal/workload"
	"github.com/sluice/sluice/handlers/policy"
)

// inheritedFor is how long the previous agent's unfinished drains keep their slots if they are not redelivered.
const inheritedFor = 2 * time.Minute

// Gate hands out places under the policy's limits. Judging a request and counting it are one step, and a
// ticket counts until its action ends, by when the node itself shows what was done to it.
type Gate struct {
	api    *kube.Client
	policy func() policy.Policy
	// nodes is the shared watch, which is also told of every node that an action reads or writes.
	nodes *kube.SharedWatch[*corev1.Node, nodeState]
	// labelKeys are the labels that it keeps of each node.
	labelKeys   atomic.Pointer[[]string]
	unscheduled *workload.Unscheduled
	counts      *countStore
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

// New makes no request. Counts names the ConfigMap for the hourly counts.
func New(api *kube.Client, current func() policy.Policy, counts types.NamespacedName, unscheduled *workload.Unscheduled) *Gate {
	g := &Gate{
		api: api, policy: current, unscheduled: unscheduled, counts: &countStore{name: counts, turn: wake.NewSemaphore(1)},
		judging: wake.NewSemaphore(1), tickets: map[*Ticket]bool{}, lastTaint: map[string]time.Time{},
	}
	g.labelKeys.Store(new([]string))
	g.nodes = kube.NewSharedWatch(api.Nodes(""), func(node *corev1.Node) (nodeState, bool) { return newNodeState(node, *g.labelKeys.Load()), true })
	return g
}

// Paused reports whether the policy is paused.
func (g *Gate) Paused() bool { return g.policy().Paused }

// Hold keeps the watch on nodes going until release, so that actions which overlap list the nodes only once.
func (g *Gate) Hold() (release func()) { return g.nodes.Hold() }

// Saw takes in a node as an action has just read or written it. It must come before the action's ticket is
// released: the watch could lag behind a cordon, and its place under maxUnavailable would be given out again.
func (g *Gate) Saw(node *corev1.Node) { g.nodes.Learn(node) }

// Recount has the nodes listed again before they are next used, because the watch may be out of date. That is
// needed after a write that got no answer, and may have landed all the same.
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

// Reserve is for a pool. It goes through the requests in order, and gives each a ticket if that
// fits under both its PoolLimit and the policy's limits, or else says why not. It does not wait.
func (g *Gate) Reserve(ctx context.Context, api *kube.Client, requests []Request) (tickets []*Ticket, whyNot string, err error) {
	p := g.policy()
	p.Paused = false // Each node waits for that itself, and for its slot.
	tickets, needs := make([]*Ticket, len(requests)), make([]need, len(requests))
	for i, r := range requests {
		needs[i] = r.need(p)
		needs[i].slot = false
	}
	err = g.judge(ctx, api, p, needs, func(t *tally) {
		for i, n := range needs {
			if t.recordedDraining[n.node] { // Its last attempt was cut off before it could report the cordon.
				n.starts, n.startsDrain = false, false
			}
			if o := t.obstacle(n); o.why != "" {
				whyNot = o.String()
			} else {
				tickets[i] = g.issue(t, n, false)
			}
		}
	})
	return tickets, whyNot, err
}

// Predict says why a request would have to wait, or "", and whether it would take one of deadlineDrainsPerHour.
// If it needs one and none is left, the error is the refusal. Predict itself uses up nothing.
func (g *Gate) Predict(ctx context.Context, api *kube.Client, r Request) (why string, pass bool, err error) {
	p := g.policy()
	n := r.need(p)
	var v verdict
	err = g.judge(ctx, api, p, []need{n}, func(t *tally) { v = t.verdict(n) })
	return v.String(), v.pass, cmp.Or(err, v.err)
}

// judge calls decide, holding g.mu, with a tally that no other judgement can change meanwhile. It reads only
// what the needs can be held back by.
func (g *Gate) judge(ctx context.Context, api *kube.Client, p policy.Policy, needs []need, decide func(*tally)) error {
	if err := g.judging.Acquire(ctx); err != nil {
		return err
	}
	defer g.judging.Release()
	defer g.Hold()()
	// Tickets are counted first: one that is released meanwhile may have cordoned too late for the nodes to show it.
	t := newTally(p)
	inherits := g.addTickets(t)
	var countNodes, readCounts, countPending bool
	for _, n := range needs {
		if p.Paused || t.closure != nil && n.starts && !n.mayPass(p) && n.poolLimit == nil {
			continue
		}
		countNodes = countNodes || countsNodes(p, n) || inherits && (n.slot || n.turn)
		readCounts = readCounts || countsHourly(p, n) || n.mayPass(p)
		countPending = countPending || countsPending(p, n)
	}

	var nodes []nodeState
	if countNodes {
		if keys := limitKeys(p); !slices.Equal(keys, *g.labelKeys.Load()) {
			g.labelKeys.Store(&keys)
			g.nodes.Doubt()
		}
		cache, err := g.nodes.OpenCurrent(ctx, api)
		if err != nil {
			return err
		}
		nodes = cache.Items()
		t.addNodes(nodes)
	}
	g.addUsage(ctx, api, t, readCounts, countPending)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if countNodes {
		g.inherit(nodes)
	}
	if time.Now().Before(g.inheritedUntil) {
		maps.Copy(t.draining, g.inherited)
	}
	t.lastTaint = g.lastTaint
	decide(t)
	return nil
}

// addTickets adds the tickets to the tally, and reports whether the previous agent's work has yet to be learnt from the nodes.
func (g *Gate) addTickets(t *tally) (inherits bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for ticket := range g.tickets {
		t.add(ticket)
	}
	return g.inherited == nil
}

// addUsage reads the hourly counts and the pending pods. It keeps its errors in the tally,
// so that they hold back only the needs that they concern.
func (g *Gate) addUsage(ctx context.Context, api *kube.Client, t *tally, readCounts, countPending bool) {
	if readCounts {
		t.addCounts(g.counts.read(ctx, api))
	}
	if countPending {
		t.pending, t.pendingErr = workload.CountUnschedulable(ctx, api.WithRetryTimeout(countsTimeout), g.unscheduled)
	}
}

// inherit takes over from the nodes what the previous agent left under way.
func (g *Gate) inherit(nodes []nodeState) {
	first, stillDraining := g.inherited == nil, map[string]bool{}
	for _, node := range nodes {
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
		g.inheritedUntil = time.Now().Add(inheritedFor)
	}
}

func (g *Gate) issue(t *tally, n need, pass bool) *Ticket {
	ticket := &Ticket{gate: g, need: n, limits: limitsOf(t.policy), pass: pass, sharesCount: t.underWay[n.uid], sharesDrain: t.draining[n.node]}
	ticket.passStored = n.resumed && !t.passes.counts[n.uid].Time.IsZero()
	g.tickets[ticket] = true
	t.add(ticket)
	return ticket
}
