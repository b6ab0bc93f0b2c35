package sqlstore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/server/queue"
)

const (
	channel = "sluice"
	// actionsPerNotice keeps a payload under PostgreSQL's 8000 bytes.
	actionsPerNotice = 150
	outboxSize       = 4096
	// sendGap has a busy replica send its changes in batches. The first after a quiet spell goes at once.
	sendGap = 5 * time.Millisecond
	// watchGap is that gap while no change brings work for a poll, so that only watchers wait.
	watchGap = 50 * time.Millisecond
	// checkInterval is how long a dead listening connection can pass for an idle one, or a demoted primary for the real one.
	checkInterval = time.Second
	relistenDelay = 250 * time.Millisecond
)

// notifier carries changes between replicas over LISTEN/NOTIFY. It sends after
// the commit and not within it, because a transaction that notifies takes a
// database-wide lock until its write is on disk.
type notifier struct {
	pool    *pgxpool.Pool
	log     logrus.FieldLogger
	replica string
	outbox  chan queue.Change
	// hasWork holds a token once a change with work is in the outbox.
	hasWork chan struct{}
	// lost is set when a change could not be sent. The others are then told to look at everything.
	lost atomic.Bool
}

type notice struct {
	queue.Change
	Replica string `json:"replica"`
}

func newNotifier(pool *pgxpool.Pool, log logrus.FieldLogger) *notifier {
	return &notifier{pool: pool, log: log, replica: rand.Text(), outbox: make(chan queue.Change, outboxSize), hasWork: make(chan struct{}, 1)}
}

func (n *notifier) Publish(change queue.Change) {
	select {
	case n.outbox <- change:
	default:
		n.lost.Store(true)
	}
	if change.Work {
		select {
		case n.hasWork <- struct{}{}:
		default:
		}
	}
}

func (n *notifier) Listen(ctx context.Context, hear func(queue.Change)) {
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { n.send(ctx) })
	for {
		wasListening, err := n.receive(ctx, hear)
		if wasListening && ctx.Err() == nil {
			n.log.WithError(err).Warn("Lost the database's notifications; reconnecting")
			// The database has probably restarted or failed over, and the pool's connections are no better.
			n.pool.Reset()
		}
		if clock.Sleep(ctx, relistenDelay) != nil {
			return
		}
	}
}

func (n *notifier) send(ctx context.Context) {
	retry := time.Tick(time.Second)
	for {
		var payloads []string
		select {
		case change := <-n.outbox:
			payloads = n.encode(change)
			for range len(n.outbox) {
				payloads = append(payloads, n.encode(<-n.outbox)...)
			}
		case <-retry:
			if !n.lost.Swap(false) {
				continue
			}
			payloads = n.encode(queue.Change{})
		case <-ctx.Done():
			return
		}
		sending, cancel := context.WithTimeout(ctx, postgresTimeout)
		if _, err := n.pool.Exec(sending, `SELECT pg_notify($1, payload) FROM unnest($2::text[]) AS payload`, channel, payloads); err != nil {
			n.lost.Store(true)
		}
		cancel()
		time.Sleep(sendGap)
		select {
		case <-n.hasWork:
		case <-time.After(watchGap - sendGap):
		}
	}
}

func (n *notifier) encode(change queue.Change) []string {
	var payloads []string
	parts := slices.Collect(slices.Chunk(change.Actions, actionsPerNotice))
	if len(parts) == 0 {
		parts = [][]string{nil}
	}
	for _, change.Actions = range parts {
		payload, _ := json.Marshal(notice{change, n.replica}) //nolint:errchkjson // Strings always encode.
		payloads = append(payloads, string(payload))
	}
	return payloads
}

// receive listens on one connection until it fails.
func (n *notifier) receive(ctx context.Context, hear func(queue.Change)) (wasListening bool, err error) {
	conn, err := pgx.ConnectConfig(ctx, n.pool.Config().ConnConfig)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := subscribe(ctx, conn); err != nil {
		return false, err
	}
	hear(queue.Change{})
	for {
		if err := n.relay(ctx, conn, hear); err != nil {
			return true, err
		}
		writable, err := subscribe(ctx, conn)
		if err == nil && !writable && writableElsewhere(ctx, conn.Config()) {
			err = errDemoted
		}
		if err != nil {
			return true, err
		}
	}
}

// relay passes notifications on until the connection is due to be checked.
func (n *notifier) relay(ctx context.Context, conn *pgx.Conn, hear func(queue.Change)) error {
	waiting, cancel := context.WithTimeout(ctx, checkInterval)
	defer cancel()
	for {
		notification, err := conn.WaitForNotification(waiting)
		var heard notice
		switch {
		case err == nil:
			if json.Unmarshal([]byte(notification.Payload), &heard) == nil && heard.Replica != n.replica {
				hear(heard.Change)
			}
		case ctx.Err() == nil && (pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded)):
			return nil
		default:
			return err
		}
	}
}

// subscribe does no harm when repeated, so it also serves as a ping. It fails on a standby.
func subscribe(ctx context.Context, conn *pgx.Conn) (writable bool, err error) {
	return takesWrites(ctx, conn.PgConn(), `LISTEN `+channel)
}
