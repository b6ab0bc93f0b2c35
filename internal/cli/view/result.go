package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Result returns what a finished action leaves on stdout: a table for a pool or
// a dry run, and one line with the outcome.
func Result(action *sluicev1.Action) string {
	details := nodeTable(action.GetStatus(), time.Time{})
	if details == "" && action.GetSpec().GetDryRun() {
		details = podTable(action.GetStatus())
	}
	return details + Escape(outcome(action)) + "\n"
}

// pastTense is derived from the kind's name, so that a new kind needs no entry here.
func pastTense(s *sluicev1.ActionSpec) string {
	switch {
	case spec.Kind(s) == "":
		return "done"
	case s.GetTaintNode() != nil && len(s.GetTaintNode().GetAdd()) == 0:
		return "untainted"
	}
	return strings.TrimSuffix(Verb(s), "e") + "ed"
}

// emptiesNode reports whether the action is meant to leave its node fit to power off.
func emptiesNode(action *sluicev1.Action) bool {
	return action.GetSpec().GetDrainNode() != nil || action.GetSpec().GetDeleteNode() != nil || action.GetStatus().GetSafeToPowerOff()
}

// outcome keeps words such as "drained" for a real success, as scripts will grep for them.
func outcome(action *sluicev1.Action) string {
	s, status := action.GetSpec(), action.GetStatus()
	subject := Subject(s)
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

// Describe returns what `sluice get` shows of an action.
func Describe(action *sluicev1.Action, now time.Time) string {
	s, status := action.GetSpec(), action.GetStatus()
	var out strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&out, "%-12s%s\n", name+":", Escape(value))
		}
	}
	field("ID", action.GetId())
	field("Cluster", action.GetCluster())
	field("Action", kind(s)+" "+Subject(s))
	field("Note", s.GetNote())
	field("Created", join(" by ", ago(since(now, action.GetCreateTime())), action.GetCreatedBy()))
	field("Started", ago(since(now, action.GetStartTime())))
	field("Finished", ago(since(now, action.GetFinishTime())))
	if action.GetAttempts() > 1 {
		field("Attempts", fmt.Sprint(action.GetAttempts()))
	}
	field("State", state(action))
	field("Reason", title(status.GetReason()))
	field("Message", withoutRemedy(status.GetMessage(), status))
	field("Pods", tally(status.GetCounts(), status.GetPods()))
	if status.GetNodeUid() != "" {
		field("Cordoned", yesNo(status.GetCordoned()))
	}
	if emptiesNode(action) {
		field("Power off", map[bool]string{true: "safe", false: "NOT safe"}[status.GetSafeToPowerOff()])
	}
	field("Verified", ago(since(now, status.GetVerifyTime())))
	for _, warning := range status.GetWarnings() {
		field("Warning", warning)
	}
	for _, section := range []string{nodeTable(status, now), podTable(status), strings.Join(explain(action), "\n") + "\n"} {
		if strings.TrimSpace(section) != "" {
			out.WriteString("\n" + section)
		}
	}
	return out.String()
}

// explain says what holds the pods that remain, and what to do about it. Pods
// with the same cause share a line, and the status's message is not repeated. The lines are escaped.
func explain(action *sluicev1.Action) []string {
	status := action.GetStatus()
	if status.GetState() == sluicev1.State_STATE_CANCELED {
		return nil // Nobody wants these pods moved any more.
	}
	type advice struct{ message, remedy string }
	var order []advice
	pods := map[advice][]string{}
	for _, pod := range status.GetPods() {
		// In a dry run, a pod that waits is one that would go in its turn.
		overdue := held(pod) && pod.GetRemedy() != "" && !action.GetSpec().GetDryRun()
		if pod.GetOutcome() != sluicev1.Outcome_OUTCOME_BLOCKED && !overdue {
			continue
		}
		s := advice{pod.GetMessage(), podRemedy(pod)}
		if s.message == "" {
			s.message = cause(pod)
		}
		if pods[s] == nil {
			order = append(order, s)
		}
		pods[s] = append(pods[s], podName(pod))
	}
	var lines []string
	for _, s := range order {
		names := pods[s][0]
		if more := len(pods[s]) - 1; more > 0 {
			names += fmt.Sprintf(" (and %d more)", more)
		}
		if !strings.Contains(status.GetMessage(), s.message) {
			lines = append(lines, Escape(names+" "+s.message))
		}
		if s.remedy != "" {
			lines = append(lines, Escape("remedy for "+names+": "+s.remedy))
		}
	}
	for _, node := range status.GetNodes() {
		if node.GetState() == sluicev1.State_STATE_FAILED {
			lines = append(lines, Escape("node/"+node.GetName()+": "+withoutRemedy(node.GetMessage(), status)))
		}
	}
	if remedy := actionRemedy(action); remedy != "" {
		lines = append(lines, "remedy: "+remedy)
	}
	return lines
}
