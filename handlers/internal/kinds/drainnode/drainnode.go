// Package drainnode carries out DrainNode: alone, inside a delete, or for one node of a pool.
package drainnode

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Handler cordons a node and moves its pods off.
type Handler struct {
	Spec *sluicev1.DrainNode
	// Kills is set if a delete will follow that takes whatever pods remain.
	Kills bool
	// PoolLimit is set for a pool's node.
	PoolLimit *spec.Limit
	// With, for a dry run, names the nodes that would go at the same time.
	With []string
}

// New returns the handler for a drain on its own.
func New(s *sluicev1.ActionSpec) action.Handler {
	return Handler{Spec: s.GetDrainNode(), With: s.GetDryRunWith()}
}

// Outcome is what a drain leaves for its caller, however it ended.
type Outcome struct {
	Cleanup action.CleanupPolicy
	// Staying, for a dry run, lists the pods that would remain.
	Staying []*model.Pod
}

// Run implements action.Handler.
func (h Handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	outcome, err := h.Untouched(), a.Start(ctx, lease, h.Client(a))
	if err == nil {
		outcome, err = h.Drain(ctx, lease, a)
	}
	// A pool verifies its nodes itself, when its round ends.
	if err = a.CleanUp(lease, err, outcome.Cleanup); err == nil && h.PoolLimit == nil {
		if err = a.KeepVerified(lease, h.Client(a)); err != nil {
			err = a.CleanUp(lease, err, outcome.Cleanup)
		}
	}
	return a.Result(lease, err)
}

// Untouched is the outcome of an attempt that has not got as far as looking at the node's pods.
func (h Handler) Untouched() Outcome {
	return Outcome{Cleanup: action.CleanupPolicy{RestoreOnFailure: h.Spec.GetRestoreOnFailure(), GiveBackPods: spec.ReplacesFirst(h.Spec)}}
}

// Client returns an API client that retries through an outage for as long as the eviction timeout.
func (h Handler) Client(a *action.Attempt) *kube.Client {
	return a.API.WithRetryTimeout(max(plan.EvictionTimeout(h.Spec), drain.MinRetryTimeout))
}

// Drain empties the node that the attempt has found. The caller cleans up.
func (h Handler) Drain(ctx, lease context.Context, a *action.Attempt) (Outcome, error) {
	outcome, api := h.Untouched(), h.Client(a)
	options, err := plan.NewOptions(h.Spec, a.Created())
	if err != nil {
		return outcome, err
	}
	options.Agent = a.Self
	if a.Resumed && options.MeetsDeadline && time.Since(options.Deadline) > spec.DeadlineLapses {
		options.MeetsDeadline = false
		a.Warn("the drain was resumed long after its deadline, so it bypasses no PDB and shortens no grace period")
	}
	pods, err := a.Admit(ctx, api, action.Intent{
		Request: func() gate.Request {
			return gate.Request{Drain: &options, Cordons: true, Kills: h.Kills, PoolLimit: h.PoolLimit}
		},
		Vet: func(pods []*model.Pod) error { return vet(a, options, pods) },
	})
	if err != nil {
		return outcome, err
	}
	narrowed := func(node *corev1.Node) plan.Options {
		now := a.Gate.Narrow(gate.Request{Kind: a.Kind, Node: node, Drain: &options, Ticket: a.Ticket, DryRun: a.DryRun})
		if now.Fallback < options.Fallback {
			a.Warn("the policy, or the node's opt-out, has been holding back the fallback")
		}
		return now
	}
	if a.DryRun {
		narrowed(a.Node) // For its warning.
		outcome.Staying, err = h.predict(ctx, a)
		return outcome, err
	}
	outcome.Cleanup.GiveBackPods = options.ReplaceFirst || slices.ContainsFunc(pods, func(pod *model.Pod) bool { return pod.Detached != nil })
	return outcome, empty(ctx, lease, a, api, narrowed, outcome.Cleanup.GiveBackPods)
}

// vet looks at the node and every pod before any is touched.
func vet(a *action.Attempt, options plan.Options, pods []*model.Pod) (err error) {
	underWay := a.Stage() != record.NotCordoned
	if err = cmp.Or(optedOut(a.Node, underWay), a.NotUncordoned(), model.CheckRecords(pods...)); err == nil && !underWay {
		a.Progress, err = survey(options, pods)
	}
	return err
}

func optedOut(node *corev1.Node, underWay bool) error {
	key, end := model.NodeOptOut(node), halt.Skipped
	if key == "" {
		return nil
	}
	if underWay {
		end = halt.Failed // Skipped would say that nothing was done.
	}
	return end(sluicev1.Reason_REASON_OPTED_OUT, "node %s asks not to be drained, by %s", node.Name, key)
}

// survey returns the drain's first status. It fails if protect_unmanaged or protect_local_data covers a pod.
func survey(options plan.Options, pods []*model.Pod) (*sluicev1.Status, error) {
	status, protected := report.Survey(options, pods, time.Now())
	if protected {
		return status, halt.Failed(status.GetReason(), "nothing was changed: %s", status.GetMessage())
	}
	return status, nil
}

// empty cordons the node, and drains it.
func empty(ctx, lease context.Context, a *action.Attempt, api *kube.Client, options func(*corev1.Node) plan.Options, mayDetach bool) error {
	defer a.Sweeper.Hold(a.ID, a.Node.Name)()
	resuming, leavesLoadBalancers := a.Stage() != record.NotCordoned, options(a.Node).LoadBalancerHold > 0
	start, err := a.Cordon(lease, api, func(node *corev1.Node, r *record.Node) error {
		r.Draining = true
		if mayDetach {
			r.Heartbeat = time.Now()
		}
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; leavesLoadBalancers && !excluded {
			metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
			r.LoadBalancers = a.ID
		}
		return nil
	})
	if err != nil {
		return err
	}
	job := drain.Job{API: api, Action: a.ID, Node: a.Node, Start: start, Options: options, Confirm: a.Confirm, Report: a.Report, Events: a.Events, Log: a.Log}
	job.Check = a.NotSuperseded
	if resuming {
		job.Last = a.Last
		if report.WorkloadsLost(a.Last) {
			return halt.Failed(sluicev1.Reason_REASON_WORKLOAD_NOT_READY,
				"the drain was interrupted, and had moved more workloads than a status can list, so it cannot wait for them; check them, and drain again")
		}
	} else {
		a.Events.OnNode(ctx, a.Node, corev1.EventTypeNormal, "DrainStarted", "Cordoned, and draining")
	}
	if mayDetach {
		defer replace.KeepRecordFresh(ctx, api, a.Node, a.ID)()
	}
	if a.Node, err = a.Drainer.Run(ctx, lease, job); err != nil {
		return err
	}
	// This write is guarded, so it also proves that the node was still cordoned after the last list of pods.
	return a.Edit(lease, api, func(node *corev1.Node, r *record.Node) error {
		r.Draining = false
		return model.StillCordoned(node, node)
	})
}
