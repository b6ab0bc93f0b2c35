package drain

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/plan"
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

// report publishes the current plan, or returns when it may be.
func (e *engine) report(ctx context.Context, now time.Time) (later time.Time) {
	if due := e.progress.at.Add(reportEvery); now.Before(due) {
		return due
	}
	e.publish(ctx, now)
	return time.Time{}
}

func (e *engine) publish(ctx context.Context, now time.Time) {
	status, blocked := e.state.Status(e.plan), e.plan.Blocked()
	if status.GetSafeToPowerOff() {
		status.VerifyTime = timestamppb.New(e.listedAt)
	}
	if halt.Uncancelable(ctx).Err() != nil {
		status.StopTime = timestamppb.New(now)
	}
	e.meter.Removed(e.progress.last.GetCounts(), status.GetCounts())
	e.meter.Blocked(e.progress.blocked, blocked)
	if len(blocked) > 0 && !e.progress.announced {
		e.progress.announced = true
		e.Events.OnNode(ctx, e.Node, corev1.EventTypeWarning, "DrainBlocked", status.GetMessage())
	}
	e.progress.last, e.progress.at, e.progress.blocked = status, now, blocked
	e.Report(status)
}
