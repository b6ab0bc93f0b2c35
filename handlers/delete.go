package handlers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/wake"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A delete that keeps meeting a changed node, or a failing API server, gives up after about a minute.
const (
	maxDeleteTries = 60
	deletePause    = time.Second
)

// deleteNode removes the Node object. That kills its pods past their budgets, so it first makes sure,
// behind a cordon, that none is left.
func (a *action) deleteNode(ctx context.Context, d *sluicev1.DeleteNode) error {
	var options plan.Options
	a.windUp = windUp{cordons: true, restore: true}
	if d.GetDrain() != nil {
		var err error
		if options, err = a.prepareDrain(d.GetDrain()); err != nil {
			return err
		}
	}
	err := a.findOrFail(ctx)
	if manager := machineManager(a.node); manager != "" {
		a.warn("%s manages this node, so deleting the Node may terminate its machine", manager)
	}
	if a.resumed && a.deleteWasSent(err) {
		ctx = halt.Uncancelable(ctx)
		pods, err := a.pods(ctx)
		if err != nil {
			return err
		}
		return a.finishDelete(ctx, d, pods)
	}
	if err != nil {
		return err
	}

	var pods []*plan.Pod
	if d.GetDrain() != nil {
		pods, err = a.drain(ctx, options, d.GetAllowRunningPods())
	} else {
		pods, err = a.fence(ctx, d)
	}
	a.progress.SafeToPowerOff = false // Until the delete has earned it again.
	if err != nil {
		return err
	}
	if a.spec.GetDryRun() {
		if err := a.mayDelete(d, pods); err != nil {
			return err
		}
		a.account(pods, workloads(pods))
		a.progress.Message = "the node would be deleted"
		return nil
	}
	a.api = a.cluster // The eviction timeout no longer applies.
	if pods, err = a.sendDelete(ctx, d); err != nil {
		return err
	}
	return a.finishDelete(halt.Uncancelable(ctx), d, pods)
}

// machineManager names the controller that takes the deletion of this Node, which may be nil, as its cue to
// do away with the machine. It returns "" if there is none.
func machineManager(node *corev1.Node) string {
	switch {
	case node == nil:
		return ""
	case slices.Contains(node.Finalizers, "karpenter.sh/termination"):
		return "Karpenter"
	case node.Annotations["cluster.x-k8s.io/machine"] != "":
		return "Cluster API"
	default:
		return ""
	}
}

// deleteWasSent tells from the result of find whether the node is gone or going.
func (a *action) deleteWasSent(found error) bool {
	if found != nil {
		return asHalt(found).Reason == sluicev1.Reason_REASON_NODE_NOT_FOUND
	}
	// A node that someone else deleted in the middle of the drain still has to be drained.
	return a.node.DeletionTimestamp != nil && a.cordonedBefore() && !record.OfNode(a.node).Draining
}

// fence cordons a node that is to be deleted without a drain, and lets bindings under way land.
func (a *action) fence(ctx context.Context, d *sluicev1.DeleteNode) ([]*plan.Pod, error) {
	pods, err := a.admit(ctx, intent{
		request: func() gate.Request { return gate.Request{Cordons: true, Kills: d.GetAllowRunningPods()} },
		vet:     func(pods []*plan.Pod) error { return a.mayDelete(d, pods) },
	})
	if err != nil || a.spec.GetDryRun() {
		return pods, err
	}
	start, err := a.cordon(ctx, false, false)
	if err != nil {
		return nil, err
	}
	a.say(sluicev1.Reason_REASON_UNSPECIFIED, "cordoned; making sure that the node is empty")
	return nil, wake.Sleep(ctx, time.Until(start.Add(plan.Settle)))
}

// mayDelete refuses to delete the node from under these pods, whatever its readiness.
func (a *action) mayDelete(d *sluicev1.DeleteNode, pods []*plan.Pod) error {
	busy := workloads(pods)
	if len(busy) == 0 || d.GetAllowRunningPods() {
		return a.gate.Check(gate.Request{Kind: a.kind, Node: a.node, Pods: pods, Kills: d.GetAllowRunningPods()})
	}
	if d.GetDrain() == nil {
		a.account(pods, nil)
	}
	return halt.Failed(sluicev1.Reason_REASON_NODE_NOT_EMPTY,
		"node %s still has %s: %s; drain it, or set allow_running_pods", a.node.Name, plan.Pods(len(busy)), plan.Names(busy))
}

// sendDelete deletes the node on a fresh confirmation and a fresh list of its pods, which it returns.
func (a *action) sendDelete(ctx context.Context, d *sluicev1.DeleteNode) ([]*plan.Pod, error) {
	lease := halt.Uncancelable(ctx)
	var denial kube.Denial
	for tries := 1; ; tries++ {
		pods, err := a.lastLook(ctx, d)
		if err != nil {
			return nil, err
		}
		sent := a.api.DeleteNode(lease, a.node)
		unsure, ok := errors.AsType[*kube.LookAgainError](sent)
		if !ok {
			return pods, sent
		}
		if err := wake.Sleep(lease, min(time.Duration(tries)*deletePause/10, deletePause)); err != nil {
			return nil, err
		}
		// Only the answer may have been lost.
		err = a.find(lease)
		switch {
		case err == nil && a.node.DeletionTimestamp != nil, err != nil && asHalt(err).State == sluicev1.State_STATE_SKIPPED:
			return pods, nil
		case err != nil:
			return nil, err
		case tries == maxDeleteTries || denial.Lasts(kube.IsForbidden(unsure.Cause)):
			return nil, unsure.Cause
		}
	}
}

func (a *action) lastLook(ctx context.Context, d *sluicev1.DeleteNode) ([]*plan.Pod, error) {
	for {
		// The cordoned node needs no more room, but a policy that has been paused meanwhile holds the delete back.
		if _, err := a.enter(ctx, gate.Request{}); err != nil {
			return nil, err
		}
		a.progress.Reason, a.progress.Message = sluicev1.Reason_REASON_UNSPECIFIED, "deleting the node"
		if err := a.confirm(ctx); err != nil {
			return nil, err
		}
		if err := a.find(ctx); err != nil {
			return nil, err
		}
		if err := drain.StillCordoned(a.node, a.node); err != nil {
			return nil, err
		}
		pods, err := a.pods(ctx)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(a.mayDelete(d, pods), context.Cause(ctx)); err != nil || a.ticket.Covers(gate.Request{}) {
			return pods, err
		}
	}
}

func workloads(pods []*plan.Pod) []*plan.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *plan.Pod) bool { return !pod.Workload() })
}
