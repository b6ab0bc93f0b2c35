// Package deletenode carries out DeleteNode. Deleting a Node kills its pods without asking their PDBs, so it
// first makes sure, behind a cordon, that none is left.
package deletenode

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kinds/drainnode"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A delete that keeps meeting a changed node, or a failing API server, gives up after about a minute.
const (
	maxTries = 60
	maxPause = time.Second
)

type handler struct {
	*sluicev1.DeleteNode
	dryRunWith []string
}

// New returns the handler for a delete.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetDeleteNode(), s.GetDryRunWith()} }

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	drain := drainnode.Handler{Spec: h.GetDrain(), Kills: h.GetAllowRunningPods(), With: h.dryRunWith}
	api, outcome := a.API, drainnode.Outcome{Cleanup: action.CleanupPolicy{RestoreOnFailure: true}}
	if drain.Spec != nil {
		api, outcome = drain.Client(a), drain.Untouched()
	}
	err := a.Start(ctx, lease, api)
	if manager := model.MachineManager(a.Node); manager != "" {
		a.Warn("%s manages this node, so deleting the Node may terminate its machine", manager)
	}
	var pods []*model.Pod
	switch {
	case a.Resumed && alreadyDeleted(a, err):
		if pods, err = a.Pods(lease, api); err == nil {
			err = h.finish(lease, a, pods)
		}
		return a.Result(lease, err)
	case err != nil:
	case drain.Spec != nil:
		outcome, err = drain.Drain(ctx, lease, a)
		pods = outcome.Staying
	default:
		pods, err = h.cordon(ctx, lease, a)
	}
	spec.DropSafe(a.Progress) // The delete verifies that again when it ends.
	if err == nil {
		pods, err = h.send(ctx, lease, a, pods)
	}
	if err != nil || a.DryRun {
		return a.Result(lease, a.CleanUp(lease, err, outcome.Cleanup))
	}
	return a.Result(lease, h.finish(lease, a, pods))
}

// alreadyDeleted reports whether an earlier attempt has sent the delete, given the error of looking for the node.
// A node that someone else began to delete in the middle of the drain still has to be drained.
func alreadyDeleted(a *action.Attempt, found error) bool {
	if found != nil {
		return halt.From(found).Reason == sluicev1.Reason_REASON_NODE_NOT_FOUND
	}
	return a.Node.DeletionTimestamp != nil && a.Stage() == record.Cordoned
}

// cordon prepares a node that is to be deleted without a drain, and lets bindings under way land.
func (h handler) cordon(ctx, lease context.Context, a *action.Attempt) ([]*model.Pod, error) {
	pods, err := a.Admit(ctx, a.API, action.Intent{
		Request: func() gate.Request { return gate.Request{Cordons: true, Kills: h.GetAllowRunningPods()} },
		Vet:     func(pods []*model.Pod) error { return h.vet(a, pods) },
	})
	if err != nil || a.DryRun {
		return pods, err
	}
	var earlier record.Node
	start, err := a.Cordon(lease, a.API, func(*corev1.Node, *record.Node) error {
		earlier = record.OfNode(a.Node)
		return nil
	})
	if err != nil {
		return nil, err
	}
	// If an earlier action cordoned the node, bindings have had time to land since then. The time that it recorded
	// is from a moment before its cordon landed, which the extra Settle covers.
	if landed := earlier.Started.Add(plan.Settle); earlier.Cordon != "" && !earlier.Started.IsZero() && landed.Before(start) {
		start = landed
	}
	a.Say(sluicev1.Reason_REASON_UNSPECIFIED, "cordoned; making sure that the node is empty")
	return nil, clock.Sleep(ctx, time.Until(start.Add(plan.Settle)))
}

// vet refuses to delete the node from under these pods, whatever its readiness.
func (h handler) vet(a *action.Attempt, pods []*model.Pod) error {
	busy := model.Workloads(pods)
	if len(busy) == 0 || h.GetAllowRunningPods() {
		return a.Gate.Check(gate.Request{Kind: a.Kind, Node: a.Node, Pods: pods, Kills: h.GetAllowRunningPods()})
	}
	if h.GetDrain() == nil {
		account(a, pods, nil)
	}
	return halt.Failed(sluicev1.Reason_REASON_NODE_NOT_EMPTY,
		"node %s still has %s: %s; drain it, or set allow_running_pods", a.Node.Name, report.Pods(len(busy)), report.Names(busy))
}

// send deletes the node on a fresh confirmation and a fresh list of its pods, which it returns. A dry run
// goes by the pods that are predicted to remain.
func (h handler) send(ctx, lease context.Context, a *action.Attempt, predicted []*model.Pod) ([]*model.Pod, error) {
	if a.DryRun {
		if err := h.vet(a, predicted); err != nil {
			return nil, err
		}
		account(a, predicted, model.Workloads(predicted))
		a.Progress.Message = "the node would be deleted"
		if len(a.Node.Finalizers) > 0 && model.MachineManager(a.Node) == "" {
			a.Warn("the Node has finalizer %s, and the delete fails unless its controller removes that", strings.Join(a.Node.Finalizers, ", "))
		}
		return predicted, nil
	}
	var denial kube.Denial
	for tries := 1; ; tries++ {
		pods, err := h.lastLook(ctx, a)
		if err != nil {
			return nil, err
		}
		sent := a.API.DeleteNode(lease, a.Node)
		if failure, ok := errors.AsType[*kube.Error](sent); !ok || !failure.Transient {
			return pods, sent
		}
		if err := clock.Sleep(lease, min(time.Duration(tries)*maxPause/10, maxPause)); err != nil {
			return nil, err
		}
		// Only the answer may have been lost.
		switch err := a.Find(lease, a.API); {
		case err == nil && a.Node.DeletionTimestamp != nil, halt.IsSkip(err):
			return pods, nil
		case err != nil:
			return nil, err
		case tries == maxTries || denial.Lasts(sent):
			return nil, sent
		}
	}
}

// lastLook waits for the backend to confirm the delete, and then checks the node and its pods live once more.
func (h handler) lastLook(ctx context.Context, a *action.Attempt) ([]*model.Pod, error) {
	for {
		// The cordoned node needs no more of the limits, but a policy that has been paused holds the delete back.
		if err := a.AwaitLimits(ctx, gate.Request{}); err != nil {
			return nil, err
		}
		a.Progress.Reason, a.Progress.Message = sluicev1.Reason_REASON_UNSPECIFIED, "deleting the node"
		if err := a.Confirm(ctx); err != nil {
			return nil, err
		}
		if err := a.Find(ctx, a.API); err != nil {
			return nil, err
		}
		if err := model.StillCordoned(a.Node, a.Node); err != nil {
			return nil, err
		}
		pods, err := a.Pods(ctx, a.API)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(h.vet(a, pods), context.Cause(ctx)); err != nil || a.Ticket.Covers(gate.Request{}) {
			return pods, err
		}
	}
}
