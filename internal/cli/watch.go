package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) watchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "watch [ID...]",
		Short: "Follow actions to their end, or a whole cluster",
		Long: `With ids, follow those actions to their end, and exit as the command that made
them would have. With none, print a row whenever one of the cluster's actions
changes state, until interrupted.`,
		Example: a.examples(`
sluice watch 3f2a
sluice watch --cluster prod`),
	}
	ignoreNotFound := command.Flags().Bool("ignore-not-found", false, "exit 0 if the node does not exist")
	r, format := addClusterRemote(command), addOutput(command)
	command.ValidArgsFunction = r.completeActions(unfinished)

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		return r.with(ctx, func(conn *grpc.ClientConn) error {
			if len(args) == 0 {
				w := clusterWatch{app: a, operator: sluicev1.NewOperatorServiceClient(conn), cluster: r.cluster, format: *format}
				return w.run(ctx)
			}
			actions, err := r.findAll(ctx, conn, args)
			if err != nil {
				return err
			}
			narrator := view.NewNarrator(a.Err, a.Terminal)
			f := follower{app: a, remote: r, backend: newClient(conn, narrator), narrator: narrator, format: *format, asList: len(args) > 1}
			actions, err = f.follow(ctx, actions)
			return cmp.Or(err, exitCode(actions, *ignoreNotFound))
		})
	}
	return command
}

// A clusterWatch prints a cluster's actions as they change, across reconnects.
type clusterWatch struct {
	app      *app
	operator sluicev1.OperatorServiceClient
	cluster  string
	format   view.Format

	feed     view.Feed
	revision int64
	retrying bool // the last stream broke, and the user has been told
}

func (w *clusterWatch) run(ctx context.Context) error {
	w.app.sayf("Watching cluster %s.", w.cluster)
	delays := transport.NewBackoff()
	for {
		broken, err := w.stream(ctx)
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		switch code := status.Code(broken); code {
		case codes.OutOfRange:
			w.app.sayf("The server no longer has some of the changes that were missed. Continuing from now.")
			w.revision = 0
		case codes.OK, codes.Unavailable, codes.Internal, codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.Unknown:
			if !w.retrying && code != codes.OK {
				w.app.sayf("Retrying the server: %s", explain(broken))
				w.retrying = true
				delays.Reset()
			}
		default:
			return broken
		}
		if clock.Sleep(ctx, delays.NextBackOff()) != nil {
			return ctx.Err()
		}
	}
}

// stream prints one stream. It tells a fault in the stream, which may pass, from one in printing.
func (w *clusterWatch) stream(ctx context.Context) (broken, err error) {
	stream, broken := w.operator.WatchActions(ctx, &sluicev1.WatchActionsRequest{
		Target:        &sluicev1.WatchActionsRequest_Cluster{Cluster: w.cluster},
		AfterRevision: w.revision,
	})
	for broken == nil && err == nil {
		var response *sluicev1.WatchActionsResponse
		if response, broken = stream.Recv(); broken == nil {
			w.revision, w.retrying = max(w.revision, response.GetAction().GetRevision()), false
			err = w.show(response.GetAction())
		}
	}
	if errors.Is(broken, io.EOF) {
		broken = nil
	}
	return broken, err
}

func (w *clusterWatch) show(action *sluicev1.Action) error {
	if w.format == view.YAML {
		if err := w.app.write("---\n"); err != nil {
			return err
		}
	}
	return w.app.printOne(w.format, action, w.feed.Add(action, time.Now()))
}
