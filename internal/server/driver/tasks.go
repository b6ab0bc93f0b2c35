package driver

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Runner says whose tasks a caller takes.
type Runner func(rolloutID, cluster string) bool

// Poll leases up to that many tasks, and waits for one if there is none. It asks the
// store only about the rollouts that this replica knows to have a task for the runner.
func (d *Driver) Poll(ctx context.Context, takes Runner, most int, wait time.Duration) (tasks []*sluicev1.Task, _ error) {
	for timeout := time.After(wait); ; {
		entries, offered := d.offers(takes)
		for _, e := range entries {
			claimed, err := d.claim(ctx, e, takes, most-len(tasks))
			if err != nil && !queue.Refused(err, queue.NotFound) && len(tasks) == 0 {
				return nil, err
			}
			tasks = append(tasks, claimed...)
			if err != nil || len(tasks) == most {
				break
			}
		}
		if len(tasks) > 0 {
			return tasks, nil
		}
		select {
		case <-offered:
		case <-timeout:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// offers returns its entries in a random order, so that no rollout starves another of runners.
func (d *Driver) offers(takes Runner) (entries []*entry, offered <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for e := range d.offering {
		// Only the cluster that a rollout is at has tasks.
		if takes(e.id, e.state.GetCluster()) {
			entries = append(entries, e)
		}
	}
	return entries, d.offered
}

func (d *Driver) claim(ctx context.Context, e *entry, takes Runner, most int) (tasks []*sluicev1.Task, err error) {
	var judged time.Time
	claimed, err := d.update(ctx, e, func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		tasks, judged = nil, time.Now()
		// A task stays on offer until the rollout's next step has seen the pause.
		pausedBy, err := d.readPause(ctx, r)
		if err == nil && pausedBy == "" && takes(e.id, r.GetCluster()) {
			r, tasks = rollout.ClaimTasks(r, r.GetCluster(), most, d.options.LeaseDuration, now)
		}
		if pausedBy != "" {
			e.due.raise()
		}
		return r, err
	})
	if err != nil || len(tasks) == 0 {
		return nil, err
	}
	// The cluster may have been paused during the commit. And if the commit stalled, safe_to_power_off may be
	// too old by now, or the lease over. The task is then withheld, and is offered again once its lease has run out.
	pausedBy, err := d.readPause(ctx, claimed)
	if err != nil || pausedBy != "" || time.Since(judged) > min(rollout.Fresh, d.options.LeaseDuration) {
		return nil, err
	}
	return tasks, nil
}

// Renew lengthens the lease of a task's delivery.
func (d *Driver) Renew(ctx context.Context, takes Runner, id string, attempt int32) error {
	err := d.updateTask(ctx, takes, id, func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		return rollout.RenewTask(r, id, attempt, d.options.LeaseDuration, now)
	})
	if errors.Is(err, rollout.ErrTaskLost) {
		return queue.Refuse(queue.Conflict, "%v", err)
	}
	return err
}

// Finish records how a task's delivery ended, and reports whether that changed the rollout.
func (d *Driver) Finish(ctx context.Context, takes Runner, id string, attempt int32, failure string) (recorded bool, err error) {
	err = d.updateTask(ctx, takes, id, func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		next := rollout.FinishTask(r, id, attempt, failure, now)
		recorded = next != r
		return next, nil
	})
	return recorded && err == nil, err
}

// updateTask answers for a task that is not the runner's exactly as for one that does not exist.
func (d *Driver) updateTask(ctx context.Context, takes Runner, id string, change Change) error {
	noTask := queue.Refuse(queue.NotFound, "task %q not found", spec.Clip(id, 80))
	rolloutID, position, ok := rollout.ParseTaskID(id)
	switch {
	case id == "":
		return queue.Refuse(queue.Invalid, "id: is required")
	case !ok || rolloutID == "":
		return noTask
	}
	_, err := d.Update(ctx, rolloutID, func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		if position >= len(r.GetNodes()) || !takes(rolloutID, r.GetNodes()[position].GetCluster()) {
			return nil, noTask
		}
		return change(r, now)
	})
	if queue.Refused(err, queue.NotFound) {
		return noTask
	}
	return err
}
