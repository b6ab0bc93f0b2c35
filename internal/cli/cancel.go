package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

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
