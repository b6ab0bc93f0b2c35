package view

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A trackedRollout is a rollout's latest snapshot, and what has been printed about it.
type trackedRollout struct {
	*sluicev1.Rollout
	// busy holds the failed nodes and then those in flight, so that a frame does not look at the thousands that wait.
	busy []*sluicev1.RolloutNode
	// narrated holds the positions of the nodes that have had a line.
	narrated map[int32]bool
}

// UpdateRollout takes the next snapshot of the one rollout that is followed, with all its nodes.
func (n *Narrator) UpdateRollout(r *sluicev1.Rollout) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.rollout == nil {
		n.rollout = &trackedRollout{narrated: map[int32]bool{}}
	}
	t := n.rollout
	was := t.Rollout
	t.Rollout, t.busy = r, nil
	var lines []string
	for i, node := range r.GetNodes() {
		var before *sluicev1.RolloutNode
		if i < len(was.GetNodes()) {
			before = was.GetNodes()[i]
		}
		busy := hasFailed(node) || InFlight(node)
		if busy {
			t.busy = append(t.busy, node)
		}
		// What ended before this command began is history.
		if node != before && (busy || before != nil) {
			lines = append(lines, t.nodeLines(before, node, n.terminal)...)
		}
	}
	slices.SortStableFunc(t.busy, byUrgency)
	lines = append(lines, t.stateLines(was, n.terminal)...)
	if len(lines) > 0 {
		n.show(lines)
	}
}

func (t *trackedRollout) nodeLines(before, node *sluicev1.RolloutNode, terminal *Terminal) (lines []string) {
	say := func(c color, text string) {
		lines = append(lines, terminal.prose(c, Escape("node/"+rolloutNodeName(t.Rollout, node)+": "+text))...)
	}
	stage, moved := node.GetStage(), node.GetStage() != before.GetStage() || hasFailed(before)
	switch {
	case hasFailed(node) && node.GetFailure() != before.GetFailure():
		say(red, "failed: "+node.GetFailure())
	case terminal != nil || hasFailed(node) || !moved:
	case t.narrated[node.GetPosition()] || !onlyTainted(node):
		t.narrated[node.GetPosition()] = true
		if stage == sluicev1.RolloutStage_ROLLOUT_STAGE_DONE {
			say(plain, join(", ", "done", nodeDetail(node)))
		} else {
			say(plain, stageWord(stage))
		}
	}
	for _, warning := range node.GetWarnings() {
		if !slices.Contains(before.GetWarnings(), warning) {
			say(yellow, "warning: "+warning)
		}
	}
	return lines
}

// onlyTainted holds for the stages that a whole pool goes through at once, as a rollout starts or stops.
func onlyTainted(n *sluicev1.RolloutNode) bool {
	stage := n.GetStage()
	return stage <= sluicev1.RolloutStage_ROLLOUT_STAGE_WAITING || stage == sluicev1.RolloutStage_ROLLOUT_STAGE_ABANDONED ||
		stage == sluicev1.RolloutStage_ROLLOUT_STAGE_UNTAINTING && !n.GetMachineDone()
}

// stateLines tells of the rollout as a whole. On a terminal, what a running rollout waits for is in the live view instead.
func (t *trackedRollout) stateLines(was *sluicev1.Rollout, terminal *Terminal) (lines []string) {
	say := func(text string) {
		lines = append(lines, terminal.prose(plain, Escape(rolloutName(t.Rollout)+": "+text))...)
	}
	if len(t.GetSpec().GetClusters()) > 1 && t.GetCluster() != was.GetCluster() {
		say("at cluster " + t.GetCluster())
	}
	running, changed := t.GetState() == sluicev1.RolloutState_ROLLOUT_STATE_RUNNING, t.GetState() != was.GetState()
	news := t.GetMessage() != "" && t.GetMessage() != was.GetMessage()
	switch {
	case running && changed && was != nil:
		say(join(": ", "resumed", t.GetMessage()))
	case running && news && terminal == nil:
		say(t.GetMessage())
	case !running && (news || changed && t.GetFinishTime() == nil):
		say(t.stateAndCause())
	}
	return lines
}

func (t *trackedRollout) stateAndCause() string {
	if strings.HasPrefix(t.GetMessage(), stateWord(t.Rollout)) || t.GetState() == sluicev1.RolloutState_ROLLOUT_STATE_RUNNING {
		return t.GetMessage()
	}
	return join(": ", stateWord(t.Rollout), t.GetMessage())
}

// frame returns the live view: a bar, what holds the rollout up, and a line for each node that has failed or is in flight.
func (t *trackedRollout) frame(terminal *Terminal) []string {
	const messageRows, stageWidth, elapsedWidth, margins = 2, len("uncordoning"), 6, 8
	width, height := terminal.Size()
	c := t.GetCounts()
	filled := min(max(barWidth*int(c.GetDone()+c.GetVanished())/max(int(c.GetTotal()), 1), 0), barWidth)
	lines := []string{clip(fmt.Sprintf("%s  %s%s  %s  %s", Escape(rolloutName(t.Rollout)), strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled),
		join(", ", fmt.Sprintf("%d/%d nodes", c.GetDone(), c.GetTotal()), unlessZero(c.GetFailed(), "failed")), since(time.Now(), t.GetCreateTime())), width)}
	if text := t.stateAndCause(); text != "" {
		wrapped := wrap("  "+Escape(text), width, "")
		for _, line := range wrapped[:min(len(wrapped), messageRows)] {
			lines = append(lines, terminal.paint(yellow, clip(line, width)))
		}
	}

	space := max(height-2, 1) // The cursor cannot move up past the top of the screen.
	shown := t.busy
	if rows := min(space-len(lines), mostNodes); len(shown) > rows {
		shown = shown[:max(rows-1, 0)]
	}
	shared, nameWidth := max(width-stageWidth-elapsedWidth-margins, 2), 0
	for _, node := range shown {
		nameWidth = min(max(nameWidth, utf8.RuneCountInString(Escape(rolloutNodeName(t.Rollout, node)))), shared/2)
	}
	for _, node := range shown {
		line := strings.TrimRight(fmt.Sprintf("  %-*s  %-*s  %-*s  %s", nameWidth, clipMiddle(Escape(rolloutNodeName(t.Rollout, node)), nameWidth),
			stageWidth, nodeStage(node), elapsedWidth, since(time.Now(), node.GetSince()), Escape(nodeDetail(node))), " ")
		line = clip(line, width)
		if hasFailed(node) {
			line = terminal.paint(red, line)
		}
		lines = append(lines, line)
	}
	if hidden := len(t.busy) - len(shown); hidden > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", hidden))
	}
	return lines[:min(len(lines), space)]
}
