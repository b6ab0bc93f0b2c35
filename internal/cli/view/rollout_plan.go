package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// BlockedNodes returns the nodes that a rollout would fail on.
func BlockedNodes(plan *sluicev1.RolloutPlan) []*sluicev1.PlannedNode {
	return slices.DeleteFunc(slices.Clone(plan.GetNodes()), func(n *sluicev1.PlannedNode) bool {
		return n.GetReason() == sluicev1.Reason_REASON_UNSPECIFIED && n.GetBlocker() == ""
	})
}

// RolloutPlans returns a rollout's dry run: for each cluster the order, the blockers and the surge, and then the verdict.
func RolloutPlans(s *sluicev1.RolloutSpec, plans []*sluicev1.RolloutPlan, width int, wide bool) string {
	var parts []string
	nodes, blocked := 0, 0
	for _, plan := range plans {
		parts = append(parts, orderTable(plan, width, wide), planSummary(s, plan, width, wide))
		nodes, blocked = nodes+len(plan.GetNodes()), blocked+len(BlockedNodes(plan))
	}
	verdict := fmt.Sprintf("rollout would %s %s (dry run)\n", modeWord(s), counted(nodes, "node"))
	if blocked > 0 {
		verdict = fmt.Sprintf("rollout would fail on %d of %s (dry run)\n", blocked, counted(nodes, "node"))
	}
	return join("\n", append(parts, verdict)...)
}

func firstNodes(nodes []*sluicev1.PlannedNode, wide bool) []*sluicev1.PlannedNode {
	if wide {
		return nodes
	}
	return nodes[:min(len(nodes), mostNodes)]
}

func orderTable(plan *sluicev1.RolloutPlan, width int, wide bool) string {
	t, shown := newTable("NODE", "ORDER", "ZONE", "PODS", "STATUS"), firstNodes(plan.GetNodes(), wide)
	for i, n := range shown {
		status := title(n.GetReason())
		if n.GetUnavailable() {
			status = join(",", "Unavailable", status)
		}
		t.add(n.GetName(), strconv.Itoa(i+1), n.GetZone(), strconv.Itoa(int(n.GetWorkloadPods())), status)
	}
	return t.fit(width) + andMore(len(plan.GetNodes())-len(shown))
}

func planSummary(s *sluicev1.RolloutSpec, plan *sluicev1.RolloutPlan, width int, wide bool) string {
	var out strings.Builder
	field := func(name, value string) { out.WriteString(hang(fmt.Sprintf("%-10s", name+":"), Escape(value), width)) }
	field("Cluster", fmt.Sprintf("%s, %s, up to %d at a time", plan.GetCluster(), counted(len(plan.GetNodes()), "node"), plan.GetWidth()))
	field("Surge", surgeAdvice(s, plan))
	blocked := BlockedNodes(plan)
	shown := firstNodes(blocked, wide)
	for _, n := range shown {
		field("Blocked", n.GetName()+": "+cmp.Or(n.GetBlocker(), title(n.GetReason())))
	}
	out.WriteString(andMore(len(blocked) - len(shown)))
	if len(blocked) > 0 {
		field("Remedy", "`sluice drain NODE --dry-run`, with the same drain flags, names each pod and what to do about it")
	}
	for _, warning := range plan.GetWarnings() {
		field("Warning", warning)
	}
	return out.String()
}

func surgeAdvice(s *sluicev1.RolloutSpec, plan *sluicev1.RolloutPlan) string {
	switch needed := int(plan.GetSurgeNeeded()); {
	case plan.SurgeNeeded == nil:
		return fmt.Sprintf("even with %s, some pods would find no place", counted(int(plan.GetWidth()), "new node"))
	case needed == 0:
		return "none is needed: the pods fit on the other nodes"
	case s.GetManaged() || s.GetMode() == sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT:
		return fmt.Sprintf("the cluster needs %s, or some pods stay Pending while their node is away", counted(needed, "more node"))
	default:
		return fmt.Sprintf("the pods need %s to find a place; --max-surge is %s", counted(needed, "new node"), cmp.Or(s.GetMaxSurge(), "0"))
	}
}
