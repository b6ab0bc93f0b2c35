package waitfornodes

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/nodestate"
	"github.com/sluice/sluice/internal/base/clock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// gather lets changes that come together go into one answer.
	gather = 30 * time.Millisecond
	// linger keeps the shared watches going until the caller's next wait. So a whole rollout, whose actions
	// need not overlap, lists the nodes, PDBs and VolumeAttachments for them only once.
	linger = 5 * time.Second
)

// awaitChanges returns how the nodes differ from what the caller knows, once they do or the time is up.
func (w *wait) awaitChanges(ctx context.Context) (*sluicev1.NodeChanges, error) {
	a := w.attempt
	watch, release := a.NodeStates.Use(w.GetNodeSelector())
	for _, release := range []func(){release, a.Gate.Hold(), a.Drainer.Hold()} {
		defer time.AfterFunc(linger, release)
	}
	defer watch.Listen(w.changed)()
	for {
		if len(w.GetKnown()) > 0 {
			if err := clock.Sleep(ctx, gather); err != nil {
				return nil, err
			}
		}
		last := a.DryRun || !time.Now().Before(w.deadline)
		nodes, stale, err := watch.Nodes(ctx, w.client())
		switch {
		case err != nil:
			return nil, err
		case stale != nil && last:
			return nil, halt.Failed(halt.From(stale).Reason, "could not watch the nodes: %v", stale)
		case stale != nil:
			w.say(sluicev1.Reason_REASON_CONDITION_NOT_MET, fmt.Sprintf("cannot watch the nodes: %v", stale))
		default:
			changes := nodestate.Changes(nodes, w.GetKnown())
			if last || len(w.GetKnown()) == 0 || len(changes.GetNodes())+len(changes.GetOutdated()) > 0 {
				a.Progress.Message = fmt.Sprintf("matching nodes: %d; new or changed in this answer: %d; outdated fingerprints: %d",
					len(nodes), len(changes.GetNodes()), len(changes.GetOutdated()))
				return changes, nil
			}
			w.say(sluicev1.Reason_REASON_CONDITION_NOT_MET, "no matching node has changed")
		}
		if err := w.sleep(ctx, w.deadline); err != nil {
			return nil, err
		}
	}
}
