package words

import (
	"cmp"
	"fmt"
	"strings"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Target is how an action picks its nodes.
func Target(s *sluicev1.ActionSpec) string {
	const listed = 3
	named := s.GetPlanRemoval().GetNodes()
	if len(named) > listed {
		named = []string{named[0], fmt.Sprintf("+%d", len(named)-1)}
	}
	return cmp.Or(s.GetNodeName(), s.GetProviderId(), strings.Join(named, ","), s.GetDrainPool().GetNodeSelector(),
		s.GetWaitForNodes().GetNodeSelector(), s.GetPlanRemoval().GetNodeSelector(), s.GetInspectNodes().GetNodeSelector())
}

// Cause gives a blocker's message its subject, since what is reported of a pod reads "is under PDB web".
func Cause(blocker *sluicev1.Blocker) string {
	if actions := blocker.GetActions(); len(actions) > 0 && len(actions[0].GetPods()) > 0 {
		return actions[0].GetPods()[0] + " " + blocker.GetMessage()
	}
	return blocker.GetMessage()
}

// EmptiesNode reports whether the action is meant to leave its node fit to power off.
func EmptiesNode(action *sluicev1.Action) bool {
	return action.GetSpec().GetDrainNode() != nil || action.GetSpec().GetDeleteNode() != nil || action.GetStatus().GetSafeToPowerOff()
}

// Unschedulable says which replacements cannot start, and why.
func Unschedulable(status *sluicev1.Status) string {
	u := status.GetUnschedulable()
	switch u.GetCount() {
	case 0:
		return ""
	case 1:
		return Join(": ", "1 replacement cannot start", u.GetExample(), u.GetMessage())
	default:
		return Join(": ", Join(", such as ", fmt.Sprintf("%d replacements cannot start", u.GetCount()), u.GetExample()), u.GetMessage())
	}
}

// Held reports whether the pod is still on the node and due to go.
func Held(pod *sluicev1.PodReport) bool {
	outcome := pod.GetOutcome()
	return outcome == sluicev1.Outcome_OUTCOME_BLOCKED || outcome == sluicev1.Outcome_OUTCOME_WAITING ||
		outcome == sluicev1.Outcome_OUTCOME_TERMINATING
}

// AlwaysIgnored names the kinds of pod that no drain evicts.
var AlwaysIgnored = map[sluicev1.Reason]string{
	sluicev1.Reason_REASON_DAEMON_SET: "DaemonSet",
	sluicev1.Reason_REASON_MIRROR_POD: "mirror",
	sluicev1.Reason_REASON_FINISHED:   "finished",
}

// PodOutcome avoids the API's "left", which would read as if the pod had gone.
func PodOutcome(pod *sluicev1.PodReport) string {
	if pod.GetOutcome() == sluicev1.Outcome_OUTCOME_LEFT {
		return "ignored"
	}
	return Word(pod.GetOutcome())
}

// Tally lists the counts that are not zero: "3 evicted, 1 blocked, 1 DaemonSet pod ignored".
// The counts are exact. The reports, which may be cut short, only break them down.
func Tally(c *sluicev1.PodCounts, pods []*sluicev1.PodReport) string {
	reported := map[string]int32{}
	remaining, ignored := c.GetRemaining(), c.GetLeft()
	for _, pod := range pods {
		if Held(pod) {
			reported[PodOutcome(pod)]++
			remaining--
		} else if pod.GetOutcome() == sluicev1.Outcome_OUTCOME_LEFT {
			reported[cmp.Or(AlwaysIgnored[pod.GetReason()], "workload")]++
			ignored--
		}
	}
	part := func(n int32, words string) string {
		if n <= 0 {
			return ""
		} else if n > 1 {
			words = strings.Replace(words, "pod", "pods", 1)
		}
		return fmt.Sprintf("%d %s", n, words)
	}
	parts := []string{part(c.GetEvicted(), "evicted"), part(c.GetDeleted(), "deleted"), part(c.GetForceDeleted(), "force-deleted"), part(c.GetVanished(), "vanished")}
	for _, outcome := range []string{"blocked", "waiting", "terminating"} {
		parts = append(parts, part(reported[outcome], outcome))
	}
	parts = append(parts, part(remaining, "still to evict"))
	for _, kind := range []string{"workload", "DaemonSet", "mirror", "finished"} {
		parts = append(parts, part(reported[kind], kind+" pod ignored"))
	}
	return Join(", ", append(parts, part(ignored, "pod ignored"), part(c.GetCutShort(), "with grace cut short"))...)
}
