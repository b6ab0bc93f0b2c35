package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) pauseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pause [-A]",
		Short: "Let no new change start, in one cluster or all",
		Long: `Let no new change start until the resume command. Rollouts wait, and new actions
are stored, and wait until they expire. Actions that have started go on: to stop
those too, run 'cancel --all' next. Cancels, uncordons and reads still work.`,
		Example: a.examples(`
sluice pause --cluster prod

# Stop everything
sluice pause -A --reason incident-4711
sluice cancel --all -A`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	reason := command.Flags().String("reason", "", "`text` that says why, shown wherever the pause is")
	s, format := a.addScope(command, "pause all the clusters that your token covers"), addOutput(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		return s.withFleet(command.Context(), func(fleet sluicev1.FleetServiceClient) error {
			ctx, cancel := context.WithTimeout(command.Context(), callTimeout)
			defer cancel()
			paused, err := fleet.PauseClusters(ctx, &sluicev1.PauseClustersRequest{Cluster: s.remote.clusterOrAll(), AllClusters: s.remote.allClusters, Reason: *reason})
			if err != nil {
				return err
			}
			err = a.printOne(*format, paused, view.Pauses(paused.GetPauses(), time.Now()))
			a.sayf("Actions that have started go on. To stop them too: %s", s.command("cancel", "--all"))
			return err
		})
	}
	return command
}

func (a *app) resumeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resume [-A]",
		Short: "End a pause, in one cluster or all",
		Long: `End a pause, so that the actions and rollouts that it held can start. One
cluster can be resumed while the rest of the fleet stays paused. It does not
resume a rollout that is paused itself, or a cluster whose policy is paused.`,
		Example: a.examples(`
sluice resume --cluster staging
sluice resume -A`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s, format := a.addScope(command, "resume all the clusters that your token covers"), addOutput(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		return s.withFleet(command.Context(), func(fleet sluicev1.FleetServiceClient) error {
			ctx, cancel := context.WithTimeout(command.Context(), callTimeout)
			defer cancel()
			resumed, err := fleet.ResumeClusters(ctx, &sluicev1.ResumeClustersRequest{Cluster: s.remote.clusterOrAll(), AllClusters: s.remote.allClusters})
			if err != nil {
				return err
			}
			return a.printOne(*format, resumed, view.Resumed(s.remote.clusterOrAll(), resumed.GetEnded(), time.Now()))
		})
	}
	return command
}
