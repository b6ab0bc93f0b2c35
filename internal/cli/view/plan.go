package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Plan returns what `sluice plan` shows: where each pod would run, what stands in the way, and one line with the verdict.
func Plan(query *sluicev1.PlanRemoval, status *sluicev1.Status, width int) string {
	action := &sluicev1.Action{
		Spec:   &sluicev1.ActionSpec{DryRun: true, Kind: &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: query}},
		Status: status,
	}
	f := fields{width: width}
	for _, warning := range status.GetWarnings() {
		f.add("Warning", warning)
	}
	for _, b := range blockers(action) {
		f.add("Blocked", b.pods+" "+b.message)
		f.add("Remedy", b.remedy)
	}
	for _, failure := range nodeFailures(action) {
		f.add("Blocked", failure)
	}
	for _, node := range status.GetNodes() {
		if node.GetState() == sluicev1.State_STATE_SKIPPED {
			f.add("Skipped", "node/"+node.GetName()+": "+node.GetMessage())
		}
	}
	for _, pod := range status.GetPods() {
		switch pod.GetOutcome() {
		case sluicev1.Outcome_OUTCOME_LOST:
			f.add("Lost", podOnNode(pod)+" "+cmp.Or(pod.GetMessage(), cause(pod)))
		case sluicev1.Outcome_OUTCOME_DELETED, sluicev1.Outcome_OUTCOME_FORCE_DELETED:
			f.add("Forced", join(": ", podOnNode(pod)+" would be "+podOutcome(pod), cause(pod)))
		default:
		}
	}
	findings := f.String() + shortfalls(status.GetPlan(), width)
	return join("\n", moveTable(status.GetPlan(), width), planNodeTable(status, width), findings+Escape(planVerdict(action))+"\n")
}

func planVerdict(action *sluicev1.Action) string {
	status := action.GetStatus()
	verdict := "would be " + Word(status.GetState())
	switch status.GetState() {
	case sluicev1.State_STATE_SUCCEEDED:
		verdict = "would succeed"
	case sluicev1.State_STATE_FAILED:
		verdict = "would fail"
	default:
	}
	if reason := title(status.GetReason()); reason != "" {
		verdict += " (" + reason + ")"
	}
	line := Subject(action.GetSpec()) + " removal " + verdict
	if plan := status.GetPlan(); plan != nil {
		return line + fmt.Sprintf(": %d to move, %d with nowhere to go", plan.GetMoveCount(), plan.GetUnschedulableCount())
	}
	return join(": ", line, status.GetMessage())
}

func planNodeTable(status *sluicev1.Status, width int) string {
	if len(status.GetNodes()) == 0 {
		return ""
	}
	t := newTable("NODE", "STATE", "REASON", "PODS")
	for _, node := range status.GetNodes() {
		t.add(node.GetName(), title(node.GetState()), title(node.GetReason()), nodeTally(node, status))
	}
	return t.fit(width)
}

// moveTable lists where each pod's replacement would run.
func moveTable(plan *sluicev1.RemovalPlan, width int) string {
	if len(plan.GetMoves()) == 0 {
		return ""
	}
	t := newTable("POD", "FROM", "TO", "NOTE")
	for _, move := range plan.GetMoves() {
		note := move.GetObstacle()
		if len(move.GetPreempts()) > 0 {
			note = join("; ", note, "preempts "+strings.Join(move.GetPreempts(), ", "))
		}
		t.add(move.GetNamespace()+"/"+move.GetName(), move.GetFromNode(), move.GetToNode(), note)
	}
	if unlisted := int(plan.GetMoveCount()) - len(plan.GetMoves()); unlisted > 0 {
		return t.fit(width) + more(unlisted) + "\n"
	}
	return t.fit(width)
}

// shortfalls lists what would go down, the capacity that is missing, and what the plan could not take into account.
func shortfalls(plan *sluicev1.RemovalPlan, width int) string {
	f := fields{width: width}
	for _, outage := range plan.GetOutages() {
		until := "until a replacement is ready"
		if outage.GetLasting() {
			until = "and stays down"
		}
		f.add("Goes down", fmt.Sprintf("%s %s/%s, %s", outage.GetKind(), outage.GetNamespace(), outage.GetName(), until))
	}
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(plan.GetMissingCapacity())) {
		missing = append(missing, name+" "+quantity(name, plan.GetMissingCapacity()[name]))
	}
	f.add("Missing", strings.Join(missing, ", "))
	for _, gap := range plan.GetNotModeled() {
		f.add("Not modeled", gap)
	}
	return f.String()
}
