package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) rolloutServeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve [ID] --hook PATH",
		Short: "Run rollouts' tasks with a hook",
		Long: `Run the tasks of every rollout until interrupted. Given an id, run only that
rollout's, and follow it to its end.

A task runs 'PATH add', 'PATH remove' or 'PATH reboot', with SLUICE_TASK_ID,
SLUICE_CLUSTER, SLUICE_NODE, SLUICE_PROVIDER_ID and SLUICE_ZONE set. Exit 0
means done. A task may be run twice, with the same SLUICE_TASK_ID.

The first Ctrl-C or SIGTERM lets running hooks end. The second kills them.`,
	}
	c := a.addRolloutCall(command, "only the tasks of the cluster of this `name`; with an id, where to look for it")
	command.Args, command.ValidArgsFunction = needs("", 0, 1), complete(c.knownRollouts)
	c.addHook(command, "the `path` of the program that adds, removes and reboots machines")

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if c.hookPath == "" {
			return usagef("name the program that runs the tasks with --hook PATH")
		}
		if len(args) > 0 {
			return c.withRollout(ctx, args[0], func(id string) error { return c.followToSuccess(ctx, id, client.RolloutEnded) })
		}
		return c.connect(ctx, func() error {
			cluster, err := c.onlyCluster()
			if err != nil {
				return err
			}
			where := "every cluster that the token covers"
			if cluster != "" {
				where = "cluster " + cluster
			}
			c.narrator.Sayf("Waiting for the tasks of %s.", where)
			return cmp.Or(c.serve(ctx, client.TaskFilter{Cluster: cluster, Stop: ctx.Done()}), ctx.Err())
		})
	}
	return command
}

// serve runs tasks with the hook until filter.Stop, and then lets them end. The context
// stands for the first Ctrl-C, and so does not stop them. A second one does.
func (c *rolloutCall) serve(ctx context.Context, filter client.TaskFilter) error {
	var running atomic.Int32
	defer context.AfterFunc(ctx, func() {
		if running.Load() > 0 {
			c.narrator.Sayf("Taking no new task, and waiting for the running hooks. Interrupt again to kill them.")
		}
	})()
	hooks, release := c.untilSecondSignal(context.WithoutCancel(ctx))
	defer release()

	return c.client.ServeTasks(hooks, filter, func(ctx context.Context, task *sluicev1.Task) error {
		running.Add(1)
		defer running.Add(-1)
		prefix := fmt.Sprintf("node/%s: %s hook", task.GetNodeName(), view.TaskWord(task.GetKind()))
		followed := filter.RolloutID != "" // Its own narration then says how each task went.
		if !followed {
			prefix = fmt.Sprintf("node/%s/%s: %s hook", task.GetCluster(), task.GetNodeName(), view.TaskWord(task.GetKind()))
			c.narrator.Sayf("%s started for rollout %s, attempt %d", prefix, view.ShortID(task.GetRolloutId()), task.GetAttempt())
		}
		err := c.hook.Run(ctx, task, func(line string) { c.narrator.Sayf("%s: %s", prefix, line) })
		switch {
		case err != nil && ctx.Err() != nil:
			c.narrator.Sayf("%s killed: %v", prefix, context.Cause(ctx))
		case followed:
		case err != nil:
			c.narrator.Sayf("%s failed: %v", prefix, err)
		default:
			c.narrator.Sayf("%s done", prefix)
		}
		return err
	})
}

// untilSecondSignal returns a context that a second Ctrl-C or SIGTERM ends. Until it is released, neither a closed
// pipe nor a hang-up ends the process in the middle of a task. Nor does Ctrl-Z suspend it: hooks would outrun their leases.
func (c *rolloutCall) untilSecondSignal(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals, pipes := make(chan os.Signal, 4), make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE) // Hooks would inherit signal.Ignore.
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGTSTP)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for stopping := false; ; {
			select {
			case <-ctx.Done():
				return
			case s := <-signals:
				switch {
				case s == syscall.SIGTSTP:
					go c.narrator.Sayf("A command that runs hooks cannot be suspended. Ctrl-C ends it.")
				case stopping && s != syscall.SIGHUP: // A terminal that closes may send two.
					cancel(errInterruptedTwice)
				default:
					stopping = true
				}
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		signal.Stop(pipes)
		cancel(nil)
	}
}

var errInterruptedTwice = errors.New("interrupted twice; the task is handed out again once its lease has run out")
