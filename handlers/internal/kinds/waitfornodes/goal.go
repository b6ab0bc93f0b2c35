package waitfornodes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	rebooted = sluicev1.NodeCondition_NODE_CONDITION_REBOOTED
	gone     = sluicev1.NodeCondition_NODE_CONDITION_GONE
)

// sighting is what a wait keeps of a node.
type sighting struct {
	name, uid, providerID, bootID string
	cordoned                      bool
	// notReady says why the node is not ready, and is empty if it is.
	notReady string
}

func newSighting(node *corev1.Node) (sighting, bool) {
	s := sighting{
		name: node.Name, uid: string(node.UID), providerID: node.Spec.ProviderID,
		bootID: node.Status.NodeInfo.BootID, cordoned: node.Spec.Unschedulable,
	}
	if status := model.ReadyStatus(node); status != corev1.ConditionTrue {
		s.notReady = fmt.Sprintf("the Ready condition of node %s is %s", node.Name, status)
	} else if !model.NodeReady(node) {
		s.notReady = fmt.Sprintf("node %s still has the taint %s", node.Name, model.UninitializedTaint)
	}
	return s, true
}

// goal is what is waited for. Judging it makes no request.
type goal struct {
	*sluicev1.WaitForNodes
	target action.Target
	// oldBootID is taken from the first sighting, unless it is known by then.
	oldBootID string
}

type finding struct {
	met     bool
	message string
	// nodes are those that meet the condition.
	nodes []sighting
}

// judge takes the nodes that the selector matches, or the one that is named. It fails if the goal can never be met.
func (g *goal) judge(nodes []sighting) (finding, error) {
	switch {
	case g.GetNodeSelector() != "":
		return g.judgeSelected(nodes), nil
	case len(nodes) == 0:
		return g.judgeMissing()
	}
	node, t := nodes[0], g.target
	otherUID := t.UID != "" && t.UID != node.uid
	// A node gets its provider id some time after it has registered, so one that has none may be the same machine.
	otherMachine := t.ProviderID != "" && node.providerID != "" && t.ProviderID != node.providerID
	switch {
	case g.GetCondition() == gone && (otherUID || otherMachine):
		return finding{met: true, message: "node " + node.name + " is gone, and another has taken its name"}, nil
	case g.GetCondition() == gone:
		return finding{message: "node " + node.name + " still exists"}, nil
	case otherUID, otherMachine && g.GetCondition() == rebooted:
		return finding{}, halt.Skipped(sluicev1.Reason_REASON_NODE_REPLACED,
			"node %s is not the one that was meant: its UID is %q, and its provider id %q", node.name, node.uid, node.providerID)
	case g.GetCondition() == rebooted && g.oldBootID == "" && node.bootID == "":
		return finding{}, halt.Failed(sluicev1.Reason_REASON_CONDITION_NOT_MET, "node %s reports no boot id to tell a reboot by", node.name)
	case g.GetCondition() == rebooted && (node.bootID == "" || strings.HasPrefix(strings.ToLower(node.bootID), strings.ToLower(g.oldBootID))):
		// An id that was shortened, or typed in other letters, must not pass for a reboot.
		g.oldBootID = cmp.Or(g.oldBootID, node.bootID)
		return finding{message: fmt.Sprintf("node %s has reported no other boot id than %s", node.name, g.oldBootID)}, nil
	case t.ProviderID != "" && t.ProviderID != node.providerID:
		return finding{message: fmt.Sprintf("the provider id of node %s is %q, not %q", node.name, node.providerID, t.ProviderID)}, nil
	case node.notReady != "":
		return finding{message: node.notReady}, nil
	case g.GetCondition() == rebooted:
		return finding{true, fmt.Sprintf("node %s is ready, with the new boot id %s", node.name, node.bootID), nodes}, nil
	default:
		return finding{true, "node " + node.name + " is ready", nodes}, nil
	}
}

func (g *goal) judgeMissing() (finding, error) {
	missing := "there is no node " + g.target.Name
	if g.target.Name == "" {
		missing = fmt.Sprintf("no node has the provider id %q", g.target.ProviderID)
	}
	// No later node has this UID. Without one, a machine may register again after its reboot.
	if g.GetCondition() != gone && g.target.UID != "" || g.GetCondition() == rebooted && g.oldBootID == "" {
		return finding{}, halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "%s", missing)
	}
	return finding{met: g.GetCondition() == gone, message: missing}, nil
}

func (g *goal) judgeSelected(nodes []sighting) finding {
	if len(nodes) == 0 {
		return finding{met: g.GetCondition() == gone, message: fmt.Sprintf("no node matches %q", g.GetNodeSelector())}
	}
	slices.SortFunc(nodes, func(a, b sighting) int { return cmp.Compare(a.name, b.name) })
	if g.GetCondition() == gone {
		return finding{message: fmt.Sprintf("%q still matches %d of the nodes, such as %s", g.GetNodeSelector(), len(nodes), nodes[0].name)}
	}
	ready := slices.DeleteFunc(slices.Clone(nodes), func(node sighting) bool { return node.notReady != "" })
	wanted := cmp.Or(int(g.GetCount()), len(nodes))
	found := finding{len(ready) >= wanted, fmt.Sprintf("%d of %d nodes are ready", len(ready), max(wanted, len(ready))), ready}
	if i := slices.IndexFunc(nodes, func(node sighting) bool { return node.notReady != "" }); i >= 0 && !found.met {
		found.message += "; " + nodes[i].notReady
	}
	return found
}

func reports(nodes []sighting) (entries []*sluicev1.NodeReport) {
	for _, node := range nodes[:min(len(nodes), spec.MaxNodes)] {
		entries = append(entries, &sluicev1.NodeReport{
			Name: node.name, Uid: node.uid, ProviderId: node.providerID, Cordoned: node.cordoned, State: sluicev1.State_STATE_SUCCEEDED,
		})
	}
	return entries
}
