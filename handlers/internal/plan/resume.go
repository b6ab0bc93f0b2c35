package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// resume squares the previous attempt's status with the first look at the pods. What remains in
// d.earlier is only the pods that are gone, and the warnings.
func (d *Drain) resume(now time.Time) {
	last := d.earlier
	counts := &sluicev1.PodCounts{}
	proto.Merge(counts, last.GetCounts())
	counts.Remaining, counts.Left = 0, 0
	d.earlier = &sluicev1.Status{Counts: counts, Warnings: slices.Clone(last.GetWarnings())}

	// Pods that were remaining, but cut from the list, can only be counted.
	unlisted, listed := int(last.GetCounts().GetRemaining()), map[*tracked]bool{}
	for _, report := range last.GetPods() {
		t, outcome := d.byUID[types.UID(report.GetUid())], report.GetOutcome()
		listed[t] = true
		switch {
		case outcome == left:
			if t != nil {
				t.returned = report.GetReason() == sluicev1.Reason_REASON_RETURNED
			}
		case Gone(outcome):
			d.earlier.Pods = append(d.earlier.Pods, report)
		case t == nil:
			unlisted--
			outcome = cmp.Or(report.GetNextOutcome(), vanished)
			Count(counts, outcome)
			d.earlier.Pods = append(d.earlier.Pods,
				&sluicev1.PodReport{Namespace: report.GetNamespace(), Name: report.GetName(), Uid: report.GetUid(), Outcome: outcome})
			if strings.HasPrefix(report.GetMessage(), servesText) {
				d.earlier.Warnings = append(d.earlier.Warnings, report.GetNamespace()+"/"+report.GetName()+": "+earlyText)
			}
		default:
			unlisted--
			d.inherit(t, report, now)
		}
	}
	for _, t := range d.pods {
		if !listed[t] && t.Workload() && d.Options.exempts(t.Pod) == noReason {
			unlisted--
		}
	}
	for range unlisted {
		Count(counts, vanished)
	}
}

// inherit carries over what the previous attempt knew of a pod that is still there.
func (d *Drain) inherit(t *tracked, report *sluicev1.PodReport, now time.Time) {
	if t.Terminating() {
		d.stopping(t, t.Removal, now) // Even if it has finished since.
	}
	if report.GetSince() != nil {
		t.verdict.Reason, t.since = report.GetReason(), report.GetSince().AsTime()
	}
	if report.GetNextOutcome() == forceDeleted {
		t.removal = forceDeleted
	}
}
