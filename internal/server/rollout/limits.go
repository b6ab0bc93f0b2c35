package rollout

import (
	"slices"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// taintsAtOnce keeps a large pool's taints from crowding out the cluster's other actions.
const taintsAtOnce = 50

// tally is what counts against the limits in the current cluster.
type tally struct {
	untainted, tainting, done, inFlight int
	// surging and placed count the nodes that hold a place under max_surge and max_unavailable. Out counts the
	// placed nodes, and every other node whose capacity is missing.
	surging, placed, out int
	byZone               map[string]int // Those in flight.
}

func (p *pass) tally() tally {
	t := tally{byZone: map[string]int{}}
	for _, n := range p.pool {
		switch {
		case n.GetFailure() != "":
		case n.GetStage() == pending:
			t.untainted++
		case n.GetStage() == tainting:
			t.tainting++
		case n.GetStage() == done:
			t.done++
		case begun(n):
			t.inFlight++
			t.byZone[n.GetZone()]++
		}
		if surges(n) {
			t.surging++
		}
		if holdsPlace(n) {
			t.placed++
		}
		if p.isOut(n) {
			t.out++
		}
	}
	return t
}

// surges reports whether the node counts against max_surge. One that has failed still does, since its replacement's machine may exist.
func surges(n *sluicev1.RolloutNode) bool { return begun(n) && n.GetSurge() }

// holdsPlace reports whether the node has a place under max_unavailable. A failed drain restores its node, and so gives the place up.
func holdsPlace(n *sluicev1.RolloutNode) bool {
	return begun(n) && !n.GetSurge() && (n.GetFailure() == "" || n.GetStage() != draining)
}

// isOut reports whether the node's capacity is missing. A node that is done does not count if someone has removed its replacement since.
func (p *pass) isOut(n *sluicev1.RolloutNode) bool {
	view := p.seen.Nodes
	switch {
	case holdsPlace(n):
		return true
	case view.serves(n.GetUid()) || view.serves(n.GetReplacementUid()):
		return false
	default:
		return !ended(n) || view[inService(n)] != nil
	}
}

// startNodes taints every node, and then starts as many as the limits allow.
func (p *pass) startNodes() {
	t, closed := p.tally(), p.whyClosed()
	if closed != "" {
		if t.inFlight == 0 {
			p.hold("waiting, because %s", closed)
		}
		return
	}
	if t.untainted > 0 && t.untainted == len(p.pool) {
		p.note(sluicev1.EventKind_EVENT_KIND_STARTED, "", "in cluster "+p.GetCluster())
	}
	if t.untainted+t.tainting > 0 {
		p.taint(taintsAtOnce - t.tainting)
		return
	}
	for t.done >= p.Canary || t.done+t.inFlight < p.Canary {
		n := p.pick(t)
		if n == nil {
			return
		}
		// Taking a node that is out already costs no capacity.
		free := !p.seen.Nodes.serves(n.GetUid())
		surge := t.surging < p.MaxSurge && (free || t.out <= p.MaxUnavailable)
		if !surge && (t.placed >= p.MaxUnavailable || !free && t.out >= p.MaxUnavailable) {
			p.explainLimits(t)
			return
		}
		p.edit(n, func(n *sluicev1.RolloutNode) {
			n.Surge = surge
			p.enter(n, p.flow(n)[0])
			p.advance(n)
		})
		t = p.tally()
	}
}

func (p *pass) taint(most int) {
	for _, n := range p.pool {
		if n.GetStage() == pending && most > 0 {
			most--
			p.edit(n, func(n *sluicev1.RolloutNode) {
				p.enter(n, tainting)
				p.advance(n)
			})
		}
	}
}

// pick returns the first waiting node that is out of service, or else the first in a zone with the fewest in flight.
func (p *pass) pick(t tally) (best *sluicev1.RolloutNode) {
	for _, n := range p.pool {
		switch {
		case n.GetStage() != waiting || p.gone(n):
		case !p.seen.Nodes.serves(n.GetUid()):
			return n
		case best == nil || t.byZone[n.GetZone()] < t.byZone[best.GetZone()]:
			best = n
		}
	}
	return best
}

// explainLimits sets the message only when no node is in flight, because the rollout then waits for a person.
func (p *pass) explainLimits(t tally) {
	switch {
	case t.inFlight > 0:
	case t.out > 0:
		p.hold("waiting, because max_unavailable is %d and these nodes are cordoned, not Ready or failed: %s", p.MaxUnavailable, names(p.pool, p.isOut))
	default:
		p.hold("waiting, because max_surge is %d and these failed nodes use it up: %s", p.MaxSurge, names(p.pool, surges))
	}
}

// noteUnrelated sets aside the nodes that have joined while the rollout expected none.
func (p *pass) noteUnrelated() {
	if p.GetSpec().GetMode() != sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE || slices.ContainsFunc(p.pool, begun) {
		return
	}
	p.UnrelatedNodeUids = nil
	for _, state := range p.newcomers() {
		p.UnrelatedNodeUids = append(p.UnrelatedNodeUids, state.GetUid())
	}
	slices.Sort(p.UnrelatedNodeUids)
}

// newcomers returns the matching nodes that are neither the rollout's nor their replacements, oldest first.
func (p *pass) newcomers() (newcomers []*sluicev1.NodeState) {
	own := make(map[string]bool, 2*len(p.pool))
	for _, n := range p.pool {
		own[n.GetUid()], own[n.GetReplacementUid()] = true, true
	}
	for uid, state := range p.seen.Nodes {
		if !own[uid] {
			newcomers = append(newcomers, state)
		}
	}
	slices.SortFunc(newcomers, byAge)
	return newcomers
}

// replacementFor returns a new node that is in service and has no place yet, from the same zone if there is one.
func (p *pass) replacementFor(n *sluicev1.RolloutNode) (best *sluicev1.NodeState) {
	for _, state := range p.newcomers() {
		_, unrelated := slices.BinarySearch(p.GetUnrelatedNodeUids(), state.GetUid())
		switch {
		case unrelated || p.seen.Foreign[state.GetUid()] || !p.seen.Nodes.serves(state.GetUid()) || p.isOldMachine(state):
		case state.GetZone() == n.GetZone():
			return state
		case best == nil:
			best = state
		}
	}
	return best
}

// isOldMachine catches a kubelet that has registered again, under a new UID, after its Node was deleted.
func (p *pass) isOldMachine(state *sluicev1.NodeState) bool {
	return state.GetBootId() != "" && slices.ContainsFunc(p.pool, func(n *sluicev1.RolloutNode) bool {
		return n.GetBootId() == state.GetBootId() && n.GetName() == state.GetName()
	})
}
