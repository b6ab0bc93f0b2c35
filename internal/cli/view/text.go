// Package view turns actions into what the CLI shows: narration while they
// run, results, tables, JSON and YAML.
//
// Nearly all of its text comes from a cluster or a server, and passes through
// Escape on the way out.
package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Escape spells out the characters that could drive a terminal, start a new
// line or reorder the text around them.
func Escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unsafe(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func unsafe(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// clip shortens text to at most that many characters.
func clip(text string, most int) string {
	runes := []rune(text)
	if len(runes) <= most {
		return text
	}
	return string(runes[:max(most-1, 0)]) + "…"
}

// wrap breaks a line between words, and adds to the indent after the first break.
func wrap(line string, width int, moreIndent string) []string {
	text := strings.TrimLeft(line, " ")
	indent := line[:len(line)-len(text)]
	lines := []string{indent}
	for i, word := range strings.Fields(text) {
		switch last := &lines[len(lines)-1]; {
		case i == 0:
			*last += word
		case utf8.RuneCountInString(*last+" "+word) <= width:
			*last += " " + word
		default:
			lines = append(lines, indent+moreIndent+word)
		}
	}
	return lines
}

// hang ends a line with text, and continues the text below its own start if it is too wide. A width of zero is no limit.
func hang(prefix, text string, width int) string {
	indent := utf8.RuneCountInString(prefix)
	if width == 0 || indent+utf8.RuneCountInString(text) <= width {
		return strings.TrimRight(prefix+text, " ") + "\n"
	}
	return prefix + strings.Join(wrap(text, width-indent, ""), "\n"+strings.Repeat(" ", indent)) + "\n"
}

// Word spells an enum value for a sentence or a flag: OUTCOME_FORCE_DELETED is
// "force-deleted". A value from a later release stays a number.
func Word(value fmt.Stringer) string {
	_, name, known := strings.Cut(value.String(), "_")
	switch {
	case !known:
		return value.String()
	case name == "UNSPECIFIED":
		return ""
	}
	return strings.ToLower(strings.ReplaceAll(name, "_", "-"))
}

// title spells an enum value as Kubernetes does in tables: "DisruptionBudget".
func title(value fmt.Stringer) string {
	var out strings.Builder
	for part := range strings.FieldsFuncSeq(Word(value), func(r rune) bool { return r == '-' }) {
		out.WriteString(strings.ToUpper(part[:1]) + part[1:])
	}
	return out.String()
}

// age shows a length of time as kubectl does. Clocks differ, so it may come in negative.
func age(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

// Subject names what an action is about: "node/worker-1", "pool/zone=a" or "nodes/zone=a".
func Subject(s *sluicev1.ActionSpec) string {
	switch {
	case s.GetDrainPool() != nil:
		return "pool/" + target(s)
	case spec.AboutOneNode(s):
		return "node/" + target(s)
	default:
		return join("/", "nodes", target(s))
	}
}

// target is how an action picks its nodes.
func target(s *sluicev1.ActionSpec) string {
	const listed = 3
	named := s.GetPlanRemoval().GetNodes()
	if len(named) > listed {
		named = []string{named[0], fmt.Sprintf("+%d", len(named)-1)}
	}
	return cmp.Or(s.GetNodeName(), s.GetProviderId(), strings.Join(named, ","), s.GetDrainPool().GetNodeSelector(),
		s.GetWaitForNodes().GetNodeSelector(), s.GetPlanRemoval().GetNodeSelector(), s.GetInspectNodes().GetNodeSelector())
}

// subjectOf is Subject with the name of a node that was found by its provider id.
func subjectOf(action *sluicev1.Action) string {
	if name := action.GetStatus().GetNodeName(); name != "" {
		return "node/" + name
	}
	return Subject(action.GetSpec())
}

// unschedulable says which replacements cannot start, and why.
func unschedulable(status *sluicev1.Status) string {
	u := status.GetUnschedulable()
	switch u.GetCount() {
	case 0:
		return ""
	case 1:
		return join(": ", "1 replacement cannot start", u.GetExample(), u.GetMessage())
	default:
		return join(": ", join(", such as ", fmt.Sprintf("%d replacements cannot start", u.GetCount()), u.GetExample()), u.GetMessage())
	}
}

// ShortID returns as much of a random UUID as it takes to find it again. Other ids are kept whole.
func ShortID(id string) string {
	const random, length = 4, 8
	if parsed, err := uuid.Parse(id); err == nil && parsed.Version() == random && parsed.String() == id {
		return id[:length]
	}
	return id
}

// Verb names the kind of action by its command.
func Verb(s *sluicev1.ActionSpec) string {
	if s.GetDrainPool() != nil {
		return spec.KindDrain
	}
	return cmp.Or(spec.Kind(s), "action")
}

func podName(pod *sluicev1.PodReport) string { return pod.GetNamespace() + "/" + pod.GetName() }

// podOnNode also names the pod's node, which only a pool's reports have.
func podOnNode(pod *sluicev1.PodReport) string { return join(" on ", podName(pod), pod.GetNodeName()) }

// cause says in a few words what holds a pod, or why it stays.
func cause(pod *sluicev1.PodReport) string {
	return join(" ", title(pod.GetReason()), strings.Join(pod.GetBlockedBy(), ","))
}

// held reports whether the pod is still on the node and due to go.
func held(pod *sluicev1.PodReport) bool {
	outcome := pod.GetOutcome()
	return outcome == sluicev1.Outcome_OUTCOME_BLOCKED || outcome == sluicev1.Outcome_OUTCOME_WAITING ||
		outcome == sluicev1.Outcome_OUTCOME_TERMINATING
}

// alwaysIgnored names the kinds of pod that no drain evicts.
var alwaysIgnored = map[sluicev1.Reason]string{
	sluicev1.Reason_REASON_DAEMON_SET: "DaemonSet",
	sluicev1.Reason_REASON_MIRROR_POD: "mirror",
	sluicev1.Reason_REASON_FINISHED:   "finished",
}

func gone(c *sluicev1.PodCounts) int {
	return int(c.GetEvicted()) + int(c.GetDeleted()) + int(c.GetForceDeleted()) + int(c.GetVanished())
}

// podOutcome avoids the API's "left", which would read as if the pod had gone.
func podOutcome(pod *sluicev1.PodReport) string {
	if pod.GetOutcome() == sluicev1.Outcome_OUTCOME_LEFT {
		return "ignored"
	}
	return Word(pod.GetOutcome())
}

// tally lists the counts that are not zero: "3 evicted, 1 blocked, 1 DaemonSet pod ignored".
// The counts are exact. The reports, which may be cut short, only break them down.
func tally(c *sluicev1.PodCounts, pods []*sluicev1.PodReport) string {
	reported := map[string]int32{}
	remaining, ignored := c.GetRemaining(), c.GetLeft()
	for _, pod := range pods {
		if held(pod) {
			reported[podOutcome(pod)]++
			remaining--
		} else if pod.GetOutcome() == sluicev1.Outcome_OUTCOME_LEFT {
			reported[cmp.Or(alwaysIgnored[pod.GetReason()], "workload")]++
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
	return join(", ", append(parts, part(ignored, "pod ignored"), part(c.GetCutShort(), "with grace cut short"))...)
}

// nodeTally is the tally of one node of a pool.
func nodeTally(node *sluicev1.NodeReport, status *sluicev1.Status) string {
	return tally(node.GetCounts(), slices.DeleteFunc(slices.Clone(status.GetPods()), func(pod *sluicev1.PodReport) bool {
		// A plan counts a pod that would wait its turn as evicted.
		return pod.GetNodeName() != node.GetName() || held(pod) && node.GetCounts().GetRemaining() == 0
	}))
}

// join is strings.Join without the empty parts.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
