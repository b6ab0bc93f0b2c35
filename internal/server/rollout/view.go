package rollout

import (
	"cmp"
	"maps"
	"slices"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// View has the nodes of one cluster that match a rollout's selector, by UID.
type View map[string]*sluicev1.NodeState

// Known returns what NODE_CONDITION_CHANGED is to compare the cluster with.
func (v View) Known() []uint64 {
	known := make([]uint64, 0, len(v))
	for _, state := range v {
		known = append(known, state.GetFingerprint())
	}
	return known
}

// With returns a copy of the view with the changes made.
func (v View) With(changes *sluicev1.NodeChanges) View {
	outdated, next := slices.Sorted(slices.Values(changes.GetOutdated())), make(View, len(v))
	for uid, state := range v {
		if _, gone := slices.BinarySearch(outdated, state.GetFingerprint()); !gone {
			next[uid] = state
		}
	}
	for _, state := range changes.GetNodes() {
		next[state.GetUid()] = state
	}
	return next
}

// InOrder returns the nodes in the order in which a rollout takes them. Those that are unavailable already come
// first, since they cost no capacity. The zones then take turns, each with its oldest node.
func (v View) InOrder() []*sluicev1.NodeState {
	nodes := slices.SortedFunc(maps.Values(v), byAge)
	turns, perZone := map[string]int{}, map[string]int{}
	for _, state := range nodes {
		if !state.GetUnavailable() {
			perZone[state.GetZone()]++
			turns[state.GetUid()] = perZone[state.GetZone()]
		}
	}
	slices.SortStableFunc(nodes, func(a, b *sluicev1.NodeState) int { return cmp.Compare(turns[a.GetUid()], turns[b.GetUid()]) })
	return nodes
}

func byAge(a, b *sluicev1.NodeState) int {
	return cmp.Or(a.GetCreateTime().AsTime().Compare(b.GetCreateTime().AsTime()), cmp.Compare(a.GetName(), b.GetName()))
}

func (v View) serves(uid string) bool {
	return v[uid].GetReady() && !v[uid].GetUnavailable()
}

// find also returns a node that has registered again under the same name.
func (v View) find(n *sluicev1.RolloutNode) *sluicev1.NodeState {
	if state := v[n.GetUid()]; state != nil {
		return state
	}
	for _, state := range v {
		if state.GetName() == n.GetName() {
			return state
		}
	}
	return nil
}
