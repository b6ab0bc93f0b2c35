package view_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const overviewYAML = `
blockers:
- reason: REASON_DISRUPTION_BUDGET
  namespace: shop
  blockedBy: [keep-web]
  message: is under PDB keep-web, which allows no disruption
  remedy: drain with replace_first
  actions:
  - {id: c09d11e7-1234-4abc-8def-001122334455, cluster: prod, nodeName: n1, stuckTime: "1999-12-31T23:30:00Z", pods: [shop/web-1, shop/web-2], podCount: 7}
  - {id: 7b2e11e7-1234-4abc-8def-001122334455, cluster: edge, nodeName: n9, stuckTime: "2000-01-01T00:00:00Z", pods: [shop/web-3], podCount: 1}
- reason: REASON_UNSCHEDULABLE
  actions: [{id: a3, cluster: prod, nodeName: n2, stuckTime: "2000-01-01T00:00:00Z"}]
moreStuck: true
pausedRollouts: [{id: r1, cluster: prod, message: 1 node failed, counts: {total: 9, done: 2, failed: 1}, createTime: "1999-12-31T20:00:00Z"}]
silentClusters: [{name: edge, agentVersion: v1.2.0, unfinishedActions: 1, lastSeenTime: "1999-12-31T23:50:00Z"}]
moreSilentClusters: true
pauses:
- {createdBy: ada, createTime: "2000-01-01T00:00:00Z", reason: incident 4711}
- {cluster: edge, createdBy: bob, createTime: "1999-12-30T00:00:00Z"}
resumedClusters: [staging]`

// fleetViews returns all that is shown of an overview, and of a stuck action and a cluster that have labels.
func fleetViews(t *testing.T, hostile bool) string {
	t.Helper()
	o := fromYAML(t, []byte(overviewYAML), &sluicev1.GetOverviewResponse{})
	action := load(t, "held")[0]
	action.Cluster, action.StuckTime, action.Labels = "prod", action.GetCreateTime(), map[string]string{"team": "search", "run": "7"}
	action.Timeline = fromYAML(t, []byte(`timeline:
- {time: "2000-01-01T00:00:00Z", kind: EVENT_KIND_CREATED, by: autoscaler}
- {time: "2000-01-01T00:00:05Z", kind: EVENT_KIND_BLOCKED, reason: REASON_DISRUPTION_BUDGET, message: web allows no disruption, droppedBefore: 3}
- {time: "2000-01-01T00:00:09Z", kind: EVENT_KIND_CANCEL_REQUESTED, by: ada}`), &sluicev1.Action{}).GetTimeline()
	clusters := []*sluicev1.Cluster{
		{Name: "edge", Pause: o.GetPauses()[1], PolicyState: &sluicev1.PolicyState{}},
		{Name: "prod", Pause: o.GetPauses()[0], Labels: map[string]string{"env": "prod"}},
		{Name: "staging", PolicyState: &sluicev1.PolicyState{Paused: true}},
	}
	if hostile {
		poison(o.ProtoReflect())
		poison(action.ProtoReflect())
		poison(clusters[1].ProtoReflect())
	}
	command := func(words ...string) string { return "sluice " + strings.Join(words, " ") }
	return strings.Join([]string{
		view.Overview(o, now, 0, false, command), view.Overview(&sluicev1.GetOverviewResponse{Blockers: o.GetBlockers()[:1]}, now, 0, true, command),
		view.Resumed("", o.GetPauses(), now) + view.Resumed("prod", o.GetPauses()[:1], now) + view.Resumed("", nil, now) + view.Resumed("prod", nil, now),
		view.FleetActions([]*sluicev1.Action{action}, now, true), (&view.Feed{WithClusters: true}).Add(action, now), view.Describe(action, now, 0),
		view.Clusters(clusters, now, false, 0),
	}, "\n")
}

func TestTheFleetsViews(t *testing.T) {
	golden(t, "fleet", fleetViews(t, false))
	if got := view.Overview(&sluicev1.GetOverviewResponse{}, now, 0, false, nil); got != "" {
		t.Errorf("a quiet fleet shows %q", got)
	}
	if got := fleetViews(t, true); strings.ContainsAny(got, "\x1b\a\u009b\u202e\u2028\x7f\r") || strings.Contains(got, "\nforged") {
		t.Errorf("unescaped text in %q", got)
	}
}
