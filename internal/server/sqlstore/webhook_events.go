package sqlstore

import (
	"context"
	"crypto/rand"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/webhook"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Whatever changes a webhook's events first locks its row in webhooks, so that two replicas cannot deadlock on them.

const (
	endOfTime = math.MaxInt64
	// clockOnce reads the clock before the search begins, which lets an index be searched by it.
	clockOnce = `(SELECT now_micros())`
	// hasWork is a condition on webhooks. As an EXISTS, PostgreSQL could turn it into a join that reads every event.
	// SQLite searches an index on an expression only for another expression, not for a column.
	hasWork = `free_at <= ` + clockOnce + ` AND
		(SELECT retry_at FROM webhook_events WHERE webhook || '' = webhooks.id || '' ORDER BY retry_at LIMIT 1) <= ` + clockOnce
	oneEvent = ` WHERE webhook = $1 AND happened_at = $2 AND event_id = $3`
	// selectEvents has what scanRecord reads, and then the event. The backend's private notes on an action are not copied.
	selectEvents = recordColumns + `, '', '', event_id, type, happened_at, refusals, header FROM webhook_events, (
		SELECT 0 AS position, '' AS request_id, 0 AS lapses, 0 AS lasted, 0 AS work_done, '' AS lease_token, 0 AS sequence,
			0 AS deadline, 0 AS priority, 0 AS waiting_since) AS private `
)

// WebhooksDue implements webhook.Store.
func (s *Store) WebhooksDue(ctx context.Context) ([]string, error) {
	return all(ctx, s.engine, scanText, `SELECT id FROM webhooks WHERE `+hasWork)
}

// LeaseWebhook implements webhook.Store.
func (s *Store) LeaseWebhook(ctx context.Context, id string, duration time.Duration) (*webhook.Lease, error) {
	lease, taken := &webhook.Lease{Webhook: id, Token: rand.Text()}, false
	err := s.transact(ctx, func(ctx context.Context, db session) (err error) {
		taken, err = one(ctx, db, []any{&lease.URL, &lease.Secret, &lease.Failures},
			`UPDATE webhooks SET lease_token = $2, free_at = now_micros() + $3 WHERE id = $1 AND `+hasWork+` RETURNING url, secret, failures`,
			id, lease.Token, duration.Microseconds())
		return err
	})
	if err != nil || !taken {
		return nil, err
	}
	return lease, nil
}

// RenewWebhookLease implements webhook.Store.
func (s *Store) RenewWebhookLease(ctx context.Context, lease *webhook.Lease, duration time.Duration) (held bool, err error) {
	err = s.transact(ctx, func(ctx context.Context, db session) (err error) {
		held, err = one(ctx, db, []any{new(string)}, `UPDATE webhooks SET free_at = now_micros() + $3 WHERE id = $1 AND lease_token = $2 RETURNING id`,
			lease.Webhook, lease.Token, duration.Microseconds())
		return err
	})
	return held, err
}

// DueWebhookEvents implements webhook.Store.
func (s *Store) DueWebhookEvents(ctx context.Context, id string, limit int) ([]*webhook.Event, error) {
	return s.events(ctx, `WHERE webhook || '' = $1 AND retry_at <= `+clockOnce+` ORDER BY retry_at, happened_at LIMIT $2`, id, limit)
}

// NewestWebhookEvent implements webhook.Store.
func (s *Store) NewestWebhookEvent(ctx context.Context, id string) ([]*webhook.Event, error) {
	return s.events(ctx, `WHERE webhook || '' = $1 AND retry_at = 0 ORDER BY happened_at DESC LIMIT 1`, id)
}

func (s *Store) events(ctx context.Context, where string, args ...any) (events []*webhook.Event, err error) {
	bytes := 0
	err = s.query(ctx, func(from row) error {
		event, err := scanEvent(from)
		if err != nil {
			return err
		}
		events = append(events, event)
		if bytes += proto.Size(event.Data); bytes > queue.MaxPageBytes {
			return errEnough
		}
		return nil
	}, selectEvents+where, args...)
	return events, err
}

// longerRow is a row with more columns than its reader knows of.
type longerRow struct {
	row
	rest []any
	err  error
}

func (r *longerRow) Scan(into ...any) error {
	r.err = r.row.Scan(append(into, r.rest...)...)
	return r.err
}

// scanEvent returns an event whose subject cannot be decoded without its Data, so that it does not hold up the others.
func scanEvent(from row) (*webhook.Event, error) {
	var (
		event    webhook.Event
		happened int64
		header   []byte
	)
	whole := &longerRow{row: from, rest: []any{&event.ID, &event.Type, &happened, &event.Refusals, &header}}
	record, _, err := scanRecord(whole)
	event.Time = time.UnixMicro(happened)
	if !strings.HasPrefix(event.Type, "rollout.") {
		if err == nil {
			event.Data = &sluicev1.WebhookEventData{Action: record.Shown()}
		}
	} else if r := new(sluicev1.Rollout); proto.Unmarshal(header, r) == nil {
		event.Data = &sluicev1.WebhookEventData{Rollout: r}
	}
	return &event, whole.err
}

// EndWebhookLease implements webhook.Store.
func (s *Store) EndWebhookLease(ctx context.Context, lease *webhook.Lease, o webhook.Outcome) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		held, err := one(ctx, db, []any{new(string)}, `
			UPDATE webhooks SET lease_token = '', free_at = now_micros() + $3, failures = $4,
				succeeded_at = CASE WHEN $5 THEN now_micros() ELSE succeeded_at END, last_error = CASE WHEN $6 THEN $7 ELSE last_error END
			WHERE id = $1 AND lease_token = $2 RETURNING id`,
			lease.Webhook, lease.Token, o.Pause.Microseconds(), o.Failures, len(o.Accepted) > 0, len(o.Accepted)+len(o.Retries) > 0, o.Error)
		if err != nil || !held {
			return err
		}
		for _, event := range o.Accepted {
			if err := db.exec(ctx, `DELETE FROM webhook_events`+oneEvent, lease.Webhook, event.Time.UnixMicro(), event.ID); err != nil {
				return err
			}
		}
		for _, retry := range o.Retries {
			if err := db.exec(ctx, `UPDATE webhook_events SET refusals = $4, retry_at = now_micros() + $5`+oneEvent,
				lease.Webhook, retry.Time.UnixMicro(), retry.ID, retry.Refusals, retry.After.Microseconds()); err != nil {
				return err
			}
		}
		return nil
	})
}

