package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// cancelAllTimeout is long, because the server may have thousands of clusters to go through.
	cancelAllTimeout = 10 * time.Minute
	// strayInterval is the least time between two looks for actions that the watch no longer covers.
	strayInterval = 10 * time.Second
)

func (s *scope) cancelAll(ctx context.Context, format view.Format, wait bool) error {
	if err := cmp.Or(refuseEmptyExclusion("label-selector", s.labelSelector), refuseEmptyExclusion("cluster-selector", s.clusterSelector)); err != nil {
		return err
	}
	return s.with(ctx, func(conn *grpc.ClientConn) error { return s.remote.needsFleet(s.cancelAllOn(ctx, conn, format, wait)) })
}

func (s *scope) cancelAllOn(ctx context.Context, conn *grpc.ClientConn, format view.Format, wait bool) error {
	fleet := sluicev1.NewFleetServiceClient(conn)
	limited, cancel := context.WithTimeout(ctx, cancelAllTimeout)
	defer cancel()
	// A watch from here also sees the actions that end before it begins.
	request := s.listRequest()
	request.States, request.PageSize = unfinished, 1
	before, err := fleet.ListFleetActions(limited, request)
	if err != nil {
		return err
	}
	counts, err := fleet.CancelFleetActions(limited, &sluicev1.CancelFleetActionsRequest{
		Cluster: s.remote.clusterOrAll(), AllClusters: s.remote.allClusters, ClusterSelector: unlessEmpty(s.clusterSelector), LabelSelector: unlessEmpty(s.labelSelector),
	})
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		return fmt.Errorf("%w; some actions may have been canceled, and it is safe to run this again", err)
	} else if err != nil {
		return err
	}
	text := fmt.Sprintf("%s: %d canceled before they started, %d stopping", s, counts.GetCanceled(), counts.GetStopping())
	err = s.printOne(format, counts, view.Escape(text)+"\n")
	if err != nil || !wait || counts.GetStopping() == 0 {
		return err
	}
	w := &stopWait{scope: s, fleet: fleet, operator: sluicev1.NewOperatorServiceClient(conn)}
	return w.run(ctx, before.GetResumeToken(), int(counts.GetStopping()))
}

// refuseEmptyExclusion catches "team!=$TEAM" with the variable unset, which would match nearly everything.
func refuseEmptyExclusion(flag, selector string) error {
	requirements, _ := labels.ParseToRequirements(selector) // A selector that does not parse is refused later.
	for _, r := range requirements {
		if (r.Operator() == selection.NotEquals || r.Operator() == selection.NotIn) && slices.Contains(r.ValuesUnsorted(), "") {
			return usagef("--%s: the value to exclude for %q is empty", flag, r.Key())
		}
	}
	return nil
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// A stopWait narrates the end of each canceled action that had started, until none is left.
type stopWait struct {
	*scope

	fleet    sluicev1.FleetServiceClient
	operator sluicev1.OperatorServiceClient

	stopping, ended map[string]*sluicev1.Action
	removed         int // how many were removed with their clusters before they had ended
}

// errAllStopped ends the watch of a stopWait.
var errAllStopped = errors.New("all have stopped")

// run is given the number of actions that the server said were stopping.
func (w *stopWait) run(ctx context.Context, resumeToken string, expected int) (err error) {
	w.sayf("Waiting for their nodes to be restored. The actions stop even if you interrupt this.")
	w.ended = map[string]*sluicev1.Action{}
	// The watch alone would miss those that an earlier run has canceled, since this one has not changed them.
	if w.stopping, err = w.listStopping(ctx); err != nil {
		return err
	}
	caughtUp, listed := false, time.Now()
	watch := w.fleetWatch(w.fleet, resumeToken)
	watch.historyGone = func() error { return errors.New("the server no longer has the changes that were missed") }
	// This runs regularly, because a quiet watch sends bookmarks.
	watch.see = func(action *sluicev1.Action) error {
		caughtUp = caughtUp || action == nil
		w.note(action)
		if len(w.stopping) > 0 && time.Since(listed) >= strayInterval {
			// The watch goes on, and fails by itself if this error is a lasting one.
			if err := w.findStrays(ctx); err != nil && ctx.Err() == nil {
				w.sayf("warning: could not check which actions are still stopping: %s", explain(err))
			}
			listed = time.Now()
		}
		if caughtUp && len(w.stopping) == 0 {
			return errAllStopped
		}
		return nil
	}
	if err := watch.run(ctx); !errors.Is(err, errAllStopped) {
		w.sayf("Still stopping: %s", abridge(each(slices.Sorted(maps.Keys(w.stopping)), view.ShortID), mostMatches))
		w.sayf("  check: %s", w.command("list", "--state=pending,running"))
		return err
	}
	err = w.cancelExitCode(slices.SortedFunc(maps.Values(w.ended), func(a, b *sluicev1.Action) int { return cmp.Compare(a.GetId(), b.GetId()) }))
	if unseen := expected - len(w.ended) - w.removed; unseen > 0 {
		return fmt.Errorf("%d of the stopping actions could not be followed, because their clusters were removed or relabeled; their nodes may not have been restored", unseen)
	}
	if w.removed > 0 {
		return errFailed
	}
	return err
}

func (w *stopWait) listStopping(ctx context.Context) (map[string]*sluicev1.Action, error) {
	request := w.listRequest()
	request.States, request.PageSize = unfinished, bigPage
	actions, _, err := listFleetActions(ctx, w.fleet, request, 0)
	stopping := map[string]*sluicev1.Action{}
	for _, action := range actions {
		if action.GetCancelRequested() {
			stopping[action.GetId()] = action
		}
	}
	return stopping, err
}

func (w *stopWait) note(action *sluicev1.Action) {
	id := action.GetId()
	switch {
	case !action.GetCancelRequested() || w.ended[id] != nil:
	case !spec.Final(action.GetStatus().GetState()):
		w.stopping[id] = action
	default:
		delete(w.stopping, id)
		if action.GetStartTime() != nil {
			w.ended[id] = action
			w.sayf("cluster %s: %s", action.GetCluster(), view.Outcome(action))
		}
	}
}

// findStrays reads by id the actions that have left the scope. The watch says nothing
// more of an action whose cluster has been removed, or has lost the labels that were selected.
func (w *stopWait) findStrays(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	inScope, err := w.listStopping(ctx)
	if err != nil && status.Code(err) != codes.NotFound { // The scope may be one cluster, which has been removed.
		return err
	}
	for id, last := range w.stopping {
		if inScope[id] != nil {
			continue
		}
		found, err := w.operator.GetAction(ctx, &sluicev1.GetActionRequest{Id: id})
		switch {
		case status.Code(err) == codes.NotFound:
			w.sayf("cluster %s: %s: action %s was removed with its cluster, so its nodes may not have been restored", last.GetCluster(), view.Subject(last.GetSpec()), id)
			delete(w.stopping, id)
			w.removed++
		case err != nil:
			return err
		default:
			w.note(found.GetAction())
		}
	}
	return nil
}
