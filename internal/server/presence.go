package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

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
	agent sqlstore.LastSeen
	at    time.Time
}

func newPresence(store *sqlstore.Store) *presence {
	return &presence{store: store, noted: map[string]note{}, unstored: map[string]sqlstore.LastSeen{}}
}

func (p *presence) see(agent sqlstore.LastSeen) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last, known := p.noted[agent.Cluster]
	if known && agent == (sqlstore.LastSeen{Cluster: agent.Cluster}) {
		agent = last.agent // An ack does not say who sent it.
	}
	if agent != last.agent || time.Since(last.at) >= lastSeenInterval {
		p.noted[agent.Cluster], p.unstored[agent.Cluster] = note{agent, time.Now()}, agent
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
