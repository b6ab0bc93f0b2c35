// Command sluice-agent runs in a cluster, takes actions from a backend over an
// outbound connection, and carries them out on the cluster's nodes.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/base/flagenv"
	"github.com/sluice/sluice/internal/base/version"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	// Make the garbage collector work harder before the container's memory limit is reached.
	// It fails where there are no cgroups, and Go's default is right there.
	_, _ = memlimit.Set()

	os.Exit(execute())
}

func execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal kills.

	understood := false
	err := newCommand(func() { understood = true }).ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "sluice-agent:", err)
	}
	if !understood {
		fmt.Fprintln(os.Stderr, "Run sluice-agent --help for usage.")
		return exitUsage
	}
	return exitFailure
}

// errReported stands for a failure that the user has been told of already.
var errReported = errors.New("reported")

// newCommand calls understood once the command line has proved to be sound.
func newCommand(understood func()) *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:   "sluice-agent",
		Short: "Drain, taint and delete this cluster's nodes for a remote control plane",
		Long: `sluice-agent takes actions from a backend over an outbound connection, and
carries them out on this cluster's nodes as far as the cluster's policy allows.

Every flag also reads SLUICE_<FLAG> from the environment, as in SLUICE_TOKEN_FILE.`,
		Example: `  # Beside a development server
  sluice-agent --server 127.0.0.1:7443 --plaintext --cluster default --kubeconfig ~/.kube/config

  # In a cluster
  sluice-agent --server sluice.example.com:443 --token-file /etc/sluice/token --leader-elect`,
		Version:           version.String(),
		Args:              cobra.NoArgs,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := flagenv.Apply(cmd.Flags()); err != nil {
				return err
			}
			if err := o.validate(); err != nil {
				return err
			}
			understood()
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), &o, cmd.ErrOrStderr()) },
	}
	o.addFlags(root.PersistentFlags())
	root.AddCommand(&cobra.Command{
		Use:   "check",
		Short: "Test the link, TLS, the token, RBAC and the policy, and say how to fix them",
		Long: `check tries everything that the agent needs, with the agent's own flags, and
reports every fault with its remedy. It changes nothing in the cluster.`,
		Example: `  sluice-agent check --server sluice.example.com:443 --token-file token --kubeconfig ~/.kube/config`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return check(cmd.Context(), &o, cmd.OutOrStdout()) },
	})
	return root
}
