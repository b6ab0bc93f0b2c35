package main

import (
	"database/sql"

	_ "github.com/jackc/pgx/v5/stdlib"
	"google.golang.org/protobuf/proto"
	_ "modernc.org/sqlite"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// A loader writes straight into the database of a server that is stopped.
type loader struct {
	t    harness.TB
	conn *sql.DB
	// randomID and bytes are this dialect's expression for a random UUID, and its type for bytes.
	randomID, bytes string
	// settle leaves the database as it would be if it had grown over time.
	settle []string
}

// edit changes the database while the server is stopped.
func (b *backend) edit(t harness.TB, db database, change func(*loader)) {
	b.Stop(t)
	l := db.load(t, b.Database)
	change(l)
	for _, statement := range l.settle {
		l.exec(statement)
	}
	harness.Check(t, l.conn.Close())
	b.Start(t)
	harness.Await(t, func() error {
		_, err := b.admin.ListClusters(t.Context(), &sluicev1.ListClustersRequest{PageSize: 1})
		return err
	})
}

func (d database) load(t harness.TB, source string) *loader {
	l, driver := &loader{t: t, randomID: `gen_random_uuid()::text`, bytes: `BYTEA`, settle: []string{`VACUUM ANALYZE`, `CHECKPOINT`}}, "pgx"
	if d.postgres == nil {
		driver, source = "sqlite", source+"?_pragma=cache_size(-1000000)&_synchronous=OFF"
		l.bytes, l.settle = `BLOB`, []string{`PRAGMA wal_checkpoint(TRUNCATE)`}
		l.randomID = `lower(hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-8' ||
			substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6)))`
	}
	var err error
	l.conn, err = sql.Open(driver, source)
	harness.Check(t, err)
	t.Cleanup(func() { _ = l.conn.Close() })
	l.conn.SetMaxOpenConns(1) // A temporary table belongs to its connection.
	return l
}

func (l *loader) exec(statement string, args ...any) {
	if _, err := l.conn.ExecContext(l.t.Context(), statement, args...); err != nil {
		l.t.Fatalf("%v in %s", err, statement)
	}
}

func (l *loader) encode(message proto.Message) []byte {
	encoded, err := proto.Marshal(message)
	harness.Check(l.t, err)
	return encoded
}
