package cli

import (
	"io"
	"strings"
	"testing"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// The cluster is removed between the cancel and the list that follows it, so nothing ever names the action.
func TestACancelOfAllFailsIfAStoppingActionIsNeverSeen(t *testing.T) {
	w := &stopWait{
		scope: &scope{app: &app{Streams: Streams{Err: io.Discard}}, remote: &remote{allClusters: true}},
		fleet: &scriptedFleet{streams: []*fleetStream{{responses: []*sluicev1.WatchFleetActionsResponse{{ResumeToken: "caught up"}}}}},
	}
	if err := w.run(t.Context(), "before", 1); err == nil || !strings.Contains(err.Error(), "1 of the stopping actions could not be followed") {
		t.Errorf("the wait ended with %v", err)
	}
}
