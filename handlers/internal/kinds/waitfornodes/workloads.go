package waitfornodes

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/handlers/internal/workload"
	"github.com/sluice/sluice/internal/base/clock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// awaitWorkloads returns nil once each workload has its Ready pods.
func (w *wait) awaitWorkloads(ctx context.Context) error {
	a, began := w.attempt, time.Now()
	if report.WorkloadsLost(&sluicev1.Status{Workloads: w.GetWorkloads()}) {
		return halt.Failed(sluicev1.Reason_REASON_WORKLOAD_NOT_READY,
			"the drain moved more workloads than its status could list, so they cannot be waited for; check them yourself")
	}
	// No node is left out: the drained one may be back in service.
	tracker := workload.NewTracker(a.API, a.Drainer.Unscheduled(), "", w.GetWorkloads(), w.changed)
	defer tracker.Stop()
	if err := tracker.Open(ctx, w.api); err != nil {
		return err
	}
	for {
		if err := tracker.Forbidden(); err != nil {
			return err
		}
		stale := tracker.Err()
		found, again := tracker.Observe(ctx, tracker.Short(began), time.Now())
		a.Progress.Workloads, a.Progress.Unschedulable = found.Awaited, report.Unschedulable(found)
		reason, message := report.UnreadyWorkloads(found)
		switch timedOut := !time.Now().Before(w.deadline); {
		case stale != nil && timedOut:
			return halt.Failed(halt.From(stale).Reason, "timed out after %s, and could not watch the pods: %v", w.timeout, stale)
		case stale != nil:
			reason, message = sluicev1.Reason_REASON_WORKLOAD_NOT_READY, fmt.Sprintf("cannot watch the pods: %v", stale)
		case len(found.Unready()) == 0:
			a.Progress.Message = "every workload has its Ready pods"
			return nil
		case timedOut && !a.DryRun:
			return halt.Failed(reason, "timed out after %s: %s", w.timeout, message)
		}
		if a.DryRun {
			a.Progress.Message = "it would wait, because " + message
			return nil
		}
		w.say(reason, message)
		if err := w.sleep(ctx, wake.Earliest(again, w.deadline)); err != nil {
			return err
		}
		if err := clock.Sleep(ctx, lookGap); err != nil {
			return err
		}
	}
}
