package drain

import (
	"context"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/wake"
)

// stagger is how long an eviction has its PDB to itself. Evictions that race to update one PDB
// conflict inside the API server, and each loser sleeps there for half a second.
const stagger = 25 * time.Millisecond

// sharedPDBs is the one watch on PodDisruptionBudgets that running drains share, with a ledger of the
// disruptions that their evictions have claimed and the watch does not show yet.
type sharedPDBs struct {
	api *kube.Client
	// opening is held to start or stop the watch. It is a channel so that waiting for it can be given up.
	opening chan struct{}

	mu      sync.Mutex
	cache   *kube.WatchCache[*policyv1.PodDisruptionBudget, model.PDB]
	readers map[wake.Signal]bool
	claims  map[string]*claims
}

// claims is one PDB's part of the ledger.
type claims struct {
	inFlight int
	lastSent time.Time
	// granted counts evictions that were granted while the watch still showed this version.
	granted int
	version string
}

func newSharedPDBs(api *kube.Client) *sharedPDBs {
	return &sharedPDBs{api: api, opening: make(chan struct{}, 1), readers: map[wake.Signal]bool{}}
}

// subscribe starts the watch if need be, and raises changed on every change until unsubscribe.
func (b *sharedPDBs) subscribe(ctx context.Context, api *kube.Client, changed wake.Signal) error {
	select {
	case b.opening <- struct{}{}:
		defer func() { <-b.opening }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	b.mu.Lock()
	if len(b.readers) > 0 {
		b.readers[changed] = true
		b.mu.Unlock()
		return nil
	}
	b.mu.Unlock()

	cache := kube.NewWatchCache(b.api.PDBs(), model.NewPDB, b.announce)
	if err := cache.List(ctx, api); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cache, b.claims = cache, map[string]*claims{}
	b.readers[changed] = true
	cache.Follow(context.WithoutCancel(ctx)) // It ends with its last reader, not with its first.
	return nil
}

// unsubscribe stops the watch after its last reader, so that an idle agent holds nothing of the cluster.
func (b *sharedPDBs) unsubscribe(changed wake.Signal) {
	b.mu.Lock()
	cache := b.cache
	last := b.readers[changed] && len(b.readers) == 1
	delete(b.readers, changed)
	if last {
		b.cache, b.claims = nil, nil
	}
	b.mu.Unlock()
	if last {
		cache.Stop()
	}
}

func (b *sharedPDBs) announce() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for reader := range b.readers {
		reader.Raise()
	}
}

func (b *sharedPDBs) watch() *kube.WatchCache[*policyv1.PodDisruptionBudget, model.PDB] {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.cache
}

// in is a plan.PDBs.
func (b *sharedPDBs) in(namespace string) []model.PDB {
	b.mu.Lock()
	defer b.mu.Unlock()
	pdbs := b.cache.In(namespace)
	for i := range pdbs {
		pdbs[i].Taken = b.claims[pdbs[i].Key()].taken(pdbs[i].Version)
	}
	return pdbs
}

func (c *claims) taken(version string) int {
	switch {
	case c == nil:
		return 0
	case c.version == version:
		return c.inFlight + c.granted
	default:
		return c.inFlight
	}
}

// claim takes one of the PDB's disruptions, unless another drain was quicker or it is too soon after the last.
// Release must be called with the answer.
func (b *sharedPDBs) claim(wanted *model.PDB) (release func(granted bool), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	current := b.cache.Get(wanted.Namespace, wanted.Name)
	c := b.claims[wanted.Key()]
	if c == nil {
		c = &claims{}
		b.claims[wanted.Key()] = c
	}
	if current.Allowed <= c.taken(current.Version) || c.inFlight > 0 && time.Since(c.lastSent) < stagger {
		return nil, false
	}
	if c.version != current.Version {
		c.version, c.granted = current.Version, 0
	}
	c.inFlight++
	c.lastSent = time.Now()
	turn := time.AfterFunc(stagger, b.announce)
	return func(granted bool) {
		turn.Stop()
		b.mu.Lock()
		c.inFlight--
		if granted && c.version == current.Version {
			c.granted++
		}
		b.mu.Unlock()
		b.announce()
	}, true
}
