package server

import (
	"database/sql"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func TestServerIsNotReadyWhileWritesStall(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		r := start(t, database, Options{})
		id := r.create("a", "n1").GetId()
		driver, source, lock := "sqlite", database+"?_busy_timeout=60000", `BEGIN IMMEDIATE`
		if strings.HasPrefix(database, "postgres://") {
			driver, source, lock = "pgx", database, `BEGIN; LOCK TABLE actions IN SHARE MODE`
		}
		db, err := sql.Open(driver, source)
		check(t, err)
		defer db.Close()
		conn, err := db.Conn(t.Context())
		check(t, err)
		defer conn.Close()
		serving := func() bool {
			health, err := grpc_health_v1.NewHealthClient(r.conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
			equal(t, "code", status.Code(err), codes.OK)
			return health.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
		}

		check(t, errorOf(conn.ExecContext(t.Context(), lock)))
		eventually(t, "/readyz to name the stall", func() bool { return errors.Is(r.server.Ready(t.Context()), errStalled) })
		equal(t, "gRPC health", serving(), false)
		check(t, errorOf(r.GetAction(r.root(), &sluicev1.GetActionRequest{Id: id})))

		check(t, errorOf(conn.ExecContext(t.Context(), `ROLLBACK`)))
		eventually(t, "readiness", func() bool { return r.server.Ready(t.Context()) == nil && serving() })
	})
}

// heartbeats is an ack stream that brings so many acks, and ends.
type heartbeats struct {
	sluicev1.ActionService_AckActionsServer
	left int
}

func (h *heartbeats) Recv() (*sluicev1.AckActionsRequest, error) {
	if h.left--; h.left < 0 {
		return nil, io.EOF
	}
	return &sluicev1.AckActionsRequest{}, nil
}

// An agent keeps a lease only if two heartbeats in a row are answered within it, so each has half a lease.
func TestEveryHeartbeatIsAnsweredInTimeWhenCommitsTakeASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inbox, began, answered := newAckInbox(DefaultLeaseDuration), time.Now(), 0
		go inbox.fill(t.Context(), &heartbeats{left: DefaultMaxUnfinishedActions})
		for answered < DefaultMaxUnfinishedActions {
			synctest.Wait()
			acks, err := inbox.take(t.Context())
			check(t, err)
			if answered == 0 {
				equal(t, "acks in a commit while none is overdue", len(acks), acksPerCommit)
			}
			answered += len(acks)
			time.Sleep(time.Second)
		}
		if took := time.Since(began); took > DefaultLeaseDuration/2 {
			t.Errorf("the last heartbeat waited %s", took)
		}
	})
}
