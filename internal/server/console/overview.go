package console

import (
	"context"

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
}

// causeOf gives a blocker's message its subject, since what is reported of a pod reads "is under PDB web".
func causeOf(blocker *sluicev1.Blocker) string {
	if actions := blocker.GetActions(); len(actions) > 0 && len(actions[0].GetPods()) > 0 {
		return actions[0].GetPods()[0] + " " + blocker.GetMessage()
	}
	return sentence(blocker.GetMessage())
}

// showOverview makes only calls whose cost does not grow with the fleet.
func (c *console) showOverview(ctx context.Context, _ *visit) (*page, error) {
	overview, err := c.fleet.GetOverview(ctx, &sluicev1.GetOverviewRequest{})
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
	}
	if pauses := overview.GetPauses(); len(pauses) > 0 && pauses[0].GetCluster() == "" {
		data.FleetPause, data.ClusterPauses = pauses[0], pauses[1:]
	}
	return &page{template: "overview", Title: "Overview", Section: "/", Data: data, refresh: refreshList}, nil
}
