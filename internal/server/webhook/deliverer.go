package webhook

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/base/clock"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// pollInterval is the longest that an event waits to be noticed. The database writes events, so no replica hears of them.
	pollInterval  = 200 * time.Millisecond
	pruneInterval = 2 * time.Second
	// maxLease bounds how long a replica that has crashed holds a webhook up.
	maxLease = 10 * time.Second
	// storeCallsAtOnce leaves the database's connections to actions, however many webhooks are busy.
	storeCallsAtOnce = 2
	// An old event is given up on only after one of these many failures: its own, or its receiver's in a row.
	// Otherwise a single one, after a long outage of the server, would drop all that had waited.
	refusalsToGiveUp, failuresToGiveUp = 3, 12
)

// Options configure a Deliverer. All but Guard are required.
type Options struct {
	Guard Guard
	// RetryFor is the age at which an event that cannot be delivered is given up on.
	RetryFor time.Duration
	// LeaseDuration is how long a replica may be silent before another takes over its webhooks. At most 10s are used.
	LeaseDuration time.Duration
	// Show removes from an event's subject what is not to be sent.
	Show    func(*sluicev1.WebhookEventData)
	Log     logrus.FieldLogger
	Metrics prometheus.Registerer
}

// A Deliverer is one replica's part in emptying the outbox.
type Deliverer struct {
	Guard

	store           Store
	show            func(*sluicev1.WebhookEventData)
	client          *http.Client
	retryFor, lease time.Duration
	log             logrus.FieldLogger
	storeCalls      chan struct{}
	storeWarnings   rate.Sometimes

	accepted, failed, dropped prometheus.Counter
}

// New returns a Deliverer, which does nothing until it is run.
func New(store Store, o Options) *Deliverer {
	with := promauto.With(o.Metrics)
	deliveries := with.NewCounterVec(prometheus.CounterOpts{
		Name: "sluice_server_webhook_deliveries_total", Help: "Attempts to deliver an event to a webhook.",
	}, []string{"result"})
	return &Deliverer{
		Guard: o.Guard, store: store, show: o.Show, client: newClient(o.Guard), retryFor: o.RetryFor, lease: min(o.LeaseDuration, maxLease), log: o.Log,
		storeCalls: make(chan struct{}, storeCallsAtOnce), storeWarnings: rate.Sometimes{Interval: time.Minute},
		accepted: deliveries.WithLabelValues("accepted"), failed: deliveries.WithLabelValues("failed"),
		dropped: with.NewCounter(prometheus.CounterOpts{
			Name: "sluice_server_webhook_events_dropped_total", Help: "Events that were given up on.",
		}),
	}
}

// Run delivers until ctx ends. Each webhook that has work gets a goroutine, so that none waits for another's receiver.
func (d *Deliverer) Run(ctx context.Context) {
	defer d.client.CloseIdleConnections()
	var (
		workers sync.WaitGroup
		busy    sync.Map
	)
	defer workers.Wait()
	workers.Go(func() { d.prune(ctx) })
	for clock.Sleep(ctx, pollInterval) == nil {
		due, err := d.store.WebhooksDue(ctx)
		d.warn(ctx, err)
		for _, id := range due {
			if _, already := busy.LoadOrStore(id, true); !already {
				workers.Go(func() {
					defer busy.Delete(id)
					d.warn(ctx, d.work(ctx, id))
				})
			}
		}
	}
}

// work takes turns until the webhook has no event due, is backing off, or goes to another replica.
func (d *Deliverer) work(ctx context.Context, id string) error {
	for {
		lease, err := limited(d, func() (*Lease, error) { return d.store.LeaseWebhook(ctx, id, d.lease) })
		if lease == nil {
			return err
		}
		results, readErr := d.turn(ctx, lease)
		outcome := judge(lease.Failures, results)
		d.observe(lease, outcome)
		if err = d.endTurn(ctx, lease, outcome); err == nil && len(outcome.Retries) > 0 {
			err = d.giveUp(ctx, id, outcome.Failures)
		}
		if err != nil || len(results) == 0 {
			return errors.Join(readErr, err)
		}
	}
}

