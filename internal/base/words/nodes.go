package words

import (
	"cmp"
	"fmt"
	"strings"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// NodeStatus is kubectl's, with the taint that keeps a Ready node from counting as ready.
func NodeStatus(node *sluicev1.Node) string {
	status := "NotReady"
	switch {
	case node.GetReady():
		status = "Ready"
	case node.GetReadyStatus() == "True":
		status = "Uninitialized"
	}
	if node.GetCordoned() {
		status += ",SchedulingDisabled"
	}
	return status
}

// Allowance says what a cluster's policy allows now.
func Allowance(a *sluicev1.Allowance) string {
	if a == nil {
		return ""
	}
	const moment = "Mon 2006-01-02 15:04 MST"
	var parts []string
	if a.GetPaused() {
		parts = append(parts, "paused, so no action starts")
	}
	switch closure, rule := a.GetClosure(), cmp.Or(a.GetLimitingRule(), "maxUnavailable"); {
	case closure.GetOpenTime() != nil:
		parts = append(parts, fmt.Sprintf("closed by its %s until %s", closure.GetRule(), closure.GetOpenTime().AsTime().Local().Format(moment)))
	case closure != nil:
		parts = append(parts, fmt.Sprintf("closed by its %s, with no opening ahead", closure.GetRule()))
	case a.GetPaused():
	case a.NodesLeft == nil:
		parts = append(parts, "no limit on unavailable nodes")
	case rule == "limits":
		parts = append(parts, fmt.Sprintf("its limits let %d more be taken out", a.GetNodesLeft()))
	default:
		parts = append(parts, fmt.Sprintf("%s lets %d more be taken out", rule, a.GetNodesLeft()))
	}
	parts = append(parts, fmt.Sprintf("%d unavailable now", a.GetUnavailableNodes()))
	if a.GetCloseTime() != nil && !a.GetPaused() {
		parts = append(parts, "open until "+a.GetCloseTime().AsTime().Local().Format(moment))
	}
	if a.DeadlineDrainsLeft != nil && !a.GetPaused() {
		parts = append(parts, fmt.Sprintf("deadlineDrainsPerHour lets %d more pass", a.GetDeadlineDrainsLeft()))
	}
	return strings.Join(parts, "; ")
}

// InFlight reports whether a node has had its turn, and has neither ended nor failed.
func InFlight(n *sluicev1.RolloutNode) bool {
	return n.GetFailure() == "" && n.GetStage() > sluicev1.RolloutStage_ROLLOUT_STAGE_WAITING && n.GetStage() < sluicev1.RolloutStage_ROLLOUT_STAGE_DONE
}

// RolloutTally says how far a rollout has got.
func RolloutTally(r *sluicev1.Rollout) string {
	c := r.GetCounts()
	return Join(", ", fmt.Sprintf("%d of %s done", c.GetDone(), Counted(int(c.GetTotal()), "node")),
		UnlessZero(c.GetInFlight(), "in flight"), UnlessZero(c.GetFailed(), "failed"), UnlessZero(c.GetVanished(), "vanished"))
}

// UnlessZero puts a number before some words, and is empty for zero.
func UnlessZero(n int32, words string) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("%d %s", n, words)
}
