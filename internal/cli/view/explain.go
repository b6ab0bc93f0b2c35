package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/spec"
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
		all[i].pods = join(" ", pods[b][0], more(len(pods[b])-1))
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

// The agent's remedies name the API's fields. These name the CLI's flags instead.
var podRemedies = map[sluicev1.Reason]string{
	sluicev1.Reason_REASON_UNMANAGED:        "move it yourself, or drain with --force",
	sluicev1.Reason_REASON_LOCAL_DATA:       "save the data, then drain with --delete-emptydir-data",
	sluicev1.Reason_REASON_NODE_UNREACHABLE: "bring the kubelet back, or make sure that the machine is off and drain with --fallback=force-delete",
	sluicev1.Reason_REASON_TERMINATING:      "check the node's kubelet, allow more time, or drain with --fallback=force-delete",
}

// podRemedy says what the user can do about a pod. Whether anything can be done, and
// which options would get past a PDB or an opt-out, is still for the agent to judge.
func podRemedy(pod *sluicev1.PodReport) string {
	switch own, agents := podRemedies[pod.GetReason()], pod.GetRemedy(); {
	case own != "" && agents != "":
		return own
	case pod.GetReason() == sluicev1.Reason_REASON_DISRUPTION_BUDGET && strings.Contains(agents, "replace_first"):
		return "drain with --replace-first, add a replica, relax the PDB, or bypass it with --fallback=delete"
	case strings.Contains(agents, "fallback"):
		return agents + " (--fallback=delete)"
	default:
		return agents
	}
}

// actionRemedy says what the user can do about a result that no single pod explains.
func actionRemedy(action *sluicev1.Action) string {
	s, status := action.GetSpec(), action.GetStatus()
	switch {
	case status.GetReason() == sluicev1.Reason_REASON_NODE_NOT_EMPTY && s.GetDeleteNode().GetDrain() == nil:
		return "add --drain to evict the pods first, or --allow-running-pods to delete them with the node"
	case status.GetReason() == sluicev1.Reason_REASON_NODE_NOT_EMPTY:
		return "move the pods yourself, or add --allow-running-pods to delete them with the node"
	case status.GetReason() == sluicev1.Reason_REASON_INVALID_SPEC && spec.ByProviderID(s):
		return "give the node's name, or upgrade the agent, which may be too old to find a node by its provider id"
	case s.GetDrainPool() != nil && slices.ContainsFunc(status.GetNodes(), func(node *sluicev1.NodeReport) bool {
		return node.GetReason() == sluicev1.Reason_REASON_CONDITION_NOT_MET
	}):
		return "add --include-unavailable to drain the nodes that are already cordoned or not Ready"
	case s.GetUncordonNode() != nil && status.GetReason() == sluicev1.Reason_REASON_CONDITION_NOT_MET, keptOthersCordon(action):
		return "add --any-cordon to lift a cordon that Sluice did not set"
	}
	return ""
}

func keptOthersCordon(action *sluicev1.Action) bool {
	s, status := action.GetSpec(), action.GetStatus()
	return s.GetUncordonNode() != nil && !s.GetDryRun() && status.GetState() == sluicev1.State_STATE_SUCCEEDED && status.GetCordoned()
}

// withoutRemedy drops a pod's remedy from a message that quotes it, since the CLI prints its own.
func withoutRemedy(message string, status *sluicev1.Status) string {
	for _, pod := range status.GetPods() {
		if pod.GetRemedy() != "" {
			message = strings.Replace(message, "; "+pod.GetRemedy(), "", 1)
		}
	}
	return message
}
