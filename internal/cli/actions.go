package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) getCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "get ID...",
		Short: "Show the current state of actions",
		Long:  "Show the current state of actions. The start of an id is enough, if unique.",
		Example: a.examples(`
sluice get 3f2a
sluice get 3f2a -o json | jq .status.safeToPowerOff`),
		Args: needs("an action's id", 1, -1),
	}
	s, format := a.addScope(command, "look in all the clusters that your token covers"), addOutput(command)
	command.ValidArgsFunction = s.remote.completeActions(nil)

	command.RunE = func(command *cobra.Command, args []string) error {
		return s.withActions(command.Context(), args, func(_ *grpc.ClientConn, actions []*sluicev1.Action) error {
			if len(args) > 1 {
				return printList(a, *format, "actions", actions, view.Actions)
			}
			return a.printOne(*format, actions[0], view.Describe(actions[0], time.Now(), a.width(*format)))
		})
	}
	return command
}

var stateNames = []string{"pending", "running", "succeeded", "skipped", "failed", "canceled", "expired"}

func (a *app) listCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the actions of one cluster or all, newest first",
		Example: a.examples(`
sluice list --state pending,running
sluice list --node worker-1 -o wide
sluice list -A --stuck
sluice list -A --cluster-selector env=prod --label-selector team=search`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	node := command.Flags().String("node", "", "only the actions on the node of this `name`, and the pools that picked it")
	states := command.Flags().StringSlice("state", nil, "only those in these `states`: "+strings.Join(stateNames, ", "))
	stuck := command.Flags().Bool("stuck", false, "only those that are stuck: blocked, with no pod leaving")
	limit := command.Flags().Uint16("limit", 50, "the greatest `number` to list; 0 for all")
	completeWith(command, "state", stateNames...)
	s, format := a.addScope(command, "list those of all the clusters that your token covers"), addOutput(command)
	s.addSelectors(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case spec.IsProviderID(*node):
			return usagef("--node takes a node's name, and also finds the actions that had only its provider id")
		case *node != "" && s.remote.allClusters:
			return usagef("--node needs one cluster, so it cannot go with -A")
		}
		var wanted []sluicev1.State
		for _, name := range *states {
			state := sluicev1.State_value["STATE_"+strings.TrimPrefix(strings.ToUpper(name), "STATE_")]
			if state == 0 {
				return usagef("--state: %q is not one of %s", name, strings.Join(stateNames, ", "))
			}
			wanted = append(wanted, sluicev1.State(state))
		}
		return s.with(command.Context(), func(conn *grpc.ClientConn) error {
			filter := s.listRequest()
			filter.NodeName, filter.States, filter.Stuck, filter.PageSize = nodeName(*node), wanted, *stuck, int32(cmp.Or(*limit, bigPage))
			actions, more, err := s.remote.listMatching(command.Context(), conn, filter, int(*limit))
			if err != nil {
				return err
			}
			table := view.Actions
			if s.remote.allClusters {
				table = view.FleetActions
			}
			err = printList(a, *format, "actions", actions, table)
			if more {
				a.sayf("These are the newest %d; --limit 0 lists all.", *limit)
			}
			return err
		})
	}
	return command
}

var unfinished = []sluicev1.State{sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING}

func idLine(action *sluicev1.Action) string { return view.Escape(action.GetId()) + "\n" }

// listMatching uses the FleetService only for a filter that needs it, so that the rest work with any server.
func (r *remote) listMatching(ctx context.Context, conn *grpc.ClientConn, filter *sluicev1.ListFleetActionsRequest, most int) ([]*sluicev1.Action, bool, error) {
	if filter.GetCluster() == "" || filter.GetStuck() || filter.GetLabelSelector()+filter.GetClusterSelector() != "" {
		actions, more, err := listFleetActions(ctx, sluicev1.NewFleetServiceClient(conn), filter, most)
		return actions, more, r.needsFleet(err)
	}
	return listActions(ctx, conn, &sluicev1.ListActionsRequest{
		Cluster: filter.GetCluster(), NodeName: filter.GetNodeName(), States: filter.GetStates(), IdPrefix: filter.GetIdPrefix(), PageSize: filter.GetPageSize(),
	}, most)
}

func listFleetActions(ctx context.Context, fleet sluicev1.FleetServiceClient, filter *sluicev1.ListFleetActionsRequest, most int) ([]*sluicev1.Action, bool, error) {
	return collect(most, func(token string) ([]*sluicev1.Action, string, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		filter.PageToken = token
		page, err := fleet.ListFleetActions(ctx, filter)
		return page.GetActions(), page.GetNextPageToken(), err
	})
}

func listActions(ctx context.Context, conn *grpc.ClientConn, filter *sluicev1.ListActionsRequest, most int) ([]*sluicev1.Action, bool, error) {
	return collect(most, func(token string) ([]*sluicev1.Action, string, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		filter.PageToken = token
		page, err := sluicev1.NewOperatorServiceClient(conn).ListActions(ctx, filter)
		return page.GetActions(), page.GetNextPageToken(), err
	})
}
