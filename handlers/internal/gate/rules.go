// Package gate enforces the cluster owner's policy. Every action passes through it before its first
// write: Check refuses what the policy forbids, and Join queues it until the policy's limits allow it.
package gate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Request is what an action is about to do. The rules look at effects and not only at kinds, so that no
// action is a way round another's limit.
type Request struct {
	// Action is the action's id, by which the node's record may show that it has already started.
	Action, Kind string
	// Node is nil for a pool as a whole. Pods are those on it, where they matter.
	Node *corev1.Node
	Pods []*model.Pod

	// Drain is set for a drain, alone or inside a delete or a pool.
	Drain *plan.Options
	// Cordons is set if the node will take no more pods, and Uncordons if it will again.
	Cordons, Uncordons bool
	// Kills is set if the node's workload pods go with it.
	Kills bool
	// Taints are those that the node does not have yet.
	Taints []corev1.Taint
	// Swap is set if the only new NoExecute taint trades not-ready for unreachable, or the reverse.
	Swap bool
	// Labels are the keys that are to be set or removed. Deselected are the DaemonSet pods that their controller
	// would then delete, because their node selector no longer matches.
	Labels     []string
	Deselected []*model.Pod
	// PoolLimit is set for a node of a pool. If max_unavailable is used up by the time that it may start, it is
	// skipped and does not wait.
	PoolLimit *policy.Limit

	// Ticket and DryRun are for Narrow. A real drain gives its ticket, and a dry run, which has none, sets DryRun.
	Ticket *Ticket
	DryRun bool
}

// AffectsPods reports whether Check needs the request's Pods.
func (r Request) AffectsPods() bool {
	return r.Node != nil && (r.Drain != nil || r.Kind == spec.KindDelete || r.outOfService() || len(r.noExecute()) > 0)
}

// OnlyEvicts reports whether the request starts with evictions alone, which the policy allows for any pod.
func (r Request) OnlyEvicts() bool {
	return r.Drain != nil && !r.Drain.SkipEviction && r.Drain.MaxGrace == 0 && !r.Kills && !r.hasDeadline()
}

func (r Request) outOfService() bool {
	return slices.ContainsFunc(r.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

func (r Request) noExecute() []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(r.Taints), func(t corev1.Taint) bool { return t.Effect != corev1.TaintEffectNoExecute })
}

// tainted returns the pods that Kubernetes deletes for the new NoExecute taints.
func (r Request) tainted() []*model.Pod {
	taints := r.noExecute()
	return model.Where(r.Pods, func(pod *model.Pod) bool {
		return !pod.Finished && !pod.Mirror && slices.ContainsFunc(taints, func(t corev1.Taint) bool { return !pod.Tolerates(t) })
	})
}

// Check returns the error that fails a forbidden action, naming the rule. It lets through a drain that a pass
// would allow, and Join refuses that if none is left.
func (g *Gate) Check(r Request) error {
	p, drain := g.policy(), checkDrain
	if r.mayPass(p) {
		drain = checkPassingDrain
	}
	return cmp.Or(checkKinds(p, r), checkNode(p, r), drain(r.forNode(p), r), checkKills(r.forNode(p), r),
		checkOutOfService(p, r), checkNoExecute(p, r), checkLabels(p, r))
}

func forbidden(rule, format string, args ...any) error {
	return halt.Failed(sluicev1.Reason_REASON_POLICY, "the policy's %s forbids this: %s", rule, fmt.Sprintf(format, args...))
}

func checkKinds(p policy.Policy, r Request) error {
	kinds := []string{r.Kind}
	if r.Drain != nil {
		kinds = append(kinds, spec.KindDrain)
	}
	if r.Uncordons {
		kinds = append(kinds, spec.KindUncordon)
	}
	for _, kind := range kinds {
		if !slices.Contains(p.Actions, kind) {
			return forbidden("actions", "%s is not among %v", kind, p.Actions)
		}
	}
	return nil
}

func checkNode(p policy.Policy, r Request) error {
	for _, selector := range p.ProtectedNodes {
		if r.Node != nil && selector.Matches(labels.Set(r.Node.Labels)) {
			return forbidden("protectedNodes", "node %s matches %q", r.Node.Name, selector)
		}
	}
	return nil
}

func checkDrain(p policy.Policy, r Request) error {
	if r.Drain == nil {
		return nil
	}
	return cmp.Or(checkDrainFallback(p, r.Drain), checkDrainPods(p, r), checkDeadline(p, r))
}

