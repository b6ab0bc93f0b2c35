package action

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/replace"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Cordon keeps new pods off the node. The same write records the cordon as this action's, and the time from
// which its timeouts count. It returns that time, which a later attempt does not reset. If more is set, it may
// add to the write, or return an error to call it off. While more runs, a.Node is the node before the change.
func (a *Attempt) Cordon(lease context.Context, api *kube.Client, more func(*corev1.Node, *record.Node) error) (start time.Time, err error) {
	fresh := false
	err = a.Edit(lease, api, func(node *corev1.Node, r *record.Node) error {
		if err := a.NotUncordoned(); err != nil {
			return err
		}
		if r.Action != a.ID {
			a.makeOwn(r)
			fresh = true
		}
		start, r.Draining, r.Heartbeat = r.Started, false, time.Time{}
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable, r.Cordon = true, a.ID
		}
		if more != nil {
			return more(node, r)
		}
		return nil
	})
	// The waits that count from the cordon must not begin before it has landed, nor by a clock that is ahead.
	if now := time.Now(); fresh || start.After(now) {
		start = now
	}
	return start, err
}

// NotUncordoned stops a resumed action whose cordon was lifted while no agent was watching.
func (a *Attempt) NotUncordoned() error {
	if a.Stage() != record.NotCordoned || a.Resumed && a.Last.GetCordoned() {
		return model.StillCordoned(a.Node, a.Node)
	}
	return nil
}

// Undo takes back the changes of the actions that mine accepts.
func Undo(node *corev1.Node, r *record.Node, mine func(action string) bool) {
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

// CleanupPolicy is what an action that cordons has to see to when it ends.
type CleanupPolicy struct {
	// RestoreOnFailure undoes the action's changes on a failure, and not only on a cancel.
	RestoreOnFailure bool
	// GiveBackPods is set if the node may have detached pods.
	GiveBackPods bool
}

// CleanUp restores the node, or leaves it cordoned, as err and the CleanupPolicy call for. Err is what ended the work,
// and nil for a success. It returns err with the node's state added to its message.
func (a *Attempt) CleanUp(lease context.Context, err error, policy CleanupPolicy) error {
	if !a.started || a.DryRun || a.Node == nil || lease.Err() != nil {
		return err
	}
	// Pods that an earlier action detached are this one's too.
	policy.GiveBackPods = policy.GiveBackPods || a.supersedes
	if err == nil {
		a.giveBackPods(lease, a.API, policy)
		return nil
	}
	stop, cordoned := *halt.From(err), a.Stage() != record.NotCordoned || a.owesTakeover()
	if halt.IsSkip(err) || IsSuperseded(err) || record.OfNode(a.Node).TooNew() || stop.Reason == sluicev1.Reason_REASON_UNSUPPORTED && !cordoned {
		return err // The node is not there, or not this action's to touch.
	}
	api, canceled, uncordoned := a.API, stop.State == sluicev1.State_STATE_CANCELED, stop.Reason == sluicev1.Reason_REASON_UNCORDONED
	if !canceled {
		api = api.WithRetryTimeout(drain.MinRetryTimeout) // The result is not held up for long by an outage.
	}
	if policy.RestoreOnFailure && !canceled && cordoned {
		// Restoring wipes the record, and another attempt would take that for someone's uncordon. A cancel
		// changes nothing here, and the end of the lease stops the writes below.
		a.Progress.NextState, a.Progress.Reason, a.Progress.Message = stop.State, stop.Reason, stop.Message
		_ = a.Confirm(lease)
	}
	if superseded := a.takeovers.AwaitSuccessor(lease, a.Node.Name); superseded != nil {
		return superseded
	}
	if policy.GiveBackPods {
		// Any other error comes up again below.
		if superseded := a.Find(lease, api); IsSuperseded(superseded) {
			return superseded
		}
	}
	// Pods first: once the node is uncordoned, a replacement that is about to be surplus could land on it.
	given := a.giveBackPods(lease, api, policy)
	switch releaseErr := a.release(lease, api, canceled || uncordoned || policy.RestoreOnFailure); {
	case halt.IsSkip(releaseErr):
		return err
	case IsSuperseded(releaseErr):
		return releaseErr
	case releaseErr != nil && canceled:
		return halt.Failed(halt.From(releaseErr).Reason, "canceled, but the node could not be restored and may stay cordoned: %v", releaseErr)
	case !given && canceled:
		return halt.Failed(sluicev1.Reason_REASON_KUBERNETES_ERROR, "canceled, but a pod could not be given back to its ReplicaSet, and stays detached")
	case releaseErr != nil:
		stop.Message += "; the node may stay cordoned"
	case a.Node.Spec.Unschedulable:
		stop.Message += "; the node stays cordoned"
	case (a.Changed || a.Last.GetCordoned()) && !uncordoned:
		stop.Message += "; the node is schedulable again"
	}
	return &stop
}

// release ends the action's hold on the node, which it reads first: a write whose answer was lost may have landed.
func (a *Attempt) release(lease context.Context, api *kube.Client, restore bool) error {
	if err := a.Find(lease, api); err != nil || a.Stage() == record.NotCordoned && !a.owesTakeover() {
		return err
	}
	return a.Edit(lease, api, func(node *corev1.Node, r *record.Node) error {
		if a.owesTakeover() {
			a.makeOwn(r)
		}
		r.Draining = false
		if restore {
			Undo(node, r, func(action string) bool { return action == a.ID })
		}
		return nil
	})
}

// giveBackPods warns if it fails. The sweeper then tries again.
func (a *Attempt) giveBackPods(lease context.Context, api *kube.Client, policy CleanupPolicy) (ok bool) {
	if !policy.GiveBackPods {
		return true
	}
	pods, err := replace.DetachedOn(lease, api, a.Node.Name)
	if err = cmp.Or(err, a.GiveBack(lease, api, pods)); err != nil {
		a.Warn("a pod may stay detached from its ReplicaSet until an agent, or the next uncordon, can give it back: %v", err)
	}
	return err == nil
}

// GiveBack returns detached pods to their ReplicaSets, and warns of those that have to stay detached.
func (a *Attempt) GiveBack(lease context.Context, api *kube.Client, pods []*model.Pod) error {
	warnings, err := replace.GiveBack(lease, api, pods...)
	for _, warning := range warnings {
		a.Warn("%s", warning)
	}
	return err
}
