package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) stuckCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "stuck [-A]",
		Short: "Show what needs attention, in one cluster or all",
		Long: `Show what needs attention: stuck drains, grouped by what blocks them and with
the remedy; paused rollouts; agents that have fallen silent; and pauses.
It exits 0 whether or not it finds any.`,
		Example: a.examples(`
sluice stuck -A`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s, format := a.addScope(command, "look in all the clusters that your token covers"), addOutput(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		return s.withFleet(command.Context(), func(fleet sluicev1.FleetServiceClient) error {
			ctx, cancel := context.WithTimeout(command.Context(), callTimeout)
			defer cancel()
			overview, err := fleet.GetOverview(ctx, &sluicev1.GetOverviewRequest{Cluster: s.remote.clusterOrAll()})
			if err != nil {
				return err
			}
			text := view.Overview(overview, time.Now(), a.width(*format), *format == view.Wide, s.command)
			if text == "" {
				a.sayf("Nothing is stuck, paused or silent in %s.", s)
			}
			return a.printOne(*format, overview, text)
		})
	}
	return command
}
