package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// cancelAllTimeout is long, because the server may have thousands of clusters to go through.
const cancelAllTimeout = 10 * time.Minute

func (a *app) cancelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cancel (ID... | --all [-A])",
		Short: "Stop actions, and restore their nodes",
		Long: `Stop actions, and wait until what they changed on their nodes is restored.
Evicted pods do not come back. It exits 1 if an action reached another result.

--all stops the actions that are unfinished now. To keep new ones from starting,
those of rollouts included, run the pause command first.`,
		Example: a.examples(`
sluice cancel 3f2a
sluice cancel --all --cluster prod
sluice cancel --all -A --label-selector team=search`),
	}
	all := command.Flags().Bool("all", false, "stop all unfinished actions, or all that the selectors match")
	commandLineOnly(command, "all")
	noWait := command.Flags().Bool("no-wait", false, "do not wait for the nodes to be restored")
	s, format := a.addScope(command, "look in all the clusters that your token covers"), addOutput(command)
	s.addSelectors(command)
	command.ValidArgsFunction = s.remote.completeActions(unfinished)

	command.RunE = func(command *cobra.Command, args []string) error {
		switch {
		case *all && len(args) > 0:
			return usagef("name ids or give --all, not both")
		case *all:
			return s.cancelAll(command.Context(), *format, !*noWait)
		case len(args) == 0:
			return usagef("name an action's id, or give --all")
		default:
			return s.cancelByID(command.Context(), args, *format, !*noWait)
		}
	}
	return command
}

func (s *scope) cancelByID(ctx context.Context, ids []string, format view.Format, wait bool) error {
	return s.withActions(ctx, ids, func(conn *grpc.ClientConn, actions []*sluicev1.Action) (err error) {
		narrator := view.NewNarrator(s.Err, s.Terminal)
		c := newClient(conn, narrator)
		for i, action := range actions {
			actions[i], err = withCallTimeout(ctx, action.GetId(), c.Cancel)
			if err != nil {
				return err
			}
		}
		f := follower{app: s.app, remote: s.remote, backend: c, narrator: narrator, format: format, asList: len(ids) > 1}
		if wait {
			actions, err = f.follow(ctx, actions)
		} else {
			err = f.show(actions, idLine)
		}
		return cmp.Or(err, s.cancelExitCode(actions))
	})
}

// cancelExitCode differs from exitCode: here, a canceled action is a success.
func (a *app) cancelExitCode(actions []*sluicev1.Action) (err error) {
	for _, action := range actions {
		if state := action.GetStatus().GetState(); state != sluicev1.State_STATE_CANCELED && !slices.Contains(unfinished, state) {
			a.sayf("%s: too late to cancel action %s, which ended as %s", view.Subject(action.GetSpec()), action.GetId(), view.Word(state))
			err = errFailed
		}
	}
	return err
}

func (s *scope) cancelAll(ctx context.Context, format view.Format, wait bool) error {
	if err := cmp.Or(refuseEmptyExclusion("label-selector", s.labelSelector), refuseEmptyExclusion("cluster-selector", s.clusterSelector)); err != nil {
		return err
	}
	return s.withFleet(ctx, func(fleet sluicev1.FleetServiceClient) error {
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
		return s.awaitStopped(ctx, fleet, before.GetResumeToken())
	})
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

// errAllStopped ends the watch of awaitStopped.
var errAllStopped = errors.New("all have stopped")

// awaitStopped narrates the end of each canceled action that had started, until none is left.
func (s *scope) awaitStopped(ctx context.Context, fleet sluicev1.FleetServiceClient, resumeToken string) error {
	s.sayf("Waiting for their nodes to be restored. The actions stop even if you interrupt this.")
	// The watch alone would miss those that an earlier run has canceled, since this one has not changed them.
	request := s.listRequest()
	request.States, request.PageSize = unfinished, bigPage
	listed, _, err := listFleetActions(ctx, fleet, request, 0)
	if err != nil {
		return err
	}
	stopping := map[string]*sluicev1.Action{}
	for _, action := range listed {
		if action.GetCancelRequested() {
			stopping[action.GetId()] = action
		}
	}
	var ended []*sluicev1.Action
	caughtUp := false
	w := s.fleetWatch(fleet, resumeToken)
	w.historyGone = func() error { return errors.New("the server no longer has the changes that were missed") }
	w.see = func(action *sluicev1.Action) error {
		switch {
		case action == nil:
			caughtUp = true
		case !action.GetCancelRequested():
		case !spec.Final(action.GetStatus().GetState()):
			stopping[action.GetId()] = action
		default:
			delete(stopping, action.GetId())
			if action.GetStartTime() != nil {
				ended = append(ended, action)
				s.sayf("cluster %s: %s", action.GetCluster(), view.Outcome(action))
			}
		}
		if caughtUp && len(stopping) == 0 {
			return errAllStopped
		}
		return nil
	}
	if err := w.run(ctx); !errors.Is(err, errAllStopped) {
		s.sayf("Still stopping: %s", abridge(each(slices.Sorted(maps.Keys(stopping)), view.ShortID), mostMatches))
		s.sayf("  check: %s", s.command("list", "--state=pending,running"))
		return err
	}
	return s.cancelExitCode(ended)
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
