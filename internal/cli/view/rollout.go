package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// mostNodes is how many of a rollout's nodes a table lists without -o wide.
const mostNodes = 20

// A CommandLine spells a sluice command, given its words, so that it can be pasted.
type CommandLine func(words ...string) string

// TaskWord is "add", "remove" or "reboot".
func TaskWord(kind sluicev1.TaskKind) string { return strings.TrimPrefix(Word(kind), "kind-") }

func stageWord(stage sluicev1.RolloutStage) string { return strings.TrimPrefix(Word(stage), "stage-") }

func stateWord(r *sluicev1.Rollout) string { return strings.TrimPrefix(Word(r.GetState()), "state-") }

func stateTitle(r *sluicev1.Rollout) string { return strings.TrimPrefix(title(r.GetState()), "State") }

func modeWord(s *sluicev1.RolloutSpec) string { return strings.TrimPrefix(Word(s.GetMode()), "mode-") }

func rolloutName(r *sluicev1.Rollout) string { return "rollout " + ShortID(r.GetId()) }

// rolloutNodeName adds the cluster if the rollout has several, whose nodes may have the same names.
func rolloutNodeName(r *sluicev1.Rollout, n *sluicev1.RolloutNode) string {
	if len(r.GetSpec().GetClusters()) > 1 {
		return n.GetCluster() + "/" + n.GetName()
	}
	return n.GetName()
}

func hasFailed(n *sluicev1.RolloutNode) bool { return n.GetFailure() != "" }

// nodeDetail says why a node failed, what it waits for, or what took its place.
func nodeDetail(n *sluicev1.RolloutNode) string {
	if n.GetReplacementName() != "" && n.GetStage() == sluicev1.RolloutStage_ROLLOUT_STAGE_DONE {
		return "replaced by " + n.GetReplacementName()
	}
	return cmp.Or(n.GetFailure(), n.GetMessage())
}

func nodeStage(n *sluicev1.RolloutNode) string {
	if hasFailed(n) {
		return "failed"
	}
	return stageWord(n.GetStage())
}

// RolloutStarted says what a new rollout is going to do.
func RolloutStarted(r *sluicev1.Rollout) string {
	s := r.GetSpec()
	return fmt.Sprintf("%s: %s %s with %s in %s", rolloutName(r), modeWord(s), counted(int(r.GetCounts().GetTotal()), "node"), s.GetNodeSelector(), clustersOf(s))
}

func clustersOf(s *sluicev1.RolloutSpec) string {
	if len(s.GetClusters()) == 1 {
		return "cluster " + s.GetClusters()[0]
	}
	return "clusters " + strings.Join(s.GetClusters(), ", ")
}

// RolloutResult is the line that a command leaves on stdout.
func RolloutResult(r *sluicev1.Rollout) string {
	took := ""
	if r.GetFinishTime() != nil {
		took = "after " + age(r.GetFinishTime().AsTime().Sub(r.GetCreateTime().AsTime()))
	}
	return Escape(join(" ", rolloutName(r), stateWord(r), took)+": "+rolloutTally(r)) + "\n"
}

// Rollouts returns the table of `sluice rollout list`.
func Rollouts(rollouts []*sluicev1.Rollout, now time.Time, wide bool) string {
	header := []string{"ID", "MODE", "SELECTOR", "CLUSTER", "STATE", "DONE", "FAILED", "AGE"}
	if wide {
		header = append(header, "CREATED-BY")
	}
	t := newTable(append(header, "NOTE")...)
	for _, r := range rollouts {
		s, c := r.GetSpec(), r.GetCounts()
		row := []string{ShortID(r.GetId()), modeWord(s), clip(s.GetNodeSelector(), 30), r.GetCluster(), stateTitle(r),
			fmt.Sprintf("%d/%d", c.GetDone(), c.GetTotal()), strconv.Itoa(int(c.GetFailed())), since(now, r.GetCreateTime())}
		if wide {
			row[0], row[2], row[3] = r.GetId(), s.GetNodeSelector(), strings.Join(s.GetClusters(), ",")
			t.add(append(row, r.GetCreatedBy(), s.GetNote())...)
			continue
		}
		if others := len(s.GetClusters()) - 1; others > 0 {
			row[3] += fmt.Sprintf(",+%d", others)
		}
		t.add(append(row, clip(s.GetNote(), 40))...)
	}
	return t.flush()
}

// A Step is something that the user can do about a rollout, and the command for it.
type Step struct{ Purpose, Command string }

