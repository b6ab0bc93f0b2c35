package queue

import (
	"maps"
	"sync"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// reconnectTime is how long agents get to come back after an outage of the server.
	reconnectTime = time.Minute
	// minHangUp is how long a caller must have waited for its hanging up to count as the server's failure. An agent
	// hangs up on a silent server, and tries again, long before any one of its heartbeats counts as slow.
	minHangUp = 500 * time.Millisecond
)

// An outageTracker decides whether a lease lapsed because its agent went silent or because the
// server was down. Only the replica that last renewed the lease can tell, since it knows whether it
// could have taken a heartbeat ever since. This is kept in memory on purpose: after a restart,
// no lapse is counted against an agent.
type outageTracker struct {
	lease time.Duration
	// maxPause is the longest delay that cannot cost an agent its lease.
	maxPause time.Duration

	mu sync.Mutex
	// These times are this process's own. Awake is when it last reached the store,
	// and resumed when it did so after a pause, or began.
	awake, resumed time.Time
	failed         map[string]time.Time // By cluster: when a transaction last failed or was slow.
	leases         map[string]renewal   // By action: the running ones.
}

// A renewal is a lease as this replica last stored it.
type renewal struct {
	token string
	at    time.Time // By this process's clock.
	// By the store's clock: when this replica first saw the lease, and when it ends.
	since, deadline time.Time
}

func newOutageTracker(lease time.Duration) *outageTracker {
	now := time.Now()
	return &outageTracker{lease: lease, maxPause: lease / 2, awake: now, resumed: now, failed: map[string]time.Time{}, leases: map[string]renewal{}}
}

// markAlive notes that the process runs and reaches the store.
func (o *outageTracker) markAlive() {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	if now.Sub(o.awake) > o.maxPause {
		o.resumed = now
	}
	o.awake = now
}

// transacted notes whether a transaction failed or was slow.
func (o *outageTracker) transacted(cluster string, began time.Time, failed bool) {
	if failed || time.Since(began) > o.maxPause {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.failed[cluster] = time.Now()
	}
}

// stored notes a record that this replica writes.
func (o *outageTracker) stored(r *Record, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	id := r.Action.GetId()
	if r.state() != sluicev1.State_STATE_RUNNING {
		delete(o.leases, id)
		return
	}
	if last := o.leases[id]; last.token == r.Token {
		now = last.since
	}
	o.leases[id] = renewal{token: r.Token, at: time.Now(), since: now, deadline: r.Deadline}
}

// lastRenewal reports false unless the lease's last renewal was this replica's.
func (o *outageTracker) lastRenewal(r *Record) (renewal, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	last, known := o.leases[r.Action.GetId()]
	return last, known && last.token == r.Token && last.deadline.UnixMicro() == r.Deadline.UnixMicro()
}

// kept returns how long an agent had been renewing a record's lease with this replica by then.
func (o *outageTracker) kept(r *Record, by time.Time) time.Duration {
	last, own := o.lastRenewal(r)
	if !own {
		return 0
	}
	return by.Sub(last.since)
}

// agentAtFault reports whether an agent could have kept a record from coming due.
func (o *outageTracker) agentAtFault(r *Record) bool {
	since := time.Now().Add(-reconnectTime)
	if r.state() == sluicev1.State_STATE_RUNNING {
		last, own := o.lastRenewal(r)
		if !own {
			return false
		}
		since = last.at
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	// A process that was frozen may get here before its next markAlive.
	return time.Since(o.awake) <= o.maxPause && !o.resumed.After(since) && !o.failed[r.Action.GetCluster()].After(since)
}

// forget drops the leases that other replicas have taken on, and failures too old to explain a lapse.
func (o *outageTracker) forget(now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.leases, func(_ string, last renewal) bool { return now.Sub(last.deadline) > o.lease })
	maps.DeleteFunc(o.failed, func(_ string, at time.Time) bool { return time.Since(at) > reconnectTime+o.lease })
}
