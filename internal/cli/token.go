package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) tokenCommand() *cobra.Command {
	return parent("token", "Add, list, rotate and revoke tokens",
		a.tokenAddCommand(), a.tokenListCommand(), a.tokenRotateCommand(), a.tokenRevokeCommand())
}

var roleNames = []string{"agent", "read", "write", "admin"}

func (a *app) tokenAddCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "add [NAME] --role ROLE",
		Aliases: []string{"create"},
		Short:   "Make a token, and print its secret once",
		Long: `Make a token, and print its secret, which cannot be shown again.

An agent token serves one cluster. The others are for operators: read follows
actions, write also makes and cancels them, admin also manages clusters and
tokens.`,
		Example: a.examples(`
sluice token add --role agent --cluster prod > agent-token
sluice token add autoscaler --role write --cluster prod,staging --ttl 2160h`),
		Args:              needs("", 0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	request := &sluicev1.CreateTokenRequest{}
	role := command.Flags().String("role", "", "the token's `role`: "+strings.Join(roleNames, ", "))
	ttl := command.Flags().Duration("ttl", 0, "how long it is valid (default: until revoked)")
	command.Flags().StringSliceVar(&request.Clusters, "cluster", nil, "limit it to the clusters of these `names` (default: all)")
	r, format := addRemote(command), addOutput(command)
	completeWith(command, "role", roleNames...)
	_ = command.RegisterFlagCompletionFunc("cluster", complete(r.knownClusters))

	command.RunE = func(command *cobra.Command, args []string) error {
		request.Name = strings.Join(args, "")
		request.Role = sluicev1.Role(sluicev1.Role_value["ROLE_"+strings.ToUpper(*role)])
		switch {
		case request.GetRole() == sluicev1.Role_ROLE_UNSPECIFIED:
			return usagef("--role must be one of %s", strings.Join(roleNames, ", "))
		case a.typed["cluster"] && len(request.GetClusters()) == 0: // It would give every cluster.
			return usagef("--cluster is empty")
		case command.Flags().Changed("ttl"):
			request.Ttl = durationpb.New(*ttl)
		}
		return r.admin(command.Context(), func(ctx context.Context, admin sluicev1.AdminServiceClient) error {
			created, err := admin.CreateToken(ctx, request)
			if err != nil {
				return err
			}
			a.sayf("Added %s. Its secret is shown only now.", describeToken(created.GetToken()))
			return a.printOne(*format, created, view.Escape(created.GetSecret())+"\n")
		})
	}
	return command
}

func describeToken(token *sluicev1.Token) string {
	scope := "all clusters"
	if len(token.GetClusters()) > 0 {
		scope = strings.Join(token.GetClusters(), ", ")
	}
	return fmt.Sprintf("%s token %s for %s", view.Word(token.GetRole()), token.GetId(), scope)
}

func (a *app) tokenListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List tokens, without their secrets",
		Example: a.examples(`
sluice token list --cluster prod`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	filter := &sluicev1.ListTokensRequest{}
	command.Flags().StringVar(&filter.Cluster, "cluster", "", "only the tokens limited to the cluster of this `name`")
	command.Flags().BoolVar(&filter.IncludeExpired, "all", false, "also those that have expired or were revoked")
	r, format := addRemote(command), addOutput(command)
	_ = command.RegisterFlagCompletionFunc("cluster", complete(r.knownClusters))

	command.RunE = r.adminCommand(func(ctx context.Context, admin sluicev1.AdminServiceClient, _ []string) error {
		if !a.typed["cluster"] {
			filter.Cluster = "" // SLUICE_CLUSTER must not hide tokens from an audit.
		}
		tokens, err := listTokens(ctx, admin, filter)
		if err != nil {
			return err
		}
		return printList(a, *format, "tokens", tokens, view.Tokens)
	})
	return command
}

func (a *app) tokenRotateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rotate ID",
		Short: "Replace a token; the old one stays valid for --overlap",
		Example: a.examples(`
sluice token rotate 9c41 --overlap 1h > agent-token`),
		Args: needs("a token's id", 1, 1),
	}
	overlap := command.Flags().Duration("overlap", 24*time.Hour, "how much longer the old token stays valid")
	r, format := addRemote(command), addOutput(command)
	command.ValidArgsFunction = complete(r.knownTokens)

	command.RunE = r.adminCommand(func(ctx context.Context, admin sluicev1.AdminServiceClient, args []string) error {
		id, err := findToken(ctx, admin, args[0])
		if err != nil {
			return err
		}
		rotated, err := admin.RotateToken(ctx, &sluicev1.RotateTokenRequest{Id: id, Overlap: durationpb.New(*overlap)})
		if err != nil {
			return err
		}
		a.sayf("Added %s. Its secret is shown only now.", describeToken(rotated.GetToken()))
		a.sayf("Token %s stays valid until %s.", id, rotated.GetPrevious().GetExpireTime().AsTime().Format(time.RFC3339))
		return a.printOne(*format, rotated, view.Escape(rotated.GetSecret())+"\n")
	})
	return command
}

func (a *app) tokenRevokeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "revoke ID",
		Short: "Revoke a token now, and close its open calls",
		Example: a.examples(`
sluice token revoke 9c41`),
		Args: needs("a token's id", 1, 1),
	}
	r, format := addRemote(command), addOutput(command)
	command.ValidArgsFunction = complete(r.knownTokens)

	command.RunE = r.adminCommand(func(ctx context.Context, admin sluicev1.AdminServiceClient, args []string) error {
		id, err := findToken(ctx, admin, args[0])
		if err != nil {
			return err
		}
		revoked, err := admin.RevokeToken(ctx, &sluicev1.RevokeTokenRequest{Id: id})
		if err != nil {
			return err
		}
		return a.printOne(*format, revoked.GetToken(), fmt.Sprintf("token/%s revoked\n", view.Escape(id)))
	})
	return command
}

func listTokens(ctx context.Context, admin sluicev1.AdminServiceClient, filter *sluicev1.ListTokensRequest) ([]*sluicev1.Token, error) {
	tokens, _, err := collect(0, func(token string) ([]*sluicev1.Token, string, error) {
		filter.PageSize, filter.PageToken = bigPage, token
		page, err := admin.ListTokens(ctx, filter)
		return page.GetTokens(), page.GetNextPageToken(), err
	})
	return tokens, err
}

// findToken returns the only token id that starts with the prefix.
func findToken(ctx context.Context, admin sluicev1.AdminServiceClient, prefix string) (string, error) {
	if prefix == "" {
		return "", usagef("the id is empty")
	}
	tokens, err := listTokens(ctx, admin, &sluicev1.ListTokensRequest{IncludeExpired: true})
	if err != nil {
		return "", err
	}
	return onlyID("token", each(tokens, (*sluicev1.Token).GetId), prefix)
}
