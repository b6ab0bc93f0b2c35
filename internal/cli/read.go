package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) nodesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "nodes [-l SELECTOR]",
		Short: "List a cluster's nodes, and which could be removed",
		Long: `List a cluster's nodes. CPU and MEMORY are the share that pods request, and PODS
is how many a drain would move, of all on the node. It needs only a read token,
and leaves nothing in the history.`,
		Example: a.examples(`
sluice nodes -l pool=blue -o wide

# Which could go, what blocks the rest, and a set that can go together
sluice nodes --removable --replace-first`),
		Args:              needs("", 0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	query := &sluicev1.InspectNodes{}
	command.Flags().StringVarP(&query.NodeSelector, "selector", "l", "", "only the nodes that match this label `selector`")
	command.Flags().BoolVar(&query.Removable, "removable", false, "say of each node whether it could be drained, as the drain flags say")
	options, s := addDrainOptions(command), a.addAccess(command)

	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if query.GetRemovable() {
			query.Drain, err = options.drainNode()
		} else if flag := a.firstTyped(command.Flags(), drainingFlags); flag != "" {
			err = usagef("--%s only applies with --removable", flag)
		}
		if err != nil {
			return err
		}
		ctx := command.Context()
		return s.ask(ctx, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_InspectNodes{InspectNodes: query}}, func(b backend) error {
			page, err := b.InspectNodes(ctx, &sluicev1.InspectNodesRequest{Cluster: s.cluster(), Query: query})
			if err != nil {
				return err
			}
			return s.printNodes(page)
		})
	}
	return command
}

func (s *access) printNodes(page *sluicev1.NodePage) error {
	switch {
	case s.format.Structured():
		return s.printOne(*s.format, page, "")
	case len(page.GetNodes()) == 0:
		s.sayf("No nodes found.")
		return nil
	}
	err := s.write(view.Nodes(page, time.Now(), *s.format == view.Wide, s.width(*s.format)))
	if allowance := view.Limits(page); allowance != "" {
		s.sayf("%s", allowance) // Not on stdout, where every line is a node.
	}
	return err
}

// ask checks the flags and the query that they made, and then connects.
func (s *access) ask(ctx context.Context, query *sluicev1.ActionSpec, use func(backend) error) error {
	if err := s.checkFlags(); err != nil {
		return err
	}
	if err := spec.Validate(query); err != nil {
		return flagError(err, s.remote.flags)
	}
	return s.connect(ctx, func(b backend, _ *view.Narrator) error { return use(b) })
}

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan (NODE... | -l SELECTOR)",
		Short: "Say what removing some nodes together would do",
		Long: `Say what would happen if some nodes were drained at the same time: where each
pod would run, what blocks, what is lost, what would go down, and how much
capacity is missing. It changes nothing, needs only a read token, and exits as a
dry run does.`,
		Example: a.examples(`
sluice plan worker-1 worker-2

# Would two more nodes like worker-7 be enough for the pool's pods?
sluice plan -l pool=blue --add-nodes 2 --like worker-7`),
	}
	query, added := &sluicev1.PlanRemoval{}, &sluicev1.NewNodes{}
	command.Flags().StringVarP(&query.NodeSelector, "selector", "l", "", "remove the nodes that match this label `selector`")
	command.Flags().Int32Var(&added.Count, "add-nodes", 0, "imagine that this `number` of new nodes has joined first")
	command.Flags().StringVar(&added.Like, "like", "", "with --add-nodes, the `node` that they are copies of")
	options, s := addDrainOptions(command), a.addAccess(command)
	command.ValidArgsFunction = complete(s.knownNodes)
	_ = command.RegisterFlagCompletionFunc("like", complete(s.knownNodes))

	command.RunE = func(command *cobra.Command, args []string) (err error) {
		query.Nodes, added.Like = nodeNames(args), nodeName(added.GetLike())
		query.Drain, err = options.drainNode()
		switch {
		case err != nil:
			return err
		case len(args) == 0 && query.GetNodeSelector() == "":
			return usagef("name a node, or give -l SELECTOR")
		case len(args) > 0 && query.GetNodeSelector() != "":
			return usagef("name nodes or give -l, not both")
		case added.GetCount() < 0 || added.GetCount() > spec.MaxNodes:
			return usagef("--add-nodes must be between 0 and %d", spec.MaxNodes)
		case command.Flags().Changed("add-nodes") != (added.GetLike() != ""):
			return usagef("--add-nodes and --like go together")
		case added.GetCount() > 0:
			query.AddNodes = []*sluicev1.NewNodes{added}
		}
		ctx := command.Context()
		return s.ask(ctx, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: query}}, func(b backend) error {
			status, err := b.PlanRemoval(ctx, &sluicev1.PlanRemovalRequest{Cluster: s.cluster(), Query: query})
			if err != nil {
				return err
			}
			text := view.Plan(query, status, s.width(*s.format))
			return cmp.Or(s.printOne(*s.format, status, text), exitCode([]*sluicev1.Action{{Status: status}}, false))
		})
	}
	return command
}

