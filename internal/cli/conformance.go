package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/base/transport"
	"github.com/sluice/sluice/internal/cli/conformance"
	"github.com/sluice/sluice/internal/cli/view"
)

const conformanceCluster = "conformance"

func (a *app) conformanceCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "conformance",
		Short: "Check that a backend follows the protocol",
		Long: `Check that a backend delivers actions as the protocol requires, and print a line
for each rule. The rules on supersede are optional: a backend without that
feature gets "n/a" for them, and still conforms.

It acts as the agent of a cluster that has none, and never calls Kubernetes.
It creates actions through OperatorService or, for a backend that has none, with
a command of yours.`,
		Example: a.examples(`
sluice conformance --server 127.0.0.1:7443 --plaintext

# With tokens: an operator's in SLUICE_TOKEN, and an agent's for the cluster
sluice conformance --agent-token-file conformance-token`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var options conformance.Options
	flags := command.Flags()
	flags.StringVar(&options.Cluster, "cluster", conformanceCluster, "`name` of a cluster with no agent; never read from the environment")
	agentTokenFile := flags.String("agent-token-file", "", "`file` with that cluster's agent token (default: the operator's token)")
	flags.StringVar(&options.CreateCommand, "create-command", "", "shell `command` that stores the CreateActionRequest on its stdin, in JSON")
	flags.StringVar(&options.CancelCommand, "cancel-command", "", "shell `command` that cancels the action $SLUICE_ACTION_ID")
	flags.DurationVar(&options.MaxLeaseWait, "max-lease-wait", time.Minute, "skip the rules that would wait longer than this for leases to run out")
	r := addRemote(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		if !a.typed["cluster"] {
			options.Cluster = conformanceCluster // SLUICE_CLUSTER names a real cluster, whose actions this must not take.
		}
		if options.CancelCommand != "" && options.CreateCommand == "" {
			return usagef("--cancel-command only applies with --create-command")
		}
		return r.with(command.Context(), func(operator *grpc.ClientConn) error {
			asAgent := r.options
			asAgent.TokenFile = cmp.Or(*agentTokenFile, asAgent.TokenFile)
			agent, err := transport.Dial(asAgent)
			if err != nil {
				return usageError{err}
			}
			defer agent.Close()
			options.Agent = agent
			if options.CreateCommand == "" {
				options.Operator = operator
			}

			var printErr error
			err = conformance.Run(command.Context(), options, func(result conformance.Result) {
				line := fmt.Sprintf("%-4s  %s", result.Outcome, result.Rule)
				if result.Detail != "" {
					line += ": " + result.Detail
				}
				printErr = cmp.Or(printErr, a.write(view.Escape(line)+"\n"))
			})
			return cmp.Or(err, printErr)
		})
	}
	return command
}
