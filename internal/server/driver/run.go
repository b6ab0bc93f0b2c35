package driver

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// panicPause is how long a rollout rests after a panic, which would most likely come again.
	panicPause = 30 * time.Second
	// shortestSleep keeps a wake-up that is due, but changes nothing, from becoming a busy loop.
	shortestSleep = 5 * time.Millisecond
)

var errPanicked = errors.New("the rollout's driver panicked")

// run drives one rollout. Its followers only observe and create actions; its own goroutine takes every step.
type run struct {
	*Driver
	entry     *entry
	followers sync.WaitGroup
	stop      context.CancelCauseFunc

	nodes *nodeFollower
	// actions is by request id.
	actions map[string]*actionFollower
	foreign map[string]bool
}

// drive returns once the rollout has ended or has been deleted, or ctx ends.
func (d *Driver) drive(ctx context.Context, e *entry) {
	for {
		runCtx, stop := context.WithCancelCause(ctx)
		r := &run{Driver: d, entry: e, stop: stop, actions: map[string]*actionFollower{}, foreign: map[string]bool{}}
		r.guard(func() { r.loop(runCtx) })
		stop(nil)
		r.followers.Wait()
		if !errors.Is(context.Cause(runCtx), errPanicked) || clock.Sleep(ctx, panicPause) != nil {
			break
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.entries, e.id)
}

// guard turns a panic into the end of this run alone.
func (r *run) guard(work func()) {
	defer func() {
		if problem := recover(); problem != nil {
			r.options.Log.WithFields(logrus.Fields{"rollout": r.entry.id, "panic": problem, "stack": string(debug.Stack())}).
				Errorf("A rollout panicked; it is tried again in %s", panicPause)
			r.stop(errPanicked)
		}
	}()
	work()
}

// follow runs work until the run ends, or the returned function is called.
func (r *run) follow(ctx context.Context, work func(context.Context)) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	r.followers.Go(func() {
		defer stop()
		r.guard(func() { work(ctx) })
	})
	return stop
}

func (r *run) loop(ctx context.Context) {
	for {
		var (
			state *sluicev1.Rollout
			alarm <-chan time.Time
		)
		r.retry(ctx, "advance a rollout", func() (err error) {
			state, alarm, err = r.step(ctx)
			if queue.Refused(err, queue.NotFound) {
				return nil
			}
			return err
		})
		if state == nil || rollout.Final(state.GetState()) {
			return
		}
		r.followNodes(ctx, state)
		r.followActions(ctx, state)
		select {
		case <-r.entry.due:
		case <-alarm:
		case <-ctx.Done():
			return
		}
	}
}

// step stores the rollout's next state, and returns it with an alarm for when time alone would change it.
func (r *run) step(ctx context.Context) (state *sluicev1.Rollout, alarm <-chan time.Time, err error) {
	for {
		state, err = r.update(ctx, r.entry, func(stored *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
			pausedBy, err := r.readPause(ctx, stored)
			if err != nil {
				return nil, err
			}
			r.entry.pausedBy.Store(&pausedBy)
			next, wake := rollout.Next(stored, r.observed(stored, pausedBy, now))
			alarm = nil
			if !wake.IsZero() {
				alarm = time.After(max(wake.Sub(now), shortestSleep))
			}
			return next, nil
		})
		taken, ok := errors.AsType[*TakenError](err)
		if !ok || r.foreign[taken.UID] {
			return state, alarm, err
		}
		r.foreign[taken.UID] = true
	}
}

func (r *run) observed(state *sluicev1.Rollout, pausedBy string, now time.Time) rollout.Observed {
	seen := rollout.Observed{Now: now, PausedBy: pausedBy, Foreign: r.foreign, Actions: make(map[string]*sluicev1.Action, len(r.actions))}
	// Another replica may have moved the rollout on to its next cluster.
	if r.nodes != nil && r.nodes.cluster == state.GetCluster() {
		nodes := r.nodes.latest.Load()
		seen.Nodes, seen.Problem = nodes.view, nodes.problem
	}
	for requestID, f := range r.actions {
		if action := f.latest.Load(); action != nil {
			seen.Actions[requestID] = action
		}
	}
	return seen
}
