package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// mostStuck is how many actions are listed under each blocker without -o wide.
const mostStuck = 10

// Overview returns what `sluice stuck` shows, which is nothing if nothing needs attention. Lines fit the width, unless it is zero.
func Overview(o *sluicev1.GetOverviewResponse, now time.Time, width int, wide bool, command CommandLine) string {
	sections := []string{pauseSection(o, now)}
	for _, b := range o.GetBlockers() {
		sections = append(sections, blockerSection(b, now, width, wide))
	}
	if o.GetMoreStuck() {
		sections = append(sections, "More actions are stuck. To list all: "+Escape(command("list", "--stuck", "--limit=0"))+"\n")
	}
	return join("\n", append(sections, pausedRolloutSection(o, now, width, wide), silentSection(o, now))...)
}

func blockerSection(b *sluicev1.Blocker, now time.Time, width int, wide bool) string {
	names := strings.Join(b.GetBlockedBy(), ",")
	if names != "" {
		names = join("/", b.GetNamespace(), names)
	}
	actions := b.GetActions()
	out := Escape(fmt.Sprintf("%s stuck on %s", counted(len(actions), "action"), cmp.Or(join(" ", title(b.GetReason()), names), "an unknown cause"))) + "\n"
	if b.GetMessage() != "" {
		out += hang("Cause:   ", Escape(words.Cause(b)), width)
	}
	if remedy := podRemedy(&sluicev1.PodReport{Reason: b.GetReason(), Remedy: b.GetRemedy()}); remedy != "" {
		out += hang("Remedy:  ", Escape(remedy), width)
	}
	if !wide {
		actions = actions[:min(len(actions), mostStuck)]
	}
	t := newTable("CLUSTER", "ID", "NODE", "STUCK-FOR", "PODS")
	for _, action := range actions {
		pods := action.GetPods()
		if !wide {
			pods = pods[:min(len(pods), 1)]
		}
		listed := join(" ", strings.Join(pods, " "), more(int(action.GetPodCount())-len(pods)))
		t.add(action.GetCluster(), idCell(action.GetId(), wide), action.GetNodeName(), since(now, action.GetStuckTime()), listed)
	}
	return out + t.fit(width) + andMore(len(b.GetActions())-len(actions))
}

func more(n int) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf("(and %d more)", n)
}

// cutShort ends a list of which the server has sent only the start.
func cutShort(cut bool) string {
	if cut {
		return "(and more)\n"
	}
	return ""
}

func pausedRolloutSection(o *sluicev1.GetOverviewResponse, now time.Time, width int, wide bool) string {
	if len(o.GetPausedRollouts()) == 0 {
		return ""
	}
	t := newTable("CLUSTER", "ID", "DONE", "FAILED", "AGE", "CAUSE")
	for _, r := range o.GetPausedRollouts() {
		c := r.GetCounts()
		t.add(r.GetCluster(), idCell(r.GetId(), wide), fmt.Sprintf("%d/%d", c.GetDone(), c.GetTotal()), fmt.Sprint(c.GetFailed()),
			since(now, r.GetCreateTime()), r.GetMessage())
	}
	return "Paused rollouts ('rollout status ID --cluster NAME' has the remedy)\n" + t.fit(width) + cutShort(o.GetMorePausedRollouts())
}

func silentSection(o *sluicev1.GetOverviewResponse, now time.Time) string {
	if len(o.GetSilentClusters()) == 0 {
		return ""
	}
	t := newTable("CLUSTER", "LAST-SEEN", "UNFINISHED", "VERSION")
	for _, c := range o.GetSilentClusters() {
		t.add(c.GetName(), cmp.Or(since(now, c.GetLastSeenTime()), "never"), fmt.Sprint(c.GetUnfinishedActions()), c.GetAgentVersion())
	}
	return "Silent agents\n" + t.flush() + cutShort(o.GetMoreSilentClusters())
}

func pauseSection(o *sluicev1.GetOverviewResponse, now time.Time) string {
	out := Pauses(o.GetPauses(), now) + cutShort(o.GetMorePauses())
	if resumed := o.GetResumedClusters(); len(resumed) > 0 {
		out += "Resumed all the same: " + Escape(strings.Join(resumed, ", ")) + "\n"
	}
	return out
}

// Pauses returns a line for each pause.
func Pauses(pauses []*sluicev1.Pause, now time.Time) string {
	var out strings.Builder
	for _, pause := range pauses {
		out.WriteString(Escape(pauseSubject(pause.GetCluster())+" "+pauseWords(pause, now)) + "\n")
	}
	return out.String()
}

// Resumed returns the result of `sluice resume` on a cluster or, if that is empty, on all.
func Resumed(cluster string, ended []*sluicev1.Pause, now time.Time) string {
	switch {
	case len(ended) > 0:
	case cluster == "":
		return "no cluster was paused\n"
	default:
		return Escape(pauseSubject(cluster)) + " was not paused\n"
	}
	var out strings.Builder
	for _, pause := range ended {
		line := fmt.Sprintf("%s resumed (%s)", pauseSubject(cmp.Or(cluster, pause.GetCluster())), pauseWords(pause, now))
		if cluster != "" && pause.GetCluster() == "" {
			line += "; the rest of the fleet stays paused"
		}
		out.WriteString(Escape(line) + "\n")
	}
	return out.String()
}

func pauseSubject(cluster string) string {
	if cluster == "" {
		return "the whole fleet"
	}
	return "cluster/" + cluster
}

func pauseWords(pause *sluicev1.Pause, now time.Time) string {
	return join(": ", join(" by ", join(" ", "paused", ago(since(now, pause.GetCreateTime()))), pause.GetCreatedBy()), pause.GetReason())
}
