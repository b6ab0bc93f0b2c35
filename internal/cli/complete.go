package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// completionTimeout is short, because the user's shell hangs meanwhile.
const completionTimeout = 3 * time.Second

func completeWith(command *cobra.Command, flag string, choices ...string) {
	// It fails only for a flag that does not exist or has a completion already.
	_ = command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// complete offers what lookUp finds, or nothing if it fails: a prompt is no place for errors.
func complete(lookUp func(ctx context.Context, prefix string) ([]string, error)) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		var words []string
		// Cobra runs no hooks of the command that it completes.
		if applyEnvironment(command) == nil {
			words, _ = lookUp(ctx, prefix)
		}
		// A shell may evaluate what it is offered, so remote text must be a plain word.
		words = slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, prefix) || shellQuote(word) != word })
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

func (r *remote) knownClusters(ctx context.Context, _ string) (names []string, err error) {
	err = r.admin(ctx, func(ctx context.Context, admin sluicev1.AdminServiceClient) error {
		clusters, err := listClusters(ctx, admin, "")
		names = each(clusters, (*sluicev1.Cluster).GetName)
		return err
	})
	return names, err
}

func (r *remote) knownTokens(ctx context.Context, _ string) (ids []string, err error) {
	err = r.admin(ctx, func(ctx context.Context, admin sluicev1.AdminServiceClient) error {
		tokens, err := listTokens(ctx, admin, &sluicev1.ListTokensRequest{})
		ids = each(tokens, (*sluicev1.Token).GetId)
		return err
	})
	return ids, err
}

// completeActions offers the ids of recent actions in those states.
func (r *remote) completeActions(states []sluicev1.State) cobra.CompletionFunc {
	return complete(func(ctx context.Context, prefix string) ([]string, error) {
		actions, err := r.recent(ctx, &sluicev1.ListFleetActionsRequest{States: states, IdPrefix: prefix})
		return each(actions, (*sluicev1.Action).GetId), err
	})
}

// knownNodes returns the cluster's nodes or, since a prompt cannot wait for an agent, those of a server's recent actions.
func (s *access) knownNodes(ctx context.Context, _ string) ([]string, error) {
	if s.local.enabled {
		return s.local.nodes(ctx)
	}
	actions, err := s.remote.recent(ctx, &sluicev1.ListFleetActionsRequest{})
	names := each(actions, func(action *sluicev1.Action) string {
		return cmp.Or(action.GetSpec().GetNodeName(), action.GetStatus().GetNodeName())
	})
	slices.Sort(names)
	return slices.Compact(names), err
}

func (r *remote) recent(ctx context.Context, filter *sluicev1.ListFleetActionsRequest) (actions []*sluicev1.Action, err error) {
	const most = 100
	err = r.with(ctx, func(conn *grpc.ClientConn) error {
		filter.Cluster, filter.PageSize = r.clusterOrAll(), most
		actions, _, err = r.listMatching(ctx, conn, filter, most)
		return err
	})
	return actions, err
}

func each[T any](items []T, word func(T) string) []string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = word(item)
	}
	return words
}
