package report

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	forceText = " removed with zero grace: the containers may still run until the machine is off"
	staysText = "stays on the node: it "
	earlyText = "was removed by something else before its replacement was available, so its Deployment may have been short of a replica"
)

// groupPattern takes apart a warning made by Group.
var groupPattern = regexp.MustCompile(`(?s)^([a-z0-9-]+/[a-z0-9.-]+(?:, [a-z0-9-]+/[a-z0-9.-]+)*)(?: and (\d+) more)?: (.*)$`)

func warnings(d *plan.Drain, p plan.Plan, counts *sluicev1.PodCounts) []string {
	groups, pods := map[string][]string{}, slices.Clone(d.Gone)
	for _, v := range p.Verdicts {
		pods = append(pods, v.Pod)
		if v.Outcome == left && v.Pod.Workload() {
			text := staysText + explain(d, v).message
			groups[text] = append(groups[text], v.Pod.String())
		}
	}
	for _, unseen := range d.Unseen {
		if strings.HasPrefix(unseen.GetMessage(), strings.TrimSuffix(servesText, ": ")) {
			groups[earlyText] = append(groups[earlyText], unseen.GetNamespace()+"/"+unseen.GetName())
		}
	}
	for _, t := range pods {
		for _, text := range warningsAbout(d, t) {
			groups[text] = append(groups[text], t.String())
		}
	}
	warnings := carryOver(d.Earlier.GetWarnings(), groups)
	if n := counts.GetForceDeleted(); n > 0 {
		warnings = slices.Insert(warnings, 0, ForceWarning(int(n)))
	}
	return warnings
}

func warningsAbout(d *plan.Drain, t *plan.TrackedPod) []string {
	texts := slices.Clone(t.Warnings)
	if t.RemovedAs != 0 && t.Unmanaged() {
		texts = append(texts, losses[sluicev1.Reason_REASON_UNMANAGED])
	}
	if t.RemovedAs != 0 && t.LocalData {
		texts = append(texts, losses[sluicev1.Reason_REASON_LOCAL_DATA])
	}
	if why, unknown := d.JobFailure(t); t.RemovedAs != 0 && why != "" {
		_, text := loss(d, t)
		texts = append(texts, text)
	} else if t.RemovedAs != 0 && unknown != "" {
		texts = append(texts, "may make its Job fail for good when it goes; the Job could not be read: "+unknown)
	}
	if obstacle := d.ReplacementObstacle(t); obstacle != "" {
		texts = append(texts, "cannot be replaced first, and is drained the ordinary way: "+obstacle)
	}
	if t.ConnectionObstacle != "" {
		texts = append(texts, "cannot leave its Services first, and gets only settle_time: "+t.ConnectionObstacle)
	}
	if t.EndedEarly {
		texts = append(texts, earlyText)
	}
	if t.Unreplaced {
		texts = append(texts, "has to go before its replacement is available, because of the deadline")
	}
	if t.Shortfall != nil {
		texts = append(texts, "gets less time to stop than its grace period")
	}
	return texts
}

// carryOver is Group with the warnings of an earlier attempt merged in: their pods may be gone, and with
// them all that the warnings were made from. Those that every attempt works out afresh are dropped.
func carryOver(earlier []string, groups map[string][]string) []string {
	var others []string
	totals := map[string]int{}
	for _, warning := range earlier {
		switch parts := groupPattern.FindStringSubmatch(warning); {
		case strings.HasSuffix(warning, forceText), parts != nil && strings.HasPrefix(parts[3], staysText):
		case parts == nil:
			others = append(others, warning)
		default:
			names, text := strings.Split(parts[1], ", "), parts[3]
			unnamed, _ := strconv.Atoi(parts[2]) // Empty means none.
			groups[text], totals[text] = append(groups[text], names...), len(names)+unnamed
		}
	}
	return append(group(groups, totals), others...)
}

// ForceWarning says what zero grace risks.
func ForceWarning(pods int) string { return Pods(pods) + forceText }

// Group turns texts, each with the pods that it is about, into sorted warnings.
func Group(groups map[string][]string) []string { return group(groups, nil) }

// group is told of texts that are about more pods than are known by name.
func group(groups map[string][]string, totals map[string]int) []string {
	var warnings []string
	for text, names := range groups {
		slices.Sort(names)
		names = slices.Compact(names)
		warnings = append(warnings, spec.Clip(someOf(names, max(len(names), totals[text]))+": "+text, 2*maxMessage))
	}
	slices.Sort(warnings)
	return warnings
}
