package server

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/sluice/sluice/internal/server/queue"
)

// stallTimeout is how long a write may take. It leaves agents most of a lease to move to another replica.
const stallTimeout = 5 * time.Second

// Why the database cannot be used, in words that are safe to show any caller.
var (
	errNoDatabase = errors.New("the database is unavailable")
	errNoPrimary  = errors.New("the database has no primary, only a read-only standby")
	errStalled    = errors.New("writes to the database are stalled: none has gone through in " + stallTimeout.String())
)

// readiness holds what the last checks of the database found, and keeps gRPC's health service in step.
type readiness struct {
	health *health.Server
	log    logrus.FieldLogger

	mu            sync.Mutex
	reads, writes error
}

func (r *readiness) problem() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.reads, r.writes)
}

func (r *readiness) noteRead(err error) {
	switch {
	case err == nil:
		r.set(&r.reads, nil, nil)
	case errors.Is(err, queue.ErrReadOnly):
		r.set(&r.reads, errNoPrimary, err)
	default:
		r.set(&r.reads, errNoDatabase, err)
	}
}

func (r *readiness) noteStall(stalled bool) {
	if stalled {
		r.set(&r.writes, errStalled, errStalled)
	} else {
		r.set(&r.writes, nil, nil)
	}
}

// set stores a problem in one of r's fields. Its cause goes only to the log.
func (r *readiness) set(field *error, problem, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wasReady := cmp.Or(r.reads, r.writes) == nil
	*field = problem
	switch ready := cmp.Or(r.reads, r.writes) == nil; {
	case wasReady && !ready:
		r.log.WithError(cause).Error("The database is unavailable")
		r.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	case !wasReady && ready:
		r.log.Info("The database is back")
		r.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_SERVING)
	}
}
