package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// mostEventsCounted bounds the work of counting one webhook's events.
	mostEventsCounted = 1_000_000
	// oldestEvent is for a query on webhooks.
	oldestEvent = `(SELECT happened_at FROM webhook_events WHERE webhook = webhooks.id ORDER BY happened_at LIMIT 1)`
)

// NoWebhook is the answer for a webhook that does not exist, and so also for one that is not the caller's to manage.
func NoWebhook(id string) error { return queue.Refuse(queue.NotFound, "webhook %q not found", id) }

// CreateWebhook stores w, and sets its time. Its clusters have to be sorted. It refuses if there are already most webhooks.
func (s *Store) CreateWebhook(ctx context.Context, w *sluicev1.Webhook, secret string, most int) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		// The locks keep a webhook from slipping past the deletion of its cluster.
		for _, cluster := range w.GetClusters() {
			if _, err := s.lockCluster(ctx, db, cluster); err != nil {
				return err
			}
		}
		if err := insertWebhook(ctx, db, w, secret, most); err != nil {
			return err
		}
		args, covered := params{w.GetId()}, w.GetClusters()
		if len(covered) == 0 {
			covered = []string{""}
		}
		text := `INSERT INTO webhook_clusters (cluster, webhook) SELECT value, $1 FROM ` + s.set(&args, covered) + ` AS covered`
		return db.exec(ctx, text, args...)
	})
}

// insertWebhook counts again if another webhook has taken its position meanwhile, so the limit holds across replicas.
func insertWebhook(ctx context.Context, db session, w *sluicev1.Webhook, secret string, most int) error {
	for {
		var (
			count   int
			last    int64
			created sql.NullInt64
		)
		if _, err := one(ctx, db, []any{&count, &last}, `SELECT count(*), coalesce(max(position), 0) FROM webhooks`); err != nil {
			return err
		}
		if count >= most {
			return queue.Refuse(queue.Exhausted, "the server has %d webhooks, which is the limit; remove one", count)
		}
		added, err := one(ctx, db, []any{&created}, `
			INSERT INTO webhooks (id, position, url, secret, event_types, clusters, created_by, created_at)
			VALUES ($1, $2, $3, $4, $5, $6, $7, now_micros()) ON CONFLICT (position) DO NOTHING RETURNING created_at`,
			w.GetId(), last+1, w.GetUrl(), secret, strings.Join(w.GetEventTypes(), " "), strings.Join(w.GetClusters(), " "), w.GetCreatedBy())
		if added || err != nil {
			w.CreateTime = stamp(created)
			return err
		}
	}
}

// Webhooks returns all webhooks, oldest first, without their counts of pending events.
func (s *Store) Webhooks(ctx context.Context) ([]*sluicev1.Webhook, error) {
	return all(ctx, s.engine, func(r row) (*sluicev1.Webhook, error) {
		w := &sluicev1.Webhook{}
		var (
			types, clusters    string
			created, succeeded sql.NullInt64
		)
		err := r.Scan(&w.Id, &w.Url, &types, &clusters, &w.CreatedBy, &created, &succeeded, &w.LastError, &w.DroppedEvents)
		w.EventTypes, w.Clusters, w.CreateTime, w.LastSuccessTime = strings.Fields(types), strings.Fields(clusters), stamp(created), stamp(succeeded)
		return w, err
	}, `SELECT id, url, event_types, clusters, created_by, created_at, succeeded_at, last_error, dropped FROM webhooks ORDER BY created_at, id`)
}

// CountWebhookEvents counts the events that wait for a webhook.
func (s *Store) CountWebhookEvents(ctx context.Context, id string) (count int, err error) {
	_, err = one(ctx, s.engine, []any{&count},
		`SELECT count(*) FROM (SELECT 1 FROM webhook_events WHERE webhook = $1 LIMIT $2) AS waiting`, id, mostEventsCounted)
	return count, err
}

// OldestWebhookEvent returns the age of the oldest event that waits for any webhook, or zero.
func (s *Store) OldestWebhookEvent(ctx context.Context) (time.Duration, error) {
	var age int64
	_, err := one(ctx, s.engine, []any{&age}, `SELECT coalesce(now_micros() - min(`+oldestEvent+`), 0) FROM webhooks`)
	return time.Duration(max(age, 0)) * time.Microsecond, err
}

// DeleteWebhook leaves the webhook's events to PruneWebhooks, since deleting a long backlog at once would hold up actions.
func (s *Store) DeleteWebhook(ctx context.Context, id string) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		found, err := one(ctx, db, []any{new(string)}, `DELETE FROM webhooks WHERE id = $1 RETURNING id`, id)
		if !found {
			return cmp.Or(err, NoWebhook(id))
		}
		return err
	})
}

// PruneWebhooks implements webhook.Store.
func (s *Store) PruneWebhooks(ctx context.Context) (more bool, err error) {
	ended, err := all(ctx, s.engine, scanText, `
		SELECT id FROM webhooks WHERE (SELECT cluster FROM webhook_clusters WHERE webhook = webhooks.id LIMIT 1) IS NULL AND `+oldestEvent+` IS NULL`)
	if err != nil {
		return false, err
	}
	for _, id := range ended {
		if err := s.DeleteWebhook(ctx, id); err != nil && !queue.Refused(err, queue.NotFound) {
			return false, err
		}
	}
	// This steps through the primary key from each webhook to the next.
	var removed string
	found, err := one(ctx, s.engine, []any{&removed}, `
		WITH RECURSIVE found (name) AS (
			SELECT (SELECT min(webhook) FROM webhook_events)
			UNION ALL SELECT (SELECT min(webhook) FROM webhook_events WHERE webhook > found.name) FROM found WHERE name IS NOT NULL)
		SELECT name FROM found WHERE name IS NOT NULL AND NOT EXISTS (SELECT 1 FROM webhooks WHERE id = name)`)
	if err != nil || !found {
		return false, err
	}
	dropped, err := s.dropEvents(ctx, removed, endOfTime, 0)
	return dropped > 0, err
}
