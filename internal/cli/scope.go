package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A scope is what a command covers: one cluster or all of them, narrowed by labels.
type scope struct {
	*app

	remote                         *remote
	labelSelector, clusterSelector string
}

// addScope gives a command the flags for reaching a server, and -A.
func (a *app) addScope(command *cobra.Command, allUsage string) *scope {
	s := &scope{app: a, remote: addClusterRemote(command)}
	command.Flags().BoolVarP(&s.remote.allClusters, "all-clusters", "A", false, allUsage)
	commandLineOnly(command, "all-clusters")
	return s
}

// addSelectors adds the flags that narrow a scope. Neither is named -l or --selector, because those always select nodes.
func (s *scope) addSelectors(command *cobra.Command) {
	command.Flags().StringVar(&s.labelSelector, "label-selector", "", "only the actions whose own labels match this `selector`")
	command.Flags().StringVar(&s.clusterSelector, "cluster-selector", "", "with -A, only the clusters whose labels match this `selector`")
	commandLineOnly(command, "label-selector")
	commandLineOnly(command, "cluster-selector")
}

var errClusterAndAll = usagef("give --cluster or -A, not both")

// with checks the flags, and runs use on a connection that is known to work.
func (s *scope) with(ctx context.Context, use func(*grpc.ClientConn) error) error {
	// To the server, an empty cluster or selector means all.
	if err := s.refuseEmpty(s.remote.flags, "cluster", "label-selector", "cluster-selector"); err != nil {
		return err
	}
	switch {
	case s.remote.allClusters && s.typed["cluster"]:
		return errClusterAndAll
	case !s.remote.allClusters && s.typed["cluster-selector"]:
		return usagef("--cluster-selector picks among all clusters, so it needs -A")
	}
	for _, err := range []error{spec.ValidateSelector("label_selector", s.labelSelector), spec.ValidateSelector("cluster_selector", s.clusterSelector)} {
		if err != nil {
			return flagError(err, s.remote.flags)
		}
	}
	return s.remote.with(ctx, use)
}

// withFleet checks and connects as with does, and passes on a client of the FleetService.
func (s *scope) withFleet(ctx context.Context, use func(sluicev1.FleetServiceClient) error) error {
	return s.with(ctx, func(conn *grpc.ClientConn) error {
		return s.remote.needsFleet(use(sluicev1.NewFleetServiceClient(conn)))
	})
}

// needsFleet explains the answer of a server that has no FleetService, and so no WebhookService either.
func (r *remote) needsFleet(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf("the server at %s is too old for -A, labels, pauses, stuck drains, webhooks and cancel --all; upgrade the server", r.options.Server)
	}
	return err
}

// isWholeCluster reports whether the scope is all of one cluster, which a server with no FleetService can list and watch too.
func (s *scope) isWholeCluster() bool {
	return !s.remote.allClusters && s.labelSelector == "" && s.clusterSelector == ""
}

// withActions connects for a command that has been given ids, and passes on the actions that they name.
func (s *scope) withActions(ctx context.Context, ids []string, use func(*grpc.ClientConn, []*sluicev1.Action) error) error {
	switch {
	case s.remote.allClusters && s.typed["cluster"]:
		return errClusterAndAll
	case s.typed["label-selector"] || s.typed["cluster-selector"]:
		return usagef("name ids or give a selector, not both")
	}
	return s.remote.with(ctx, func(conn *grpc.ClientConn) error {
		actions, err := s.remote.findAll(ctx, conn, ids)
		if err != nil {
			return err
		}
		return use(conn, actions)
	})
}

// listRequest asks for every action in the scope.
func (s *scope) listRequest() *sluicev1.ListFleetActionsRequest {
	return &sluicev1.ListFleetActionsRequest{Cluster: s.remote.clusterOrAll(), ClusterSelector: s.clusterSelector, LabelSelector: s.labelSelector}
}

// String names the selectors too, so that a count of zero shows what was looked for.
func (s *scope) String() string {
	words := []string{"cluster " + s.remote.cluster}
	if s.remote.allClusters {
		words[0] = "all clusters"
	}
	if s.clusterSelector != "" {
		words = append(words, "with the labels "+s.clusterSelector)
	}
	if s.labelSelector != "" {
		words = append(words, "(only actions with the labels "+s.labelSelector+")")
	}
	return strings.Join(words, " ")
}

// command spells a command for the same server and clusters. Its words must be quoted already.
func (s *scope) command(words ...string) string {
	where := "--cluster=" + shellQuote(s.remote.cluster)
	if s.remote.allClusters {
		where = "-A"
	}
	return s.commandLine(s.remote, append(words, where)...)
}
