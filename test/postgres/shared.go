package postgres

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

var (
	sharedServer *Server
	startShared  = sync.OnceValue(func() (err error) {
		sharedServer, err = Start(context.Background(), "fsync=off")
		return err
	})
)

// Main is the TestMain of a package that calls Database or OnBoth. It stops the
// server that they share, and then fails if any goroutine is left.
func Main(m *testing.M) { goleak.VerifyTestMain(stopping{m}) }

type stopping struct{ *testing.M }

func (m stopping) Run() int {
	defer func() {
		if sharedServer != nil {
			sharedServer.Stop()
		}
	}()
	return m.M.Run()
}

// Database returns the URL of an empty database on the server that the package's tests share.
func Database(t testing.TB) string {
	t.Helper()
	if err := startShared(); err != nil {
		t.Fatal(err)
	}
	url, err := sharedServer.NewDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return url
}

// OnBoth runs a test, in parallel with others, on an empty SQLite file and on an empty PostgreSQL database.
func OnBoth(t *testing.T, test func(t *testing.T, database string)) {
	t.Helper()
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, filepath.Join(t.TempDir(), "sluice.db"))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, Database(t))
	})
}
