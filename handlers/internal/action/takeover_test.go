package action

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestWhomTheMarkInANodesRecordStops(t *testing.T) {
	at := time.Now()
	nodeWith := func(r record.Node) *corev1.Node {
		node := &corev1.Node{Spec: corev1.NodeSpec{Unschedulable: true}}
		if err := r.WriteTo(node); err != nil {
			t.Fatal(err)
		}
		return node
	}
	unmarked := nodeWith(record.Node{})
	marked := nodeWith(record.Node{Action: "urgent", Takeover: &record.Takeover{By: "urgent", Created: at, From: "first"}})
	ofPool := func(status *sluicev1.Status) *sluicev1.Status { return status }
	justBefore, justAfter, longBefore := at.Add(-time.Second), at.Add(time.Second), at.Add(-time.Hour)

	for name, c := range map[string]struct {
		attempt Attempt
		stops   bool
	}{
		"the drain that it took the node from, whatever the clocks say": {Attempt{ID: "first", created: at.Add(time.Hour)}, true},
		"the successor itself":                         {Attempt{ID: "urgent", created: longBefore}, false},
		"a much earlier action that is delivered late": {Attempt{created: longBefore}, true},
		"a dry run": {Attempt{created: longBefore, DryRun: true}, false},
		"a new action that only a clock may make earlier":  {Attempt{created: justBefore}, false},
		"the same, when it reads the node again":           {Attempt{created: justBefore, Node: marked}, false},
		"an earlier action that saw the node without it":   {Attempt{created: justBefore, Node: unmarked}, true},
		"a later action that saw the node without it":      {Attempt{created: justAfter, Node: unmarked}, false},
		"a successor that only a clock may make earlier":   {Attempt{created: justBefore, Node: unmarked, supersedes: true}, false},
		"an earlier pool that is resumed before it begins": {Attempt{created: justBefore, Resumed: true, merge: ofPool}, true},
		"a later pool that is resumed":                     {Attempt{created: justAfter, Resumed: true, merge: ofPool}, false},
	} {
		if err := c.attempt.NotSuperseded(marked); IsSuperseded(err) != c.stops {
			t.Errorf("%s: got %v, want it stopped: %t", name, err, c.stops)
		}
	}

	uncordoned := marked.DeepCopy()
	uncordoned.Spec.Unschedulable = false
	if err := (&Attempt{created: longBefore}).NotSuperseded(uncordoned); err != nil {
		t.Errorf("the mark outlasts the cordon: %v", err)
	}
}
