package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/server/sqlstore"
)

// lastSeenInterval is how stale a cluster's last_seen_time may be. With polls of 25 s, every second one is stored.
const lastSeenInterval = 45 * time.Second

// presence notes which agents are alive. Calls only touch memory; the notes go to the database in batches.
type presence struct {
	store *sqlstore.Store
	// flushing makes a flush wait for one under way, whose notes its caller wants to read.
	flushing sync.Mutex

	mu       sync.Mutex
	noted    map[string]note
	unstored map[string]sqlstore.LastSeen
}

type note struct {
	// poll is the last poll that was noted, and at is when that or an ack was.
	poll         sqlstore.LastSeen
	polledAt, at time.Time
}

func newPresence(store *sqlstore.Store) *presence {
	return &presence{store: store, noted: map[string]note{}, unstored: map[string]sqlstore.LastSeen{}}
}

// seePoll also notes an unchanged poll now and then, whatever acks came between, because another replica
// may have stored something else meanwhile.
func (p *presence) seePoll(poll sqlstore.LastSeen) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last, now := p.noted[poll.Cluster], time.Now(); !sameReport(poll, last.poll) || now.Sub(last.polledAt) >= lastSeenInterval {
		p.noted[poll.Cluster], p.unstored[poll.Cluster] = note{poll, now, now}, poll
	}
}

func sameReport(a, b sqlstore.LastSeen) bool {
	return a.ClusterUID == b.ClusterUID && a.AgentID == b.AgentID && a.AgentVersion == b.AgentVersion && proto.Equal(a.PolicyState, b.PolicyState)
}

// seeAck notes only the time. This replica's last poll may be older than what another has stored.
func (p *presence) seeAck(cluster string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := p.noted[cluster]
	if time.Since(last.at) < lastSeenInterval {
		return
	}
	last.at = time.Now()
	p.noted[cluster] = last
	if _, waiting := p.unstored[cluster]; !waiting {
		p.unstored[cluster] = sqlstore.LastSeen{Cluster: cluster}
	}
}

func (p *presence) forget(cluster string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.noted, cluster)
}

// flush stores the notes. Those that fail are dropped: a live agent is soon seen again.
func (p *presence) flush(ctx context.Context) error {
	p.flushing.Lock()
	defer p.flushing.Unlock()
	p.mu.Lock()
	agents := slices.Collect(maps.Values(p.unstored))
	clear(p.unstored)
	p.mu.Unlock()
	return p.store.RecordLastSeen(ctx, agents)
}
