package view

import (
	"strings"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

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
