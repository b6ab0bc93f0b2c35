package server

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxBisections finds the exact surge for up to 16 nodes at once. Each costs the agent a snapshot of the cluster.
const maxBisections = 4

// forecast fills in one cluster's plan from what its agent predicts.
type forecast struct {
	ask      driver.Ask
	spec     *sluicev1.RolloutSpec
	settings rollout.Settings
	plan     *sluicev1.RolloutPlan
	// nodes are those of the plan that the agent's listing has too.
	nodes []forecastNode
}

type forecastNode struct {
	*sluicev1.PlannedNode
	// fullness is the largest share of CPU or memory that its pods request.
	fullness float64
	// alone says what keeps it from going by itself, with no new node.
	alone *sluicev1.Removability
}

func (f *forecast) inspect() (allowance *sluicev1.Allowance, _ error) {
	planned := map[string]*sluicev1.PlannedNode{}
	for _, n := range f.plan.GetNodes() {
		planned[n.GetName()] = n
	}
	query := &sluicev1.InspectNodes{NodeSelector: f.spec.GetNodeSelector(), Removable: true, Drain: rollout.Drain(f.spec, false)}
	for more := true; more; more = query.GetPageToken() != "" {
		status, err := f.ask(&sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_InspectNodes{InspectNodes: query}})
		if err != nil {
			return nil, err
		}
		page := status.GetNodePage()
		for _, node := range page.GetNodes() {
			if n := planned[node.GetName()]; n != nil {
				delete(planned, node.GetName())
				n.WorkloadPods = node.GetWorkloadPods()
				f.nodes = append(f.nodes, forecastNode{n, max(share(node, "cpu"), share(node, "memory")), node.GetRemovability()})
			}
		}
		allowance, query.PageToken = page.GetAllowance(), page.GetNextPageToken()
	}
	return allowance, nil
}

func share(node *sluicev1.Node, resource string) float64 {
	return float64(node.GetRequested()[resource]) / float64(max(node.GetAllocatable()[resource], 1))
}

// drainTogether predicts the drains of these nodes, once a copy of each of the first few has joined.
func (f *forecast) drainTogether(nodes []forecastNode, copies int, drain *sluicev1.DrainNode) (*sluicev1.Status, error) {
	query := &sluicev1.PlanRemoval{Drain: drain}
	for i, n := range nodes {
		query.Nodes = append(query.Nodes, n.GetName())
		if i < copies {
			query.AddNodes = append(query.AddNodes, &sluicev1.NewNodes{Count: 1, Like: n.GetName()})
		}
	}
	return f.ask(&sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: query}})
}

// findBlockers imagines a replacement for every node, so that a lack of capacity is not among the obstacles.
func (f *forecast) findBlockers() error {
	// A pod that can run nowhere else is an obstacle only if its node does not come back.
	reboots, unreported := f.spec.GetMode() == sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT, 0
	for nodes := range slices.Chunk(f.nodes, spec.MaxNodes) {
		status, err := f.drainTogether(nodes, len(nodes), rollout.Drain(f.spec, !reboots))
		if err != nil {
			return err
		}
		reports, staying := map[string]*sluicev1.NodeReport{}, map[string]*sluicev1.PodReport{}
		for _, report := range status.GetNodes() {
			reports[report.GetName()] = report
		}
		for _, pod := range status.GetPods() {
			if pod.GetOutcome() == sluicev1.Outcome_OUTCOME_LEFT && keepsMachineOn(pod.GetReason()) {
				staying[pod.GetNodeName()] = pod
			}
		}
		for _, n := range nodes {
			if reports[n.GetName()] == nil {
				unreported++
			}
			n.Reason, n.Blocker = n.obstacle(reports[n.GetName()], staying[n.GetName()], reboots && status.GetPlan().GetUnschedulableCount() > 0)
		}
	}
	if unreported > 0 {
		f.warn("the agent's answer had no room for %d of the nodes, so they may have blockers that are not shown", unreported)
	}
	return nil
}

