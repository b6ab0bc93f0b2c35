package sqlstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sluice/sluice/internal/server/queue"
)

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
