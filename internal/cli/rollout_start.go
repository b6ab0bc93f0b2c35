package cli

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A rolloutStart is the flags of `sluice rollout start`.
type rolloutStart struct {
	*rolloutCall
	drain *drainOptions

	selector, maxSurge, maxUnavailable string
	window, note, requestID            string
	replace, reboot, managed, noWait   bool
	canary, maxFailures                int32
	soak, nodeTimeout, taskTimeout     time.Duration
	dryRun                             dryRunFlag
}

func (a *app) rolloutStartCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "start -l SELECTOR (--replace | --reboot)",
		Short: "Start a rollout, and follow it to its end",
		Long: `Replace or reboot the nodes that match now, a few at a time. Each is drained
first, and the next starts only once the moved workloads are healthy again.

It exits 0 if the rollout succeeds, and 1 if it fails, is aborted, or pauses
because nodes have failed. Ctrl-C leaves the rollout going.`,
		Example: a.examples(`
# See the order, the blockers, and the surge that is needed
sluice rollout start -l pool=blue --replace --dry-run

# Add up to three machines ahead, while 'rollout serve' runs the tasks
sluice rollout start -l pool=blue --replace --max-surge 3 --max-unavailable 0

# Under Karpenter or Cluster API, one cluster after the other
sluice rollout start -l pool=blue --replace --managed --cluster staging,prod`),
		Args: needs("", 0, 0),
	}
	s := &rolloutStart{
		rolloutCall: a.addRolloutCall(command, "the clusters' `names`, with commas, in the order to take them (default \"default\")"),
		drain:       addDrainOptions(command),
	}
	s.addFlags(command.Flags())
	s.addHook(command, "run the rollout's tasks with the program at this `path`; see 'rollout serve --help'")

	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		rollout, err := s.spec()
		if err != nil {
			return err
		}
		return s.connect(ctx, func() error {
			rollout.Clusters = s.clusters()
			if slices.Contains(rollout.GetClusters(), "") {
				return usagef("--cluster: %q has an empty name", s.remote.cluster)
			}
			if s.dryRun {
				return s.plan(ctx, rollout)
			}
			return s.start(ctx, rollout)
		})
	}
	return command
}

func (s *rolloutStart) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&s.selector, "selector", "l", "", "the pool: the nodes that match this label `selector`")
	flags.BoolVar(&s.replace, "replace", false, "remove each node's machine, and add another")
	flags.BoolVar(&s.reboot, "reboot", false, "reboot each node's machine")
	flags.BoolVar(&s.managed, "managed", false, "with --replace, only delete each Node, as under Karpenter or Cluster API; it needs no hook")
	flags.StringVar(&s.maxSurge, "max-surge", "0", "with --replace, the `limit` on machines added ahead of the ones that they replace: 3 or 10%")
	flags.StringVar(&s.maxUnavailable, "max-unavailable", "1", "the `limit` on the pool's nodes that are out of service with no replacement: 3 or 10%")
	flags.Int32Var(&s.canary, "canary", 1, "the `number` of nodes to finish before any other starts")
	flags.DurationVar(&s.soak, "soak", 0, "how long a finished node and the moved workloads must stay healthy before the next starts")
	flags.Int32Var(&s.maxFailures, "max-failures", 1, "pause once this `number` of nodes has failed")
	flags.StringVar(&s.window, "window", "", "start drains only at these `times`, such as 'sat 22:00-04:00 Europe/Berlin'")
	flags.DurationVar(&s.nodeTimeout, "node-timeout", 20*time.Minute, "how long to wait for a new or rebooted node to be Ready")
	flags.DurationVar(&s.taskTimeout, "task-timeout", 30*time.Minute, "how long one run of the hook may take")
	flags.VarPF(&s.dryRun, "dry-run", "", "print the order, the blockers and the surge that is needed, and change nothing").NoOptDefVal = "true"
	flags.StringVar(&s.note, "note", "", "`text` that says why, for listings")
	flags.StringVar(&s.requestID, "request-id", "", "idempotency `key`: running the command again follows the same rollout")
	flags.BoolVar(&s.noWait, "no-wait", false, "print the rollout's id, and do not follow it")

	for _, name := range []string{"deadline", "pod-selector", "restore-on-failure", "wait-for-workloads"} {
		flags.Lookup(name).Hidden = true
	}
	flags.Lookup("workload-timeout").Usage = "how long to wait for the moved pods' controllers to be as ready as before"
}

