package handlers

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// windUp is what an action that cordons has to see to when it ends.
type windUp struct {
	// cordons is set until the action is past undoing.
	cordons bool
	// restore undoes the action's changes on failure too.
	restore bool
	// detaches is set if the node may have detached pods.
	detaches bool
}

// cordonedBefore reports whether an earlier attempt got as far as the cordon.
func (a *action) cordonedBefore() bool { return record.OfNode(a.node).Action == a.id }

// notUncordoned stops a resumed action whose cordon was lifted while no agent was watching.
func (a *action) notUncordoned() error {
	if a.cordonedBefore() || a.resumed && a.lease.GetLastStatus().GetCordoned() {
		return drain.StillCordoned(a.node, a.node)
	}
	return nil
}

// cordon keeps new pods off the node and, in the same write, records what it changed and when the
// action's clock started. It returns that time, which a later attempt does not reset.
func (a *action) cordon(ctx context.Context, draining, leaveLoadBalancers bool) (start time.Time, err error) {
	fresh := false
	err = a.edit(ctx, func(node *corev1.Node, r *record.Node) error {
		if err := a.notUncordoned(); err != nil {
			return err
		}
		if r.Action != a.id {
			r.Action, r.Started, fresh = a.id, time.Now(), true
		}
		start, r.Draining, r.Heartbeat = r.Started, draining, time.Time{}
		if a.windUp.detaches {
			r.Heartbeat = time.Now()
		}
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable, r.Cordon = true, a.id
		}
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; leaveLoadBalancers && !excluded {
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
			r.LoadBalancers = a.id
		}
		return nil
	})
	// The waits that count from the cordon must not begin before it has landed, nor by a clock that is ahead.
	if now := time.Now(); fresh || start.After(now) {
		start = now
	}
	return start, err
}

// keepRecordFresh renews the heartbeat in the node's record until stop. That keeps the sweeper of an agent
// in another process off this drain's detached pods.
func (a *action) keepRecordFresh(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	api, node := a.api, a.node
	running.Go(func() {
		for wake.Sleep(ctx, replace.HeartbeatEvery) == nil {
			renewed, err := api.EditNode(ctx, node, func(node *corev1.Node) error {
				r := record.OfNode(node)
				if r.Action != a.id || !r.Draining || r.TooNew() {
					return nil
				}
				r.Heartbeat = time.Now()
				return r.WriteTo(node)
			})
			if err == nil { // The drain itself reports whatever is wrong with the node.
				node = renewed
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// undo takes back the changes whose claims mine accepts.
func undo(node *corev1.Node, r *record.Node, mine func(action string) bool) {
	if r.Cordon != "" && mine(r.Cordon) {
		node.Spec.Unschedulable, r.Cordon = false, ""
	}
	if r.LoadBalancers != "" && mine(r.LoadBalancers) {
		delete(node.Labels, corev1.LabelNodeExcludeBalancers)
		r.LoadBalancers = ""
	}
	if mine(r.Action) {
		r.Action, r.Started, r.Draining = "", time.Time{}, false
	}
}

// leaveNode puts the node in the state that the outcome promises, and adds that to the outcome's message.
// A cancel restores what this action changed. A failure keeps the cordon, unless told otherwise.
func (a *action) leaveNode(ctx context.Context, outcome error) error {
	if !a.windUp.cordons || !a.started || a.spec.GetDryRun() || a.node == nil {
		return outcome
	}
	if outcome == nil {
		a.giveBackPods(ctx)
		return nil
	}
	stop := *asHalt(outcome)
	if stop.State == sluicev1.State_STATE_SKIPPED || record.OfNode(a.node).TooNew() ||
		stop.Reason == sluicev1.Reason_REASON_UNSUPPORTED && !a.cordonedBefore() {
		return outcome // The node is not there, or not this action's to touch.
	}
	canceled := stop.State == sluicev1.State_STATE_CANCELED
	restore := canceled || a.windUp.restore || stop.Reason == sluicev1.Reason_REASON_UNCORDONED
	if a.windUp.restore && !canceled && a.cordonedBefore() {
		// Restoring wipes the record, and another attempt would take that for someone's uncordon. A cancel
		// changes nothing here, and the end of the lease stops the writes below.
		a.progress.NextState, a.progress.Reason, a.progress.Message = stop.State, stop.Reason, stop.Message
		_ = a.confirm(ctx)
	}
	a.api = a.cluster
	if !canceled {
		a.api = a.api.WithPatience(drain.MinPatience) // The result is not held up for long by an outage.
	}
	// Pods first: once the node is uncordoned, a replacement that is about to be surplus could land on it.
	given := a.giveBackPods(ctx)
	err := a.release(ctx, restore)
	if gone, ok := errors.AsType[*halt.Error](err); ok && gone.State == sluicev1.State_STATE_SKIPPED {
		return outcome
	}
	switch {
	case err != nil && canceled:
		return halt.Failed(asHalt(err).Reason, "canceled, but the node could not be restored and may stay cordoned: %v", err)
	case !given && canceled:
		return halt.Failed(sluicev1.Reason_REASON_KUBERNETES_ERROR, "canceled, but a pod could not be given back to its ReplicaSet, and stays detached")
	case err != nil:
		stop.Message += "; the node may stay cordoned"
	case a.node.Spec.Unschedulable:
		stop.Message += "; the node stays cordoned"
	case (a.wrote || a.lease.GetLastStatus().GetCordoned()) && stop.Reason != sluicev1.Reason_REASON_UNCORDONED:
		stop.Message += "; the node is schedulable again"
	}
	return &stop
}

// findOrFail is find for an action that restores on failure. If an earlier attempt had already failed, and
// was cut off while it restored the node, it returns that failure.
func (a *action) findOrFail(ctx context.Context) error {
	err, last := a.find(ctx), a.lease.GetLastStatus()
	if !spec.Final(last.GetNextState()) || last.GetNextState() == sluicev1.State_STATE_SUCCEEDED ||
		err != nil && asHalt(err).State != sluicev1.State_STATE_SKIPPED {
		return err
	}
	a.wrote = a.node != nil
	return &halt.Error{State: last.GetNextState(), Reason: last.GetReason(), Message: last.GetMessage()}
}

// release ends the action's hold on the node, which it reads first: a write whose answer was lost may have landed.
func (a *action) release(ctx context.Context, restore bool) error {
	if err := a.find(ctx); err != nil {
		return err
	}
	if !a.cordonedBefore() {
		return nil
	}
	return a.edit(ctx, func(node *corev1.Node, r *record.Node) error {
		r.Draining = false
		if restore {
			undo(node, r, func(action string) bool { return action == a.id })
		}
		return nil
	})
}

// giveBackPods reattaches the node's detached pods. If it cannot, the sweeper will.
func (a *action) giveBackPods(ctx context.Context) bool {
	if !a.windUp.detaches {
		return true
	}
	pods, err := replace.DetachedOn(ctx, a.api, a.node.Name)
	if err == nil {
		err = a.giveBack(ctx, pods)
	}
	if err != nil {
		a.warn("a pod may stay detached from its ReplicaSet until an agent, or the next uncordon, can give it back: %v", err)
	}
	return err == nil
}

func (a *action) giveBack(ctx context.Context, pods []*plan.Pod) error {
	warnings, err := replace.GiveBack(ctx, a.api, pods...)
	for _, warning := range warnings {
		a.warn("%s", warning)
	}
	return err
}
