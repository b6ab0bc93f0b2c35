package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) watchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "watch [ID...]",
		Short: "Follow actions to their end, or one cluster or all",
		Long: `With ids, follow those actions to their end, and exit as the command that made
them would have. With none, print a row whenever one of the cluster's actions
changes state, until interrupted. It reconnects, and then misses no result.`,
		Example: a.examples(`
sluice watch 3f2a
sluice watch --cluster prod
sluice watch -A --cluster-selector env=prod`),
	}
	ignoreNotFound := command.Flags().Bool("ignore-not-found", false, "exit 0 if the node does not exist")
	s, format := a.addScope(command, "look in all the clusters that your token covers"), addOutput(command)
	s.addSelectors(command)
	command.ValidArgsFunction = s.remote.completeActions(unfinished)

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if len(args) == 0 {
			return s.with(ctx, func(conn *grpc.ClientConn) error { return s.printChanges(ctx, conn, *format) })
		}
		return s.withActions(ctx, args, func(conn *grpc.ClientConn, actions []*sluicev1.Action) (err error) {
			narrator := view.NewNarrator(a.Err, a.Terminal)
			f := follower{app: a, remote: s.remote, backend: newClient(conn, narrator), narrator: narrator, format: *format, asList: len(args) > 1}
			actions, err = f.follow(ctx, actions)
			return cmp.Or(err, exitCode(actions, *ignoreNotFound))
		})
	}
	return command
}

// printChanges prints the scope's actions as they change, until it is interrupted.
func (s *scope) printChanges(ctx context.Context, conn *grpc.ClientConn, format view.Format) error {
	s.sayf("Watching %s.", s)
	feed := view.Feed{WithClusters: s.remote.allClusters}
	show := func(w *actionWatch) error {
		w.historyGone = func() error {
			s.sayf("warning: the server no longer has some of the changes that were missed, so some results are not shown. Continuing from now.")
			return nil
		}
		w.see = func(action *sluicev1.Action) error {
			if action == nil {
				return nil
			}
			if format == view.YAML {
				if err := s.write("---\n"); err != nil {
					return err
				}
			}
			return s.printOne(format, action, feed.Add(action, time.Now()))
		}
		return w.run(ctx)
	}
	if s.isWholeCluster() {
		return show(&actionWatch{app: s.app, source: &clusterSource{operator: sluicev1.NewOperatorServiceClient(conn), cluster: s.remote.clusterOrAll()}})
	}
	return s.remote.needsFleet(show(s.fleetWatch(sluicev1.NewFleetServiceClient(conn), "")))
}
