package view

import (
	"fmt"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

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
	field("Action", join(" ", kind(s), Subject(s)))
	field("State", state(action))
	field("Reason", title(status.GetReason()))
	for _, b := range blockers(action) {
		field("Cause", b.pods+" "+b.message)
		field("Remedy", b.remedy)
	}
	for _, failure := range nodeFailures(action) {
		field("Cause", failure)
	}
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
	field("Cluster", action.GetCluster())
	field("Note", s.GetNote())
	field("Created", join(" by ", ago(since(now, action.GetCreateTime())), action.GetCreatedBy()))
	field("Started", ago(since(now, action.GetStartTime())))
	field("Finished", ago(since(now, action.GetFinishTime())))
	if action.GetAttempts() > 1 {
		field("Attempts", fmt.Sprint(action.GetAttempts()))
	}
	return join("\n", out.String(), nodeTable(status, now, width), podTable(status, width))
}
