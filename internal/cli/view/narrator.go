package view

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// stalledAfter is how long an action may be pending before the user is told what it waits for.
const stalledAfter = 3 * time.Second

// A Narrator reports the progress of actions. On a terminal it redraws a live
// view below its lines; elsewhere it prints a line for each change. It is safe
// for concurrent use.
type Narrator struct {
	out      io.Writer
	terminal *Terminal

	mu      sync.Mutex
	actions []*tracked      // those that are not final, in order of appearance
	height  int             // of the live view on the screen
	said    map[string]bool // the lines about a plan that have been printed
	rollout *trackedRollout // instead of actions, if one is followed
}

// A tracked is an action's latest snapshot, and what has been printed about it.
type tracked struct {
	action  *sluicev1.Action
	began   time.Time
	printed map[string]string // by topic
}

// changed records a topic's state, and reports whether it differs from the last one.
func (s *tracked) changed(topic, state string) bool {
	if s.printed[topic] == state {
		return false
	}
	s.printed[topic] = state
	return true
}

// NewNarrator returns a Narrator that writes to out, which is a terminal if one is given.
func NewNarrator(out io.Writer, terminal *Terminal) *Narrator {
	return &Narrator{out: out, terminal: terminal, said: map[string]bool{}}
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
	i := slices.IndexFunc(n.actions, func(s *tracked) bool { return s.action.GetId() == action.GetId() })
	if i < 0 {
		i = len(n.actions)
		n.actions = append(n.actions, &tracked{began: time.Now(), printed: map[string]string{}})
	}
	s, status := n.actions[i], action.GetStatus()
	s.action = action

	var lines []string
	if n.terminal == nil && !action.GetSpec().GetDryRun() && action.GetSpec().GetPlanRemoval() == nil {
		lines = s.changes()
	}
	if spec.Final(status.GetState()) {
		n.actions = slices.Delete(n.actions, i, i+1)
		lines = append(lines, n.ending(s)...)
	}
	if len(lines) > 0 { // Otherwise the next tick redraws, which bounds the rate.
		n.show(lines)
	}
}

// Tick redraws the live view, and reports actions that no agent has taken. Call it a few times a second.
func (n *Narrator) Tick() {
	n.mu.Lock()
	defer n.mu.Unlock()
	var lines []string
	for _, s := range n.actions {
		if n.terminal == nil && s.stalled() && s.changed("stalled", s.waitingFor()) {
			lines = append(lines, s.line(s.waitingFor()))
		}
	}
	n.show(lines)
}

// Forget drops an action that will not be updated again.
func (n *Narrator) Forget(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.actions = slices.DeleteFunc(n.actions, func(s *tracked) bool { return s.action.GetId() == id })
}

// Close erases the live view.
func (n *Narrator) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.actions, n.rollout = nil, nil
	n.show(nil)
}

func (s *tracked) line(text string) string {
	return Escape(subjectOf(s.action) + ": " + text)
}

func (s *tracked) stalled() bool {
	return s.action.GetStatus().GetState() == sluicev1.State_STATE_PENDING && time.Since(s.began) >= stalledAfter
}

func (s *tracked) waitingFor() string {
	// Any other message is what an agent said before it lost the action.
	if message := s.action.GetStatus().GetMessage(); strings.HasPrefix(message, "waiting for action ") || strings.HasPrefix(message, "waiting, because ") {
		return message
	}
	if s.action.GetCluster() == "" {
		return "waiting for the API server, or an earlier action on the node"
	}
	return fmt.Sprintf("waiting for an agent of cluster %q, or an earlier action on the node", s.action.GetCluster())
}

// changes returns a line for each thing that the latest snapshot adds.
func (s *tracked) changes() []string {
	status := s.action.GetStatus()
	running := status.GetState() == sluicev1.State_STATE_RUNNING
	var lines []string
	tell := func(topic, state, text string) {
		if s.changed(topic, state) && text != "" {
			lines = append(lines, s.line(text))
		}
	}
	if attempts := s.action.GetAttempts(); attempts > 1 && running {
		tell("attempt", fmt.Sprint(attempts), fmt.Sprintf("an agent resumed it (attempt %d)", attempts))
	}
	// Other kinds of action may find the node cordoned, but that is not their doing, or is their whole result.
	if status.GetCordoned() && running && emptiesNode(s.action) {
		tell("cordon", "printed", "cordoned")
	}
	for _, pod := range status.GetPods() {
		// A pod that waits for no reason has its eviction on the way.
		if alwaysIgnored[pod.GetReason()] != "" || pod.GetOutcome() == sluicev1.Outcome_OUTCOME_WAITING && cause(pod) == "" {
			continue
		}
		what := podOutcome(pod)
		if why := cause(pod); why != "" && pod.GetReason() != sluicev1.Reason_REASON_TERMINATING {
			what += " (" + why + ")"
		}
		tell("pod "+podName(pod)+pod.GetUid(), what, podOnNode(pod)+" "+what)
	}
	tell("unschedulable", unschedulable(status), unschedulable(status))
	if s.action.GetSpec().GetWaitForNodes() != nil {
		if running {
			tell("wait", status.GetMessage(), status.GetMessage())
		}
		return lines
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

// ending explains a result, unless the node is simply safe to power off. Warnings
// are printed only now, because their text changes as they come to list more pods.
func (n *Narrator) ending(s *tracked) []string {
	status := s.action.GetStatus()
	if s.action.GetSpec().GetPlanRemoval() != nil {
		return nil // The result has it all.
	}
	var lines []string
	for _, warning := range status.GetWarnings() {
		lines = append(lines, n.terminal.prose(yellow, s.line("warning: "+warning))...)
	}
	if status.GetMessage() != "" && !status.GetSafeToPowerOff() {
		tone := red
		if status.GetState() == sluicev1.State_STATE_SUCCEEDED {
			tone = plain
		}
		lines = append(lines, n.terminal.prose(tone, s.line(withoutRemedy(status.GetMessage(), status)))...)
	}
	if text := unschedulable(status); text != "" && s.changed("unschedulable", text) {
		lines = append(lines, n.terminal.prose(yellow, s.line(text))...)
	}
	// The dry runs of several nodes are parts of one plan, and say much the same.
	for line := range strings.Lines(shortfalls(status.GetPlan(), 0)) {
		if !n.said[line] {
			n.said[line] = true
			lines = append(lines, n.terminal.prose(plain, strings.TrimSuffix(line, "\n"))...)
		}
	}
	for _, line := range explain(s.action) {
		lines = append(lines, n.terminal.prose(plain, "  "+Escape(line))...)
	}
	return lines
}
