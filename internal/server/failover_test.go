package server

import (
	"context"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

// A failover is a server whose URL names a primary and then its standby.
type failover struct {
	*rig
	primary, standby *postgres.Server
	// atPrimary and atStandby are the URLs of each alone.
	atPrimary, atStandby string
}

func newFailover(t *testing.T) *failover {
	t.Helper()
	t.Parallel()
	f := &failover{}
	var err error
	f.primary, err = postgres.Start(t.Context(), "fsync=off")
	check(t, err)
	t.Cleanup(f.primary.Stop)
	f.atPrimary, err = f.primary.NewDatabase(t.Context())
	check(t, err)
	start(t, f.atPrimary, Options{}).stop() // So that the standby has the schema and the clusters from its first moment.
	f.standby, err = f.primary.StartStandby(t.Context())
	check(t, err)
	t.Cleanup(f.standby.Stop)
	f.atStandby = strings.Replace(f.atPrimary, f.primary.Addr(), f.standby.Addr(), 1)
	f.rig = start(t, strings.Replace(f.atPrimary, f.primary.Addr(), f.primary.Addr()+","+f.standby.Addr(), 1), Options{})
	eventually(t, "the server to listen", func() bool { return f.listensAt(f.atPrimary) })
	return f
}

// listensAt divides by zero unless a server has run LISTEN there. Its later queries come from the same session.
func (f *failover) listensAt(url string) bool {
	return postgres.Exec(f.t.Context(), url, `SELECT 1 / count(*) FROM pg_stat_activity
		WHERE application_name = 'sluice-server' AND query LIKE 'LISTEN%'`) == nil
}

func (f *failover) ready() bool { return f.server.Ready(f.t.Context()) == nil }

func (f *failover) tryCreate() error { return errorOf(f.CreateAction(f.root(), drain("a", "n1"))) }

func TestServerFindsTheNewPrimary(t *testing.T) {
	for name, demote := range map[string]func(*postgres.Server, context.Context) error{
		"the old one restarts as a standby": (*postgres.Server).Demote,
		"the old one keeps its connections": (*postgres.Server).RefuseWrites,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFailover(t)
			check(t, demote(f.primary, t.Context()))
			eventually(t, "a write to meet the demoted primary", func() bool {
				err := f.tryCreate()
				return err != nil && strings.Contains(err.Error(), "read-only")
			})
			check(t, f.standby.Promote(t.Context()))

			// Nothing is written meanwhile: an idle replica has to move too.
			eventually(t, "LISTEN to move", func() bool { return f.listensAt(f.atStandby) && !f.listensAt(f.atPrimary) })
			for range 20 {
				check(t, f.tryCreate())
			}
			eventually(t, "readiness", f.ready)
		})
	}
}

func TestServerIsNotReadyWhileItReachesOnlyStandbys(t *testing.T) {
	f := newFailover(t)
	check(t, f.primary.Demote(t.Context()))
	eventually(t, "a write to be refused", func() bool {
		err := f.tryCreate()
		return err != nil && strings.Contains(err.Error(), "read-only")
	})
	eventually(t, "/readyz to name the cause", func() bool {
		err := f.server.Ready(t.Context())
		return err != nil && strings.Contains(err.Error(), "read-only")
	})
}

func TestReadsGoOnWhileThePrimaryRefusesWrites(t *testing.T) {
	f := newFailover(t)
	id := f.create("a", "n1").GetId()
	check(t, f.primary.RefuseWrites(t.Context()))
	eventually(t, "a write to be refused", func() bool { return f.tryCreate() != nil })
	for range 20 {
		fails(t, f.tryCreate(), codes.Unavailable, "read-only")
		check(t, errorOf(f.GetAction(f.root(), &sluicev1.GetActionRequest{Id: id})))
		equal(t, "ready", f.ready(), true)
	}
}
