// Package action is what every kind of action shares: finding its node, passing the policy, getting the
// backend's confirmation, cordoning, cleaning up, and reporting.
//
// An action has two contexts. The one named lease ends when the agent stops or loses the action: the handler
// then stops, and leaves everything for the next attempt. The one named ctx also ends on a cancel: the handler
// then stops, and restores the node under lease. Writes to the node use lease, because one that a cancel
// had abandoned halfway could land after the restore.
package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/metrics"
	"github.com/sluice/sluice/handlers/internal/nodestate"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/internal/base/nodelock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A Handler carries out one kind of action. It converges: run again after a crash, it goes on from what
// the cluster shows.
type Handler interface {
	// Run returns the final status, which it gets from Attempt.Result.
	Run(ctx, lease context.Context, a *Attempt) *sluicev1.Status
}

// Session is handlers.Session, declared again because that package imports this one.
type Session interface {
	Report(*sluicev1.Status)
	Confirm(context.Context, *sluicev1.Status) error
	Canceled() <-chan struct{}
	TryLock(node string) (unlock func(), ok bool)
}

// Services are shared by all attempts.
type Services struct {
	API       *kube.Client
	Gate      *gate.Gate
	Drainer   *drain.Drainer
	Sweeper   *replace.Sweeper
	Snapshots *snapshot.Shared
	// NodeStates is for the waits for changes.
	NodeStates *nodestate.Watches
	Metrics    *metrics.Metrics
	Log        logrus.FieldLogger
	// Self is the pod that this program runs in, if any.
	Self types.NamespacedName
}

// Target says which node is meant. UID and ProviderID may be empty. So may Name, until Start has found the node by ProviderID.
type Target struct{ Name, UID, ProviderID string }

// Attempt is one delivery of an action, or that of a pool to one of its nodes.
type Attempt struct {
	Services
	ID, Kind string
	Target   Target
	DryRun   bool
	Events   *kube.Events
	Session  Session
	// Last is the previous attempt's status, if any. Resumed is set if that attempt had started.
	Last    *sluicev1.Status
	Resumed bool

	// Node is the target as last seen, or nil before that.
	Node *corev1.Node
	// Progress is the status so far, without its state and the node's identity.
	Progress *sluicev1.Status
	// Ticket is the action's share of the policy's limits.
	Ticket *gate.Ticket
	// Changed is set once the attempt has changed the node.
	Changed bool

	// waiter is the action's place in the queue for the policy's limits, while it has one.
	waiter   *gate.Waiter
	note     string
	warnings []string
	// created is when the action was created, and startBy when it expires unless it has started, or zero if it never does.
	created, startBy time.Time
	started          bool
	// unlock is set once an action that has only a provider id holds its node's lock, and foundName once it knows the node.
	unlock    func()
	foundName string
	// supersedes is set if the action takes its node over from earlier ones when it starts.
	supersedes bool
	takeovers  nodelock.Takeovers
	// holds are called when the attempt ends, to release what it has held.
	holds []func()
	// merge, for a pool's node, reports the pool's status in place of the node's, and returns it.
	merge func(*sluicev1.Status) *sluicev1.Status
}

// New prepares an attempt at a valid lease.
func New(services Services, lease *sluicev1.Lease, session Session) *Attempt {
	s, now := lease.GetSpec(), time.Now()
	a := &Attempt{
		Services: services, ID: lease.GetActionId(), Kind: spec.Kind(s), DryRun: s.GetDryRun(), Session: session, note: s.GetNote(),
		created: now.Add(-lease.GetAge().AsDuration()), startBy: now.Add(spec.DurationOr(lease.GetStartWithin(), spec.DefaultStartWithin)),
		supersedes: spec.Supersedes(s), takeovers: takeoversOf(session),
	}
	a.aim(Target{s.GetNodeName(), s.GetNodeUid(), s.GetProviderId()}, lease.GetLastStatus())
	a.started = a.Resumed
	return a
}

