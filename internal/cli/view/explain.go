package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A blocker is one cause that keeps pods on their nodes, and what to do about it.
type blocker struct{ pods, message, remedy string }

// blockers groups the pods that need the user's help by their cause.
func blockers(action *sluicev1.Action) []blocker {
	if action.GetStatus().GetState() == sluicev1.State_STATE_CANCELED {
		return nil // Nobody wants these pods moved any more.
	}
	var all []blocker
	pods := map[blocker][]string{}
	for _, pod := range action.GetStatus().GetPods() {
		if !needsExplaining(action, pod) {
			continue
		}
		b := blocker{message: cmp.Or(pod.GetMessage(), cause(pod)), remedy: podRemedy(pod)}
		if pods[b] == nil {
			all = append(all, b)
		}
		pods[b] = append(pods[b], podOnNode(pod))
	}
	for i, b := range all {
		all[i].pods = pods[b][0]
		if more := len(pods[b]) - 1; more > 0 {
			all[i].pods += fmt.Sprintf(" (and %d more)", more)
		}
	}
	return all
}

func needsExplaining(action *sluicev1.Action, pod *sluicev1.PodReport) bool {
	// In a dry run, a pod that waits is one that would go in its turn.
	overdue := held(pod) && pod.GetRemedy() != "" && !action.GetSpec().GetDryRun()
	return pod.GetOutcome() == sluicev1.Outcome_OUTCOME_BLOCKED || overdue
}

// nodeFailures says why each of a pool's nodes failed, unless one of its blockers says the same.
func nodeFailures(action *sluicev1.Action) []string {
	status := action.GetStatus()
	var lines []string
	for _, node := range status.GetNodes() {
		explained := slices.ContainsFunc(status.GetPods(), func(pod *sluicev1.PodReport) bool {
			return pod.GetNodeName() == node.GetName() && pod.GetReason() == node.GetReason() && needsExplaining(action, pod)
		})
		if node.GetState() == sluicev1.State_STATE_FAILED && (!explained || status.GetState() == sluicev1.State_STATE_CANCELED) {
			lines = append(lines, "node/"+node.GetName()+": "+withoutRemedy(node.GetMessage(), status))
		}
	}
	return lines
}

// explain returns the causes and remedies to print below the status's message, which they do not repeat.
func explain(action *sluicev1.Action) []string {
	var lines []string
	for _, b := range blockers(action) {
		if !strings.Contains(action.GetStatus().GetMessage(), b.message) {
			lines = append(lines, b.pods+" "+b.message)
		}
		if b.remedy != "" {
			lines = append(lines, "remedy for "+b.pods+": "+b.remedy)
		}
	}
	if remedy := actionRemedy(action); remedy != "" {
		lines = append(lines, "remedy: "+remedy)
	}
	return append(lines, nodeFailures(action)...)
}
