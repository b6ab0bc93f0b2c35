package cli

import (
	"cmp"
	"context"
	"slices"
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
	r, format := addClusterRemote(command), addOutput(command)
	command.ValidArgsFunction = r.completeActions(nil)

	command.RunE = func(command *cobra.Command, args []string) error {
		return r.with(command.Context(), func(conn *grpc.ClientConn) error {
			actions, err := r.findAll(command.Context(), conn, args)
			if err != nil {
				return err
			}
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
		Short:   "List a cluster's actions, newest first",
		Example: a.examples(`
sluice list --state pending,running
sluice list --node worker-1 -o wide`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	node := command.Flags().String("node", "", "only the actions on the node of this `name`, and the pools that picked it")
	states := command.Flags().StringSlice("state", nil, "only those in these `states`: "+strings.Join(stateNames, ", "))
	limit := command.Flags().Uint16("limit", 50, "the greatest `number` to list; 0 for all")
	completeWith(command, "state", stateNames...)
	r, format := addClusterRemote(command), addOutput(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		if spec.IsProviderID(*node) {
			return usagef("--node takes a node's name, and also finds the actions that had only its provider id")
		}
		filter := &sluicev1.ListActionsRequest{NodeName: nodeName(*node), PageSize: int32(*limit)}
		for _, name := range *states {
			state := sluicev1.State_value["STATE_"+strings.TrimPrefix(strings.ToUpper(name), "STATE_")]
			if state == 0 {
				return usagef("--state: %q is not one of %s", name, strings.Join(stateNames, ", "))
			}
			filter.States = append(filter.States, sluicev1.State(state))
		}
		return r.with(command.Context(), func(conn *grpc.ClientConn) error {
			filter.Cluster = r.cluster
			actions, more, err := listActions(command.Context(), conn, filter, int(*limit))
			if err != nil {
				return err
			}
			err = printList(a, *format, "actions", actions, view.Actions)
			if more {
				a.sayf("These are the newest %d; --limit 0 lists all.", *limit)
			}
			return err
		})
	}
	return command
}

func (a *app) cancelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cancel ID...",
		Short: "Stop actions, and restore their nodes",
		Long: `Stop actions, and wait until what they changed on their nodes is restored.
Evicted pods do not come back. It exits 1 if an action reached another result.`,
		Example: a.examples(`
sluice cancel 3f2a`),
		Args: needs("an action's id", 1, -1),
	}
	noWait := command.Flags().Bool("no-wait", false, "do not wait for the node to be restored")
	r, format := addClusterRemote(command), addOutput(command)
	command.ValidArgsFunction = r.completeActions(unfinished)

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		return r.with(ctx, func(conn *grpc.ClientConn) error {
			actions, err := r.findAll(ctx, conn, args)
			if err != nil {
				return err
			}
			narrator := view.NewNarrator(a.Err, a.Terminal)
			c := newClient(conn, narrator)
			for i, action := range actions {
				limited, cancel := context.WithTimeout(ctx, callTimeout)
				actions[i], err = c.Cancel(limited, action.GetId())
				cancel()
				if err != nil {
					return err
				}
			}
			f := follower{app: a, remote: r, backend: c, narrator: narrator, format: *format, asList: len(args) > 1}
			if *noWait {
				err = f.show(actions, idLine)
			} else {
				actions, err = f.follow(ctx, actions)
			}
			return cmp.Or(err, a.cancelExitCode(actions))
		})
	}
	return command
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

var unfinished = []sluicev1.State{sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING}

func idLine(action *sluicev1.Action) string { return view.Escape(action.GetId()) + "\n" }

func listActions(ctx context.Context, conn *grpc.ClientConn, filter *sluicev1.ListActionsRequest, most int) ([]*sluicev1.Action, bool, error) {
	return collect(most, func(token string) ([]*sluicev1.Action, string, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		filter.PageToken = token
		page, err := sluicev1.NewOperatorServiceClient(conn).ListActions(ctx, filter)
		return page.GetActions(), page.GetNextPageToken(), err
	})
}
