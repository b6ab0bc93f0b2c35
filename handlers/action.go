package handlers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// action is one attempt at one action. A handler returns nil for success, or a *halt.Error.
type action struct {
	*Handlers
	id      string
	kind    string
	spec    *sluicev1.ActionSpec
	lease   *sluicev1.Lease
	session Session
	api     *kube.Client // The cluster, with the patience that suits this action.
	log     logrus.FieldLogger
	events  *kube.Events
	began   time.Time

	// resumed is set if an earlier attempt started, and started once any has.
	resumed, started bool
	// node is the target as last seen, or nil before that.
	node   *corev1.Node
	ticket *gate.Ticket
	// progress is the status so far, without its state and the node's identity.
	progress *sluicev1.Status
	warnings []string
	wrote    bool

	windUp windUp
	// pool is set for the drain of one of a pool's nodes.
	pool *round
}

func (h *Handlers) newAction(lease *sluicev1.Lease, session Session) *action {
	s := spec.Normalize(lease.GetSpec())
	last := lease.GetLastStatus()
	a := &action{
		Handlers: h, id: lease.GetActionId(), kind: spec.Kind(s), spec: s, lease: lease, session: session,
		api: h.cluster, began: time.Now(), progress: &sluicev1.Status{},
		log:     h.logger.WithFields(logrus.Fields{"action": lease.GetActionId(), "node": s.GetNodeName()}),
		resumed: !s.GetDryRun() && (last.GetNodeUid() != "" || len(last.GetNodes()) > 0),
	}
	if a.started = a.resumed; a.resumed {
		a.progress = proto.CloneOf(last)
		a.progress.SafeToPowerOff, a.progress.VerifyTime = false, nil
	}
	a.events = h.cluster.Events(a.log, a.id, s.GetNote())
	return a
}

// perform runs the action to its final status, or to nil if the lease ends first.
func (a *action) perform(lease context.Context) *sluicev1.Status {
	defer a.events.Flush()
	defer a.sweeper.Hold(a.id, "")()
	defer func() { a.ticket.Release() }()
	ctx, release := halt.Cancelable(lease, a.session.Canceled())
	defer release()

	outcome := a.dispatch(ctx)
	if lease.Err() == nil {
		outcome = a.leaveNode(lease, outcome)
	}
	if outcome == nil && a.pool == nil {
		if outcome = a.keepVerified(lease); outcome != nil && lease.Err() == nil {
			outcome = a.leaveNode(lease, outcome)
		}
	}
	if outcome != nil && lease.Err() != nil {
		return nil
	}
	status := a.final(outcome)
	a.announce(lease, status)
	return status
}

// status is a snapshot for a running action. It names the node only once the action may start, because
// naming it is what asks for that.
func (a *action) status(named bool) *sluicev1.Status {
	p := a.progress
	status := &sluicev1.Status{
		State: sluicev1.State_STATE_RUNNING, Reason: p.GetReason(), Message: p.GetMessage(),
		Counts: p.GetCounts(), Pods: p.GetPods(), Nodes: p.GetNodes(),
		Warnings: slices.Clone(a.warnings), NextState: p.GetNextState(), StopTime: p.GetStopTime(),
		NodeUid: p.GetNodeUid(), ProviderId: p.GetProviderId(), Cordoned: p.GetCordoned(),
	}
	// The progress may hold the same warnings, from an earlier attempt.
	for _, warning := range p.GetWarnings() {
		if !slices.Contains(a.warnings, warning) {
			status.Warnings = append(status.Warnings, warning)
		}
	}
	if a.node != nil {
		status.Cordoned = a.node.Spec.Unschedulable
		if named {
			status.NodeUid, status.ProviderId = string(a.node.UID), a.node.Spec.ProviderID
		}
	}
	return status
}

// say reports what the action is doing.
func (a *action) say(reason sluicev1.Reason, message string) {
	a.progress.Reason, a.progress.Message = reason, message
	a.session.Report(a.status(a.started))
}

func (a *action) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(a.warnings, warning) {
		a.warnings = append(a.warnings, warning)
	}
}

// confirm gets the sender's fresh leave to go on. The first one starts the action.
func (a *action) confirm(ctx context.Context) error {
	err := a.session.Confirm(ctx, a.status(true))
	select {
	case <-a.session.Canceled():
		return halt.ErrCanceled
	default:
	}
	a.started = a.started || err == nil
	return err
}

func (a *action) final(outcome error) *sluicev1.Status {
	status := a.status(true)
	status.NextState, status.StopTime = sluicev1.State_STATE_UNSPECIFIED, nil
	if outcome == nil {
		status.State, status.Reason = sluicev1.State_STATE_SUCCEEDED, sluicev1.Reason_REASON_UNSPECIFIED
		if a.progress.GetSafeToPowerOff() && !a.spec.GetDryRun() {
			status.SafeToPowerOff, status.VerifyTime = true, a.progress.GetVerifyTime()
		}
	} else {
		stop := asHalt(outcome)
		status.State, status.Reason, status.Message = stop.State, stop.Reason, stop.Message
	}
	if a.spec.GetDryRun() {
		status.Message = "dry run: " + status.GetMessage()
	}
	const maxMessage = 1024
	status.Message = spec.Clip(status.GetMessage(), maxMessage)
	return status
}

func asHalt(err error) *halt.Error {
	if stop, ok := errors.AsType[*halt.Error](err); ok {
		return stop
	}
	return &halt.Error{State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_INTERNAL, Message: err.Error()}
}

// announce posts the result on a node that the action has changed, as DrainSucceeded, DeleteFailed and so on.
func (a *action) announce(ctx context.Context, status *sluicev1.Status) {
	if !a.wrote {
		return
	}
	eventType := corev1.EventTypeNormal
	if status.GetState() == sluicev1.State_STATE_FAILED {
		eventType = corev1.EventTypeWarning
	}
	reason := title(spec.Kind(a.spec)) + title(strings.TrimPrefix(status.GetState().String(), "STATE_"))
	a.events.OnNode(ctx, a.node, eventType, reason, status.GetMessage())
}

func title(word string) string { return strings.ToUpper(word[:1]) + strings.ToLower(word[1:]) }
