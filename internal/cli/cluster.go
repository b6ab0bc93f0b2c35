package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) clusterCommand() *cobra.Command {
	return parent("cluster", "Add, list, label and remove clusters",
		a.clusterAddCommand(), a.clusterListCommand(), a.clusterLabelCommand(), a.clusterRemoveCommand())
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
sluice cluster add prod --label env=prod,region=eu
sluice token add --role agent --cluster prod > agent-token`),
		Args:              needs("the cluster", 1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var labels labelsFlag
	command.Flags().Var(&labels, "label", "give it this `key=value`, for --cluster-selector; may be repeated")
	commandLineOnly(command, "label") // SLUICE_LABEL is for actions.
	r, format := addRemote(command), addOutput(command)

	command.RunE = r.adminCommand(func(ctx context.Context, admin sluicev1.AdminServiceClient, args []string) error {
		created, err := admin.CreateCluster(ctx, &sluicev1.CreateClusterRequest{Name: args[0], Labels: labels})
		if err != nil {
			return err
		}
		if len(created.GetCluster().GetLabels()) < len(labels) {
			a.sayf("warning: the server is too old for labels, and has added the cluster without them.")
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
sluice cluster list
sluice cluster list --cluster-selector env=prod`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	selector := command.Flags().String("cluster-selector", "", "only the clusters whose labels match this `selector`")
	commandLineOnly(command, "cluster-selector")
	r, format := addRemote(command), addOutput(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := a.refuseEmpty(r.flags, "cluster-selector"); err != nil {
			return err
		}
		if err := spec.ValidateSelector("cluster_selector", *selector); err != nil {
			return flagError(err, r.flags)
		}
		ctx, cancel := context.WithTimeout(command.Context(), callTimeout)
		defer cancel()
		return r.with(ctx, func(conn *grpc.ClientConn) error {
			if *selector != "" { // An older server would ignore it, and list every cluster.
				if _, err := sluicev1.NewFleetServiceClient(conn).GetCaller(ctx, &sluicev1.GetCallerRequest{}); err != nil {
					return r.needsFleet(err)
				}
			}
			clusters, err := listClusters(ctx, sluicev1.NewAdminServiceClient(conn), *selector)
			if err != nil {
				return err
			}
			return printList(a, *format, "clusters", clusters, func(clusters []*sluicev1.Cluster, now time.Time, wide bool) string {
				return view.Clusters(clusters, now, wide, a.width(*format))
			})
		})
	}
	return command
}

func listClusters(ctx context.Context, admin sluicev1.AdminServiceClient, selector string) ([]*sluicev1.Cluster, error) {
	clusters, _, err := collect(0, func(token string) ([]*sluicev1.Cluster, string, error) {
		page, err := admin.ListClusters(ctx, &sluicev1.ListClustersRequest{LabelSelector: selector, PageSize: bigPage, PageToken: token})
		return page.GetClusters(), page.GetNextPageToken(), err
	})
	return clusters, err
}

func (a *app) clusterLabelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "label NAME (KEY=VALUE | KEY-)...",
		Short: "Set and remove a cluster's labels",
		Long: `Set and remove a cluster's labels, which --cluster-selector matches. A value
that is there is overwritten, and a trailing - removes.`,
		Example: a.examples(`
sluice cluster label prod region=eu canary-`),
		Args: needs("the cluster and a label", 2, -1),
	}
	acceptOverwrite(command)
	r, format := addRemote(command), addOutput(command)
	command.ValidArgsFunction = complete(r.knownClusters)

	command.RunE = func(command *cobra.Command, args []string) error {
		change, err := spec.ParseLabels(args[1:])
		if err != nil {
			return usageError{err}
		}
		ctx, cancel := context.WithTimeout(command.Context(), callTimeout)
		defer cancel()
		return r.with(ctx, func(conn *grpc.ClientConn) error {
			request := &sluicev1.LabelClusterRequest{Name: args[0], Set: change.GetSet(), Remove: change.GetRemove()}
			labeled, err := sluicev1.NewFleetServiceClient(conn).LabelCluster(ctx, request)
			if err != nil {
				return r.needsFleet(err)
			}
			return a.printOne(*format, labeled.GetCluster(), fmt.Sprintf("cluster/%s labeled\n", view.Escape(args[0])))
		})
	}
	return command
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
