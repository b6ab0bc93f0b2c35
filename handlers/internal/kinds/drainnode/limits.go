package drainnode

import (
	"context"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/removal"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// WarnOfLimits says so if the policy's windows or limits would not let all of a plan's drains start.
func (h Handler) WarnOfLimits(ctx context.Context, a *action.Attempt, cluster *snapshot.Cluster, result *removal.Plan) {
	if warning := a.Gate.Room(ctx, a.API, cluster).Warning(result.Drained, h.Spec.GetDeadline() != nil); warning != "" {
		a.Warn("%s", warning)
	}
}
