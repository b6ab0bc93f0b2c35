package agent

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// What one status may hold. Invalid UTF-8 or an oversized message would end the
// stream that all actions share, and again on every retry.
const (
	maxStatusBytes = 512 << 10
	maxPods        = 250
	maxNodes       = 1000
	maxMoves       = 2000
	maxWarnings    = 50
	maxBlockers    = 16
	maxTextBytes   = 1024
	maxNameBytes   = 512
)

// inState returns a copy of status, which may be nil, in the given state.
func inState(status *sluicev1.Status, state sluicev1.State) *sluicev1.Status {
	if status == nil {
		return &sluicev1.Status{State: state}
	}
	status = proto.CloneOf(status)
	status.State = state
	if state != sluicev1.State_STATE_SUCCEEDED {
		spec.DropSafe(status)
	}
	return status
}

// unverified is the hand-back that replaces a safe result once its lease has run out. It marks a
// node safe only if the backend already knows that it is; the rest run again. Safe nodes have to stay drained,
// or a cancel would uncordon a machine that someone may be switching off.
func unverified(result, known *sluicev1.Status) *sluicev1.Status {
	status := spec.HandBack(result)
	knownSafe := map[string]bool{}
	for _, node := range known.GetNodes() {
		knownSafe[node.GetName()] = node.GetSafeToPowerOff()
	}
	for _, node := range status.GetNodes() {
		if node.GetSafeToPowerOff() && !knownSafe[node.GetName()] {
			spec.DropNodeSafe(node)
			node.State, node.Message = sluicev1.State_STATE_RUNNING, status.GetMessage()
		}
	}
	return status
}

// essentials is what to send to a backend that refused the whole status.
func essentials(status *sluicev1.Status) *sluicev1.Status {
	bare := &sluicev1.Status{
		State:      status.GetState(),
		Reason:     status.GetReason(),
		NodeUid:    status.GetNodeUid(),
		ProviderId: status.GetProviderId(),
		NodeName:   status.GetNodeName(),
		BootId:     status.GetBootId(),
	}
	// An entry with no kind says that a node's workloads are not listed. Leaving the entry out would say that it had none.
	for _, w := range status.GetWorkloads() {
		if !slices.ContainsFunc(bare.GetWorkloads(), func(b *sluicev1.Workload) bool { return b.GetNodeName() == w.GetNodeName() }) {
			bare.Workloads = append(bare.Workloads, &sluicev1.Workload{NodeName: w.GetNodeName()})
		}
	}
	if !spec.Final(status.GetState()) {
		// A pool's identity is its nodes: they start it, and the next delivery resumes from them.
		for _, n := range status.GetNodes() {
			bare.Nodes = append(bare.Nodes, &sluicev1.NodeReport{
				Name: n.GetName(), Uid: n.GetUid(), ProviderId: n.GetProviderId(), State: n.GetState(), Reason: n.GetReason(),
			})
		}
	}
	return bare
}

// bounded makes status fit to send, in place. Lists put what matters most first,
// so they lose their tails; the counts stay exact.
func bounded(status *sluicev1.Status) *sluicev1.Status {
	clip(maxTextBytes, &status.Message)
	clip(maxNameBytes, &status.NodeUid, &status.ProviderId, &status.NodeName, &status.BootId)
	status.Warnings = clipList(status.GetWarnings(), maxWarnings, maxTextBytes)
	status.Pods = head(status.GetPods(), maxPods)
	for _, pod := range status.GetPods() {
		clip(maxTextBytes, &pod.Message, &pod.Remedy)
		clip(maxNameBytes, &pod.Namespace, &pod.Name, &pod.Uid)
		pod.BlockedBy = clipList(pod.GetBlockedBy(), maxBlockers, maxNameBytes)
	}
	status.Nodes = head(status.GetNodes(), maxNodes)
	for _, node := range status.GetNodes() {
		clip(maxTextBytes, &node.Message)
		clip(maxNameBytes, &node.Name, &node.Uid, &node.ProviderId)
	}
	boundAnswers(status)

	for proto.Size(status) > maxStatusBytes {
		switch plan := status.GetPlan(); {
		case len(plan.GetMoves()) > maxPods: // Enough moves stay to show the pods that have nowhere to go.
			plan.Moves = plan.GetMoves()[:len(plan.GetMoves())*3/4]
		case len(status.GetPods()) > 0:
			status.Pods = status.GetPods()[:len(status.GetPods())/2]
		case len(plan.GetMoves()) > 0:
			plan.Moves = plan.GetMoves()[:len(plan.GetMoves())/2]
		case slices.ContainsFunc(status.GetNodes(), func(n *sluicev1.NodeReport) bool { return n.GetMessage() != "" }):
			for _, node := range status.GetNodes() {
				node.Message = ""
			}
		case len(status.GetNodes()) > 1:
			status.Nodes = status.GetNodes()[:len(status.GetNodes())/2]
		case len(status.GetNodeChanges().GetNodes()) > 1: // The caller asks again for the rest.
			changes := status.GetNodeChanges()
			changes.Nodes, changes.More = changes.GetNodes()[:len(changes.GetNodes())/2], true
		case status.GetNodePage() != nil: // A page that was cut would pass for a whole one.
			return &sluicev1.Status{
				State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_INTERNAL,
				Message: "The page of nodes is too large to send; ask for a smaller page_size.",
			}
		default: // Only workloads, and fields from a later release that last_status had, are left to be this large.
			return essentials(status)
		}
	}
	return status
}

// boundAnswers covers the text that plans and listings quote from the cluster, which may have been cut mid-character.
func boundAnswers(status *sluicev1.Status) {
	if plan := status.GetPlan(); plan != nil {
		plan.NotModeled = clipList(plan.GetNotModeled(), maxWarnings, maxTextBytes)
		plan.Moves, plan.Outages = head(plan.GetMoves(), maxMoves), head(plan.GetOutages(), maxPods)
		for _, move := range plan.GetMoves() {
			clip(maxTextBytes, &move.Obstacle)
			move.Preempts = clipList(move.GetPreempts(), maxBlockers, maxNameBytes)
		}
	}
	if unschedulable := status.GetUnschedulable(); unschedulable != nil {
		clip(maxTextBytes, &unschedulable.Example, &unschedulable.Message)
	}
	if page := status.GetNodePage(); page != nil {
		page.NotModeled = clipList(page.GetNotModeled(), maxWarnings, maxTextBytes)
		for _, node := range page.GetNodes() {
			if verdict := node.GetRemovability(); verdict != nil {
				clip(maxTextBytes, &verdict.Blocker, &verdict.Remedy)
			}
		}
	}
}

func clip(maxBytes int, texts ...*string) {
	for _, text := range texts {
		*text = spec.Clip(*text, maxBytes)
	}
}

func clipList(texts []string, maxItems, maxBytes int) []string {
	texts = head(texts, maxItems)
	for i := range texts {
		clip(maxBytes, &texts[i])
	}
	return texts
}

func head[T any](list []T, n int) []T {
	return list[:min(len(list), n)]
}
