package queue

import (
	"maps"
	"sync"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// reconnectTime is how long agents get to come back after an outage of the server.
const reconnectTime = time.Minute

// A witness tells an agent's silence from an outage of the server. Only the replica that
// last renewed a lease can: it knows whether it has been able to take a heartbeat ever since.
// Its notes are in memory on purpose, so that a replica that has died blames nobody.
type witness struct {
	lease time.Duration
	// maxPause is the longest delay that cannot cost an agent its lease.
	maxPause time.Duration

	mu sync.Mutex
	// These times are this process's own. Awake is when it last reached the store,
	// and resumed when it did so after a pause, or began.
	awake, resumed time.Time
	failed         map[string]time.Time // By cluster: when a transaction last failed or was slow.
	leases         map[string]renewal   // By action: the running, started ones.
}

// A renewal is a lease as this replica last stored it.
type renewal struct {
	token string
	at    time.Time // By this process's clock.
	// By the store's clock: when this replica first saw the lease, and when it ends.
	since, deadline time.Time
}

func newWitness(lease time.Duration) *witness {
	now := time.Now()
	return &witness{lease: lease, maxPause: lease / 2, awake: now, resumed: now, failed: map[string]time.Time{}, leases: map[string]renewal{}}
}

// pulse notes that the process runs and reaches the store.
func (w *witness) pulse() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if now.Sub(w.awake) > w.maxPause {
		w.resumed = now
	}
	w.awake = now
}

// transacted notes how a transaction has fared since it began.
func (w *witness) transacted(cluster string, began time.Time, failed bool) {
	if failed || time.Since(began) > w.maxPause {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.failed[cluster] = time.Now()
	}
}

// stored notes a record that this replica writes.
func (w *witness) stored(r *Record, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	id := r.Action.GetId()
	if !r.started() || r.state() != sluicev1.State_STATE_RUNNING {
		delete(w.leases, id)
		return
	}
	if last := w.leases[id]; last.token == r.Token {
		now = last.since
	}
	w.leases[id] = renewal{token: r.Token, at: time.Now(), since: now, deadline: r.Deadline}
}

// lastRenewal reports false unless the lease's last renewal was this replica's.
func (w *witness) lastRenewal(r *Record) (renewal, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last, known := w.leases[r.Action.GetId()]
	return last, known && last.token == r.Token && last.deadline.UnixMicro() == r.Deadline.UnixMicro()
}

// blamesAgent reports whether an agent could have kept a started record from coming due.
func (w *witness) blamesAgent(r *Record) bool {
	since := time.Now().Add(-reconnectTime)
	if r.state() == sluicev1.State_STATE_RUNNING {
		last, own := w.lastRenewal(r)
		if !own {
			return false
		}
		since = last.at
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// A process that has just thawed may get here ahead of its next pulse.
	return time.Since(w.awake) <= w.maxPause && !w.resumed.After(since) && !w.failed[r.Action.GetCluster()].After(since)
}

// forget drops the leases that other replicas have taken on, and failures too old to excuse anything.
func (w *witness) forget(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.leases, func(_ string, last renewal) bool { return now.Sub(last.deadline) > w.lease })
	maps.DeleteFunc(w.failed, func(_ string, at time.Time) bool { return time.Since(at) > reconnectTime+w.lease })
}
