package server

import (
	"context"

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
	// The alert rests on the age, so it comes first. Counting takes longer the more events there are.
	oldest, err := c.store.OldestWebhookEvent(ctx)
	if err != nil {
		return
	}
	out <- prometheus.MustNewConstMetric(webhookEventAge, prometheus.GaugeValue, oldest.Seconds())
	webhooks, err := c.store.Webhooks(ctx)
	if err != nil {
		return
	}
	total := 0
	for _, w := range webhooks {
		count, err := c.store.CountWebhookEvents(ctx, w.GetId())
		if err != nil {
			return
		}
		total += count
	}
	out <- prometheus.MustNewConstMetric(webhookEvents, prometheus.GaugeValue, float64(total))
}
