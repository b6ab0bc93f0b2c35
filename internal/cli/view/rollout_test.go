package view_test

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const pausedRollout = `
id: 3f2a9c1e-0000-4000-8000-000000000000
spec: {clusters: [prod], nodeSelector: pool=blue, mode: ROLLOUT_MODE_REPLACE, maxSurge: "2", soak: 60s, note: new image}
state: ROLLOUT_STATE_PAUSED
message: "max_failures is 1, and node n3 failed: its drain ended as failed: PDB shop/web allows no disruption"
cluster: prod
counts: {total: 5, done: 1, inFlight: 1, failed: 1, vanished: 1}
createdBy: ada
createTime: 2000-01-01T00:00:00Z
nodes:
- {position: 0, name: n1, stage: ROLLOUT_STAGE_DONE, since: "2000-01-01T00:00:20Z", replacementName: n9}
- {position: 1, name: n2, stage: ROLLOUT_STAGE_ADDING, since: "2000-01-01T00:00:30Z", message: waiting for a runner to take its add task, task: {offered: true}}
- {position: 2, name: n3, stage: ROLLOUT_STAGE_DRAINING, since: "2000-01-01T00:00:40Z", drainIds: [d1],
   failure: "its drain ended as failed: PDB shop/web allows no disruption"}
- {position: 3, name: n4, stage: ROLLOUT_STAGE_VANISHED, since: "2000-01-01T00:00:50Z", warnings: [it was deleted]}
- {position: 4, name: n5, stage: ROLLOUT_STAGE_WAITING, since: "2000-01-01T00:00:01Z"}
`

const rolloutPlan = `
cluster: prod
width: 3
surgeNeeded: 2
warnings: [the policy allows 2 drains at a time]
nodes:
- {name: n2, zone: a, unavailable: true}
- {name: n1, zone: b, workloadPods: 7, reason: REASON_DISRUPTION_BUDGET, blocker: PDB shop/web never allows a disruption}
`

func spell(words ...string) string { return "sluice " + strings.Join(words, " ") }

func screen(width, height int) *view.Terminal {
	return &view.Terminal{Size: func() (int, int) { return width, height }}
}

// liveFrame returns the live view that a snapshot leaves on a terminal.
func liveFrame(r *sluicev1.Rollout, terminal *view.Terminal) string {
	var out bytes.Buffer
	narrator := view.NewNarrator(&out, terminal)
	narrator.UpdateRollout(r)
	out.Reset()
	narrator.Tick()
	return regexp.MustCompile(`\r\x1b\[\d+A\x1b\[J|\x1b\[\?7[lh]`).ReplaceAllString(out.String(), "")
}

func TestARolloutsViews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now))
		r, plan := fromYAML(t, []byte(pausedRollout), &sluicev1.Rollout{}), fromYAML(t, []byte(rolloutPlan), &sluicev1.RolloutPlan{})

		var pipe bytes.Buffer
		narrator, start := view.NewNarrator(&pipe, nil), proto.CloneOf(r)
		start.State, start.Message = sluicev1.RolloutState_ROLLOUT_STATE_RUNNING, ""
		for i, n := range start.GetNodes() {
			start.Nodes[i] = &sluicev1.RolloutNode{Position: n.GetPosition(), Name: n.GetName(), Stage: sluicev1.RolloutStage_ROLLOUT_STAGE_TAINTING}
		}
		for _, snapshot := range []*sluicev1.Rollout{start, r, proto.CloneOf(r)} {
			narrator.UpdateRollout(snapshot)
		}
		golden(t, "rollout", strings.Join([]string{
			view.DescribeRollout(r, now, 80, false, spell), view.Rollouts([]*sluicev1.Rollout{r}, now, false), view.RolloutResult(r),
			view.RolloutPlans(r.GetSpec(), []*sluicev1.RolloutPlan{plan}, 80, false), liveFrame(r, screen(80, 24)), pipe.String(),
		}, "-----\n"))
	})
}

func TestFiveThousandNodesStayReadableAndTextStaysText(t *testing.T) {
	const hostile = "\x1b[2J\u202e\n"
	r, plan := fromYAML(t, []byte(pausedRollout), &sluicev1.Rollout{}), &sluicev1.RolloutPlan{Cluster: hostile, Warnings: []string{hostile}}
	r.Nodes, r.Message, r.Spec.Note, r.Counts = nil, hostile+r.GetMessage(), hostile, &sluicev1.RolloutCounts{Total: 5000, Done: 4000, Failed: 1000}
	for i := range int32(5000) {
		name := fmt.Sprintf("ip-10-120-%d.eu-west-1.compute.internal", i)
		r.Nodes = append(r.Nodes, &sluicev1.RolloutNode{Position: i, Name: name, Stage: sluicev1.RolloutStage(1 + i%17), Message: hostile + strings.Repeat("so long ", 10)})
		plan.Nodes = append(plan.Nodes, &sluicev1.PlannedNode{Name: name, Blocker: hostile})
	}
	r.Nodes[4999].Failure = "the last one"
	frame := liveFrame(r, screen(80, 24))
	status := view.DescribeRollout(r, now, 80, false, spell)
	for text, mostLines := range map[string]int{frame: 22, liveFrame(r, screen(80, 3)): 1, status: 120, view.RolloutPlans(r.GetSpec(), []*sluicev1.RolloutPlan{plan}, 80, false): 60} {
		if lines := strings.Count(text, "\n"); lines == 0 || lines > mostLines || strings.ContainsAny(text, "\x1b\u202e") {
			t.Errorf("%d lines, want at most %d and no control characters: %q", lines, mostLines, text)
		}
		for line := range strings.SplitSeq(text, "\n") {
			if utf8.RuneCountInString(line) > 80 {
				t.Errorf("too wide: %s", line)
			}
		}
	}
	if !strings.Contains(frame, "the last one") || !strings.Contains(status, "the last one") || !strings.Contains(status, "and 4980 more") {
		t.Errorf("want the failed node among the first:\n%s\n%s", frame, status)
	}
	if wide := view.DescribeRollout(r, now, 0, true, spell); strings.Count(wide, "compute.internal") < 5000 {
		t.Error("-o wide leaves nodes out")
	}
}
