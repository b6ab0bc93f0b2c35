package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) rolloutPauseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pause ID",
		Short: "Start no more drains",
		Long: `Start no more drains until the rollout is resumed. Nodes whose drain has
started go on to their end, so their tasks still need a hook.`,
	}
	c := a.addRolloutByID(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		return c.withRollout(command.Context(), args[0], func(id string) error {
			r, err := withCallTimeout(command.Context(), id, c.client.PauseRollout)
			if err != nil {
				return err
			}
			return c.printResult(r)
		})
	}
	return command
}

func (a *app) rolloutResumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume ID",
		Short: "Go on after a pause, and try failed nodes again",
		Example: a.examples(`
sluice rollout resume 3f2a
sluice rollout resume 3f2a --skip-failed --watch`),
	}
	skipFailed := command.Flags().Bool("skip-failed", false, "restore the failed nodes and do the rest; the rollout then ends as failed")
	watch := command.Flags().BoolP("watch", "w", false, "follow it, and exit as 'rollout start' does")
	c := a.addRolloutByID(command)
	c.addHook(command, "follow it, and run its tasks with the program at this `path`")

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		return c.withRollout(ctx, args[0], func(id string) error {
			r, err := withCallTimeout(ctx, id, func(ctx context.Context, id string) (*sluicev1.Rollout, error) {
				return c.client.ResumeRollout(ctx, id, *skipFailed)
			})
			if err != nil {
				return err
			}
			c.warnIfNoHook(r)
			if *watch || c.hook != "" {
				return c.followToSuccess(ctx, id, pausedByFailures)
			}
			return c.printResult(r)
		})
	}
	return command
}

func (a *app) rolloutAbortCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "abort ID",
		Short: "Stop a rollout, and restore its nodes",
		Long: `Stop a rollout, and wait until its running tasks have ended, the nodes that
were not switched off are restored, and its taints are gone. It exits 1 if the
rollout reached another result.`,
	}
	noWait := command.Flags().Bool("no-wait", false, "do not wait for the nodes to be restored")
	c := a.addRolloutByID(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		return c.withRollout(ctx, args[0], func(id string) error {
			r, err := withCallTimeout(ctx, id, c.client.AbortRollout)
			if err == nil && !*noWait {
				r, err = c.follow(ctx, id, client.RolloutEnded)
			}
			if err != nil {
				return err
			}
			const aborted = sluicev1.RolloutState_ROLLOUT_STATE_ABORTED
			err = c.printResult(r)
			if err != nil || r.GetState() == aborted || r.GetNextState() == aborted {
				return err
			}
			a.sayf("It was too late to abort rollout %s.", view.ShortID(id))
			return errFailed
		})
	}
	return command
}
