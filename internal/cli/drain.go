package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *app) drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain (NODE... | -l SELECTOR --max-unavailable N)",
		Short: "Cordon nodes and move their pods off",
		Long: `Cordon nodes, evict their pods as PodDisruptionBudgets (PDBs) allow, and wait
until the pods are gone. It takes kubectl drain's flags. No PDB is bypassed
unless you give --fallback, --disable-eviction or --deadline.`,
		Example: a.examples(`
# See what would happen to each pod
sluice drain worker-1 --dry-run

# Move one-replica Deployments without dropping requests
sluice drain worker-1 --replace-first --connection-drain 2s

# After five minutes, delete the pods that PDBs still block
sluice drain worker-1 --timeout 5m --fallback delete

# The machine goes in two minutes: give each pod the best exit that fits
sluice drain worker-1 --deadline 2m

# One round of a rolling drain, with at most three nodes unavailable
sluice drain -l pool=blue --max-unavailable 3`),
	}
	var selector, maxUnavailable string
	command.Flags().StringVarP(&selector, "selector", "l", "", "drain a pool: the nodes that match this label `selector`")
	command.Flags().StringVar(&maxUnavailable, "max-unavailable", "", "with -l, the `limit` on the cluster's cordoned or NotReady nodes: 3 or 10%")
	includeUnavailable := command.Flags().Bool("include-unavailable", false, "with -l, also drain the nodes that are already cordoned or NotReady")
	options, s := addDrainOptions(command), a.addNodeSubmission(command)
	s.addSupersede(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		drain, err := options.drainNode()
		switch {
		case err != nil:
			return err
		case selector == "" && len(args) == 0 && !a.typed["provider-id"]:
			return usagef("name a node, or a pool with -l SELECTOR")
		case selector != "" && len(args) > 0:
			return usagef("name nodes or give -l, not both")
		case selector == "" && a.typed["max-unavailable"]:
			return usagef("--max-unavailable only limits a pool; nodes that are named all drain at once")
		case selector == "" && a.typed["include-unavailable"]:
			return usagef("--include-unavailable only widens a pool; a node that is named is drained in any state")
		case selector == "":
			return s.forTargets(command.Context(), args, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: drain}})
		case s.nodeUID+s.providerID != "":
			return usagef("--node-uid and --provider-id identify one node, and -l selects a pool")
		case s.supersede || drain.GetDeadline() != nil:
			return usagef("--deadline and --supersede are for nodes that you name, and -l selects a pool")
		case maxUnavailable == "":
			return usagef("-l needs --max-unavailable, such as 3 or 10%%; 100%% drains every matching node at once")
		}
		pool := &sluicev1.DrainPool{NodeSelector: selector, MaxUnavailable: maxUnavailable, Drain: drain, IncludeUnavailable: *includeUnavailable}
		return s.forNodes(command.Context(), []string{""}, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_DrainPool{DrainPool: pool}})
	}
	return command
}

// drainOptions are kubectl drain's flags, and one for each option that it lacks.
type drainOptions struct {
	flags *pflag.FlagSet

	timeout, deleteTimeout, volumeTimeout, loadBalancerHold time.Duration
	settleTime, connectionDrain, workloadTimeout, deadline  time.Duration
	gracePeriod, skipWaitForDelete                          int32
	fallback, podSelector                                   string

	force, deleteEmptyDirData, disableEviction     bool
	replaceFirst, restoreOnFailure, skipVolumeWait bool
	waitForWorkloads, listWorkloads                bool
}

var fallbacks = map[string]sluicev1.Fallback{
	"none":         sluicev1.Fallback_FALLBACK_NONE,
	"delete":       sluicev1.Fallback_FALLBACK_DELETE,
	"force-delete": sluicev1.Fallback_FALLBACK_FORCE_DELETE,
}

