// Package cli is the sluice command. It narrates on stderr, prints data on
// stdout, and exits with a code that scripts can act on.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/base/flagenv"
	"github.com/sluice/sluice/internal/base/version"
	"github.com/sluice/sluice/internal/cli/view"
)

// Streams are the process's standard streams.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
	// Terminal is set if Err is one, and OutTerminal if Out is.
	Terminal, OutTerminal *view.Terminal
}

// An app is what the commands of one run share.
type app struct {
	Streams

	// name is the command as the user types it.
	name   string
	plugin bool
	// typed holds the flags that came from the command line, and not from the environment or a file.
	typed map[string]bool
	// parsed is set once cobra has accepted the command line. Errors before that are usage errors.
	parsed bool
}

// Main runs a command line, whose first word is the program, and returns the
// exit code. The context stands for Ctrl-C.
func Main(ctx context.Context, args []string, streams Streams) int {
	a := &app{Streams: streams, name: "sluice", typed: map[string]bool{}}
	program, words := filepath.Base(args[0]), append([]string{}, args[1:]...) // Given nil, cobra would read os.Args.
	// Kubectl asks a program of this name to complete a plugin's command line.
	completing := strings.HasPrefix(program, "kubectl_complete-")
	if completing {
		words = slices.Insert(words, 0, cobra.ShellCompRequestCmd)
	}
	if completing || strings.HasPrefix(program, "kubectl-") {
		a.name, a.plugin = "kubectl sluice", true
	}
	root := a.rootCommand()
	root.SetArgs(words)
	command, err := root.ExecuteContextC(ctx)
	if err != nil && !a.parsed {
		err = usagef("%w\nSee '%s --help'.", err, command.CommandPath())
	}
	return a.exit(ctx, err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Drain, taint and delete Kubernetes nodes",
		Long: `Drain, taint and delete Kubernetes nodes, through a Sluice server or, with
--local, straight from a kubeconfig. A NODE is a name, or a provider id such as
aws:///eu-west-1a/i-0abc.

Every flag in this help also reads SLUICE_<FLAG> from the environment, except
-A, the --all of cancel and the --label of cluster add.
Exit codes: 0 succeeded; 1 failed, canceled or expired; 2 bad usage; 3 skipped;
130 interrupted.`,
		Example: a.examples(`
export SLUICE_SERVER=127.0.0.1:7443 SLUICE_PLAINTEXT=true
sluice drain worker-1 --dry-run
sluice drain worker-1`),
		Version:           version.String(),
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: a.name},
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: a.readEnvironment,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	root.SetUsageFunc(usage)
	// These may come before the command's name, which cobra would take for the value of a flag that it does not know.
	for _, name := range []string{"local", "insecure-skip-tls-verify", "disable-compression"} {
		root.Flags().Bool(name, false, "")
		root.Flags().Lookup(name).Hidden = true
	}

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("See the cluster:", a.nodesCommand(), a.planCommand(), a.waitCommand())
	group("Act on nodes:", a.drainCommand(), a.deleteCommand(), a.taintCommand(), a.labelCommand(), a.cordonCommand(), a.uncordonCommand(), a.applyCommand())
	group("Roll a pool:", a.rolloutCommand())
	group("Follow actions:", a.getCommand(), a.listCommand(), a.watchCommand(), a.cancelCommand())
	group("Look after the fleet:", a.stuckCommand(), a.pauseCommand(), a.resumeCommand())
	group("Administer:", a.clusterCommand(), a.tokenCommand(), a.webhookCommand(), a.policyCommand(), a.conformanceCommand())
	return root
}

func (a *app) readEnvironment(command *cobra.Command, _ []string) error {
	command.Flags().Visit(func(flag *pflag.Flag) { a.typed[flag.Name] = true })
	if err := applyEnvironment(command); err != nil {
		return err
	}
	a.parsed = true
	return nil
}

// applyEnvironment leaves kubectl's flags out. Otherwise SLUICE_TOKEN would set --token, and be sent to Kubernetes.
func applyEnvironment(command *cobra.Command) error {
	var own pflag.FlagSet
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if headingOf(flag) != kubectlFlags && flag.Annotations[commandLineAnnotation] == nil {
			own.AddFlag(flag)
		}
	})
	return flagenv.Apply(&own)
}

const commandLineAnnotation = "commandLineOnly"

// commandLineOnly keeps the environment from setting a flag, where a variable that was exported for another command would do harm.
func commandLineOnly(command *cobra.Command, flag string) {
	_ = command.Flags().SetAnnotation(flag, commandLineAnnotation, []string{"true"}) // It fails only for a flag that does not exist.
}

// refuseEmpty refuses a blank value for any of these flags, which is most likely a script's unset variable.
func (a *app) refuseEmpty(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if a.typed[name] && strings.TrimSpace(flags.Lookup(name).Value.String()) == "" {
			return usagef("--%s is empty", name)
		}
	}
	return nil
}

// parent returns a command that only holds others. Cobra would answer a
// misspelt subcommand with help and success.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(children...)
	return command
}

// needs checks the number of arguments, and names what is missing. A negative most is no limit.
func needs(what string, least, most int) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return errors.New("name " + what)
		case most >= 0 && len(args) > most:
			return fmt.Errorf("unexpected argument %q", args[most])
		}
		return nil
	}
}

// write puts a command's data on stdout.
func (a *app) write(text string) error {
	_, err := io.WriteString(a.Out, text)
	return err
}

// sayf narrates one line.
func (a *app) sayf(format string, args ...any) {
	view.NewNarrator(a.Err, nil).Sayf(format, args...)
}
