package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/handlers/internal/plan"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxWorkloads = 500
	stallRemedy  = "add a node that the new pod fits on, or remove what Kubernetes names"
)

// AppendWorkloads adds one node's workloads to a status's. If they do not all fit, it adds one entry with no
// kind in their place, which tells a later attempt that it cannot know them.
func AppendWorkloads(listed, more []*sluicev1.Workload) []*sluicev1.Workload {
	if len(more) > 0 && len(listed)+len(more) > maxWorkloads {
		return append(listed, &sluicev1.Workload{NodeName: more[0].GetNodeName()})
	}
	return append(listed, more...)
}

// WorkloadsLost reports whether one node's status had more workloads than it could list.
func WorkloadsLost(status *sluicev1.Status) bool {
	return slices.ContainsFunc(status.GetWorkloads(), func(w *sluicev1.Workload) bool { return w.GetKind() == "" })
}

// unschedulable sums up the stalls, or is nil.
func unschedulable(w plan.Workloads) *sluicev1.Unschedulable {
	stalls := slices.SortedFunc(maps.Values(w.Stalls), func(a, b plan.Stall) int { return cmp.Compare(a.Example, b.Example) })
	if len(stalls) == 0 {
		return nil
	}
	sum := &sluicev1.Unschedulable{Example: stalls[0].Example, Message: stalls[0].Message}
	for _, stall := range stalls {
		sum.Count += int32(stall.Count)
	}
	return sum
}

func stallText(stall plan.Stall) string {
	if stall.Count == 1 {
		return fmt.Sprintf("1 replacement cannot start (%s: %s)", stall.Example, stall.Message)
	}
	return fmt.Sprintf("%d replacements cannot start (%s: %s)", stall.Count, stall.Example, stall.Message)
}

// workloadsText explains a wait for workloads by one of them: one that is stalled, if there is any.
func workloadsText(d *plan.Drain, p plan.Plan) string {
	unready := d.Workloads.Unready()
	chief := unready[max(slices.IndexFunc(unready, func(w *sluicev1.Workload) bool { return d.Workloads.Stalls[plan.ControllerOf(w)].Count > 0 }), 0)]
	text := fmt.Sprintf("%s has %d of %d pods Ready", plan.ControllerOf(chief), chief.GetReady(), chief.GetReadyWanted())
	if stall, stalled := d.Workloads.Stalls[plan.ControllerOf(chief)]; stalled {
		text += ", and " + stallText(stall)
	}
	if others := len(unready) - 1; others > 0 {
		text += fmt.Sprintf("; %d more are short of Ready pods", others)
	}
	if p.Phase == plan.Failed {
		return fmt.Sprintf("the node is empty, but after %s %s", d.Options.WorkloadTimeout, text)
	}
	return "the node is empty; waiting for workloads: " + text
}
