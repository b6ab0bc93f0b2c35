package sqlstore

import (
	"slices"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The values of the column priority.
const (
	priorityChange = iota
	priorityReadOnly
	priorityQuery
)

func priority(r *queue.Record) int {
	switch {
	case r.Query:
		return priorityQuery
	case spec.ReadOnly(r.Action.GetSpec()):
		return priorityReadOnly
	default:
		return priorityChange
	}
}

// line is the column node: actions with the same value take turns. One that changes nothing has a line of its own.
func line(action *sluicev1.Action) string {
	if spec.ReadOnly(action.GetSpec()) {
		return "own:" + action.GetId()
	}
	return spec.LockKey(action.GetSpec())
}

// otherNodes names the nodes whose lists show an action that is not in their line.
func otherNodes(action *sluicev1.Action) []string {
	s, status := action.GetSpec(), action.GetStatus()
	var names []string
	switch {
	case spec.ByProviderID(s):
		names = []string{status.GetNodeName()}
	case s.GetDrainPool() != nil:
		for _, node := range status.GetNodes() {
			if node.GetState() != sluicev1.State_STATE_SKIPPED && len(names) < spec.MaxNodes {
				names = append(names, node.GetName())
			}
		}
	case spec.ReadOnly(s):
		names = []string{s.GetNodeName()}
	}
	// Most of these names come from an agent, unchecked.
	return slices.DeleteFunc(names, func(name string) bool { return !queue.ValidNodeText(name) })
}

// listUnderNodes fills action_nodes, once the action's nodes are known.
func (tx *queueTx) listUnderNodes(r *queue.Record) {
	if r.Listed {
		return
	}
	names := otherNodes(r.Action)
	r.Listed = len(names) > 0
	if r.Listed {
		tx.writes = append(tx.writes, statement{`DELETE FROM action_nodes WHERE id = $1`, params{r.Action.GetId()}})
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		tx.writes = append(tx.writes, statement{`INSERT INTO action_nodes (cluster, node, position, id) VALUES ($1, $2, $3, $4)`,
			params{tx.cluster, name, r.Position, r.Action.GetId()}})
	}
}
