package report

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/plan"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Forecast puts into words how a drain is expected to end.
func Forecast(f *plan.Forecast) *sluicev1.Status {
	d := f.Drain
	status := Status(d, f.Last, time.Time{})
	status.Message = strings.NewReplacer(timedOutText, "would time out after ", deadlineText, "would reach its deadline with ").Replace(status.GetMessage())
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
