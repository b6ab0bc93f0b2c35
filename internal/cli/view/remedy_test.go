package view_test

import (
	"bytes"
	"cmp"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// narrate returns what a pipe gets for one snapshot.
func narrate(action *sluicev1.Action) string {
	var out bytes.Buffer
	view.NewNarrator(&out, nil).Update(action)
	return out.String()
}

func TestRemediesNameFlagsWhateverTheAgentsRelease(t *testing.T) {
	for _, c := range []struct {
		reason       sluicev1.Reason
		agents, want string
	}{
		{sluicev1.Reason_REASON_UNMANAGED, "move it yourself, or drain without protect_unmanaged", "drain with --force"},
		{sluicev1.Reason_REASON_UNMANAGED, "move it yourself, or drain without protect_unmanaged (sluice drain --force)", "drain with --force"},
		{sluicev1.Reason_REASON_LOCAL_DATA, "save the data, or drain without protect_local_data", "--delete-emptydir-data"},
		{sluicev1.Reason_REASON_NODE_UNREACHABLE, "drain with FALLBACK_FORCE_DELETE", "--fallback=force-delete"},
		{sluicev1.Reason_REASON_TERMINATING, "use FALLBACK_FORCE_DELETE", "--fallback=force-delete"},
		{sluicev1.Reason_REASON_DISRUPTION_BUDGET, "drain with replace_first, or add a replica", "--replace-first"},
		{sluicev1.Reason_REASON_DISRUPTION_BUDGET, "add a replica, or set a fallback", " add a replica, or set a fallback (--fallback=delete)\n"},
		{sluicev1.Reason_REASON_DISRUPTION_BUDGET, "correct the PDB", " correct the PDB\n"},
	} {
		action := load(t, "blocked")[0]
		action.Status.Message = "shop/bare: cannot go; " + c.agents
		action.Status.Pods = []*sluicev1.PodReport{
			{Namespace: "shop", Name: "bare", Outcome: sluicev1.Outcome_OUTCOME_BLOCKED, Reason: c.reason, Message: "cannot go", Remedy: c.agents},
		}
		for _, got := range []string{narrate(action), view.Describe(action, now, 0)} {
			if strings.Count(got, c.want) != 1 || strings.Contains(got, "_") {
				t.Errorf("want %q once, and no field of the API:\n%s", c.want, got)
			}
		}
	}
}

func TestTextFromTheClusterIsNotRewritten(t *testing.T) {
	action := load(t, "blocked")[0]
	action.Status.Message = "the webhook says: label node_selector is missing"
	if got := narrate(action); !strings.Contains(got, action.GetStatus().GetMessage()) {
		t.Errorf("got:\n%s", got)
	}
}

func TestEveryKindOfActionHasAResultLine(t *testing.T) {
	kinds := new(sluicev1.ActionSpec).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	irregular := map[string]string{spec.KindPlan: "would succeed", spec.KindWait: "ready"}
	for i := range kinds.Len() {
		s := &sluicev1.ActionSpec{NodeName: "n1"}
		s.ProtoReflect().Set(kinds.Get(i), protoreflect.ValueOfMessage(s.ProtoReflect().NewField(kinds.Get(i)).Message()))
		if wait := s.GetWaitForNodes(); wait != nil {
			wait.Condition = sluicev1.NodeCondition_NODE_CONDITION_READY
		}
		got := view.Result(&sluicev1.Action{Spec: s, Status: &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}}, 0)
		if spec.Kind(s) == "" || !strings.Contains(got, cmp.Or(irregular[spec.Kind(s)], strings.TrimSuffix(view.Verb(s), "e")+"ed")) {
			t.Errorf("%s: %s", kinds.Get(i).Name(), got)
		}
	}
}