// DropWebhookEvents implements webhook.Store.
func (s *Store) DropWebhookEvents(ctx context.Context, id string, age time.Duration, refusals int) (int, error) {
	now, err := s.Now(ctx)
	if err != nil {
		return 0, err
	}
	return s.dropEvents(ctx, id, now.Add(-age).UnixMicro(), refusals)
}

// dropEvents also serves a removed webhook, which has no row to lock. So it deletes in the order of the primary key.
func (s *Store) dropEvents(ctx context.Context, id string, before int64, refusals int) (dropped int, err error) {
	keys, err := all(ctx, s.engine, func(r row) (params, error) {
		var (
			happened int64
			event    string
		)
		err := r.Scan(&happened, &event)
		return params{id, happened, event}, err
	}, `SELECT happened_at, event_id FROM webhook_events WHERE webhook = $1 AND happened_at < $2 AND refusals >= $3 ORDER BY happened_at, event_id LIMIT $4`,
		id, before, refusals, prunedAtOnce)
	if len(keys) == 0 {
		return 0, err
	}
	err = s.transact(ctx, func(ctx context.Context, db session) error {
		if err := db.exec(ctx, `SELECT 1 FROM webhooks WHERE id = $1 `+s.dialect.lock, id); err != nil {
			return err
		}
		count := func(row) error { dropped++; return nil }
		for _, key := range keys {
			if err := db.gather(ctx, count, `DELETE FROM webhook_events`+oneEvent+` RETURNING 1`, key...); err != nil {
				return err
			}
		}
		if err := db.flush(ctx); err != nil {
			return err
		}
		return db.exec(ctx, `UPDATE webhooks SET dropped = dropped + $2 WHERE id = $1`, id, dropped)
	})
	if err != nil {
		return 0, err
	}
	return dropped, nil
}
