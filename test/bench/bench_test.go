package main

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

func TestThePageAndChartShowTheSavedResults(t *testing.T) {
	root := harness.Root(t)
	r, err := loadResults(root)
	harness.Check(t, err)
	if len(r.Drains) != len(workloads) || r.Blocked == nil || r.Latency == nil || r.Fleet == nil || r.Idle == nil || r.Scale == nil {
		t.Errorf("%s lacks a scenario", resultsFile)
	}
	documents, err := r.documents(root)
	harness.Check(t, err)
	for name, want := range documents {
		if got, err := os.ReadFile(filepath.Join(root, name)); err != nil || string(got) != want {
			t.Errorf("%s does not match the results (%v)", name, err)
		}
	}
}

func TestAMissedTargetIsReportedAsMissed(t *testing.T) {
	timed := func(seconds ...float64) runs {
		return runs{Seconds: seconds, Requests: samples{180}, AgentCPU: samples{0}, ClusterCPU: samples{0}}
	}
	for want, c := range map[string]comparison{
		"":                              {sluice: timed(2, 2.1, 9), library: timed(2), kubectl: timed(24)},
		"speed against kubectl":         {sluice: timed(3.1), library: timed(4), kubectl: timed(24)},
		"time against the library":      {sluice: timed(2.4, 2.5), library: timed(2, 2.1), kubectl: timed(24)},
		"API requests in the worst run": {sluice: {Seconds: samples{2}, Requests: samples{100, 100, 181}, AgentCPU: samples{0}, ClusterCPU: samples{0}}},
	} {
		var missed string
		for line := range strings.Lines(results{Drains: map[string]comparison{dense.name: c}}.report()) {
			if strings.Contains(line, "missed") {
				missed += strings.TrimSpace(strings.TrimPrefix(strings.Split(line, "|")[1], " dense:"))
			}
		}
		if missed != want {
			t.Errorf("missed %q; want %q", missed, want)
		}
	}
}

func TestAReactionCountsFromTheFirstWriteThatOpensTheBudget(t *testing.T) {
	at := time.UnixMilli
	status := func(ms int64, code int, allowed string) localcluster.Request {
		return localcluster.Request{
			Time: at(ms), Code: code, Resource: "poddisruptionbudgets", Subresource: "status",
			Body: []byte(`{"status":{"disruptionsAllowed":` + allowed + `}}`),
		}
	}
	eviction := func(ms int64, code int) localcluster.Request {
		return localcluster.Request{Time: at(ms), Code: code, Resource: "pods", Subresource: "eviction"}
	}
	got := budgetReactions(t, localcluster.Requests{
		eviction(0, http.StatusCreated), status(10, http.StatusOK, "0"), status(90, http.StatusConflict, "1"),
		status(100, http.StatusOK, "1"), status(105, http.StatusOK, "1"), eviction(110, http.StatusTooManyRequests), eviction(130, http.StatusCreated),
	})
	if !slices.Equal(got, []time.Duration{30 * time.Millisecond}) {
		t.Errorf("got %v; want one of 30ms", got)
	}
}