// NextSteps says how to go on with a rollout that needs somebody. Hook is the word to give after --hook.
func NextSteps(r *sluicev1.Rollout, command CommandLine, hook string) []Step {
	id := ShortID(r.GetId())
	var serving []string
	if hook != "" {
		serving = []string{"--hook", hook}
	}
	resume := func(flags ...string) string {
		return command(slices.Concat([]string{"rollout", "resume", id}, flags, serving)...)
	}
	var steps []Step
	failed := slices.IndexFunc(r.GetNodes(), hasFailed)
	if failed >= 0 {
		if n := r.GetNodes()[failed]; n.GetStage() == sluicev1.RolloutStage_ROLLOUT_STAGE_DRAINING && len(n.GetDrainIds()) > 0 {
			steps = append(steps, Step{"see the drain of " + n.GetName(), command("get", n.GetDrainIds()[len(n.GetDrainIds())-1])})
		}
	}
	state := r.GetState()
	paused, running := state == sluicev1.RolloutState_ROLLOUT_STATE_PAUSED, state == sluicev1.RolloutState_ROLLOUT_STATE_RUNNING
	if (paused || running) && hook == "" && slices.ContainsFunc(r.GetNodes(), func(n *sluicev1.RolloutNode) bool { return n.GetTask().GetOffered() }) {
		steps = append(steps, Step{"run its tasks", command("rollout", "serve", id, "--hook", "PATH")})
	}
	abort := Step{"or give up", command("rollout", "abort", id)}
	switch {
	case paused && failed >= 0:
		return append(steps, Step{"fix the cause, and try again", resume()}, Step{"or leave the failed nodes", resume("--skip-failed")}, abort)
	case paused:
		return append(steps, Step{"go on", resume()}, abort)
	case running && failed >= 0:
		return append(steps, Step{"fix the cause, and try again", resume()})
	default:
		return steps
	}
}

// DescribeRollout returns what `sluice rollout status` shows, starting with the state and the cause
// of it. Lines fit the width, unless it is zero. Only with wide are all nodes listed.
func DescribeRollout(r *sluicev1.Rollout, now time.Time, width int, wide bool, command CommandLine) string {
	s := r.GetSpec()
	var out strings.Builder
	field := func(name, value string) {
		if value != "" {
			out.WriteString(hang(fmt.Sprintf("%-10s", name+":"), Escape(value), width))
		}
	}
	field("State", stateTitle(r))
	field("Cause", r.GetMessage())
	label := "Remedy:"
	for _, step := range NextSteps(r, command, "") {
		// A command is never wrapped, so that it can be copied.
		fmt.Fprintf(&out, "%-10s%s:\n%12s%s\n", label, Escape(step.Purpose), "", Escape(step.Command))
		label = ""
	}
	if r.GetState() == sluicev1.RolloutState_ROLLOUT_STATE_FAILED {
		field("Remedy", "fix the cause, and start a new rollout; it takes every node that matches, those that are done included")
	}
	field("Progress", rolloutTally(r))
	field("Rollout", modeWord(s)+" "+s.GetNodeSelector()+" in "+clustersOf(s))
	if len(s.GetClusters()) > 1 {
		field("At", "cluster "+r.GetCluster())
	}
	field("Limits", limitsOf(s))
	field("Window", s.GetWindow())
	field("ID", r.GetId())
	field("Note", s.GetNote())
	field("Created", join(" by ", ago(since(now, r.GetCreateTime())), r.GetCreatedBy()))
	field("Finished", ago(since(now, r.GetFinishTime())))
	return join("\n", out.String(), rolloutNodeTable(r, now, width, wide), timelineTable(r.GetTimeline(), now, width))
}

func limitsOf(s *sluicev1.RolloutSpec) string {
	canary, soak, managed := int32(1), "", ""
	if s != nil && s.Canary != nil {
		canary = s.GetCanary()
	}
	if d := s.GetSoak().AsDuration(); d > 0 {
		soak = "--soak=" + d.String()
	}
	if s.GetManaged() {
		managed = "--managed"
	}
	return join(" ", managed, fmt.Sprintf("--max-surge=%s --max-unavailable=%s --canary=%d --max-failures=%d",
		cmp.Or(s.GetMaxSurge(), "0"), cmp.Or(s.GetMaxUnavailable(), "1"), canary, cmp.Or(s.GetMaxFailures(), 1)), soak)
}

// urgency ranks the nodes that someone on call should see first, from 0.
func urgency(n *sluicev1.RolloutNode) int {
	switch {
	case hasFailed(n):
		return 0
	case InFlight(n):
		return 1
	case len(n.GetWarnings()) > 0:
		return 2
	case n.GetStage() <= sluicev1.RolloutStage_ROLLOUT_STAGE_WAITING:
		return 3
	default:
		return 4
	}
}

func byUrgency(a, b *sluicev1.RolloutNode) int { return cmp.Compare(urgency(a), urgency(b)) }

func rolloutNodeTable(r *sluicev1.Rollout, now time.Time, width int, wide bool) string {
	nodes := slices.SortedStableFunc(slices.Values(r.GetNodes()), byUrgency)
	if len(nodes) == 0 {
		return ""
	}
	t := newTable("NODE", "STAGE", "FOR", "DETAIL")
	if wide {
		t = newTable("NODE", "STAGE", "FOR", "ZONE", "PROVIDER-ID", "DETAIL")
	} else {
		nodes = nodes[:min(len(nodes), mostNodes)]
	}
	for _, n := range nodes {
		row := []string{rolloutNodeName(r, n), nodeStage(n), since(now, n.GetSince())}
		if wide {
			row = append(row, n.GetZone(), n.GetProviderId())
		}
		detail := nodeDetail(n)
		for _, warning := range n.GetWarnings() {
			detail = join("; ", detail, "warning: "+warning)
		}
		t.add(append(row, detail)...)
	}
	return t.fit(width) + andMore(len(r.GetNodes())-len(nodes))
}

func andMore(n int) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf("(and %d more; -o wide lists all)\n", n)
}