func (d *Deliverer) turn(ctx context.Context, lease *Lease) ([]result, error) {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	renewing.Go(func() {
		defer end()
		d.renew(ctx, lease)
	})
	events, err := limited(d, func() ([]*Event, error) { return d.pick(ctx, lease) })
	return sendAll(ctx, events, func(event *Event) error {
		d.show(event.Data)
		return send(ctx, d.client, lease, event)
	}), err
}

// endTurn goes on for a while after ctx has ended, so that a server which is stopping stores what was accepted, and frees the webhook.
func (d *Deliverer) endTurn(ctx context.Context, lease *Lease, outcome Outcome) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxLease)
	defer cancel()
	_, err := limited(d, func() (struct{}, error) { return struct{}{}, d.store.EndWebhookLease(ctx, lease, outcome) })
	return err
}

// renew returns when ctx ends, or the lease is known to be lost.
func (d *Deliverer) renew(ctx context.Context, lease *Lease) {
	for clock.Sleep(ctx, d.lease/3) == nil {
		held, err := limited(d, func() (bool, error) { return d.store.RenewWebhookLease(ctx, lease, d.lease) })
		if d.warn(ctx, err); err == nil && !held {
			return
		}
	}
}

// pick tries a failing receiver with the oldest event and the newest. Either may be in a long run of events that it will never accept.
func (d *Deliverer) pick(ctx context.Context, lease *Lease) ([]*Event, error) {
	if lease.Failures == 0 {
		return d.store.DueWebhookEvents(ctx, lease.Webhook, eventsPerTurn)
	}
	oldest, oldestErr := d.store.DueWebhookEvents(ctx, lease.Webhook, 1)
	newest, newestErr := d.store.NewestWebhookEvent(ctx, lease.Webhook)
	return slices.CompactFunc(slices.Concat(oldest, newest), func(a, b *Event) bool { return a.ID == b.ID }), errors.Join(oldestErr, newestErr)
}

func (d *Deliverer) giveUp(ctx context.Context, id string, failures int) error {
	refusals := refusalsToGiveUp
	if failures >= failuresToGiveUp {
		refusals = 0
	}
	for total := 0; ; {
		dropped, err := limited(d, func() (int, error) { return d.store.DropWebhookEvents(ctx, id, d.retryFor, refusals) })
		d.dropped.Add(float64(dropped))
		if total += dropped; dropped > 0 {
			continue
		}
		if total > 0 {
			d.log.WithFields(logrus.Fields{"webhook": id, "events": total}).Error("Gave up on events that a webhook did not accept in time")
		}
		return err
	}
}

// observe logs no cause, since an error or an answer may quote a secret part of the URL.
func (d *Deliverer) observe(lease *Lease, outcome Outcome) {
	d.accepted.Add(float64(len(outcome.Accepted)))
	d.failed.Add(float64(len(outcome.Retries)))
	switch log := d.log.WithField("webhook", lease.Webhook); {
	case lease.Failures == 0 && outcome.Failures > 0:
		log.Warn("A webhook is failing; 'sluice webhook list' shows why")
	case lease.Failures > 0 && outcome.Failures == 0:
		log.Info("A webhook accepts events again")
	}
}

func (d *Deliverer) prune(ctx context.Context) {
	for clock.Sleep(ctx, pruneInterval) == nil {
		for more := true; more; {
			var err error
			more, err = limited(d, func() (bool, error) { return d.store.PruneWebhooks(ctx) })
			d.warn(ctx, err)
		}
	}
}

func (d *Deliverer) warn(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		d.storeWarnings.Do(func() { d.log.WithError(err).Warn("Cannot read or write the webhooks' events") })
	}
}

// limited makes a call to the store once fewer than storeCallsAtOnce are under way.
func limited[T any](d *Deliverer, call func() (T, error)) (T, error) {
	d.storeCalls <- struct{}{}
	defer func() { <-d.storeCalls }()
	return call()
}
