package view

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Clusters returns the table of `sluice cluster list`. It has the columns SERVER-PAUSE, LABELS and POLICY only if some cluster needs them.
func Clusters(clusters []*sluicev1.Cluster, now time.Time, wide bool, width int) string {
	var withPauses, withLabels, withPolicy bool
	for _, c := range clusters {
		withPauses = withPauses || c.GetPause() != nil
		withLabels = withLabels || len(c.GetLabels()) > 0
		withPolicy = withPolicy || c.GetPolicyState().GetPaused() || c.GetPolicyState().GetClosure() != nil
	}
	if !withPolicy {
		width = 0 // Only that column can wrap.
	}
	t := newTable(slices.Concat([]string{"NAME", "VERSION", "LAST-SEEN", "UNFINISHED", "AGE"},
		when(wide, "AGENT", "UID"), when(withPauses, "SERVER-PAUSE"), when(withLabels, "LABELS"), when(withPolicy, "POLICY"))...)
	for _, c := range clusters {
		t.add(slices.Concat(
			[]string{
				c.GetName(), c.GetAgentVersion(), cmp.Or(since(now, c.GetLastSeenTime()), "never"),
				strconv.Itoa(int(c.GetUnfinishedActions())), since(now, c.GetCreateTime()),
			},
			when(wide, c.GetAgentId(), c.GetUid()),
			when(withPauses, pauseCell(c.GetPause())),
			when(withLabels, cmp.Or(labelList(c.GetLabels()), none)),
			when(withPolicy, policyCell(c.GetPolicyState(), now, wide)),
		)...)
	}
	return t.fit(width)
}

func pauseCell(pause *sluicev1.Pause) string {
	switch {
	case pause == nil:
		return none
	case pause.GetCluster() == "":
		return "fleet"
	default:
		return "cluster"
	}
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
