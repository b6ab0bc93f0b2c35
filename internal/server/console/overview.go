package console

import (
	"context"
	"slices"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// previewSize is how many rows a list has on a page that is about something else.
const previewSize = 10

type overviewData struct {
	*sluicev1.GetOverviewResponse
	Running *sluicev1.ListRolloutsResponse
	// Stuck counts each action once, however many things block it.
	Stuck      int
	FleetPause *sluicev1.Pause
	// ClusterPauses are the other pauses.
	ClusterPauses []*sluicev1.Pause
	NoClusters    bool
	// Long is set if the visitor has asked for more than the start of each list.
	Long bool
}

// Calm reports whether the page has nothing that needs attention.
func (d overviewData) Calm() bool {
	failing := slices.ContainsFunc(d.Running.GetRollouts(), func(r *sluicev1.Rollout) bool { return r.GetCounts().GetFailed() > 0 })
	return !failing && len(d.GetBlockers())+len(d.GetPausedRollouts())+len(d.GetSilentClusters())+len(d.GetPauses()) == 0
}

// showOverview makes only calls whose cost does not grow with the fleet.
func (c *console) showOverview(ctx context.Context, v *visit) (*page, error) {
	request, long := &sluicev1.GetOverviewRequest{}, v.form.Has("long")
	if !long {
		request.Limit = previewSize
	}
	overview, err := c.fleet.GetOverview(ctx, request)
	if err != nil {
		return nil, err
	}
	running, err := c.rollouts.ListRollouts(ctx, &sluicev1.ListRolloutsRequest{PageSize: previewSize, States: rolloutFilters["running"]})
	if err != nil {
		return nil, err
	}
	clusters, err := c.admin.ListClusters(ctx, &sluicev1.ListClustersRequest{PageSize: 1})
	if err != nil {
		return nil, err
	}
	stuck := map[string]bool{}
	for _, blocker := range overview.GetBlockers() {
		for _, action := range blocker.GetActions() {
			stuck[action.GetId()] = true
		}
	}
	data := overviewData{
		GetOverviewResponse: overview, Running: running, Stuck: len(stuck), ClusterPauses: overview.GetPauses(), NoClusters: len(clusters.GetClusters()) == 0,
		Long: long,
	}
	if pauses := overview.GetPauses(); len(pauses) > 0 && pauses[0].GetCluster() == "" {
		data.FleetPause, data.ClusterPauses = pauses[0], pauses[1:]
	}
	return &page{template: "overview", Title: "Overview", Section: "/", Data: data, refresh: refreshList}, nil
}
