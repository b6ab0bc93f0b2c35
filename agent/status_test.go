package agent

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestWhatIsCutFromAStatusDoesNotPassForWhole(t *testing.T) {
	long := strings.Repeat("x", 2000)
	answer := &sluicev1.Status{NodeChanges: &sluicev1.NodeChanges{Outdated: make([]uint64, 20000)}}
	drained := &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}
	for range 500 {
		answer.NodeChanges.Nodes = append(answer.NodeChanges.Nodes, &sluicev1.NodeState{ProviderId: long})
		drained.Workloads = append(drained.Workloads, &sluicev1.Workload{Kind: "Deployment", Selector: long})
	}
	if changes := bounded(answer).GetNodeChanges(); !changes.GetMore() || len(changes.GetOutdated()) != 20000 || proto.Size(changes) > maxStatusBytes {
		t.Errorf("got %d nodes and %d outdated; more is %t", len(changes.GetNodes()), len(changes.GetOutdated()), changes.GetMore())
	}
	if listed := bounded(drained).GetWorkloads(); len(listed) != 1 || listed[0].GetKind() != "" {
		t.Errorf("got %d workloads; want the one entry that says that they did not fit", len(listed))
	}
}
