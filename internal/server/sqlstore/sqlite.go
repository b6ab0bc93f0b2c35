package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/sluice/sluice/internal/server/queue"
)

const (
	sqliteReaders = 4
	// maxGroup bounds how many transactions share a commit, and so how long the first waits.
	maxGroup = 64
)

var errClosed = errors.New("the database is closed")

var registerClock = sync.OnceValue(func() error {
	return sqlite.RegisterScalarFunction("now_micros", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		return time.Now().UnixMicro(), nil
	})
})

// sqliteEngine has one writer, as SQLite demands. Transactions that arrive while
// it waits for the disk share the next commit, each under its own savepoint.
type sqliteEngine struct {
	*statements // The readers.
	writer      *statements
	jobs        chan job
	closing     chan struct{}
	writing     sync.WaitGroup
}

type job struct {
	run  func(session) error
	done chan error
}

func openSQLite(ctx context.Context, path string) (*Store, error) {
	e, err := connectSQLite(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("database %s: %w", path, nameSQLiteFault(err))
	}
	e.writing.Go(func() { e.write(context.WithoutCancel(ctx)) })
	return newStore(e, dialect{elements: `(SELECT value FROM json_each(%s))`}, 1), nil
}

func connectSQLite(ctx context.Context, path string) (*sqliteEngine, error) {
	path, err := filepath.Abs(path)
	if err := cmp.Or(err, registerClock(), createPrivate(path)); err != nil {
		return nil, err
	}
	source := "file:" + (&url.URL{Path: filepath.ToSlash(path)}).EscapedPath() + "?_busy_timeout=5000&_error_rc=1"
	writer, err := newStatements(source+"&_journal_mode=WAL&_synchronous=FULL&_foreign_keys=1&_pragma=temp_store(MEMORY)", 1)
	if err != nil {
		return nil, err
	}
	if err := migrate(ctx, writer.db, goose.DialectSQLite3, "sqlite"); err != nil {
		return nil, errors.Join(err, writer.db.Close())
	}
	readers, err := newStatements(source+"&_query_only=1", sqliteReaders)
	if err != nil {
		return nil, errors.Join(err, writer.db.Close())
	}
	return &sqliteEngine{statements: readers, writer: writer, jobs: make(chan job), closing: make(chan struct{})}, nil
}

// createPrivate makes a new file that only its owner can read, and names the cause
// of a failure better than SQLite does. An existing file is not opened: closing it
// would drop the locks of this process's other connections.
func createPrivate(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, os.ErrExist) {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return errors.New("it is a directory; name a file in it")
		}
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

func (e *sqliteEngine) transact(ctx context.Context, fn func(context.Context, session) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Interrupting a statement would roll back the whole group.
	j := job{done: make(chan error, 1), run: func(s session) error {
		return catchPanic(func() error { return fn(context.WithoutCancel(ctx), s) })
	}}
	select {
	case e.jobs <- j:
		return repanic(<-j.done)
	case <-e.closing:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *sqliteEngine) write(ctx context.Context) {
	for {
		select {
		case first := <-e.jobs:
			group := e.group(first)
			results := make([]error, len(group))
			err := e.commit(ctx, group, results)
			if err != nil {
				// This fails if SQLite has rolled back by itself, as on a full disk.
				_ = e.writer.exec(ctx, `ROLLBACK`)
			}
			for i, j := range group {
				// The commit's error comes first: a refusal may rest on a neighbour's lost write.
				j.done <- cmp.Or(err, results[i])
			}
		case <-e.closing:
			return
		}
	}
}

func (e *sqliteEngine) group(first job) []job {
	group := []job{first}
	for len(group) < maxGroup {
		select {
		case next := <-e.jobs:
			group = append(group, next)
		default:
			return group
		}
	}
	return group
}

func (e *sqliteEngine) commit(ctx context.Context, group []job, results []error) error {
	if err := e.writer.exec(ctx, `BEGIN IMMEDIATE`); err != nil {
		return err
	}
	for i, j := range group {
		if err := e.writer.exec(ctx, `SAVEPOINT job`); err != nil {
			return err
		}
		results[i] = j.run(e.writer)
		if results[i] != nil {
			if err := e.writer.exec(ctx, `ROLLBACK TO job`); err != nil {
				return fmt.Errorf("%w, after: %w", err, results[i])
			}
		}
		if err := e.writer.exec(ctx, `RELEASE job`); err != nil {
			return err
		}
	}
	return e.writer.exec(ctx, `COMMIT`)
}

// A file has one server, which hears of its own changes directly.
func (*sqliteEngine) Publish(queue.Change)                       {}
func (*sqliteEngine) Listen(context.Context, func(queue.Change)) {}

func (e *sqliteEngine) Close() error {
	close(e.closing)
	e.writing.Wait()
	return errors.Join(e.db.Close(), e.writer.db.Close())
}

// maxPrepared bounds the queries that are kept, since a list's filters can give its query any number of shapes.
const maxPrepared = 500

// statements is a pool of connections that parses each query once.
type statements struct {
	db       *sql.DB
	prepared sync.Map // SQL text to *sql.Stmt
	count    atomic.Int32
}

func newStatements(source string, connections int) (*statements, error) {
	db, err := sql.Open("sqlite", source)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &statements{db: db}, nil
}

func (s *statements) prepare(ctx context.Context, text string) (*sql.Stmt, error) {
	if known, ok := s.prepared.Load(text); ok {
		return known.(*sql.Stmt), nil //nolint:forcetypeassert // Nothing else is stored.
	}
	statement, err := s.db.PrepareContext(ctx, text)
	if err != nil {
		return nil, nameSQLiteFault(err)
	}
	s.prepared.Store(text, statement)
	s.count.Add(1)
	return statement, nil
}

func (s *statements) exec(ctx context.Context, text string, args ...any) error {
	statement, err := s.prepare(ctx, text) //nolint:sqlclosecheck // It lives as long as the pool.
	if err != nil {
		return err
	}
	_, err = statement.ExecContext(ctx, args...)
	return nameSQLiteFault(err)
}

func (s *statements) rows(ctx context.Context, text string, args []any) (*sql.Rows, error) {
	if _, known := s.prepared.Load(text); !known && s.count.Load() >= maxPrepared {
		return s.db.QueryContext(ctx, text, args...)
	}
	statement, err := s.prepare(ctx, text) //nolint:sqlclosecheck // It lives as long as the pool.
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(ctx, args...)
}

func (s *statements) query(ctx context.Context, each func(row) error, text string, args ...any) error {
	rows, err := s.rows(ctx, text, args)
	if err != nil {
		return nameSQLiteFault(err)
	}
	defer func() { _ = rows.Close() }()
	for err == nil && rows.Next() {
		err = each(rows)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return nameSQLiteFault(cmp.Or(err, rows.Err()))
}

// In one process there are no round trips to save.
func (s *statements) gather(ctx context.Context, each func(row) error, text string, args ...any) error {
	return s.query(ctx, each, text, args...)
}

func (*statements) flush(context.Context) error { return nil }

func nameSQLiteFault(err error) error {
	if fault, ok := errors.AsType[*sqlite.Error](err); ok {
		switch fault.Code() & 0xff {
		case sqlite3.SQLITE_FULL:
			return fmt.Errorf("%w: %w", queue.ErrFull, err)
		case sqlite3.SQLITE_READONLY:
			return fmt.Errorf("%w: %w", queue.ErrReadOnly, err)
		}
	}
	return err
}
