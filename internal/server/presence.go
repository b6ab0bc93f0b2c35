package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/server/sqlstore"
)

// sightingInterval is how stale a cluster's last_seen_time may be. With polls of 25 s, every second one is stored.
const sightingInterval = 45 * time.Second

// presence notes which agents are alive. Calls only touch memory; the notes go to the database in batches.
type presence struct {
	store *sqlstore.Store
	// flushing makes a flush wait for one under way, whose notes its caller wants to read.
	flushing sync.Mutex

	mu       sync.Mutex
	noted    map[string]note
	unstored map[string]sqlstore.Sighting
}

type note struct {
	sighting sqlstore.Sighting
	at       time.Time
}

func newPresence(store *sqlstore.Store) *presence {
	return &presence{store: store, noted: map[string]note{}, unstored: map[string]sqlstore.Sighting{}}
}

func (p *presence) see(sighting sqlstore.Sighting) {
	p.mu.Lock()
	defer p.mu.Unlock()
	last, known := p.noted[sighting.Cluster]
	if known && sighting == (sqlstore.Sighting{Cluster: sighting.Cluster}) {
		sighting = last.sighting // An ack does not say who sent it.
	}
	if sighting != last.sighting || time.Since(last.at) >= sightingInterval {
		p.noted[sighting.Cluster], p.unstored[sighting.Cluster] = note{sighting, time.Now()}, sighting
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
	sightings := slices.Collect(maps.Values(p.unstored))
	clear(p.unstored)
	p.mu.Unlock()
	return p.store.RecordSightings(ctx, sightings)
}
