package report

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Survey lists the pods as a drain would first find them, having done nothing. If a protection covers any
// of them the drain must not start, and the status has that reason.
func Survey(options plan.Options, pods []*model.Pod, now time.Time) (status *sluicev1.Status, protected bool) {
	d := plan.New(options, now, now, nil)
	d.Observe(pods, now)
	p := d.Next(func(string) []model.PDB { return nil }, now)
	status = Status(d, p, time.Time{})
	// With no PDBs in view, only protections block a pod that has not been told to go.
	status.Pods = slices.DeleteFunc(status.GetPods(), func(report *sluicev1.PodReport) bool {
		return report.GetOutcome() != blocked && report.GetOutcome() != left
	})
	if len(p.Blocked()) == 0 {
		status.Reason, status.Message = noReason, ""
		return status, false
	}
	first := status.GetPods()[0]
	var covered []*model.Pod
	for _, v := range p.Verdicts {
		if v.Reason == first.GetReason() {
			covered = append(covered, v.Pod.Pod)
		}
	}
	status.Reason = first.GetReason()
	status.Message = Names(covered) + ": " + first.GetMessage() + "; " + first.GetRemedy()
	return status, true
}

// Forecast puts into words how a drain is expected to end.
func Forecast(d *plan.Drain, f plan.Forecast) *sluicev1.Status {
	status := Status(d, f.Last, time.Time{})
	status.Message = strings.Replace(status.GetMessage(), timedOutText, "would time out after ", 1)
	for i, report := range status.GetPods() {
		// That a pod goes only after a wait is what the reader of a dry run wants to know.
		if verdict, waited := f.Waited[types.UID(report.GetUid())]; waited && report.GetOutcome() == evicted {
			status.Pods[i] = remainingPod(d, verdict)
		}
		status.Pods[i].Since = nil
	}
	status.Pods = Shortlist(status.GetPods())
	return status
}
