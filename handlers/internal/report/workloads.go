package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const stallRemedy = "add a node that the new pod fits on, or remove what Kubernetes names"

// AppendWorkloads adds one node's workloads to a status's. If they do not all fit, it adds one entry with no
// kind in their place, which tells a later attempt that it cannot know them.
func AppendWorkloads(listed, more []*sluicev1.Workload) []*sluicev1.Workload {
	if len(more) > 0 && len(listed)+len(more) > spec.MaxWorkloads {
		return append(listed, &sluicev1.Workload{NodeName: more[0].GetNodeName()})
	}
	return append(listed, more...)
}

// WorkloadsLost reports whether one node's status had more workloads than it could list.
func WorkloadsLost(status *sluicev1.Status) bool {
	return slices.ContainsFunc(status.GetWorkloads(), func(w *sluicev1.Workload) bool { return w.GetKind() == "" })
}

// Unschedulable sums up the stalls, or is nil.
func Unschedulable(w plan.Workloads) *sluicev1.Unschedulable {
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

// UnreadyWorkloads names the first few workloads that are short of Ready pods, those that are stalled first. The text is
// empty if there are none.
func UnreadyWorkloads(w plan.Workloads) (reason sluicev1.Reason, text string) {
	const shown = 3
	var stalled, others []string
	for _, workload := range w.Unready() {
		c := plan.ControllerOf(workload)
		line := fmt.Sprintf("%s has %d of %d pods Ready", c, workload.GetReady(), workload.GetReadyWanted())
		switch stall, found := w.Stalls[c]; {
		case !found:
			others = append(others, line)
		case len(stalled) == 0:
			stalled = append(stalled, line+", and "+stallText(stall))
		default: // A message has no room for all that Kubernetes says of each.
			stalled = append(stalled, line+", and its replacements cannot start either")
		}
	}
	lines := slices.Concat(stalled, others)
	if len(lines) > shown {
		lines = append(lines[:shown], fmt.Sprintf("%d more are short of Ready pods", len(lines)-shown))
	}
	if len(stalled) > 0 {
		return sluicev1.Reason_REASON_UNSCHEDULABLE, strings.Join(lines, "; ")
	}
	return sluicev1.Reason_REASON_WORKLOAD_NOT_READY, strings.Join(lines, "; ")
}

func workloadsText(d *plan.Drain, p plan.Plan) string {
	_, text := UnreadyWorkloads(d.Workloads)
	if p.Phase == plan.Failed {
		return fmt.Sprintf("the node is empty, but after %s %s", d.Options.WorkloadTimeout, text)
	}
	return "the node is empty; waiting for workloads: " + text
}
