package drain

import (
	"context"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/wake"
)

// stagger is how long an eviction has its budget to itself. Evictions that race to update one budget
// conflict inside the API server, and each loser sleeps there for half a second.
const stagger = 25 * time.Millisecond

// budgets is the one watch on PodDisruptionBudgets that running drains share, with a ledger of the room
// that their evictions have claimed and the watch does not show yet.
type budgets struct {
	api *kube.Client
	// opening is held to start or stop the watch. It is a channel so that waiting for it can be given up.
	opening chan struct{}

	mu      sync.Mutex
	mirror  *kube.Mirror[*policyv1.PodDisruptionBudget, plan.Budget]
	readers map[wake.Signal]bool
	claims  map[string]*claims
}

// claims is one budget's part of the ledger.
type claims struct {
	inFlight int
	lastSent time.Time
	// granted counts evictions that were granted while the watch still showed this version.
	granted int
	version string
}

func newBudgets(api *kube.Client) *budgets {
	return &budgets{api: api, opening: make(chan struct{}, 1), readers: map[wake.Signal]bool{}}
}

// join starts the watch if need be, and raises changed on every change until leave.
func (b *budgets) join(ctx context.Context, api *kube.Client, changed wake.Signal) error {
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

	mirror := kube.NewMirror(b.api.Budgets(), plan.NewBudget, b.announce)
	if err := mirror.List(ctx, api); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mirror, b.claims = mirror, map[string]*claims{}
	b.readers[changed] = true
	mirror.Follow(context.WithoutCancel(ctx)) // It ends with its last reader, not with its first.
	return nil
}

// leave stops the watch after its last reader, so that an idle agent holds nothing of the cluster.
func (b *budgets) leave(changed wake.Signal) {
	b.mu.Lock()
	mirror := b.mirror
	last := b.readers[changed] && len(b.readers) == 1
	delete(b.readers, changed)
	if last {
		b.mirror, b.claims = nil, nil
	}
	b.mu.Unlock()
	if last {
		mirror.Stop()
	}
}

func (b *budgets) announce() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for reader := range b.readers {
		reader.Raise()
	}
}

func (b *budgets) trouble() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.mirror.Trouble()
}

func (b *budgets) forbidden() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.mirror.Forbidden()
}

// in is a plan.Budgets.
func (b *budgets) in(namespace string) []plan.Budget {
	b.mu.Lock()
	defer b.mu.Unlock()
	budgets := b.mirror.In(namespace)
	for i := range budgets {
		budgets[i].Taken = b.claims[budgets[i].Key()].taken(budgets[i].Version)
	}
	return budgets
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

// claim takes room for one eviction, unless another drain was quicker or it is too soon after the last.
// Release must be called with the answer.
func (b *budgets) claim(wanted *plan.Budget) (release func(granted bool), ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	current := b.mirror.Get(wanted.Namespace, wanted.Name)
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