func addDrainOptions(command *cobra.Command) *drainOptions {
	o := &drainOptions{flags: command.Flags()}
	addFlags(command, drainingFlags, func(flags *pflag.FlagSet) {
		flags.DurationVar(&o.timeout, "timeout", spec.DefaultEvictionTimeout, "how long to evict for; then the fallback applies")
		flags.DurationVar(&o.deadline, "deadline", 0, "the machine goes this long from now: bypass each pod's PDB at its last moment. "+
			"Implies --supersede, --replace-first, --force and --delete-emptydir-data")
		flags.StringVar(&o.fallback, "fallback", "none",
			"`step` at the timeout: none fails, delete bypasses PDBs, force-delete then also force-deletes pods that do not stop")
		flags.DurationVar(&o.deleteTimeout, "delete-timeout", spec.DefaultDeleteTimeout, "how long the fallback waits for a deleted pod")
		flags.BoolVar(&o.disableEviction, "disable-eviction", false, "delete pods at once, bypassing PDBs")
		flags.Int32Var(&o.gracePeriod, "grace-period", -1, "the most `seconds` that a pod gets to stop; negative for its own")
		flags.StringVar(&o.podSelector, "pod-selector", "", "move only the pods that match this label `selector`")
		flags.BoolVar(&o.force, "force", false, "also evict pods that have no controller; never bypasses a PDB")
		flags.BoolVar(&o.deleteEmptyDirData, "delete-emptydir-data", false, "also evict pods with emptyDir volumes, whose data is lost")
		flags.BoolVar(&o.replaceFirst, "replace-first", false, "start a replacement before evicting a Deployment's last ready pod")
		flags.DurationVar(&o.settleTime, "settle-time", spec.DefaultSettleTime, "with --replace-first, how long proxies get to learn of a replacement")
		flags.DurationVar(&o.connectionDrain, "connection-drain", 0, "with --replace-first, take the old pod out of its Services this long before evicting it")
		flags.BoolVar(&o.waitForWorkloads, "wait-for-workloads", false, "succeed only once the moved pods' controllers are as ready as before")
		flags.DurationVar(&o.workloadTimeout, "workload-timeout", spec.DefaultWorkloadTimeout, "how long --wait-for-workloads waits, once the node is empty")
		flags.BoolVar(&o.listWorkloads, "list-workloads", false, "list the moved pods' controllers in the status (see -o json), without waiting for them")
		flags.BoolVar(&o.restoreOnFailure, "restore-on-failure", false, "undo the cordon if the drain fails")
		flags.DurationVar(&o.volumeTimeout, "volume-timeout", spec.DefaultVolumeTimeout, "how long to wait for volumes to detach; unless given, 8m on an unreachable node")
		flags.BoolVar(&o.skipVolumeWait, "skip-volume-wait", false, "do not wait for volumes to detach")
		flags.DurationVar(&o.loadBalancerHold, "load-balancer-hold", 0, "take the node out of external load balancers, and make the drain last at least this long")
		flags.Int32Var(&o.skipWaitForDelete, "skip-wait-for-delete-timeout", 0, "stop waiting for a pod whose deletion is overdue by this many `seconds`")

		// So that a kubectl command line runs as it is.
		flags.Bool("ignore-daemonsets", true, "always in effect")
		flags.Int64("chunk-size", 0, "has no effect")
		flags.Lookup("ignore-daemonsets").Hidden, flags.Lookup("chunk-size").Hidden = true, true
	})
	completeWith(command, "fallback", "none", "delete", "force-delete")
	return o
}

func (o *drainOptions) drainNode() (*sluicev1.DrainNode, error) {
	fallback, known := fallbacks[o.fallback]
	switch {
	case !known:
		return nil, usagef("--fallback: %q is not none, delete or force-delete", o.fallback)
	case o.timeout == 0:
		return nil, usagef("--timeout must not be zero: to wait a year, give 8760h; to delete pods without waiting, use --disable-eviction")
	case o.gracePeriod == 0:
		return nil, usagef("--grace-period must not be zero: to remove pods without waiting for them to stop, " +
			"use --grace-period=1 --fallback=force-delete --disable-eviction --delete-timeout=1s")
	}
	drain := &sluicev1.DrainNode{
		EvictionTimeout:          o.ifSet("timeout", o.timeout),
		Deadline:                 o.ifSet("deadline", o.deadline),
		Fallback:                 fallback,
		DeleteTimeout:            o.ifSet("delete-timeout", o.deleteTimeout),
		SkipEviction:             o.disableEviction,
		PodSelector:              o.podSelector,
		ProtectUnmanaged:         !o.force,
		ProtectLocalData:         !o.deleteEmptyDirData,
		ReplaceFirst:             o.replaceFirst,
		SettleTime:               o.ifSet("settle-time", o.settleTime),
		ConnectionDrain:          o.ifSet("connection-drain", o.connectionDrain),
		WaitForWorkloads:         o.waitForWorkloads,
		WorkloadTimeout:          o.ifSet("workload-timeout", o.workloadTimeout),
		ListWorkloads:            o.listWorkloads,
		RestoreOnFailure:         o.restoreOnFailure,
		VolumeTimeout:            o.ifSet("volume-timeout", o.volumeTimeout),
		SkipVolumeWait:           o.skipVolumeWait,
		LoadBalancerHold:         o.ifSet("load-balancer-hold", o.loadBalancerHold),
		MaxGracePeriod:           ifPositive(o.gracePeriod),
		SkipWaitForDeleteTimeout: ifPositive(o.skipWaitForDelete),
	}
	if drain.GetDeadline() != nil {
		// What these protect goes with the machine either way.
		drain.ProtectUnmanaged = drain.GetProtectUnmanaged() && o.flags.Changed("force")
		drain.ProtectLocalData = drain.GetProtectLocalData() && o.flags.Changed("delete-emptydir-data")
	}
	if o.disableEviction {
		// To kubectl, this flag alone means "delete", and --timeout then bounds the wait for the deleted pods.
		if !o.flags.Changed("fallback") {
			drain.Fallback = sluicev1.Fallback_FALLBACK_DELETE
		}
		drain.DeleteTimeout = cmp.Or(drain.GetDeleteTimeout(), drain.GetEvictionTimeout())
	}
	return drain, nil
}

// ifPositive reads one of kubectl's counts of seconds, where anything else means "off".
func ifPositive(seconds int32) *durationpb.Duration {
	if seconds <= 0 {
		return nil
	}
	return &durationpb.Duration{Seconds: int64(seconds)}
}

// ifSet leaves a duration unset unless it was asked for, so that the API's default applies.
func (o *drainOptions) ifSet(flag string, d time.Duration) *durationpb.Duration {
	if !o.flags.Changed(flag) {
		return nil
	}
	return durationpb.New(d)
}
