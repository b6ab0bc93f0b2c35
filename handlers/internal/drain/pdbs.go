package drain

import (
	"maps"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

// stagger is how long an eviction has its PDB to itself. Evictions that race to update one PDB
// conflict inside the API server, and each loser sleeps there for half a second.
const stagger = 25 * time.Millisecond

type pdbCache = kube.WatchCache[*policyv1.PodDisruptionBudget, model.PDB]

// sharedPDBs is the one watch on PodDisruptionBudgets that running drains share, with a ledger of the
// disruptions that their evictions have claimed and the watch does not show yet.
type sharedPDBs struct {
	*kube.SharedWatch[*policyv1.PodDisruptionBudget, model.PDB]

	mu     sync.Mutex
	claims map[string]*claims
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
	return &sharedPDBs{SharedWatch: kube.NewSharedWatch(api.PDBs(), model.NewPDB), claims: map[string]*claims{}}
}

// forgetClaims is for when no drain runs, so that the ledger does not grow for ever.
func (b *sharedPDBs) forgetClaims() {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.claims, func(_ string, c *claims) bool { return c.inFlight == 0 })
}

// in returns a namespace's PDBs, with what has been claimed of each.
func (b *sharedPDBs) in(cache *pdbCache, namespace string) []model.PDB {
	b.mu.Lock()
	defer b.mu.Unlock()
	pdbs := cache.In(namespace)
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
func (b *sharedPDBs) claim(cache *pdbCache, wanted *model.PDB) (release func(granted bool), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	current := cache.Get(wanted.Namespace, wanted.Name)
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
	turn := time.AfterFunc(stagger, b.Announce)
	return func(granted bool) {
		turn.Stop()
		b.mu.Lock()
		c.inFlight--
		if granted && c.version == current.Version {
			c.granted++
		}
		b.mu.Unlock()
		b.Announce()
	}, true
}
