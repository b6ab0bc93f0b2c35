package webhook

import (
	"context"
	"time"
)

// Store is the outbox. All of its times are by the database's clock.
type Store interface {
	// WebhooksDue returns the webhooks that are not leased, are not backing off, and have an event that is due.
	WebhooksDue(ctx context.Context) ([]string, error)
	// LeaseWebhook returns nil unless the webhook is one of those.
	LeaseWebhook(ctx context.Context, id string, duration time.Duration) (*Lease, error)
	// RenewWebhookLease reports false if another replica has taken the webhook over, or if it has been removed.
	RenewWebhookLease(ctx context.Context, lease *Lease, duration time.Duration) (held bool, err error)
	// DueWebhookEvents returns the events that were never tried, oldest first, and then those whose retry is due.
	// It returns fewer than the limit if they are large.
	DueWebhookEvents(ctx context.Context, id string, limit int) ([]*Event, error)
	// NewestWebhookEvent returns the newest event that was never tried, if there is one.
	NewestWebhookEvent(ctx context.Context, id string) ([]*Event, error)
	// EndWebhookLease stores the outcome, unless the lease has been lost.
	EndWebhookLease(ctx context.Context, lease *Lease, outcome Outcome) error
	// DropWebhookEvents gives up on some of the events that are older than age and have at least so many refusals.
	DropWebhookEvents(ctx context.Context, id string, age time.Duration, refusals int) (dropped int, err error)
	// PruneWebhooks deletes some of the events of removed webhooks, and the webhooks that have lost their cluster and have no event left.
	PruneWebhooks(ctx context.Context) (more bool, err error)
}

// A Lease is one replica's sole right to send to a webhook.
type Lease struct {
	Webhook, Token string
	URL, Secret    string
	// Failures counts the turns in a row in which the receiver accepted nothing.
	Failures int
}

// An Outcome is what a turn has come to.
type Outcome struct {
	Accepted []*Event
	Retries  []Retry
	// Error describes the latest delivery, and is empty if that succeeded. It counts only if there was a delivery.
	Error string
	// Failures is for the next Lease, which starts no sooner than after Pause.
	Failures int
	Pause    time.Duration
}

// A Retry puts an event, with its new count of refusals, back in the outbox.
type Retry struct {
	*Event
	After time.Duration
}
