package handlers

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/replace"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (a *action) drainNode(ctx context.Context, d *sluicev1.DrainNode) error {
	options, err := a.prepareDrain(d)
	if err != nil {
		return err
	}
	if err := a.findOrFail(ctx); err != nil {
		return err
	}
	_, err = a.drain(ctx, options, false)
	return err
}

// prepareDrain comes before the first request, so that even that one keeps to the eviction timeout.
func (a *action) prepareDrain(d *sluicev1.DrainNode) (plan.Options, error) {
	options, err := plan.NewOptions(d)
	options.Agent = a.self
	a.api = a.api.WithPatience(max(options.EvictionTimeout, drain.MinPatience))
	a.windUp = windUp{cordons: true, restore: d.GetRestoreOnFailure(), detaches: options.ReplaceFirst}
	return options, err
}

// drain empties a.node. Kills says that a delete will follow whatever remains. For a dry run it returns
// the pods that would remain.
func (a *action) drain(ctx context.Context, options plan.Options, kills bool) ([]*plan.Pod, error) {
	pods, err := a.admit(ctx, intent{
		request: func() gate.Request { return gate.Request{Drain: &options, Cordons: true, Kills: kills} },
		vet:     func(pods []*plan.Pod) error { return a.vetDrain(options, pods) },
	})
	if err != nil {
		return nil, err
	}
	narrowed := func(node *corev1.Node) plan.Options {
		now := a.gate.Narrow(gate.Request{Kind: a.kind, Node: node, Drain: &options})
		if now.Fallback < options.Fallback {
			a.warn("the policy, or the node's opt-out, has been holding back the fallback")
		}
		return now
	}
	if a.spec.GetDryRun() {
		status, staying, err := drain.Predict(ctx, a.api, a.node, pods, narrowed(a.node), a.pool.alongside(a.node.Name))
		if status != nil {
			a.progress = status
		}
		return staying, err
	}

	defer a.sweeper.Hold(a.id, a.node.Name)()
	a.windUp.detaches = a.windUp.detaches || slices.ContainsFunc(pods, func(pod *plan.Pod) bool { return pod.Detached != nil })
	var last *sluicev1.Status
	resuming := a.cordonedBefore()
	if resuming {
		last = a.lease.GetLastStatus()
	}
	start, err := a.cordon(ctx, true, options.Hold > 0)
	if err != nil {
		return nil, err
	}
	if !resuming {
		a.events.OnNode(ctx, a.node, corev1.EventTypeNormal, "DrainStarted", "Cordoned, and draining")
	}
	if a.windUp.detaches {
		defer a.keepRecordFresh(ctx)()
	}
	a.node, err = a.drainer.Run(ctx, drain.Job{
		API: a.api, Action: a.id, Node: a.node, Start: start, Options: narrowed, Last: last,
		Confirm: a.confirm, Events: a.events, Log: a.log,
		Report: func(status *sluicev1.Status) {
			a.progress = status
			a.session.Report(a.status(true))
		},
	})
	if err != nil {
		return nil, err
	}
	// This write is guarded, so it also proves that the node was still cordoned after the last list of pods.
	drained := a.node
	return nil, a.edit(ctx, func(node *corev1.Node, r *record.Node) error {
		r.Draining = false
		return drain.StillCordoned(drained, node)
	})
}

// vetDrain looks at the node and every pod before any is touched.
func (a *action) vetDrain(options plan.Options, pods []*plan.Pod) error {
	if key := plan.NodeOptOut(a.node); key != "" {
		end := halt.Skipped
		if a.cordonedBefore() {
			end = halt.Failed // Skipped would say that nothing was done.
		}
		return end(sluicev1.Reason_REASON_OPTED_OUT, "node %s asks not to be drained, by %s", a.node.Name, key)
	}
	if err := cmp.Or(a.notUncordoned(), replace.CheckRecords(pods...)); err != nil || a.cordonedBefore() {
		return err
	}
	status, protected := plan.Survey(options, pods, time.Now())
	a.progress = status
	if protected {
		return halt.Failed(status.GetReason(), "nothing was changed: %s", status.GetMessage())
	}
	return nil
}
