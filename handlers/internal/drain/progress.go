package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// reportEvery spaces progress reports, each of which costs the backend a commit.
const reportEvery = 200 * time.Millisecond

// progress is what has been told so far.
type progress struct {
	last      *sluicev1.Status
	at        time.Time
	blocked   map[sluicev1.Reason]int
	announced bool    // The node has its DrainBlocked event.
	forced    plan.Op // The strongest step for which it has a DrainForced event.
}

// publish reports the current plan, or returns when it may.
func (e *engine) publish(ctx context.Context) (later time.Time) {
	if due := e.progress.at.Add(reportEvery); time.Now().Before(due) {
		return due
	}
	e.Report(e.status(ctx))
	return time.Time{}
}

// status puts the current plan into words, and brings metrics and events up to date with it.
func (e *engine) status(ctx context.Context) *sluicev1.Status {
	status, blocked := report.Status(e.state, e.plan, e.listedAt), e.plan.Blocked()
	e.metrics.Removed(e.progress.last.GetCounts(), status.GetCounts())
	e.metrics.Blocked(e.progress.blocked, blocked)
	if len(blocked) > 0 && !e.progress.announced {
		e.progress.announced = true
		e.Events.OnNode(ctx, e.Node, corev1.EventTypeWarning, "DrainBlocked", status.GetMessage())
	}
	e.progress.last, e.progress.at, e.progress.blocked = status, time.Now(), blocked
	return status
}
