package spec

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func validateInspect(q *sluicev1.InspectNodes) error {
	switch {
	case q.GetPageSize() < 0:
		return invalid("inspect_nodes.page_size", "must not be negative")
	case q.GetDrain() != nil && !q.GetRemovable():
		return invalid("inspect_nodes.drain", "needs removable")
	}
	_, tokenErr := PageStart(q)
	return cmp.Or(
		ValidateSelector("inspect_nodes.node_selector", q.GetNodeSelector()),
		tokenErr,
		ValidateDrain("inspect_nodes.drain", q.GetDrain()),
		validateNoDeadline("inspect_nodes.drain", q.GetDrain()),
	)
}

func validatePlan(q *sluicev1.PlanRemoval) error {
	if named, selected := len(q.GetNodes()) > 0, strings.TrimSpace(q.GetNodeSelector()) != ""; named == selected {
		return invalid("plan_removal.nodes", "set either this or node_selector")
	}
	added := 0
	for i, add := range q.GetAddNodes() {
		path := fmt.Sprintf("plan_removal.add_nodes[%d]", i)
		added += int(add.GetCount())
		if add.GetCount() < 1 || added > MaxNodes {
			return invalid(path+".count", "must be at least 1, and at most %d in all", MaxNodes)
		}
		if err := validateNodeName(path+".like", add.GetLike()); err != nil {
			return err
		}
	}
	return cmp.Or(
		validateNodes("plan_removal.nodes", q.GetNodes()),
		ValidateSelector("plan_removal.node_selector", q.GetNodeSelector()),
		ValidateDrain("plan_removal.drain", q.GetDrain()),
	)
}

// QueryTimeout is how long an agent gets to answer InspectNodes or PlanRemoval, when they are called as RPCs.
const QueryTimeout = 2 * time.Minute

// Answers reports whether the final status of an inspect_nodes, a plan_removal or a wait for changes is an answer
// to it. A plan that would fail is one. A status that only says why the agent could not look is not.
func Answers(s *sluicev1.ActionSpec, status *sluicev1.Status) bool {
	if s.GetInspectNodes() != nil {
		return status.GetState() == sluicev1.State_STATE_SUCCEEDED && status.GetNodePage() != nil
	}
	if s.GetWaitForNodes().GetCondition() == sluicev1.NodeCondition_NODE_CONDITION_CHANGED {
		return status.GetState() == sluicev1.State_STATE_SUCCEEDED && status.GetNodeChanges() != nil
	}
	return status.GetPlan() != nil || len(status.GetNodes()) > 0 || status.GetState() == sluicev1.State_STATE_SKIPPED
}
