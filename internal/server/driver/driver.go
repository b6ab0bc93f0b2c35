// Package driver carries rollouts out. It observes, asks package rollout what comes next, stores
// that, and only then creates the actions that the stored state names.
//
// There is no leader. Every replica drives every unfinished rollout, which is safe because
// a save is a compare-and-swap, and because each action's request id is stored before it is used.
package driver

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// scanInterval is how soon a replica learns of what another has stored.
	scanInterval  = time.Second
	pruneInterval = time.Minute
	// firstPause doubles with each failure in a row, up to longestPause.
	firstPause, longestPause = 100 * time.Millisecond, 2 * time.Second
	// faultLogInterval keeps an outage, which fails every step of every rollout, to one line in that time.
	faultLogInterval = time.Minute
)

// Options configure a Driver. All are required.
type Options struct {
	// LeaseDuration is how long a task's lease lasts.
	LeaseDuration time.Duration
	// Retention is how long a finished rollout is kept.
	Retention time.Duration
	// Observe is called with each change after its commit, on the replica that committed it.
	Observe func(was, next *sluicev1.Rollout)
	Log     logrus.FieldLogger
}

// Driver is one replica's part in all rollouts.
type Driver struct {
	store    Store
	queue    *queue.Queue
	options  Options
	faultLog rate.Sometimes
	// added is raised when unstarted gains an entry.
	added signal

	mu        sync.Mutex
	entries   map[string]*entry
	unstarted []*entry
	// offering has the entries with a task to hand out. Offered is closed, and replaced, when one of them changes.
	offering map[*entry]struct{}
	offered  chan struct{}
}

// New returns a driver. No rollout moves unless Run is running.
func New(store Store, actions *queue.Queue, options Options) *Driver {
	return &Driver{
		store: store, queue: actions, options: options, faultLog: rate.Sometimes{Interval: faultLogInterval}, added: newSignal(),
		entries: map[string]*entry{}, offering: map[*entry]struct{}{}, offered: make(chan struct{}),
	}
}

// Run drives and prunes rollouts until ctx ends.
func (d *Driver) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { d.repeat(ctx, "look for rollouts", scanInterval, d.scan) })
	group.Go(func() { d.repeat(ctx, "look for the pauses that hold rollouts", scanInterval, d.scanPauses) })
	group.Go(func() { d.repeat(ctx, "prune rollouts", min(pruneInterval, d.options.Retention), d.prune) })
	for {
		select {
		case <-d.added:
		case <-ctx.Done():
			return
		}
		d.mu.Lock()
		for _, e := range d.unstarted {
			group.Go(func() { d.drive(ctx, e) })
		}
		d.unstarted = nil
		d.mu.Unlock()
	}
}

func (d *Driver) repeat(ctx context.Context, job string, interval time.Duration, step func(context.Context) error) {
	for ctx.Err() == nil {
		d.logFault(ctx, job, step(ctx))
		_ = clock.Sleep(ctx, interval)
	}
}

func (d *Driver) scan(ctx context.Context) error {
	revisions, err := d.store.UnfinishedRollouts(ctx)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, e := range d.entries {
		if revisions[id] != e.state.GetRevision() {
			e.due.raise()
		}
	}
	for id := range revisions {
		d.add(id, nil)
	}
	return nil
}

// scanPauses wakes the rollouts whose cluster has been paused or resumed.
func (d *Driver) scanPauses(ctx context.Context) error {
	clusters := map[*entry]string{}
	d.mu.Lock()
	for _, e := range d.entries {
		clusters[e] = e.state.GetCluster()
	}
	d.mu.Unlock()
	if len(clusters) == 0 {
		return nil
	}
	pauses, err := d.store.PausedBy(ctx, slices.Collect(maps.Values(clusters)))
	if err != nil {
		return err
	}
	for e, cluster := range clusters {
		if seen := e.pausedBy.Load(); seen != nil && *seen != pauses[cluster] {
			e.due.raise()
		}
	}
	return nil
}

func (d *Driver) prune(ctx context.Context) (err error) {
	for pruned := 1; err == nil && pruned > 0; {
		pruned, err = d.store.PruneRollouts(ctx, d.options.Retention)
	}
	return err
}

func (d *Driver) logFault(ctx context.Context, job string, err error) {
	if err != nil && ctx.Err() == nil {
		d.faultLog.Do(func() { d.options.Log.WithError(err).Errorf("Cannot %s; still trying", job) })
	}
}

// retry calls try until it succeeds or ctx ends. A refusal is not the server's fault, and is not logged.
func (d *Driver) retry(ctx context.Context, job string, try func() error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := try()
		if !refused(err) {
			d.logFault(ctx, job, err)
		}
		if err == nil || clock.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// signal wakes one goroutine. Raising it many times before that looks is the same as raising it once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
