package handlers_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func waitFor(node string, condition v1.NodeCondition) *v1.ActionSpec {
	return &v1.ActionSpec{NodeName: node, Kind: &v1.ActionSpec_WaitForNodes{WaitForNodes: &v1.WaitForNodes{Condition: condition, Timeout: durationpb.New(time.Hour)}}}
}

func TestAWaitsTimeCountsFromItsCreationAndItAlwaysLooksOnce(t *testing.T) {
	r := newRig(t, handlers.Options{})
	late := func(condition v1.NodeCondition) *v1.Status {
		return r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: waitFor(r.node, condition), Age: durationpb.New(2 * time.Hour)}, confirms(0))
	}
	if status := late(v1.NodeCondition_NODE_CONDITION_GONE); status.GetState() != v1.State_STATE_FAILED || !strings.Contains(status.GetMessage(), "timed out after 1h") {
		t.Errorf("got {%v}", status)
	}
	if status := late(v1.NodeCondition_NODE_CONDITION_READY); status.GetState() != v1.State_STATE_SUCCEEDED {
		t.Errorf("got {%v}", status)
	}
}

func TestUnderAReleasedListOfActionsNoNewKindRuns(t *testing.T) {
	rules, err := policy.Parse([]byte("actions: [drain, delete, taint, uncordon, drainPool, cordon]\nwritableLabelPrefixes: [a]"))
	harness.Check(t, err)
	r := newRig(t, handlers.Options{Policy: func() policy.Policy { return rules }})
	for _, s := range []*v1.ActionSpec{
		waitFor(r.node, v1.NodeCondition_NODE_CONDITION_READY),
		{NodeName: r.node, Kind: &v1.ActionSpec_LabelNode{LabelNode: &v1.LabelNode{Remove: []string{"a"}}}},
		{Kind: &v1.ActionSpec_InspectNodes{InspectNodes: &v1.InspectNodes{}}},
		{Kind: &v1.ActionSpec_PlanRemoval{PlanRemoval: &v1.PlanRemoval{Nodes: []string{r.node}}}},
	} {
		if status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: s}, confirms(9)); status.GetReason() != v1.Reason_REASON_POLICY {
			t.Errorf("{%v}: got {%v}", s, status)
		}
	}
}

// The pods of the node named "" are all those that wait to be scheduled.
func TestAResumedDeleteThatHasLostItsNodesNameRemovesNoPod(t *testing.T) {
	r := newRig(t, handlers.Options{})
	s := harness.Delete("", &v1.DeleteNode{AllowRunningPods: true})
	s.ProviderId = "aws:///deleted"

	status := r.Handle(t.Context(), &v1.Lease{ActionId: "a", Spec: s, LastStatus: &v1.Status{NodeUid: "uid"}}, confirms(9))

	if status.GetState() != v1.State_STATE_FAILED || len(r.writes(t)) > 0 {
		t.Errorf("got {%v} after:\n%s", status, r.writes(t))
	}
}
