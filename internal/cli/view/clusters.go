package view

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Clusters returns the table of `sluice cluster list`. It has the column POLICY only if some cluster is paused or closed.
func Clusters(clusters []*sluicev1.Cluster, now time.Time, wide bool, width int) string {
	header := []string{"NAME", "VERSION", "LAST-SEEN", "UNFINISHED", "AGE"}
	if wide {
		header = append(header, "AGENT", "UID")
	}
	if slices.ContainsFunc(clusters, func(c *sluicev1.Cluster) bool {
		return c.GetPolicyState().GetPaused() || c.GetPolicyState().GetClosure() != nil
	}) {
		header = append(header, "POLICY")
	} else {
		width = 0 // Only that column can wrap.
	}
	t := newTable(header...)
	for _, c := range clusters {
		cells := []string{
			c.GetName(), c.GetAgentVersion(), cmp.Or(since(now, c.GetLastSeenTime()), "never"),
			strconv.Itoa(int(c.GetUnfinishedActions())), since(now, c.GetCreateTime()),
		}
		if wide {
			cells = append(cells, c.GetAgentId(), c.GetUid())
		}
		t.add(append(cells, policyCell(c.GetPolicyState(), now, wide))...)
	}
	return t.fit(width)
}

func policyCell(state *sluicev1.PolicyState, now time.Time, wide bool) string {
	if state == nil {
		return "unknown"
	}
	var parts []string
	if state.GetPaused() {
		parts = append(parts, "paused")
	}
	if closure := state.GetClosure(); closure != nil {
		closed := "closed"
		if wide && closure.GetRule() != "" {
			closed += " by " + closure.GetRule()
		}
		if closure.GetOpenTime() != nil {
			open, layout := closure.GetOpenTime().AsTime().In(now.Location()), "Jan 2 15:04 MST"
			if open.Year() != now.Year() {
				layout = "Jan 2 2006 15:04 MST"
			}
			closed += " until " + open.Format(layout)
		}
		parts = append(parts, closed)
	}
	return cmp.Or(strings.Join(parts, ", "), "open")
}
