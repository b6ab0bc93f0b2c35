package waitfornodes

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/halt"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestWhenAGoalIsMet(t *testing.T) {
	const ready = sluicev1.NodeCondition_NODE_CONDITION_READY
	up := sighting{name: "n", uid: "u", providerID: "p", bootID: "b"}
	down, bare := up, sighting{name: "n", uid: "u"}
	down.notReady = "not Ready"
	named := func(condition sluicev1.NodeCondition, uid, providerID, bootID string) goal {
		return goal{&sluicev1.WaitForNodes{Condition: condition}, action.Target{Name: "n", UID: uid, ProviderID: providerID}, bootID}
	}
	selected := func(condition sluicev1.NodeCondition, count int32) goal {
		return goal{WaitForNodes: &sluicev1.WaitForNodes{Condition: condition, NodeSelector: "a", Count: count}}
	}
	for name, c := range map[string]struct {
		goal  goal
		nodes []sighting
		want  string
	}{
		"ready":                              {named(ready, "u", "p", ""), []sighting{up}, "met"},
		"not ready":                          {named(ready, "", "", ""), []sighting{down}, "waits"},
		"not joined yet":                     {named(ready, "", "p", ""), nil, "waits"},
		"no provider id yet":                 {named(ready, "", "p", ""), []sighting{bare}, "waits"},
		"the old machine still has the name": {named(ready, "", "new", ""), []sighting{up}, "waits"},
		"a UID that is gone":                 {named(ready, "u", "", ""), nil, "NODE_NOT_FOUND"},
		"another UID":                        {named(ready, "old", "", ""), []sighting{up}, "NODE_REPLACED"},
		"rebooted":                           {named(rebooted, "u", "", "a"), []sighting{up}, "met"},
		"rebooted, and not ready":            {named(rebooted, "", "", "a"), []sighting{down}, "waits"},
		"the same boot":                      {named(rebooted, "", "", "b"), []sighting{up}, "waits"},
		"the same boot, shortened and in capitals": {named(rebooted, "", "", "7C1E"), []sighting{{name: up.name, uid: up.uid, bootID: "7c1e5b0a"}}, "waits"},
		"the first look":                      {named(rebooted, "", "", ""), []sighting{up}, "waits"},
		"a boot id that has been wiped":       {named(rebooted, "", "", "b"), []sighting{bare}, "waits"},
		"no boot id to go by":                 {named(rebooted, "", "", ""), []sighting{bare}, "CONDITION_NOT_MET"},
		"no node to take a boot id from":      {named(rebooted, "", "", ""), nil, "NODE_NOT_FOUND"},
		"unregistered during its reboot":      {named(rebooted, "", "", "a"), nil, "waits"},
		"another machine is no reboot":        {named(rebooted, "", "old", "a"), []sighting{up}, "NODE_REPLACED"},
		"gone":                                {named(gone, "u", "", ""), nil, "met"},
		"still there":                         {named(gone, "", "", ""), []sighting{down}, "waits"},
		"gone, and its name taken":            {named(gone, "old", "", ""), []sighting{up}, "met"},
		"perhaps the same machine once again": {named(gone, "", "p", ""), []sighting{bare}, "waits"},
		"all of none":                         {selected(ready, 0), nil, "waits"},
		"all but one":                         {selected(ready, 0), []sighting{up, down}, "waits"},
		"all":                                 {selected(ready, 0), []sighting{up, up}, "met"},
		"enough":                              {selected(ready, 1), []sighting{down, up}, "met"},
		"too few":                             {selected(ready, 3), []sighting{up, up}, "waits"},
		"all gone":                            {selected(gone, 0), nil, "met"},
		"one left":                            {selected(gone, 0), []sighting{down}, "waits"},
	} {
		found, err := c.goal.judge(c.nodes)
		got := map[bool]string{true: "met", false: "waits"}[found.met]
		if err != nil {
			got = strings.TrimPrefix(halt.From(err).Reason.String(), "REASON_")
		}
		if got != c.want {
			t.Errorf("%s: got %s (%s%v), want %s", name, got, found.message, err, c.want)
		}
	}
}
