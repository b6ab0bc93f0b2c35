package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A Terminal is a screen that understands ANSI escape sequences.
type Terminal struct {
	// Size is asked before each frame, so that the view follows a resize.
	Size  func() (width, height int)
	Color bool
}

type color int

const (
	plain  color = 0
	red    color = 31
	yellow color = 33
)

const (
	barWidth = 20
	// mostRows keeps one busy node from filling a tall screen.
	mostRows = 12

	eraseBelow = "\x1b[J"
	// A line that wrapped would throw off the count of lines to erase, and the
	// width of remote text is only a guess, so wrapping is off within a frame.
	wrapOff = "\x1b[?7l"
	wrapOn  = "\x1b[?7h"
)

func (t *Terminal) paint(c color, text string) string {
	if !t.Color || c == plain {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", c, text)
}

// prose fits a long line to the screen. With no screen it stays whole, for grep.
func (t *Terminal) prose(c color, line string) []string {
	if t == nil {
		return []string{line}
	}
	width, _ := t.Size()
	lines := wrap(line, width, "  ")
	for i := range lines {
		lines[i] = t.paint(c, lines[i])
	}
	return lines
}

// show prints lines that stay and redraws the live view below them, in one write so that it does not flicker.
func (n *Narrator) show(lines []string) {
	var out strings.Builder
	if n.height > 0 {
		fmt.Fprintf(&out, "\r\x1b[%dA%s", n.height, eraseBelow)
	}
	for _, line := range lines {
		out.WriteString(line + "\n")
	}
	frame := n.frame()
	n.height = len(frame)
	if n.height > 0 {
		out.WriteString(wrapOff + strings.Join(frame, "\n") + "\n" + wrapOn)
	}
	if out.Len() > 0 {
		_, _ = io.WriteString(n.out, out.String()) // Losing the narration must not stop the action.
	}
}

// frame returns the live view: for each action a bar and, if there is space, what it waits for.
func (n *Narrator) frame() []string {
	if n.terminal != nil && n.rollout != nil {
		return n.rollout.frame(n.terminal)
	}
	if n.terminal == nil || len(n.actions) == 0 {
		return nil
	}
	width, height := n.terminal.Size()
	space := max(height-2, 1) // The cursor cannot move up past the top of the screen.
	shown := n.actions[:min(len(n.actions), space)]
	var lines []string
	for _, s := range shown {
		lines = append(lines, s.headline(width))
		lines = append(lines, n.details(s, width, min(space/len(shown)-1, mostRows))...)
	}
	if hidden := len(n.actions) - len(shown); hidden > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", hidden))
	}
	return lines
}

func (s *tracked) headline(width int) string {
	status := s.action.GetStatus()
	start := s.began
	if s.action.GetStartTime() != nil {
		start = s.action.GetStartTime().AsTime()
	}
	progress := strings.ToLower(state(s.action))
	done := gone(status.GetCounts())
	if total := done + int(status.GetCounts().GetRemaining()); total > 0 {
		filled := min(max(barWidth*done/total, 0), barWidth)
		progress = fmt.Sprintf("%s%s  %d/%d pods", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), done, total)
		if s.action.GetCancelRequested() {
			progress += ", canceling"
		}
	}
	tail := "  " + progress + "  " + age(time.Since(start))
	return clip(Escape(subjectOf(s.action)), max(width-utf8.RuneCountInString(tail), 10)) + tail
}

// A waitRow is a pod, or a pool's node, that an action is waiting for.
type waitRow struct {
	name, why, elapsed string
	color              color
}

func waitRows(status *sluicev1.Status) []waitRow {
	var all []waitRow
	for _, node := range status.GetNodes() {
		if node.GetState() == sluicev1.State_STATE_RUNNING {
			all = append(all, waitRow{name: "node/" + node.GetName(), why: join(": ", title(node.GetReason()), nodeTally(node, status))})
		}
	}
	if u := status.GetUnschedulable(); u.GetCount() > 0 {
		all = append(all, waitRow{name: fmt.Sprintf("%d unschedulable", u.GetCount()), why: u.GetMessage(), color: yellow})
	}
	for _, pod := range status.GetPods() {
		if !held(pod) {
			continue
		}
		h := waitRow{name: podName(pod), why: cmp.Or(cause(pod), podOutcome(pod)), elapsed: since(time.Now(), pod.GetSince())}
		if pod.GetOutcome() == sluicev1.Outcome_OUTCOME_BLOCKED {
			h.color = red
		}
		all = append(all, h)
	}
	return all
}

// details returns at most that many rows under an action's bar.
func (n *Narrator) details(s *tracked, width, rows int) []string {
	status := s.action.GetStatus()
	all := waitRows(status)
	switch {
	case rows <= 0:
		return nil
	case s.stalled():
		return []string{clip("  "+Escape(s.waitingFor()), width)}
	case len(all) == 0 && status.GetMessage() != "":
		return []string{clip("  "+Escape(status.GetMessage()), width)}
	}

	var footer []string
	if i := slices.IndexFunc(status.GetPods(), needsHelp); i >= 0 {
		footer = wrap("  remedy: "+Escape(podRemedy(status.GetPods()[i])), width, "  ")
		if len(footer) > rows/2 {
			footer = nil // The pods matter more.
		}
	}
	if fit := rows - len(footer); len(all) > fit {
		if fit > 1 {
			fit--
			hidden := max(len(all), int(status.GetCounts().GetRemaining())) - fit
			footer = slices.Insert(footer, 0, fmt.Sprintf("  and %d more", hidden))
		}
		all = all[:fit]
	}

	const margins, elapsedWidth = 6, 6
	space := max(width-margins-elapsedWidth, 2)
	nameWidth, whyWidth := 0, 0
	for i := range all {
		all[i].name, all[i].why = Escape(all[i].name), Escape(all[i].why)
		nameWidth, whyWidth = max(nameWidth, utf8.RuneCountInString(all[i].name)), max(whyWidth, utf8.RuneCountInString(all[i].why))
	}
	nameWidth = min(nameWidth, max(space/2, space-whyWidth))
	whyWidth = min(whyWidth, space-nameWidth)
	lines := make([]string, 0, rows)
	for _, h := range all {
		why := n.terminal.paint(h.color, fmt.Sprintf("%-*s", whyWidth, clip(h.why, whyWidth)))
		lines = append(lines, strings.TrimRight(fmt.Sprintf("  %-*s  %s  %s", nameWidth, clipMiddle(h.name, nameWidth), why, h.elapsed), " "))
	}
	return append(lines, footer...)
}

func needsHelp(pod *sluicev1.PodReport) bool {
	return pod.GetOutcome() == sluicev1.Outcome_OUTCOME_BLOCKED && pod.GetRemedy() != ""
}

// clipMiddle is clip for pod names, whose last characters tell replicas apart.
func clipMiddle(name string, most int) string {
	const suffix = 5
	runes := []rune(name)
	if len(runes) <= most || most <= 2*suffix {
		return clip(name, most)
	}
	return clip(name, most-suffix) + string(runes[len(runes)-suffix:])
}
