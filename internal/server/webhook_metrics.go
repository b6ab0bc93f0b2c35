package server

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/internal/server/sqlstore"
)

var (
	webhookEvents   = prometheus.NewDesc("sluice_server_webhook_events_pending", "Events that wait to be delivered, over all webhooks.", nil, nil)
	webhookEventAge = prometheus.NewDesc("sluice_server_webhook_oldest_event_age_seconds", "Age of the oldest event that waits; 0 if none.", nil, nil)
)

// webhookCollector reads the database at each scrape. It reports nothing if that fails, which storeCollector shows.
type webhookCollector struct{ store *sqlstore.Store }

func (webhookCollector) Describe(out chan<- *prometheus.Desc) {
	out <- webhookEvents
	out <- webhookEventAge
}

func (c webhookCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	webhooks, err := c.store.Webhooks(ctx)
	if err != nil {
		return
	}
	count, oldest := 0, time.Duration(0)
	for _, w := range webhooks {
		backlog, err := c.store.WebhookBacklog(ctx, w.GetId())
		if err != nil {
			return
		}
		count, oldest = count+backlog.Count, max(oldest, backlog.Oldest)
	}
	out <- prometheus.MustNewConstMetric(webhookEvents, prometheus.GaugeValue, float64(count))
	out <- prometheus.MustNewConstMetric(webhookEventAge, prometheus.GaugeValue, oldest.Seconds())
}
