// Package view turns actions into what the CLI shows: narration while they
// run, results, tables, JSON and YAML.
//
// Nearly all of its text comes from a cluster or a server, and passes through
// Escape on the way out.
package view

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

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

// subjectOf is Subject with the name of a node that was found by its provider id.
func subjectOf(action *sluicev1.Action) string {
	if name := action.GetStatus().GetNodeName(); name != "" {
		return "node/" + name
	}
	return Subject(action.GetSpec())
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

func gone(c *sluicev1.PodCounts) int {
	return int(c.GetEvicted()) + int(c.GetDeleted()) + int(c.GetForceDeleted()) + int(c.GetVanished())
}

// nodeTally is the tally of one node of a pool.
func nodeTally(node *sluicev1.NodeReport, status *sluicev1.Status) string {
	return tally(node.GetCounts(), slices.DeleteFunc(slices.Clone(status.GetPods()), func(pod *sluicev1.PodReport) bool {
		// A plan counts a pod that would wait its turn as evicted.
		return pod.GetNodeName() != node.GetName() || held(pod) && node.GetCounts().GetRemaining() == 0
	}))
}
