package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Store keeps rollouts. Those that it is given or returns are shared, and are never changed.
type Store interface {
	// LoadRollout returns a rollout, and the clock that all replicas share. Given an earlier state, it
	// reads only the nodes that have changed since, and returns that state itself if nothing has.
	LoadRollout(ctx context.Context, id string, known *sluicev1.Rollout) (*sluicev1.Rollout, time.Time, error)
	// SaveRollout writes next's header and ChangedNodes, or returns ErrStale if was is not the stored state. It
	// claims new replacements, or returns a *TakenError. A final state releases all of the rollout's claims.
	SaveRollout(ctx context.Context, was, next *sluicev1.Rollout) error
	// UnfinishedRollouts returns their revisions, by id.
	UnfinishedRollouts(ctx context.Context) (map[string]int64, error)
	// PausedBy returns, by cluster, who has paused it and why, or "".
	PausedBy(ctx context.Context, clusters []string) (map[string]string, error)
	// PruneRollouts deletes some of those that finished more than that long ago, and says how many.
	PruneRollouts(ctx context.Context, retention time.Duration) (int, error)
	// ProbeWrite fails while the store takes no writes.
	ProbeWrite(ctx context.Context) error
}

// ErrStale says that someone else has changed a rollout first.
var ErrStale = errors.New("the rollout has changed since it was read")

// TakenError says that a node belongs to another unfinished rollout.
type TakenError struct{ Cluster, UID, Name, Holder string }

func (e *TakenError) Error() string {
	return fmt.Sprintf("node %s of cluster %q belongs to the unfinished rollout %s", e.Name, e.Cluster, e.Holder)
}

// NoRollout is the answer for a rollout that does not exist, and so also for one that is not the caller's.
func NoRollout(id string) error {
	return queue.Refuse(queue.NotFound, "rollout %q not found", spec.Clip(id, 80))
}

// ChangedNodes returns the nodes that next does not share with was, which may be nil.
func ChangedNodes(was, next *sluicev1.Rollout) (changed []*sluicev1.RolloutNode) {
	if was == nil {
		return next.GetNodes()
	}
	for i, n := range next.GetNodes() {
		if n != was.GetNodes()[i] {
			changed = append(changed, n)
		}
	}
	return changed
}
