package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Result returns what a finished action leaves on stdout: a table for a pool or
// a dry run, and one line with the outcome. Tables fit the width, unless it is zero.
func Result(action *sluicev1.Action, width int) string {
	s, status := action.GetSpec(), action.GetStatus()
	var details string
	switch {
	case status.GetNodePage() != nil:
		details = Nodes(status.GetNodePage(), time.Now(), false, width)
	case s.GetPlanRemoval() != nil:
		return Plan(s.GetPlanRemoval(), status, width)
	case s.GetWaitForNodes() != nil:
	case len(status.GetNodes()) > 0:
		details = nodeTable(status, time.Time{}, width)
	case s.GetDryRun():
		details = podTable(status, width)
	}
	return details + Escape(Outcome(action)) + "\n"
}

// pastTense is derived from the kind's name, so that a new kind needs no entry here.
func pastTense(s *sluicev1.ActionSpec) string {
	switch {
	case spec.Kind(s) == "":
		return "done"
	case s.GetTaintNode() != nil && len(s.GetTaintNode().GetAdd()) == 0:
		return "untainted"
	case s.GetWaitForNodes() != nil:
		return strings.TrimPrefix(Word(s.GetWaitForNodes().GetCondition()), "condition-")
	}
	return strings.TrimSuffix(Verb(s), "e") + "ed"
}

// Outcome is the result in one line, not yet escaped. It keeps words such as "drained" for a real success, as scripts will grep for them.
func Outcome(action *sluicev1.Action) string {
	s, status := action.GetSpec(), action.GetStatus()
	subject := subjectOf(action)
	succeeded := status.GetState() == sluicev1.State_STATE_SUCCEEDED
	why := ""
	if reason := title(status.GetReason()); reason != "" && !succeeded {
		why = "(" + reason + ")"
	}
	switch {
	case s.GetDryRun() && succeeded:
		return join(" ", subject, Verb(s), "would succeed (dry run)")
	case s.GetDryRun() && status.GetState() == sluicev1.State_STATE_FAILED:
		return join(" ", subject, Verb(s), "would fail", why, "(dry run)")
	case s.GetDryRun():
		return join(" ", subject, Verb(s), Word(status.GetState()), why, "(dry run)")
	case !succeeded:
		line := join(": ", join(" ", subject, Verb(s), Word(status.GetState()), why), tally(status.GetCounts(), status.GetPods()))
		if status.GetCordoned() {
			return line + "; cordoned"
		}
		return line
	case status.GetNodeChanges() != nil && len(status.GetNodeChanges().GetNodes())+len(status.GetNodeChanges().GetOutdated()) == 0:
		return subject + " unchanged"
	case s.GetDrainPool() != nil:
		return subject + " round done: " + poolTally(status)
	case keptOthersCordon(action):
		return subject + " restored; it is still cordoned by someone else"
	case !emptiesNode(action):
		return subject + " " + pastTense(s)
	}
	line := join(": ", join(" ", subject, pastTense(s), took(action)), tally(status.GetCounts(), status.GetPods()))
	if status.GetSafeToPowerOff() {
		return line + "; safe to power off"
	}
	return line + "; do NOT power off"
}

func took(action *sluicev1.Action) string {
	if action.GetStartTime() == nil || action.GetFinishTime() == nil {
		return ""
	}
	elapsed := action.GetFinishTime().AsTime().Sub(action.GetStartTime().AsTime())
	if elapsed < time.Minute {
		return fmt.Sprintf("in %.1fs", elapsed.Seconds())
	}
	return "in " + elapsed.Round(time.Second).String()
}

func poolTally(status *sluicev1.Status) string {
	var drained, later int
	for _, node := range status.GetNodes() {
		if node.GetState() == sluicev1.State_STATE_SUCCEEDED {
			drained++
		} else if node.GetReason() == sluicev1.Reason_REASON_NO_ROOM {
			later++
		}
	}
	line := fmt.Sprintf("%d of %d nodes drained", drained, len(status.GetNodes()))
	if later > 0 {
		line += fmt.Sprintf(", %d left for a later round", later)
	}
	return line
}

// Describe returns what `sluice get` shows of an action, starting with its
// state and the cause of it. Lines fit the width, unless it is zero.
func Describe(action *sluicev1.Action, now time.Time, width int) string {
	s, status := action.GetSpec(), action.GetStatus()
	var out strings.Builder
	field := func(name, value string) {
		if value != "" {
			out.WriteString(hang(fmt.Sprintf("%-12s", name+":"), Escape(value), width))
		}
	}
	field("Action", join(" ", kind(s), subjectOf(action)))
	field("State", state(action))
	field("Reason", title(status.GetReason()))
	if stuck := since(now, action.GetStuckTime()); stuck != "" {
		field("Stuck", "for "+stuck)
	}
	for _, b := range blockers(action) {
		field("Cause", b.pods+" "+b.message)
		field("Remedy", b.remedy)
	}
	for _, failure := range nodeFailures(action) {
		field("Cause", failure)
	}
	field("Cause", unschedulable(status))
	field("Message", withoutRemedy(status.GetMessage(), status))
	field("Remedy", actionRemedy(action))
	for _, warning := range status.GetWarnings() {
		field("Warning", warning)
	}
	field("Pods", tally(status.GetCounts(), status.GetPods()))
	if status.GetNodeUid() != "" {
		field("Cordoned", yesNo(status.GetCordoned()))
	}
	if emptiesNode(action) {
		field("Power off", map[bool]string{true: "safe", false: "NOT safe"}[status.GetSafeToPowerOff()])
	}
	field("Verified", ago(since(now, status.GetVerifyTime())))
	field("ID", action.GetId())
	if spec.ByProviderID(s) {
		field("Machine", s.GetProviderId())
	}
	field("Cluster", action.GetCluster())
	field("Note", s.GetNote())
	field("Labels", labelList(action.GetLabels()))
	field("Created", join(" by ", ago(since(now, action.GetCreateTime())), action.GetCreatedBy()))
	field("Started", ago(since(now, action.GetStartTime())))
	field("Finished", ago(since(now, action.GetFinishTime())))
	if action.GetAttempts() > 1 {
		field("Attempts", fmt.Sprint(action.GetAttempts()))
	}
	var details string
	switch {
	case status.GetNodePage() != nil:
		details = Nodes(status.GetNodePage(), now, false, width)
	case s.GetWaitForNodes() == nil:
		details = join("\n", nodeTable(status, now, width), podTable(status, width), moveTable(status.GetPlan(), width), shortfalls(status.GetPlan(), width))
	}
	return join("\n", out.String(), details, timelineTable(action.GetTimeline(), now, width))
}
