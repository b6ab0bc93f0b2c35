package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) deleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "delete NODE...",
		Short: "Remove Node objects",
		Long: `Remove Node objects. Sluice does not touch the machines, but Karpenter and
Cluster API may terminate those that they manage; --dry-run warns of that.

Deleting a Node kills its pods regardless of their PodDisruptionBudgets (PDBs),
so a node that still runs workload pods is refused unless you give --drain or
--allow-running-pods.`,
		Example: a.examples(`
# Drain the node, and delete it only if that succeeds
sluice delete worker-1 --drain

# Delete empty nodes, some of which may be gone already
sluice delete worker-2 worker-3 --ignore-not-found`),
	}
	var drainFirst bool
	deletion := &sluicev1.DeleteNode{}
	command.Flags().BoolVar(&drainFirst, "drain", false, "drain first, as the drain flags say")
	command.Flags().BoolVar(&deletion.AllowRunningPods, "allow-running-pods", false, "delete even with workload pods on the node, bypassing their PDBs")
	options, s := addDrainOptions(command), a.addNodeSubmission(command)
	s.addSupersede(command)

	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if drainFirst {
			deletion.Drain, err = options.drainNode()
		} else if flag := a.firstTyped(command.Flags(), drainingFlags); flag != "" {
			err = usagef("--%s only applies with --drain", flag)
		}
		if err != nil {
			return err
		}
		return s.forTargets(command.Context(), args, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DeleteNode{DeleteNode: deletion}})
	}
	return command
}

func (a *app) taintCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "taint (NODE... | -l SELECTOR) TAINT...",
		Short: "Add and remove taints in one write",
		Long: `Add and remove taints in one write, so that a swap never shows both or neither.
KEY[=VALUE]:EFFECT adds a taint, and KEY[:EFFECT]- removes one. The effect is
NoSchedule, PreferNoSchedule or NoExecute.`,
		Example: a.examples(`
# Add one taint and remove another
sluice taint worker-1 dedicated=batch:NoSchedule old-key-

# Only if the node is still not Ready when the taint is written
sluice taint worker-1 broken:NoSchedule --if-ready-status False,Unknown`),
		Args: needs("a node and a taint", 1, -1),
	}
	var readyStatuses []string
	command.Flags().StringSliceVar(&readyStatuses, "if-ready-status", nil, "act only if the node's Ready `status` is among these: True, False, Unknown")
	completeWith(command, "if-ready-status", "True", "False", "Unknown")
	acceptOverwrite(command)
	s := a.addSelectingSubmission(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		// No node's name has any of these.
		first := slices.IndexFunc(args, func(arg string) bool {
			return !spec.IsProviderID(arg) && (strings.ContainsAny(arg, "=:") || strings.HasSuffix(arg, "-"))
		})
		switch {
		case first < 0:
			return usagef("name a taint: key=value:NoSchedule adds one, and key- removes one")
		case a.typed["if-ready-status"] && len(readyStatuses) == 0:
			return usagef("--if-ready-status is empty")
		}
		taints, err := spec.ParseTaints(args[first:])
		if err != nil {
			return usageError{err}
		}
		taints.IfReadyStatus = readyStatuses
		return s.forTargets(command.Context(), args[:first], &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_TaintNode{TaintNode: taints}})
	}
	return command
}

func (a *app) cordonCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cordon (NODE... | -l SELECTOR)",
		Short: "Keep new pods off nodes, and move none",
		Long: `Keep new pods off nodes, and move none. A cordon counts against the policy's
maxUnavailable, and waits if that is used up. The uncordon command undoes it.`,
		Example: a.examples(`
sluice cordon worker-1 worker-2
sluice cordon -l pool=blue`),
	}
	s := a.addSelectingSubmission(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		return s.forTargets(command.Context(), args, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_CordonNode{CordonNode: &sluicev1.CordonNode{}}})
	}
	return command
}

func (a *app) uncordonCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "uncordon (NODE... | -l SELECTOR)",
		Short: "Undo what Sluice changed on nodes",
		Long: `Undo what Sluice changed on nodes: its cordon, its load-balancer label, and pods
that it detached. A cordon that someone else set stays.`,
		Example: a.examples(`
sluice uncordon worker-1

# Also if someone else cordoned it
sluice uncordon worker-1 --any-cordon`),
	}
	uncordon := &sluicev1.UncordonNode{}
	command.Flags().BoolVar(&uncordon.AnyCordon, "any-cordon", false, "also lift a cordon that Sluice did not set")
	s := a.addSelectingSubmission(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		return s.forTargets(command.Context(), args, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_UncordonNode{UncordonNode: uncordon}})
	}
	return command
}

func (a *app) labelCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "label (NODE... | -l SELECTOR) (KEY=VALUE | KEY-)...",
		Short: "Set and remove labels in one write",
		Long: `Set and remove labels in one write. A value that is there is overwritten, and a
trailing - removes. The policy's writableLabelPrefixes must cover each key, and
by default covers none.`,
		Example: a.examples(`
# Set one label and remove another
sluice label worker-1 example.com/state=retiring example.com/spare-

sluice label -l pool=blue example.com/image=2026-12`),
		Args: needs("a node and a label", 1, -1),
	}
	acceptOverwrite(command)
	s := a.addSelectingSubmission(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		first := slices.IndexFunc(args, func(arg string) bool {
			return !spec.IsProviderID(arg) && (strings.Contains(arg, "=") || strings.HasSuffix(arg, "-"))
		})
		if first < 0 {
			return usagef("name a label: key=value sets one, and key- removes one")
		}
		labels, err := spec.ParseLabels(args[first:])
		if err != nil {
			return usageError{err}
		}
		return s.forTargets(command.Context(), args[:first], &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_LabelNode{LabelNode: labels}})
	}
	return command
}

// acceptOverwrite lets a kubectl command line run as it is.
func acceptOverwrite(command *cobra.Command) {
	command.Flags().Bool("overwrite", true, "always in effect")
	command.Flags().Lookup("overwrite").Hidden = true
}

// firstTyped returns a flag under the heading that was on the command line, if any.
func (a *app) firstTyped(flags *pflag.FlagSet, heading string) (name string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if name == "" && a.typed[flag.Name] && headingOf(flag) == heading && flag.Name != "local" {
			name = flag.Name
		}
	})
	return name
}