// ForNode returns the attempt for one node of a pool that has started. Merge takes its every status.
func (a *Attempt) ForNode(target Target, last *sluicev1.Status, merge func(*sluicev1.Status) *sluicev1.Status) *Attempt {
	member := &Attempt{Services: a.Services, ID: a.ID, Kind: a.Kind, DryRun: a.DryRun, Session: a.Session, note: a.note, started: true, merge: merge}
	member.created, member.takeovers = a.created, a.takeovers
	member.aim(target, last)
	return member
}

func (a *Attempt) aim(target Target, last *sluicev1.Status) {
	a.Target, a.Last, a.Progress = target, last, &sluicev1.Status{}
	a.Resumed = !a.DryRun && (last.GetNodeUid() != "" || len(last.GetNodes()) > 0)
	if a.Resumed {
		a.Progress = proto.CloneOf(last)
		spec.DropSafe(a.Progress)
	}
	a.Log = a.Log.WithFields(logrus.Fields{"action": a.ID, "node": cmp.Or(target.Name, target.ProviderID)})
	a.Events = a.API.Events(a.Log, a.ID, a.note)
}

// Handle has the handler carry out an attempt from New, and releases what it held.
func (a *Attempt) Handle(lease context.Context, handler Handler) *sluicev1.Status {
	defer a.hold(lease)()
	for {
		if status := a.runUntilCanceled(lease, handler); a.waiter == nil {
			return status
		}
		if err := a.awaitTicket(lease, a.Session.Canceled()); err != nil {
			return a.Result(lease, err)
		}
	}
}

// runUntilCanceled gives the handler a goroutine of its own, whose large stack is freed while the action waits.
func (a *Attempt) runUntilCanceled(lease context.Context, handler Handler) (status *sluicev1.Status) {
	ctx, cancel := context.WithCancelCause(lease)
	defer cancel(nil)
	ended := make(chan error, 1)
	go func() {
		ended <- halt.Contain(func() error {
			status = handler.Run(ctx, lease, a)
			return nil
		})
	}()
	for canceled := a.Session.Canceled(); ; canceled = nil {
		select {
		case <-canceled:
			cancel(halt.ErrCanceled)
		case panicked := <-ended:
			if panicked != nil {
				panic(panicked) // The caller knows what has been reported, and ends the action.
			}
			return status
		}
	}
}

// Run is Handle for an attempt from ForNode, under its pool's contexts.
func (a *Attempt) Run(ctx, lease context.Context, handler Handler) *sluicev1.Status {
	defer a.hold(lease)()
	return handler.Run(ctx, lease, a)
}

// hold keeps the sweeper off the action's pods, and the shared watches going.
func (a *Attempt) hold(lease context.Context) (release func()) {
	a.holds = []func(){a.Sweeper.Hold(a.ID, ""), a.Gate.Hold(), a.Drainer.Hold()}
	return func() {
		if a.waiter != nil { // After a panic.
			a.waiter.GiveUp()
		}
		a.Ticket.Release()
		if a.unlock != nil {
			a.unlock()
		}
		for _, release := range a.holds {
			release()
		}
		if !IsSuperseded(context.Cause(lease)) { // The successor is waiting, and the events are posted all the same.
			a.Events.Flush()
		}
	}
}

// WithSnapshot calls work with a snapshot of the cluster that is no older than the action.
func (a *Attempt) WithSnapshot(ctx context.Context, api *kube.Client, work func(*snapshot.Cluster) error) error {
	return a.Snapshots.Use(ctx, api, a.created, work)
}

// Status is a snapshot of the running action. It has the node's UID only once the action has started,
// because a backend takes a status with that UID as the request to start.
func (a *Attempt) Status() *sluicev1.Status { return a.status(a.started) }