func keepsMachineOn(whyPodStays sluicev1.Reason) bool {
	return !slices.Contains([]sluicev1.Reason{sluicev1.Reason_REASON_DAEMON_SET, sluicev1.Reason_REASON_MIRROR_POD, sluicev1.Reason_REASON_FINISHED}, whyPodStays)
}

// obstacle returns what blocks one node in a plan for many. In a reboot, the plan may leave pods unschedulable that
// would in fact return to their nodes. Those use up their PDBs in the plan, so a PDB then counts as an obstacle
// only if it also blocks the node when that is drained alone.
func (n forecastNode) obstacle(report *sluicev1.NodeReport, staying *sluicev1.PodReport, strandedReturn bool) (sluicev1.Reason, string) {
	reason := report.GetReason()
	doubtful := strandedReturn && reason == sluicev1.Reason_REASON_DISRUPTION_BUDGET && n.alone.GetReason() != reason
	switch {
	case report != nil && report.GetState() != sluicev1.State_STATE_SUCCEEDED && reason != sluicev1.Reason_REASON_NODE_NOT_FOUND && !doubtful:
		return reason, report.GetMessage()
	case staying != nil:
		return staying.GetReason(), fmt.Sprintf("it would not be safe to power off: %s/%s %s", staying.GetNamespace(), staying.GetName(), staying.GetMessage())
	case n.alone.GetReason() == sluicev1.Reason_REASON_RETURNED: // A plan lists only so many pods.
		return n.alone.GetReason(), "it would not be safe to power off: " + n.alone.GetBlocker()
	default:
		return sluicev1.Reason_REASON_UNSPECIFIED, ""
	}
}

// findSurge leaves out the nodes that are blocked, whose pods no new node would help.
func (f *forecast) findSurge() error {
	fullest := slices.DeleteFunc(slices.Clone(f.nodes), func(n forecastNode) bool { return n.GetBlocker() != "" || n.GetWorkloadPods() == 0 })
	slices.SortStableFunc(fullest, func(a, b forecastNode) int {
		return cmp.Or(cmp.Compare(b.fullness, a.fullness), cmp.Compare(b.GetWorkloadPods(), a.GetWorkloadPods()))
	})
	fullest = fullest[:min(len(fullest), int(f.plan.GetWidth()), spec.MaxNodes)]
	if len(fullest) == 0 {
		f.plan.SurgeNeeded = new(int32)
		return nil
	}
	// The answer is above tooFew, and at most enough. The first two tries are none and all.
	tooFew, enough := -1, len(fullest)+1
	for try, copies := 0, 0; tooFew+1 < enough && try < 2+maxBisections; try++ {
		status, err := f.drainTogether(fullest, copies, rollout.Drain(f.spec, false))
		switch {
		case err != nil:
			return err
		case status.GetPlan().GetUnschedulableCount() == 0:
			enough = copies
		case copies == len(fullest):
			f.warnOfStranded(status.GetPlan())
			return nil
		default:
			tooFew = copies
		}
		copies = (tooFew + enough) / 2
		if try == 0 {
			copies = len(fullest)
		}
	}
	f.plan.SurgeNeeded = new(int32(enough))
	if tooFew+1 < enough {
		f.warn("the surge needed is an upper bound: %d new nodes are enough, and %d are too few", enough, tooFew)
	}
	if f.settings.MaxSurge < enough {
		f.warn("the other nodes lack room for the pods that would move: the surge needed is %d, and max_surge is %d, "+
			"so pods would be Pending until a node joins or comes back, and their PDBs may hold up the drains", enough, f.settings.MaxSurge)
	}
	return nil
}

func (f *forecast) warnOfStranded(plan *sluicev1.RemovalPlan) {
	example := ""
	if moves := plan.GetMoves(); len(moves) > 0 { // Those with nowhere to go come first.
		example = fmt.Sprintf(", such as %s/%s: %s", moves[0].GetNamespace(), moves[0].GetName(), moves[0].GetObstacle())
	}
	f.warn("even with a new node for each that is drained, some pods would find no other node%s", example)
}
