package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var eventTypes = []string{"action.finished", "action.stuck", "rollout.paused", "rollout.finished"}

func (a *app) webhookCommand() *cobra.Command {
	return parent("webhook", "Add, list and remove webhooks", a.webhookAddCommand(), a.webhookListCommand(), a.webhookRemoveCommand())
}

func (r *remote) webhooks(ctx context.Context, use func(context.Context, sluicev1.WebhookServiceClient) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return r.with(ctx, func(conn *grpc.ClientConn) error {
		return r.needsFleet(use(ctx, sluicev1.NewWebhookServiceClient(conn)))
	})
}

func (a *app) webhookAddCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "add URL",
		Aliases: []string{"create"},
		Short:   "Have events posted to a URL, and print their secret once",
		Long: `Have the server post events to a URL, and print the secret that it signs them
with, which cannot be shown again.

The events are action.finished, action.stuck, rollout.paused and
rollout.finished. A private address needs the server's --webhook-allow-networks.`,
		Example: a.examples(`
sluice webhook add https://example.com/sluice > webhook-secret
sluice webhook add https://example.com --events action.stuck --cluster prod`),
		Args:              needs("a URL", 1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	request := &sluicev1.CreateWebhookRequest{}
	command.Flags().StringSliceVar(&request.EventTypes, "events", nil, "send only these `types` of event (default: all)")
	command.Flags().StringSliceVar(&request.Clusters, "cluster", nil, "limit it to the clusters of these `names` (default: all of the token's)")
	r, format := addRemote(command), addOutput(command)
	completeWith(command, "events", eventTypes...)
	_ = command.RegisterFlagCompletionFunc("cluster", complete(r.knownClusters))

	command.RunE = func(command *cobra.Command, args []string) error {
		request.Url = args[0]
		switch { // An empty list would mean all.
		case a.typed["cluster"] && len(request.GetClusters()) == 0:
			return usagef("--cluster is empty")
		case a.typed["events"] && len(request.GetEventTypes()) == 0:
			return usagef("--events is empty")
		}
		return r.webhooks(command.Context(), func(ctx context.Context, service sluicev1.WebhookServiceClient) error {
			created, err := service.CreateWebhook(ctx, request)
			if err != nil {
				return err
			}
			a.sayf("Added webhook %s for %s. Its secret is shown only now.",
				created.GetWebhook().GetId(), cmp.Or(abridge(created.GetWebhook().GetClusters(), mostClusters), "all clusters"))
			return a.printOne(*format, created, view.Escape(created.GetSecret())+"\n")
		})
	}
	return command
}

func (a *app) webhookListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List webhooks, with their waiting events and their last error",
		Example: a.examples(`
sluice webhook list -o wide`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	r, format := addRemote(command), addOutput(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		return r.webhooks(command.Context(), func(ctx context.Context, service sluicev1.WebhookServiceClient) error {
			webhooks, err := listWebhooks(ctx, service)
			if err != nil {
				return err
			}
			return printList(a, *format, "webhooks", webhooks, view.Webhooks)
		})
	}
	return command
}

func (a *app) webhookRemoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "remove ID",
		Aliases: []string{"rm", "delete"},
		Short:   "Remove a webhook, with the events that it has not been sent yet",
		Example: a.examples(`
sluice webhook remove 9c41`),
		Args: needs("a webhook's id", 1, 1),
	}
	r := addRemote(command)
	command.ValidArgsFunction = complete(r.knownWebhooks)

	command.RunE = func(command *cobra.Command, args []string) error {
		if args[0] == "" {
			return usagef("the id is empty")
		}
		return r.webhooks(command.Context(), func(ctx context.Context, service sluicev1.WebhookServiceClient) error {
			id, err := findWebhook(ctx, service, args[0])
			if err != nil {
				return err
			}
			if _, err := service.DeleteWebhook(ctx, &sluicev1.DeleteWebhookRequest{Id: id}); err != nil {
				return err
			}
			return a.write(fmt.Sprintf("webhook/%s removed\n", view.Escape(id)))
		})
	}
	return command
}

func listWebhooks(ctx context.Context, service sluicev1.WebhookServiceClient) ([]*sluicev1.Webhook, error) {
	webhooks, _, err := collect(0, func(token string) ([]*sluicev1.Webhook, string, error) {
		page, err := service.ListWebhooks(ctx, &sluicev1.ListWebhooksRequest{PageSize: bigPage, PageToken: token})
		return page.GetWebhooks(), page.GetNextPageToken(), err
	})
	return webhooks, err
}

// findWebhook returns the only webhook id that starts with the prefix.
func findWebhook(ctx context.Context, service sluicev1.WebhookServiceClient, prefix string) (string, error) {
	webhooks, err := listWebhooks(ctx, service)
	if err != nil {
		return "", err
	}
	return onlyID("webhook", each(webhooks, (*sluicev1.Webhook).GetId), prefix)
}

func (r *remote) knownWebhooks(ctx context.Context, _ string) (ids []string, err error) {
	err = r.webhooks(ctx, func(ctx context.Context, service sluicev1.WebhookServiceClient) error {
		webhooks, err := listWebhooks(ctx, service)
		ids = each(webhooks, (*sluicev1.Webhook).GetId)
		return err
	})
	return ids, err
}
