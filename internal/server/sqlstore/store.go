// Package sqlstore keeps actions, rollouts, clusters, pauses, tokens and webhooks in SQLite or PostgreSQL.
// Each query is written once, in the SQL that both speak; an engine supplies
// connections, transactions and notifications.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/server/queue"
)

//go:embed migrations
var migrations embed.FS

// Store is a database with the current schema.
type Store struct {
	engine
	dialect   dialect
	scheduler *scheduler
	// lockWaits bounds the connections that wait for a cluster's lock on the queue's behalf.
	lockWaits *semaphore.Weighted
}

// newStore leaves a quarter of the connections that can write for reads and for other work than the queue's.
func newStore(e engine, d dialect, connections int) *Store {
	s := &Store{engine: e, dialect: d, lockWaits: semaphore.NewWeighted(int64(max(connections/4, 1)))}
	s.scheduler = &scheduler{commit: s.commit, maxRunning: max(connections/2, 1), waiting: map[string]*lines{}}
	return s
}

// dialect is all the SQL that differs.
type dialect struct {
	// lock ends a SELECT that must hold its rows until the commit. tryLock leaves out those that are held already.
	lock, tryLock string
	// lockPauses is a statement that makes transactions take turns at changing pauses. It holds up no reader.
	lockPauses string
	// elements is a format for a subquery of the strings in a JSON array parameter.
	elements string
}

type engine interface {
	reader
	// transact runs fn to its end even if ctx ends meanwhile, so that the caller learns whether it committed.
	transact(ctx context.Context, fn func(context.Context, session) error) error
	// Publish and Listen implement queue.Store.
	Publish(queue.Change)
	Listen(ctx context.Context, hear func(queue.Change))
	// Close ends all connections. Calls under way fail.
	Close() error
}

type reader interface {
	// query calls each for every row, until it returns an error. errEnough is not passed on.
	query(ctx context.Context, each func(row) error, text string, args ...any) error
}

type session interface {
	reader
	// exec may hold the statement back for the next round trip, which then reports its error.
	exec(ctx context.Context, text string, args ...any) error
	// gather is a query that may be held back likewise. flush makes that round trip.
	gather(ctx context.Context, each func(row) error, text string, args ...any) error
	flush(ctx context.Context) error
}

type row interface{ Scan(into ...any) error }

// reading is the type of query and gather.
type reading func(ctx context.Context, each func(row) error, text string, args ...any) error

var errEnough = errors.New("enough rows")

// Open connects to a postgres:// URL, or else opens or creates a SQLite file, and migrates it.
func Open(ctx context.Context, database string, log logrus.FieldLogger) (*Store, error) {
	scheme, _, isURL := strings.Cut(database, "://")
	switch {
	case scheme == "postgres" && isURL, scheme == "postgresql" && isURL:
		return openPostgres(ctx, database, log)
	// The text is not repeated, since it may hold a password.
	case database == "", database == ":memory:", isURL, strings.Contains(database, "host="), strings.Contains(database, "password="):
		return nil, errors.New("the database must be the path of a file or a postgres:// URL")
	default:
		return openSQLite(ctx, database)
	}
}

// Now reads the database's clock.
func (s *Store) Now(ctx context.Context) (time.Time, error) { return now(ctx, s.engine) }

// ProbeWrite commits a write that changes nothing of use. It waits for whatever would hold up a write to any action.
func (s *Store) ProbeWrite(ctx context.Context) error {
	return s.transact(ctx, func(ctx context.Context, db session) error {
		// The first two match no row, but they need their tables' locks.
		return cmp.Or(
			db.exec(ctx, `UPDATE clusters SET unfinished = 0 WHERE name = ''`),
			db.exec(ctx, `UPDATE actions SET sequence = 0 WHERE id = ''`),
			db.exec(ctx, `UPDATE write_probe SET written_at = now_micros() WHERE id = 1`))
	})
}

func migrate(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder string) error {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files, goose.WithTableName("sluice_migrations"), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if stored > known {
		return fmt.Errorf("its schema is version %d, from a later release; this one knows up to %d", stored, known)
	}
	_, err = provider.Up(ctx)
	return err
}

func now(ctx context.Context, db reader) (time.Time, error) {
	var micros int64
	_, err := one(ctx, db, []any{&micros}, `SELECT now_micros()`)
	return time.UnixMicro(micros), err
}

// one scans the first row, and reports whether there was one.
func one(ctx context.Context, db reader, into []any, text string, args ...any) (found bool, err error) {
	err = db.query(ctx, func(r row) error {
		found = true
		if err := r.Scan(into...); err != nil {
			return err
		}
		return errEnough
	}, text, args...)
	return found, err
}

// all scans every row.
func all[T any](ctx context.Context, db reader, scan func(row) (T, error), text string, args ...any) ([]T, error) {
	var values []T
	err := db.query(ctx, func(r row) error {
		value, err := scan(r)
		values = append(values, value)
		return err
	}, text, args...)
	if err != nil {
		return nil, err
	}
	return values, nil
}

func scanText(r row) (text string, err error) {
	err = r.Scan(&text)
	return text, err
}

// params numbers the parameters of a query that is put together from parts.
type params []any

func (p *params) add(value any) string {
	*p = append(*p, value)
	return fmt.Sprintf("$%d", len(*p))
}

// set returns a subquery of the given strings. One parameter holds them all, so the query's text does not vary.
func (s *Store) set(p *params, values []string) string {
	array, _ := json.Marshal(values) //nolint:errchkjson // Strings always encode.
	return fmt.Sprintf(s.dialect.elements, p.add(string(array)))
}

// within returns " AND column IN" the given strings, or "" if there are none.
func (s *Store) within(p *params, column string, values []string) string {
	if len(values) == 0 {
		return ""
	}
	return ` AND ` + column + ` IN ` + s.set(p, values)
}

// numbers lists enum values for an IN. They are part of the query's text, so that the planner can match them to a partial index.
func numbers[T ~int32](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = strconv.Itoa(int(value))
	}
	return `(` + strings.Join(texts, `, `) + `)`
}

func micros(t time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: t.UnixMicro(), Valid: !t.IsZero()}
}

func moment(micros sql.NullInt64) time.Time {
	if !micros.Valid {
		return time.Time{}
	}
	return time.UnixMicro(micros.Int64)
}

func stampMicros(t *timestamppb.Timestamp) sql.NullInt64 {
	return sql.NullInt64{Int64: t.AsTime().UnixMicro(), Valid: t != nil}
}

func stamp(micros sql.NullInt64) *timestamppb.Timestamp {
	if !micros.Valid {
		return nil
	}
	return timestamppb.New(time.UnixMicro(micros.Int64))
}