// spec returns all of the rollout but its clusters, which may come from the config file. The server checks the values.
func (s *rolloutStart) spec() (*sluicev1.RolloutSpec, error) {
	drain, err := s.drain.drainNode()
	switch {
	case err != nil:
		return nil, err
	case s.selector == "":
		return nil, usagef("name the pool with -l SELECTOR")
	case s.replace == s.reboot:
		return nil, usagef("give either --replace or --reboot")
	case s.hookPath != "" && s.managed:
		return nil, usagef("--hook cannot go with --managed, which has no tasks")
	case s.hookPath != "" && s.noWait:
		return nil, usagef("--hook cannot go with --no-wait, because the hook runs only as long as this command; run it with 'rollout serve'")
	case s.maxFailures == 0:
		return nil, usagef("--max-failures must not be zero: 1 pauses at the first failure")
	case s.typed["restore-on-failure"] && !drain.GetRestoreOnFailure(), s.typed["wait-for-workloads"] && !drain.GetWaitForWorkloads():
		return nil, usagef("a rollout always restores a node whose drain fails, and always waits for workloads")
	}
	drain.RestoreOnFailure, drain.WaitForWorkloads = false, false
	rollout := &sluicev1.RolloutSpec{
		NodeSelector: s.selector, Mode: sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE, Managed: s.managed,
		MaxSurge: s.maxSurge, MaxUnavailable: s.maxUnavailable, Canary: &s.canary, MaxFailures: s.maxFailures,
		Soak: s.drain.ifSet("soak", s.soak), Window: s.window, Drain: drain, Note: s.note,
		NodeTimeout: s.drain.ifSet("node-timeout", s.nodeTimeout), TaskTimeout: s.drain.ifSet("task-timeout", s.taskTimeout),
	}
	if s.reboot {
		rollout.Mode = sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT
	}
	return rollout, nil
}

func (s *rolloutStart) plan(ctx context.Context, rollout *sluicev1.RolloutSpec) error {
	plans, err := s.client.PlanRollout(ctx, rollout)
	if err != nil {
		return s.asFlagError(err)
	}
	text := view.RolloutPlans(rollout, plans, s.width(*s.format), *s.format == view.Wide)
	if err := s.printOne(*s.format, &sluicev1.PlanRolloutResponse{Plans: plans}, text); err != nil {
		return err
	}
	if slices.ContainsFunc(plans, func(plan *sluicev1.RolloutPlan) bool { return len(view.BlockedNodes(plan)) > 0 }) {
		return errFailed
	}
	return nil
}

func (s *rolloutStart) start(ctx context.Context, rollout *sluicev1.RolloutSpec) error {
	limited, cancel := context.WithTimeout(ctx, callTimeout+time.Duration(len(rollout.GetClusters()))*spec.QueryTimeout)
	defer cancel()
	r, err := s.client.StartRollout(limited, &sluicev1.CreateRolloutRequest{Spec: rollout, RequestId: s.requestID})
	if err != nil {
		if limited.Err() != nil {
			s.narrator.Sayf("The server did not answer, and may have started the rollout. Check with: %s", s.command("rollout", "list"))
		}
		return s.asFlagError(err)
	}
	s.narrator.Sayf("%s", view.RolloutStarted(r))
	s.warnIfNoHook(r)
	if s.noWait {
		return s.printOne(*s.format, r, view.Escape(r.GetId())+"\n")
	}
	return s.followToSuccess(ctx, r.GetId(), pausedByFailures)
}

var fieldAndProblem = regexp.MustCompile(`(?s)^([a-z_.\[\]0-9]+): (.*)`)

// asFlagError rewords the server's complaint about a field as one about the flag that set it, if there is one.
func (s *rolloutStart) asFlagError(err error) error {
	refusal := status.Convert(errors.Unwrap(err))
	parts := fieldAndProblem.FindStringSubmatch(refusal.Message())
	if refusal.Code() != codes.InvalidArgument || parts == nil {
		return err
	}
	reworded := flagError(&spec.FieldError{Field: parts[1], Problem: view.Escape(parts[2])}, s.remote.flags)
	if !strings.HasPrefix(reworded.Error(), "--") {
		return err
	}
	return reworded
}
