package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) clusterCommand() *cobra.Command {
	return parent("cluster", "Add, list and remove clusters", a.clusterAddCommand(), a.clusterListCommand(), a.clusterRemoveCommand())
}

// admin runs use on the server's AdminService.
func (r *remote) admin(ctx context.Context, use func(context.Context, sluicev1.AdminServiceClient) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return r.with(ctx, func(conn *grpc.ClientConn) error { return use(ctx, sluicev1.NewAdminServiceClient(conn)) })
}

// adminCommand returns the RunE of a command that does all its work on the AdminService.
func (r *remote) adminCommand(run func(context.Context, sluicev1.AdminServiceClient, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		return r.admin(command.Context(), func(ctx context.Context, admin sluicev1.AdminServiceClient) error { return run(ctx, admin, args) })
	}
}

func (a *app) clusterAddCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "add NAME",
		Aliases: []string{"create"},
		Short:   "Add a cluster",
		Example: a.examples(`
sluice cluster add prod
sluice token add --role agent --cluster prod > agent-token`),
		Args:              needs("the cluster", 1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	r, format := addRemote(command), addOutput(command)

	command.RunE = r.adminCommand(func(ctx context.Context, admin sluicev1.AdminServiceClient, args []string) error {
		created, err := admin.CreateCluster(ctx, &sluicev1.CreateClusterRequest{Name: args[0]})
		if err != nil {
			return err
		}
		err = a.printOne(*format, created.GetCluster(), fmt.Sprintf("cluster/%s added\n", view.Escape(args[0])))
		a.sayf("Its agent needs a token: %s", a.commandLine(r, "token", "add", "--role=agent", "--cluster="+shellQuote(args[0])))
		return err
	})
	return command
}

func (a *app) clusterListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List clusters, with each agent's version and last contact",
		Example: a.examples(`
sluice cluster list`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	r, format := addRemote(command), addOutput(command)

	command.RunE = r.adminCommand(func(ctx context.Context, admin sluicev1.AdminServiceClient, _ []string) error {
		clusters, err := listClusters(ctx, admin)
		if err != nil {
			return err
		}
		return printList(a, *format, "clusters", clusters, func(clusters []*sluicev1.Cluster, now time.Time, wide bool) string {
			return view.Clusters(clusters, now, wide, a.width(*format))
		})
	})
	return command
}

func listClusters(ctx context.Context, admin sluicev1.AdminServiceClient) ([]*sluicev1.Cluster, error) {
	clusters, _, err := collect(0, func(token string) ([]*sluicev1.Cluster, string, error) {
		page, err := admin.ListClusters(ctx, &sluicev1.ListClustersRequest{PageSize: bigPage, PageToken: token})
		return page.GetClusters(), page.GetNextPageToken(), err
	})
	return clusters, err
}

func (a *app) clusterRemoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "remove NAME",
		Aliases: []string{"delete", "rm"},
		Short:   "Forget a cluster and its actions, and revoke its tokens",
		Example: a.examples(`
sluice cluster remove staging`),
		Args: needs("the cluster", 1, 1),
	}
	// Not --force: SLUICE_FORCE, exported for drains, must not reach this.
	abandon := command.Flags().Bool("abandon-actions", false, "remove it even with unfinished actions or rollouts, whose nodes stay as they are")
	r := addRemote(command)
	command.ValidArgsFunction = complete(r.knownClusters)

	command.RunE = r.adminCommand(func(ctx context.Context, admin sluicev1.AdminServiceClient, args []string) error {
		_, err := admin.DeleteCluster(ctx, &sluicev1.DeleteClusterRequest{Name: args[0], Force: *abandon})
		if status.Code(err) == codes.FailedPrecondition {
			return fmt.Errorf("%w (the flag for that is --abandon-actions)", err)
		} else if err != nil {
			return err
		}
		return a.write(fmt.Sprintf("cluster/%s removed\n", view.Escape(args[0])))
	})
	return command
}
