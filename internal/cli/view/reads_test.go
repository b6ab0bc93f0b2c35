package view_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/view"
)

func TestNodesAndPlans(t *testing.T) {
	samples := load(t, "listing", "plan")
	page := samples[0].GetStatus().GetNodePage()
	golden(t, "reads", view.Nodes(page, now, false, 80)+"\n"+view.Nodes(page, now, true, 0)+"\n"+view.Result(samples[1], 80))
}

func TestReplacementsThatCannotStartShowEverywhere(t *testing.T) {
	actions := load(t, "unschedulable")
	shown := map[string]string{"get": view.Describe(actions[0], now, 0)}
	for name, screen := range map[string]*view.Terminal{"a pipe": nil, "the live view": terminal(120, 24, false)} {
		var out bytes.Buffer
		narrator := view.NewNarrator(&out, screen)
		narrator.Update(actions[0])
		narrator.Tick()
		shown[name] = out.String()
	}
	for name, text := range shown {
		if !strings.Contains(text, "3 Insufficient cpu") || !strings.Contains(text, " 2 ") || !strings.Contains(text, "node/worker-1") {
			t.Errorf("%s shows:\n%s", name, text)
		}
	}
	if list := view.Actions(actions, now, false); !strings.Contains(list, "DisruptionBudget,Unschedulable(2)") || !strings.Contains(list, "worker-1") {
		t.Errorf("list shows:\n%s", list)
	}
}

func TestDryRunsThatShareAPlanSayOnceWhatItCannotModel(t *testing.T) {
	var out bytes.Buffer
	narrator := view.NewNarrator(&out, nil)
	for _, action := range load(t, "dryRun", "dryRun") {
		action.Status.Plan = load(t, "plan")[0].GetStatus().GetPlan()
		narrator.Update(action)
	}
	if strings.Count(out.String(), "volcano") != 1 {
		t.Errorf("got:\n%s", out.String())
	}
}
