// Package waitfornodes carries out WaitForNodes: it watches nodes until they are ready, rebooted, gone or
// changed, or the workloads that a drain has moved until they are Ready.
//
// A wait never starts, in the protocol's sense, because it has nothing to restore. So a backend cancels it at once.
package waitfornodes

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// lookGap spaces a wait's looks, since a large cluster's nodes change many times a second.
	lookGap = 100 * time.Millisecond
	// minRetryTimeout lets a wait whose time is already up still look at the cluster once.
	minRetryTimeout = 30 * time.Second
)

var (
	// errLostTrack sends a wait back to look for its provider id, which may come back under another name.
	errLostTrack = errors.New("the node no longer has the provider id")
	errWouldWait = errors.New("a dry run looks only once")
)

type handler struct{ *sluicev1.WaitForNodes }

// New returns the handler for a wait.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetWaitForNodes()} }

// wait is one attempt's state.
type wait struct {
	goal
	attempt  *action.Attempt
	api      *kube.Client
	timeout  time.Duration
	deadline time.Time
	changed  wake.Signal
}

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	timeout := spec.DurationOr(h.GetTimeout(), spec.DefaultWaitTimeout)
	w := &wait{
		goal:    goal{WaitForNodes: h.WaitForNodes, target: a.Target, oldBootID: cmp.Or(h.GetBootId(), a.Last.GetBootId())},
		attempt: a, timeout: timeout, deadline: a.Created().Add(timeout), changed: wake.New(),
	}
	w.api = w.client()
	a.Progress = &sluicev1.Status{BootId: w.oldBootID}
	err := a.Gate.Check(gate.Request{Kind: a.Kind})
	var changes *sluicev1.NodeChanges
	switch {
	case err != nil:
	case h.GetCondition() == sluicev1.NodeCondition_NODE_CONDITION_CHANGED:
		changes, err = w.awaitChanges(ctx)
	case h.GetCondition() == sluicev1.NodeCondition_NODE_CONDITION_WORKLOADS_READY:
		err = w.awaitWorkloads(ctx)
	case h.GetNodeSelector() != "":
		err = w.follow(ctx, w.api.Nodes(h.GetNodeSelector()))
	case a.Target.Name != "":
		err = w.follow(ctx, w.api.NodeNamed(a.Target.Name))
	default:
		err = w.followProviderID(ctx)
	}
	if errors.Is(err, errWouldWait) {
		err = nil
	}
	status := a.Result(lease, err)
	if status != nil {
		status.NodeChanges = changes
	}
	return status
}

// client gives up on an outage when the wait's time is up.
func (w *wait) client() *kube.Client {
	return w.attempt.API.WithRetryTimeout(max(time.Until(w.deadline), minRetryTimeout))
}

// say reports only news, since each report costs the backend a commit.
func (w *wait) say(reason sluicev1.Reason, message string) {
	if p := w.attempt.Progress; p.GetReason() != reason || p.GetMessage() != message {
		w.attempt.Say(reason, message)
	}
}

// sleep returns nil when a watch has news, and at the given time at the latest.
func (w *wait) sleep(ctx context.Context, until time.Time) error {
	select {
	case <-w.changed:
	case <-time.After(time.Until(until)):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// follow watches the nodes until they meet the goal.
func (w *wait) follow(ctx context.Context, source kube.Source[*corev1.Node]) error {
	cache := kube.NewWatchCache(source, newSighting, w.changed.Raise)
	if err := cache.List(ctx, w.api); err != nil {
		return err
	}
	defer cache.Stop()
	for first := true; ; first = false {
		nodes := cache.Items()
		if w.target.Name == "" && w.target.ProviderID != "" && (len(nodes) == 0 || nodes[0].providerID != w.target.ProviderID) {
			nodes = nil
			if first || w.GetCondition() != gone {
				return errLostTrack
			}
		}
		if done, err := w.look(ctx, nodes); done || err != nil {
			return err
		}
		cache.Follow(ctx)
		if err := cache.Forbidden(); err != nil {
			return err
		}
		if err := w.pause(ctx, cache.Err); err != nil {
			return err
		}
	}
}

// followProviderID follows whichever node has the provider id.
func (w *wait) followProviderID(ctx context.Context) error {
	for {
		name, err := w.attempt.NameByProviderID(ctx, w.api)
		switch {
		case err != nil:
			return err
		case name == "":
			if done, err := w.look(ctx, nil); done || err != nil {
				return err
			}
			if err := w.awaitProviderID(ctx); err != nil {
				return err
			}
		default:
			w.attempt.Progress.NodeName = name
			if err := w.follow(ctx, w.api.NodeNamed(name)); !errors.Is(err, errLostTrack) {
				return err
			}
			w.attempt.Gate.Recount() // The shared watch may still show the node.
		}
	}
}

// awaitProviderID returns once some node has the provider id.
func (w *wait) awaitProviderID(ctx context.Context) error {
	g := w.attempt.Gate
	defer g.Listen(w.changed)()
	for {
		if names, err := g.WithProviderID(ctx, w.api, w.target.ProviderID, w.target.UID); len(names) > 0 || err != nil {
			return err
		}
		if err := w.pause(ctx, func() error { return nil }); err != nil {
			return err
		}
	}
}

// look judges the nodes, and reports what it finds.
func (w *wait) look(ctx context.Context, nodes []sighting) (done bool, err error) {
	a := w.attempt
	firstBoot := w.GetCondition() == rebooted && w.oldBootID == ""
	found, err := w.judge(nodes)
	if err != nil {
		return false, err
	}
	a.Progress.Message, a.Progress.BootId = found.message, w.oldBootID
	switch {
	case found.met:
		a.Progress.Nodes = reports(found.nodes)
		return true, nil
	case a.DryRun:
		a.Progress.Message = "it would wait, because " + found.message
		return false, errWouldWait
	}
	a.Say(sluicev1.Reason_REASON_CONDITION_NOT_MET, found.message)
	if firstBoot {
		// Once the backend has stored the boot id, no later attempt can take the new one for the old.
		return false, a.Confirm(ctx)
	}
	return false, nil
}

// pause returns nil when there is something new to look at. At the timeout, watchErr says whether the watch
// has been failing.
func (w *wait) pause(ctx context.Context, watchErr func() error) error {
	if left := time.Until(w.deadline); left > 0 {
		select {
		case <-w.changed:
			return clock.Sleep(ctx, min(lookGap, time.Until(w.deadline)))
		case <-time.After(left):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := watchErr(); err != nil {
		return halt.Failed(halt.From(err).Reason, "timed out after %s, and could not watch the nodes: %v", w.timeout, err)
	}
	return halt.Failed(sluicev1.Reason_REASON_CONDITION_NOT_MET, "timed out after %s: %s", w.timeout, w.attempt.Progress.GetMessage())
}