var conditions = map[string]sluicev1.NodeCondition{
	"ready":    sluicev1.NodeCondition_NODE_CONDITION_READY,
	"rebooted": sluicev1.NodeCondition_NODE_CONDITION_REBOOTED,
	"gone":     sluicev1.NodeCondition_NODE_CONDITION_GONE,
	// As kubectl wait spells them.
	"condition=ready": sluicev1.NodeCondition_NODE_CONDITION_READY,
	"delete":          sluicev1.NodeCondition_NODE_CONDITION_GONE,
}

func (a *app) waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait (NODE... | -l SELECTOR) --for ready|rebooted|gone",
		Short: "Wait for nodes to be ready, rebooted or gone",
		Long: `Wait for nodes to be ready, rebooted or gone. A node is ready once it exists, is
Ready, and its cloud provider has initialized it. It has rebooted once it is
ready with another boot id. The command exits 1 at the timeout.`,
		Example: a.examples(`
sluice wait worker-9 --for ready
sluice wait -l pool=blue --for ready --count 12 --timeout 20m

# With the boot id that "nodes -o wide" showed before the reboot
sluice wait worker-1 --for rebooted --boot-id 7c1e5b0a`),
	}
	wait := &sluicev1.WaitForNodes{}
	condition := command.Flags().String("for", "", "`condition` to wait for: ready, rebooted or gone")
	timeout := command.Flags().Duration("timeout", spec.DefaultWaitTimeout, "how long to wait")
	command.Flags().StringVarP(&wait.NodeSelector, "selector", "l", "", "wait for the nodes that match this label `selector`, new ones included")
	command.Flags().Int32Var(&wait.Count, "count", 0, "with -l, the `number` that must be ready (default: all, and at least one)")
	command.Flags().StringVar(&wait.BootId, "boot-id", "", "the boot `id` from before the reboot (default: the one that the node has now)")
	completeWith(command, "for", "ready", "rebooted", "gone")
	s := a.addNodeSubmission(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		if command.Flags().Changed("timeout") {
			wait.Timeout = durationpb.New(*timeout)
		}
		action := &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_WaitForNodes{WaitForNodes: wait}}
		wait.Condition = conditions[strings.ToLower(*condition)]
		switch {
		case wait.GetCondition() == sluicev1.NodeCondition_NODE_CONDITION_UNSPECIFIED:
			return usagef("give --for ready, --for rebooted or --for gone")
		case command.Flags().Changed("count") && wait.GetCount() == 0:
			return usagef("--count must not be zero; leave it out to wait for all that match")
		case wait.GetBootId() != "" && len(nodeNames(args)) > 1:
			return usagef("--boot-id is one node's, and several are named")
		case wait.GetNodeSelector() == "":
			return s.forTargets(command.Context(), args, action)
		case len(args) > 0 || s.nodeUID+s.providerID != "":
			return usagef("name nodes or give -l, not both")
		default:
			return s.forNodes(command.Context(), []string{""}, action)
		}
	}
	return command
}