func (a *Attempt) status(named bool) *sluicev1.Status {
	p := a.Progress
	status := &sluicev1.Status{
		State: sluicev1.State_STATE_RUNNING, Reason: p.GetReason(), Message: p.GetMessage(),
		Counts: p.GetCounts(), Pods: p.GetPods(), Nodes: p.GetNodes(),
		Warnings: slices.Clone(a.warnings), NextState: p.GetNextState(), StopTime: p.GetStopTime(),
		Plan: p.GetPlan(), Unschedulable: p.GetUnschedulable(), Workloads: p.GetWorkloads(),
		NodeUid: p.GetNodeUid(), ProviderId: p.GetProviderId(), Cordoned: p.GetCordoned(),
	}
	status.NodeName, status.BootId = cmp.Or(a.foundName, p.GetNodeName()), p.GetBootId()
	// The progress may hold the same warnings, from an earlier attempt.
	for _, warning := range p.GetWarnings() {
		if !slices.Contains(a.warnings, warning) {
			status.Warnings = append(status.Warnings, warning)
		}
	}
	if a.Node != nil {
		status.Cordoned = a.Node.Spec.Unschedulable
		if named {
			status.NodeUid, status.ProviderId = string(a.Node.UID), a.Node.Spec.ProviderID
		}
	}
	return status
}

// Report replaces the progress, and tells the backend.
func (a *Attempt) Report(progress *sluicev1.Status) {
	a.Progress = progress
	if a.merge != nil {
		a.merge(a.Status())
	} else {
		a.Session.Report(a.Status())
	}
}

// Say reports what the action is doing.
func (a *Attempt) Say(reason sluicev1.Reason, message string) {
	a.Progress.Reason, a.Progress.Message = reason, message
	a.Report(a.Progress)
}

// Warn adds a warning, once.
func (a *Attempt) Warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(a.warnings, warning) {
		a.warnings = append(a.warnings, warning)
	}
}

// Confirm waits for the backend to confirm that the action may go on. The first confirmation starts it.
func (a *Attempt) Confirm(ctx context.Context) error {
	status := a.status(true)
	if a.merge != nil {
		status = a.merge(status)
	}
	err := a.Session.Confirm(ctx, status)
	if err == nil && a.supersedes && !a.started {
		// The earlier actions have stopped. Their detached pods are now this one's, and so is the restore if it is canceled.
		a.started, a.holds = true, append(a.holds, a.Sweeper.Hold(a.ID, a.Target.Name))
	}
	select {
	case <-a.Session.Canceled():
		return halt.ErrCanceled
	default:
	}
	a.started = a.started || err == nil
	return err
}

// Result turns how a handler's work ended into the final status. That is nil if the lease ended first, or the
// handler is to be run again.
func (a *Attempt) Result(lease context.Context, err error) *sluicev1.Status {
	if err != nil && lease.Err() != nil || errors.Is(err, errQueued) {
		return nil
	}
	status := a.status(true)
	status.NextState, status.StopTime = sluicev1.State_STATE_UNSPECIFIED, nil
	if err == nil {
		status.State, status.Reason = sluicev1.State_STATE_SUCCEEDED, sluicev1.Reason_REASON_UNSPECIFIED
		status.SafeToPowerOff, status.VerifyTime = a.Progress.GetSafeToPowerOff(), a.Progress.GetVerifyTime()
	} else {
		stop := halt.From(err)
		status.State, status.Reason, status.Message = stop.State, stop.Reason, stop.Message
	}
	if a.DryRun {
		status.Message = "dry run: " + status.GetMessage()
	}
	const maxMessage = 1024
	status.Message = spec.Clip(status.GetMessage(), maxMessage)
	a.announce(lease, status)
	return status
}

// announce posts the result on a node that the action has changed, as DrainSucceeded, DeleteFailed and so on.
func (a *Attempt) announce(ctx context.Context, status *sluicev1.Status) {
	if !a.Changed || a.Node == nil {
		return
	}
	eventType, kind := corev1.EventTypeNormal, a.Kind
	if status.GetState() == sluicev1.State_STATE_FAILED {
		eventType = corev1.EventTypeWarning
	}
	if a.merge != nil {
		kind = spec.KindDrain
	}
	a.Events.OnNode(ctx, a.Node, eventType, title(kind)+title(strings.TrimPrefix(status.GetState().String(), "STATE_")), status.GetMessage())
}

func title(word string) string { return strings.ToUpper(word[:1]) + strings.ToLower(word[1:]) }
