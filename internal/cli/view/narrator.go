package view

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// patience is how long an action may be pending before that deserves a word.
const patience = 3 * time.Second

// A Narrator tells how actions are getting on. On a terminal it redraws a live
// view below its lines; elsewhere it prints a line for each change. It is safe
// for concurrent use.
type Narrator struct {
	out      io.Writer
	terminal *Terminal

	mu      sync.Mutex
	stories []*story // of the actions that are not final, in order of appearance
	height  int      // of the live view on the screen
}

// A story is an action's latest snapshot, and what has been told of it.
type story struct {
	action *sluicev1.Action
	began  time.Time
	told   map[string]string // by topic
}

// news reports whether this is the first time in a row that a topic has come to this.
func (s *story) news(topic, state string) bool {
	if s.told[topic] == state {
		return false
	}
	s.told[topic] = state
	return true
}

// NewNarrator returns a Narrator that writes to out, which is a terminal if one is given.
func NewNarrator(out io.Writer, terminal *Terminal) *Narrator {
	return &Narrator{out: out, terminal: terminal}
}

// Sayf prints one line that stays.
func (n *Narrator) Sayf(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.show([]string{Escape(fmt.Sprintf(format, args...))})
}

// Update takes an action's next snapshot.
func (n *Narrator) Update(action *sluicev1.Action) {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.IndexFunc(n.stories, func(s *story) bool { return s.action.GetId() == action.GetId() })
	if i < 0 {
		i = len(n.stories)
		n.stories = append(n.stories, &story{began: time.Now(), told: map[string]string{}})
	}
	s, status := n.stories[i], action.GetStatus()
	s.action = action

	var lines []string
	if n.terminal == nil && !action.GetSpec().GetDryRun() {
		lines = s.changes()
	}
	if spec.Final(status.GetState()) {
		n.stories = slices.Delete(n.stories, i, i+1)
		lines = append(lines, n.ending(s)...)
	}
	if len(lines) > 0 { // Otherwise the next tick redraws, which bounds the rate.
		n.show(lines)
	}
}

// Tick redraws the live view, and speaks up for actions that nobody takes. Call it a few times a second.
func (n *Narrator) Tick() {
	n.mu.Lock()
	defer n.mu.Unlock()
	var lines []string
	for _, s := range n.stories {
		if n.terminal == nil && s.stalled() && s.news("stalled", "told") {
			lines = append(lines, s.line(s.waitingFor()))
		}
	}
	n.show(lines)
}

// Close erases the live view.
func (n *Narrator) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.stories = nil
	n.show(nil)
}

func (s *story) line(text string) string {
	return Escape(Subject(s.action.GetSpec()) + ": " + text)
}

func (s *story) stalled() bool {
	return s.action.GetStatus().GetState() == sluicev1.State_STATE_PENDING && time.Since(s.began) >= patience
}

func (s *story) waitingFor() string {
	if s.action.GetCluster() == "" {
		return "waiting for an earlier action on the node"
	}
	return fmt.Sprintf("waiting for an agent of cluster %q, or an earlier action on the node", s.action.GetCluster())
}

// changes returns a line for each thing that the latest snapshot adds.
func (s *story) changes() []string {
	status := s.action.GetStatus()
	running := status.GetState() == sluicev1.State_STATE_RUNNING
	var lines []string
	tell := func(topic, state, text string) {
		if s.news(topic, state) && text != "" {
			lines = append(lines, s.line(text))
		}
	}
	if attempts := s.action.GetAttempts(); attempts > 1 && running {
		tell("attempt", fmt.Sprint(attempts), fmt.Sprintf("an agent resumed it (attempt %d)", attempts))
	}
	if status.GetCordoned() && running {
		tell("cordon", "told", "cordoned")
	}
	for _, pod := range status.GetPods() {
		// A pod that waits for no reason has its eviction on the way.
		if routine(pod) || pod.GetOutcome() == sluicev1.Outcome_OUTCOME_WAITING && cause(pod) == "" {
			continue
		}
		what := Word(pod.GetOutcome())
		if why := cause(pod); why != "" && pod.GetReason() != sluicev1.Reason_REASON_TERMINATING {
			what += " (" + why + ")"
		}
		tell("pod "+podName(pod)+pod.GetUid(), what, podName(pod)+" "+what)
	}
	for _, node := range status.GetNodes() {
		what := join(": ", Word(node.GetState()), title(node.GetReason()))
		tell("node "+node.GetName(), what, "node/"+node.GetName()+" "+what)
	}
	// Where pods are held, their own lines say more than the summary does.
	if running && status.GetReason() != sluicev1.Reason_REASON_UNSPECIFIED && !slices.ContainsFunc(status.GetPods(), held) {
		tell("reason", title(status.GetReason()), status.GetMessage())
	}
	return lines
}

// ending explains a result, unless it speaks for itself. Warnings wait until
// now because each is reworded as the pods that it lists grow in number.
func (n *Narrator) ending(s *story) []string {
	status := s.action.GetStatus()
	var lines []string
	for _, warning := range status.GetWarnings() {
		lines = append(lines, n.terminal.prose(yellow, s.line("warning: "+InFlags(warning)))...)
	}
	if status.GetMessage() != "" && !status.GetSafeToPowerOff() {
		tone := red
		if status.GetState() == sluicev1.State_STATE_SUCCEEDED {
			tone = plain
		}
		lines = append(lines, n.terminal.prose(tone, s.line(InFlags(status.GetMessage())))...)
	}
	for _, line := range explain(s.action) {
		lines = append(lines, n.terminal.prose(plain, "  "+line)...)
	}
	return lines
}
