package server

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	"github.com/sluice/sluice/internal/server/webhook"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// DefaultWebhookRetryFor is what the zero value of Options.WebhookRetryFor means.
const DefaultWebhookRetryFor = 72 * time.Hour

const (
	webhookIDBytes = 8
	// maxWebhooks bounds the copies of an event that one change writes, and the requests that a replica has under way.
	maxWebhooks           = 100
	maxWebhookURLBytes    = 2048
	maxClustersPerWebhook = 1000
)

func newDeliverer(store *sqlstore.Store, o Options) *webhook.Deliverer {
	o.Metrics.MustRegister(webhookCollector{store})
	return webhook.New(store, webhook.Options{
		Guard:         webhook.Guard{Allowed: o.WebhookNetworks},
		RetryFor:      cmp.Or(o.WebhookRetryFor, DefaultWebhookRetryFor),
		LeaseDuration: cmp.Or(o.LeaseDuration, DefaultLeaseDuration),
		Show:          showEvent,
		Log:           o.Log,
		Metrics:       o.Metrics,
	})
}

type webhookService struct {
	sluicev1.UnimplementedWebhookServiceServer
	*Server
}

func (s webhookService) CreateWebhook(ctx context.Context, request *sluicev1.CreateWebhookRequest) (*sluicev1.CreateWebhookResponse, error) {
	w := &sluicev1.Webhook{
		Id:         randomHex(webhookIDBytes),
		Url:        request.GetUrl(),
		EventTypes: sortedOr(request.GetEventTypes(), webhook.Types()),
		Clusters:   sortedOr(request.GetClusters(), callerOf(ctx).token.GetClusters()),
		CreatedBy:  callerOf(ctx).String(),
	}
	if err := s.checkWebhook(ctx, w); err != nil {
		return nil, err
	}
	secret := webhook.NewSecret()
	if err := s.store.CreateWebhook(ctx, w, secret, maxWebhooks); err != nil {
		return nil, err
	}
	s.audit(ctx, "Webhook created", logrus.Fields{"webhook": w.GetId()})
	return &sluicev1.CreateWebhookResponse{Webhook: w, Secret: secret}, nil
}

// sortedOr returns each value once and in order, or the default if there are none.
func sortedOr(values, byDefault []string) []string {
	if len(values) == 0 {
		return byDefault
	}
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

func (s webhookService) checkWebhook(ctx context.Context, w *sluicev1.Webhook) error {
	if len(w.GetClusters()) > maxClustersPerWebhook {
		return queue.Refuse(queue.Invalid, "clusters: may have at most %d entries", maxClustersPerWebhook)
	}
	for _, cluster := range w.GetClusters() {
		if err := s.authorizeCluster(ctx, cluster); err != nil {
			return err
		}
	}
	for _, eventType := range w.GetEventTypes() {
		if !slices.Contains(webhook.Types(), eventType) {
			return queue.Refuse(queue.Invalid, "event_types: %q is not one of %s", spec.Clip(eventType, 80), strings.Join(webhook.Types(), ", "))
		}
	}
	if err := queue.CheckText("url", w.GetUrl(), maxWebhookURLBytes); err != nil {
		return err
	}
	if err := s.webhooks.CheckURL(w.GetUrl()); err != nil {
		return queue.Refuse(queue.Invalid, "url: %v", err)
	}
	return nil
}

func (s webhookService) ListWebhooks(ctx context.Context, request *sluicev1.ListWebhooksRequest) (*sluicev1.ListWebhooksResponse, error) {
	pages := newPager("webhooks")
	from, limit, err := pages.open(request)
	if err != nil {
		return nil, err
	}
	managed, err := s.managedWebhooks(ctx)
	if err != nil {
		return nil, err
	}
	response, bytes := &sluicev1.ListWebhooksResponse{}, 0
	for _, w := range managed {
		place := cursor{w.GetCreateTime().AsTime().UnixMicro(), w.GetId()}
		if cmp.Or(cmp.Compare(place.number, from.number), cmp.Compare(place.text, from.text)) <= 0 {
			continue
		}
		if bytes += proto.Size(w); len(response.GetWebhooks()) == limit || bytes > queue.MaxPageBytes {
			response.NextPageToken = pages.token(from)
			break
		}
		pending, err := s.store.CountWebhookEvents(ctx, w.GetId())
		if err != nil {
			return nil, err
		}
		w.PendingEvents = int32(pending)
		response.Webhooks, from = append(response.Webhooks, w), place
	}
	return response, nil
}

func (s webhookService) DeleteWebhook(ctx context.Context, request *sluicev1.DeleteWebhookRequest) (*sluicev1.DeleteWebhookResponse, error) {
	id := request.GetId()
	// The text is not repeated, in case it is the URL or the secret.
	if len(id) != 2*webhookIDBytes || strings.Trim(id, "0123456789abcdef") != "" {
		return nil, queue.Refuse(queue.Invalid, "id: must be a webhook's id of %d characters, not its URL or secret", 2*webhookIDBytes)
	}
	managed, err := s.managedWebhooks(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(managed, func(w *sluicev1.Webhook) bool { return w.GetId() == id }) {
		return nil, sqlstore.NoWebhook(id)
	}
	if err := s.store.DeleteWebhook(ctx, id); err != nil {
		return nil, err
	}
	s.audit(ctx, "Webhook deleted", logrus.Fields{"webhook": id})
	return &sluicev1.DeleteWebhookResponse{}, nil
}

// managedWebhooks returns the webhooks that reach no further than the caller's token.
func (s webhookService) managedWebhooks(ctx context.Context) ([]*sluicev1.Webhook, error) {
	all, err := s.store.Webhooks(ctx)
	return slices.DeleteFunc(all, func(w *sluicev1.Webhook) bool { return !callerOf(ctx).manages(w.GetClusters()) }), err
}

// showEvent leaves in an event's subject what operators are sent of it.
func showEvent(data *sluicev1.WebhookEventData) {
	if r := data.GetRollout(); r != nil {
		data.Rollout = shown(r, nil)
	}
	// An event may arrive days late, and an unfinished action may have uncordoned its nodes by then. Only a result calls a node safe.
	if status := data.GetAction().GetStatus(); status != nil && !spec.Final(status.GetState()) {
		for _, node := range status.GetNodes() {
			spec.DropNodeSafe(node)
		}
	}
}
