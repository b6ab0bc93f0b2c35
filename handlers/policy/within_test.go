package policy

import "testing"

func TestOnlyATighterPolicyIsWithinAnother(t *testing.T) {
	// In each row, every policy is tighter than those after it.
	for _, row := range [][]string{
		{"windows: [sat 1:00-2:00 UTC]", "windows: [sat 1:00-2:00 UTC, sun 1:00-2:00 UTC]", "windows:"},
		{"freezes: [{from: 2027-01-01, to: 2027-01-02, timeZone: UTC}]", "freezes:"},
		{"maxNodesPerHour: 2", "maxNodesPerHour: 20", "maxNodesPerHour:"},
		{"limits: [{nodes: a, maxUnavailable: 1}, {nodes: b, maxUnavailable: 1}]", "limits: [{nodes: a, maxUnavailable: 1}]", "limits: [{nodes: a, maxUnavailable: 2}]", "limits:"},
		{"maxPendingPods: 0", "maxPendingPods: 5", "maxPendingPods:"},
		{"deadlineDrainsPerHour:", "deadlineDrainsPerHour: 1", "deadlineDrainsPerHour: 10"},
		{"deadNodeAfter:", "deadNodeAfter: 1h30m", "deadNodeAfter: 1h"},
	} {
		for i, inner := range row {
			for j, outer := range row {
				if got := must(Parse([]byte(inner))).within(must(Parse([]byte(outer)))); got != (i <= j) {
					t.Errorf("{%s} is within {%s}: %t", inner, outer, got)
				}
			}
		}
	}
}
