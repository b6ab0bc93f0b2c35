package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/server/queue"
)

const (
	// postgresTimeout bounds each round trip, so that a database that has gone silent becomes an error.
	postgresTimeout = 30 * time.Second
	connectTimeout  = 5 * time.Second
	// idleTransactionTimeout frees a cluster whose lock is held by a frozen replica, well within a lease.
	idleTransactionTimeout = "10s"
	defaultConnections     = 8
	migrationLock          = 0x736c75696365 // "sluice"
)

type postgresEngine struct {
	*notifier
	pool *pgxpool.Pool
	// redials limits reconnects, so that a primary whose disk is full does not get a new pool for each refused write.
	redials rate.Sometimes
}

func openPostgres(ctx context.Context, url string, log logrus.FieldLogger) (*Store, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's error quotes the URL, and cannot hide the password in one that is malformed.
		return nil, errors.New("the database URL is not valid: check its port, its options and the files that they name, " +
			"and that the password is percent-encoded")
	}
	if !strings.Contains(url, "pool_max_conns=") {
		config.MaxConns = max(config.MaxConns, defaultConnections)
	}
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "sluice-server")
	if conn.ValidateConnect == nil { // The URL has no target_session_attrs.
		conn.ValidateConnect = preferWritable
	}
	if err := migratePostgres(ctx, conn); err != nil {
		return nil, fmt.Errorf("database %s on %s: %w", conn.Database, conn.Host, namePostgresFault(err))
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		// Every query has an index. A plan made while a table was small would otherwise scan it when it is not.
		_, err := conn.Exec(ctx, `SET idle_in_transaction_session_timeout = '`+idleTransactionTimeout+`';
			SET enable_seqscan = off; SET jit = off`)
		return err
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	e := &postgresEngine{pool: pool, notifier: newNotifier(pool, log), redials: rate.Sometimes{Interval: checkInterval}}
	return newStore(e, dialect{
		lock: `FOR NO KEY UPDATE`, tryLock: `FOR NO KEY UPDATE SKIP LOCKED`, lockPauses: `LOCK TABLE pauses IN SHARE ROW EXCLUSIVE MODE`,
		elements: `(SELECT value FROM json_array_elements_text(%s::json))`,
	}, int(config.MaxConns)), nil
}

// migratePostgres lets replicas that start together take turns. The lock is taken here
// because goose's own does not cover the creation of its version table.
func migratePostgres(ctx context.Context, config *pgx.ConnConfig) error {
	lock, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close(ctx) }()
	if _, err := lock.Exec(ctx, `SELECT pg_advisory_lock($1)`, int64(migrationLock)); err != nil {
		return err
	}
	db := stdlib.OpenDB(*config)
	return errors.Join(migrate(ctx, db, goose.DialectPostgres, "postgres"), db.Close())
}

func (e *postgresEngine) query(ctx context.Context, each func(row) error, text string, args ...any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// A caller that leaves does not cancel its query, since that costs the connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), postgresTimeout)
	defer cancel()
	rows, err := e.pool.Query(ctx, text, args...)
	if err == nil {
		err = visit(rows, each)
	}
	return namePostgresFault(err)
}

func visit(rows pgx.Rows, each func(row) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); errors.Is(err, errEnough) {
			break
		} else if err != nil {
			return err
		}
	}
	rows.Close()
	return rows.Err()
}

func (e *postgresEngine) transact(ctx context.Context, fn func(context.Context, session) error) error {
	waiting, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	conn, err := e.pool.Acquire(waiting)
	if err != nil {
		return err
	}
	// The pool drops a connection that comes back inside a transaction.
	defer conn.Release()

	ctx = context.WithoutCancel(ctx)
	p := &pipeline{conn: conn, batch: &pgx.Batch{}}
	p.batch.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	if err = fn(ctx, p); err == nil {
		p.batch.Queue(`COMMIT`)
		err = p.flush(ctx)
	}
	if err != nil {
		p.batch = &pgx.Batch{}
		p.batch.Queue(`ROLLBACK`)
		_ = p.flush(ctx)
	}
	if errors.Is(err, queue.ErrReadOnly) {
		e.redials.Do(e.pool.Reset) // Another server may be the primary now.
	}
	return err
}

func (e *postgresEngine) Close() error {
	e.pool.Close()
	return nil
}

// pipeline sends statements in batches. The queue's transactions take two round
// trips: one to begin, lock and read, and one to write and commit.
type pipeline struct {
	conn  *pgxpool.Conn
	batch *pgx.Batch
}

func (p *pipeline) exec(_ context.Context, text string, args ...any) error {
	p.batch.Queue(text, args...)
	return nil
}

func (p *pipeline) gather(_ context.Context, each func(row) error, text string, args ...any) error {
	p.batch.Queue(text, args...).Query(func(rows pgx.Rows) error { return visit(rows, each) })
	return nil
}

func (p *pipeline) query(ctx context.Context, each func(row) error, text string, args ...any) error {
	return cmp.Or(p.gather(ctx, each, text, args...), p.flush(ctx))
}

func (p *pipeline) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	batch := p.batch
	p.batch = &pgx.Batch{}
	return namePostgresFault(p.conn.SendBatch(ctx, batch).Close())
}

func namePostgresFault(err error) error {
	if fault, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch fault.Code {
		case "53100": // disk_full
			return fmt.Errorf("%w: %w", queue.ErrFull, err)
		case "25006": // read_only_sql_transaction
			return fmt.Errorf("%w: %w", queue.ErrReadOnly, err)
		}
	}
	return err
}

var errDemoted = errors.New("the database has become read-only, and a new connection takes writes")

// takesWrites runs the given statements, if any, in the same round trip.
func takesWrites(ctx context.Context, conn *pgconn.PgConn, statements string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	results, err := conn.Exec(ctx, statements+`; SHOW transaction_read_only`).ReadAll()
	return err == nil && string(results[len(results)-1].Rows[0][0]) == "off", err
}

// preferWritable picks among a URL's hosts. It refuses a standby. It takes a primary that
// is read-only, as for a full disk, only if there is no better, so that reads go on.
func preferWritable(ctx context.Context, conn *pgconn.PgConn) error {
	if writable, err := takesWrites(ctx, conn, ""); writable || err != nil {
		return err
	}
	// This check passes a standby, and marks a primary as pgx's last resort, which nothing else can.
	if err := pgconn.ValidateConnectTargetSessionAttrsPreferStandby(ctx, conn); err != nil {
		return err
	}
	return fmt.Errorf("%w: it is a standby", queue.ErrReadOnly)
}

// writableElsewhere reports whether a new connection would take writes.
func writableElsewhere(ctx context.Context, config *pgx.ConnConfig) bool {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close(ctx) }()
	writable, _ := takesWrites(ctx, conn.PgConn(), "")
	return writable
}
