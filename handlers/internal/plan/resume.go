package plan

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// resume squares the previous attempt's status with the first look at the pods. What remains in
// d.Earlier is only the pods that are gone, and the warnings.
func (d *Drain) resume(now time.Time) {
	last := d.Earlier
	counts := &sluicev1.PodCounts{}
	proto.Merge(counts, last.GetCounts())
	counts.Remaining, counts.Left = 0, 0
	d.Earlier = &sluicev1.Status{Counts: counts, Warnings: slices.Clone(last.GetWarnings())}

	// Pods that were remaining, but cut from the list, can only be counted.
	unlisted, listed := int(last.GetCounts().GetRemaining()), map[*TrackedPod]bool{}
	for _, report := range last.GetPods() {
		t, outcome := d.byUID[types.UID(report.GetUid())], report.GetOutcome()
		listed[t] = true
		switch {
		case outcome == left:
			if t != nil {
				t.returned = report.GetReason() == sluicev1.Reason_REASON_RETURNED
			}
		case Gone(outcome):
			d.Earlier.Pods = append(d.Earlier.Pods, report)
		case t == nil:
			unlisted--
			outcome = cmp.Or(report.GetNextOutcome(), vanished)
			gone := &sluicev1.PodReport{Namespace: report.GetNamespace(), Name: report.GetName(), Uid: report.GetUid(), Outcome: outcome, CutShort: report.GetCutShort()}
			CountGone(counts, gone)
			d.Earlier.Pods = append(d.Earlier.Pods, gone)
			d.Unseen = append(d.Unseen, report)
		default:
			unlisted--
			d.inherit(t, report, now)
		}
	}
	for _, t := range d.pods {
		if !listed[t] && t.Workload() && d.Options.Removes(t.Pod) {
			unlisted--
		}
	}
	for range unlisted {
		Count(counts, vanished)
	}
}

// inherit carries over what the previous attempt knew of a pod that is still there.
func (d *Drain) inherit(t *TrackedPod, report *sluicev1.PodReport, now time.Time) {
	if t.Terminating() {
		d.stopping(t, t.Removal, now) // Even if it has finished since.
	}
	if report.GetSince() != nil {
		t.Verdict.Reason, t.Since = report.GetReason(), report.GetSince().AsTime()
	}
	if report.GetCutShort() && t.Terminating() {
		t.Shortfall = cmp.Or(t.Shortfall, &Shortfall{})
	}
	if report.GetNextOutcome() == forceDeleted {
		t.RemovedAs = forceDeleted
	}
}

// Gone reports whether a pod with this outcome is no longer on its node.
func Gone(outcome sluicev1.Outcome) bool {
	return outcome != waiting && outcome != blocked && outcome != terminating && outcome != left
}

// CountGone adds a pod that is gone to the counts.
func CountGone(counts *sluicev1.PodCounts, report *sluicev1.PodReport) {
	Count(counts, report.GetOutcome())
	if report.GetCutShort() {
		counts.CutShort++
	}
}

// Count adds one pod to the counts.
func Count(counts *sluicev1.PodCounts, outcome sluicev1.Outcome) {
	switch outcome {
	case evicted, sluicev1.Outcome_OUTCOME_LOST:
		counts.Evicted++
	case deleted:
		counts.Deleted++
	case forceDeleted:
		counts.ForceDeleted++
	case vanished:
		counts.Vanished++
	case left:
		counts.Left++
	default:
		counts.Remaining++
	}
}