func checkDrainFallback(p policy.Policy, d *plan.Options) error {
	if !d.Deadline.IsZero() && d.Fallback <= sluicev1.Fallback_FALLBACK_NONE {
		return nil // Only the deadline ends its evictions.
	}
	return cmp.Or(checkFallback(p, d.Fallback, "the drain's fallback"), checkTimeout(p, d.EvictionTimeout, "the drain"))
}

func checkDrainPods(p policy.Policy, r Request) error {
	d := r.Drain
	removed := model.Where(r.Pods, d.Stops)
	if d.SkipEviction {
		if err := checkNamespaces(p, removed, "skip_eviction would delete"); err != nil {
			return err
		}
	}
	// A pod whose grace is cut short is killed mid-work, as by a forced delete.
	if hurried := model.Where(removed, d.Hurries); len(hurried) > 0 {
		return cmp.Or(
			checkNamespaces(p, hurried, "max_grace_period would cut short the grace of"),
			checkFallback(p, sluicev1.Fallback_FALLBACK_FORCE_DELETE, "cutting short the grace of "+report.Names(hurried)+" with max_grace_period"),
		)
	}
	return nil
}

func checkKills(p policy.Policy, r Request) error {
	if !r.Kills {
		return nil
	}
	// A drain may turn out to leave more, so the delete asks again afterwards.
	victims := model.Where(r.Pods, func(pod *model.Pod) bool {
		return pod.Workload() && (r.Drain == nil || !r.Drain.Stops(pod) && !pod.Terminating())
	})
	return cmp.Or(
		checkFallback(p, sluicev1.Fallback_FALLBACK_FORCE_DELETE, "allow_running_pods"),
		checkVictims(p, victims, "allow_running_pods"),
	)
}

// checkOutOfService goes by what Kubernetes does for the taint, whatever its effect and whatever tolerates
// it: once the node is not Ready, every pod there that is told to stop is deleted with zero grace.
func checkOutOfService(p policy.Policy, r Request) error {
	const what = corev1.TaintNodeOutOfService
	switch {
	case !r.outOfService():
		return nil
	case !p.AllowOutOfServiceTaint:
		return forbidden("allowOutOfServiceTaint", "%s detaches volumes without unmounting them", what)
	}
	victims := model.Where(r.Pods, func(pod *model.Pod) bool { return pod.Workload() || pod.Terminating() && !pod.Finished })
	return cmp.Or(
		checkFallback(p, sluicev1.Fallback_FALLBACK_FORCE_DELETE, what),
		checkNamespaces(p, victims, what+" would have Kubernetes force-delete"),
	)
}

func checkNoExecute(p policy.Policy, r Request) error {
	if len(r.noExecute()) == 0 {
		return nil
	}
	if p.NoExecutePerZonePerMinute == 0 && !r.Swap {
		return forbidden("noExecutePerZonePerMinute", "it is 0")
	}
	return cmp.Or(
		checkFallback(p, sluicev1.Fallback_FALLBACK_DELETE, "a NoExecute taint"),
		checkVictims(p, r.tainted(), "a NoExecute taint"),
	)
}

// checkVictims covers the ways of removing pods that never try an eviction.
func checkVictims(p policy.Policy, victims []*model.Pod, what string) error {
	if len(victims) == 0 {
		return nil
	}
	return cmp.Or(checkNamespaces(p, victims, what+" would delete"), checkTimeout(p, 0, what))
}

func checkFallback(p policy.Policy, needed sluicev1.Fallback, what string) error {
	if needed <= max(p.MaxFallback, sluicev1.Fallback_FALLBACK_NONE) {
		return nil
	}
	if needed == sluicev1.Fallback_FALLBACK_DELETE {
		return forbidden("maxFallback", "%s needs at least delete", what)
	}
	return forbidden("maxFallback", "%s needs force-delete", what)
}

func checkTimeout(p policy.Policy, timeout time.Duration, what string) error {
	if timeout < p.MinEvictionTimeout {
		return forbidden("minEvictionTimeout", "%s gives eviction %s, less than %s", what, timeout, p.MinEvictionTimeout)
	}
	return nil
}

func checkNamespaces(p policy.Policy, pods []*model.Pod, what string) error {
	protected := model.Where(pods, func(pod *model.Pod) bool { return slices.Contains(p.ProtectedNamespaces, pod.Namespace) })
	if len(protected) > 0 {
		return forbidden("protectedNamespaces", "%s %s", what, report.Names(protected))
	}
	return nil
}

// Deletable returns the pods that are not in the policy's protectedNamespaces.
func (g *Gate) Deletable(pods []*model.Pod) []*model.Pod {
	protected := g.policy().ProtectedNamespaces
	return model.Where(pods, func(pod *model.Pod) bool { return !slices.Contains(protected, pod.Namespace) })
}
