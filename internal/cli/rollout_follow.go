package cli

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// followToSuccess follows a rollout and prints its result. Any but a success is an exitError.
func (c *rolloutCall) followToSuccess(ctx context.Context, id string, giveUp func(*sluicev1.Rollout) bool) error {
	r, err := c.follow(ctx, id, giveUp)
	if err != nil {
		return err
	}
	err = c.printResult(r)
	if err != nil || r.GetState() == sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED {
		return err
	}
	c.sayStep("see each node", c.command("rollout", "status", shellQuote(view.ShortID(id))))
	hook := ""
	if c.hook != "" {
		hook = shellQuote(c.hookPath)
	}
	for _, step := range view.NextSteps(r, c.command, hook) {
		c.sayStep(step.Purpose, step.Command)
	}
	return errFailed
}

func (c *rolloutCall) sayStep(purpose, command string) { c.narrator.Sayf("  %s: %s", purpose, command) }

// follow narrates a rollout, and runs its tasks if there is a hook, until it ends or giveUp holds.
// If it cannot get that far, it says how to pick the rollout up, and returns an exitError.
func (c *rolloutCall) follow(ctx context.Context, id string, giveUp func(*sluicev1.Rollout) bool) (*sluicev1.Rollout, error) {
	following, stop := context.WithCancel(ctx)
	defer stop()
	var (
		helpers    sync.WaitGroup
		serveError error
		last       *sluicev1.Rollout
		gaveUp     bool
	)
	if c.hook != "" {
		helpers.Go(func() {
			defer stop()
			serveError = c.serve(ctx, client.TaskFilter{RolloutID: id, Stop: following.Done()})
		})
	}
	helpers.Go(func() {
		for ticks := time.Tick(frameInterval); following.Err() == nil; {
			select {
			case <-ticks:
				c.narrator.Tick()
			case <-following.Done():
			}
		}
	})
	_, err := c.client.FollowRollout(following, id, func(r *sluicev1.Rollout) {
		if gaveUp {
			return
		}
		c.narrator.UpdateRollout(r)
		last, gaveUp = r, giveUp(r)
		if gaveUp {
			stop()
		}
	})
	stop()
	c.narrator.Close()
	helpers.Wait()
	if gaveUp || err == nil {
		return last, nil
	}

	code := errInterrupted
	if ctx.Err() == nil {
		c.narrator.Sayf("error: %s", explain(cmp.Or(serveError, err)))
		code = errFailed
	}
	c.sayDetached(id, last)
	return last, code
}

// sayDetached takes the last snapshot, if there was one.
func (c *rolloutCall) sayDetached(id string, last *sluicev1.Rollout) {
	id = shellQuote(id)
	stopping := last.GetState() == sluicev1.RolloutState_ROLLOUT_STATE_STOPPING
	if c.hook != "" && !stopping {
		c.narrator.Sayf("Detached. The rollout goes on, and its tasks now wait for 'rollout serve'.")
		c.sayStep("serve", c.command("rollout", "serve", id, "--hook", shellQuote(c.hookPath)))
	} else {
		c.narrator.Sayf("Detached. The rollout goes on.")
	}
	c.sayStep("watch", c.command("rollout", "status", id, "--watch"))
	if !stopping {
		c.sayStep("abort", c.command("rollout", "abort", id))
	}
}

// warnIfNoHook warns when this command is not going to run a rollout's tasks.
func (c *rolloutCall) warnIfNoHook(r *sluicev1.Rollout) {
	if c.hook == "" && !r.GetSpec().GetManaged() && !client.RolloutEnded(r) {
		c.narrator.Sayf("With no --hook, its tasks wait for a runner. Unless one is running, start:")
		c.narrator.Sayf("  %s", c.command("rollout", "serve", shellQuote(view.ShortID(r.GetId())), "--hook", "PATH"))
	}
}

// pausedByFailures reports whether a rollout has paused because nodes failed, and has finished those that were in flight.
func pausedByFailures(r *sluicev1.Rollout) bool {
	if r.GetState() != sluicev1.RolloutState_ROLLOUT_STATE_PAUSED || r.GetRecentFailures() == 0 {
		return false
	}
	s, done := r.GetSpec(), int32(0)
	for _, n := range r.GetNodes() {
		if n.GetCluster() == r.GetCluster() && n.GetStage() == sluicev1.RolloutStage_ROLLOUT_STAGE_DONE {
			done++
		}
	}
	canary := int32(1)
	if s != nil && s.Canary != nil {
		canary = s.GetCanary()
	}
	if r.GetRecentFailures() < s.GetMaxFailures() && done >= canary {
		return false // These failures would not have paused it, so someone did.
	}
	return !slices.ContainsFunc(r.GetNodes(), func(n *sluicev1.RolloutNode) bool {
		// A node whose replacement came first waits for the resume before its drain. A soak may take hours, and has no task.
		parked := n.GetStage() == sluicev1.RolloutStage_ROLLOUT_STAGE_DRAINING && n.GetAction() == nil
		return view.InFlight(n) && !parked && n.GetStage() != sluicev1.RolloutStage_ROLLOUT_STAGE_SOAKING
	})
}
