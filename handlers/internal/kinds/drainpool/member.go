package drainpool

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kinds/drainnode"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// member is one node of a pool.
type member struct {
	round  *round
	node   *corev1.Node
	status *sluicev1.Status // Nil until its drain reports.
	ticket *gate.Ticket
	unlock func()
	// stopWatching is set once the node has been drained and other actions may have it.
	stopWatching func()
	// stopListening ends the wait for a later action to take the node over.
	stopListening func()
}

// recalled takes a node's part out of the pool's last status.
func recalled(r *round, entry *sluicev1.NodeReport, last *sluicev1.Status) *member {
	status := &sluicev1.Status{
		State: entry.GetState(), NextState: entry.GetNextState(), Reason: entry.GetReason(), Message: entry.GetMessage(),
		NodeUid: entry.GetUid(), Counts: entry.GetCounts(), Cordoned: entry.GetCordoned(),
		SafeToPowerOff: entry.GetSafeToPowerOff(), VerifyTime: entry.GetVerifyTime(),
	}
	for _, pod := range last.GetPods() {
		if pod.GetNodeName() == entry.GetName() {
			status.Pods = append(status.Pods, pod)
		}
	}
	for _, workload := range last.GetWorkloads() {
		if workload.GetNodeName() == entry.GetName() {
			status.Workloads = append(status.Workloads, workload)
		}
	}
	for _, warning := range last.GetWarnings() {
		if text, own := strings.CutPrefix(warning, entry.GetName()+": "); own {
			status.Warnings = append(status.Warnings, text)
		}
	}
	return &member{round: r, status: status, node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: entry.GetName(), UID: types.UID(entry.GetUid())},
		Spec:       corev1.NodeSpec{ProviderID: entry.GetProviderId()},
	}}
}

func (m *member) entry() *sluicev1.NodeReport {
	s := m.status
	return &sluicev1.NodeReport{
		Name: m.node.Name, Uid: string(m.node.UID), ProviderId: m.node.Spec.ProviderID,
		State: cmp.Or(s.GetState(), sluicev1.State_STATE_RUNNING), Reason: s.GetReason(), Message: s.GetMessage(),
		Counts: s.GetCounts(), Cordoned: s.GetCordoned(), SafeToPowerOff: s.GetSafeToPowerOff(), VerifyTime: s.GetVerifyTime(), NextState: s.GetNextState(),
	}
}

// due reports whether the node has yet to be drained.
func (m *member) due() bool { return !spec.Final(m.status.GetState()) }

func (m *member) skip(reason sluicev1.Reason, message string) {
	m.status = &sluicev1.Status{State: sluicev1.State_STATE_SKIPPED, Reason: reason, Message: message}
	m.release()
}

func (m *member) fail(err error) {
	stop, status := halt.From(err), &sluicev1.Status{}
	proto.Merge(status, m.status)
	status.State, status.Reason, status.Message, status.SafeToPowerOff = stop.State, stop.Reason, stop.Message, false
	status.VerifyTime, status.NextState = nil, sluicev1.State_STATE_UNSPECIFIED
	status.Cordoned = status.GetCordoned() && stop.Reason != sluicev1.Reason_REASON_UNCORDONED
	m.update(status)
}

func (m *member) release() {
	m.ticket.Release()
	if m.unlock != nil {
		m.unlock()
	}
	if m.stopListening != nil {
		m.stopListening()
	}
	m.ticket, m.unlock, m.stopListening = nil, nil, nil
}

// run drains the node as any single node is drained.
func (m *member) run(ctx, lease context.Context, handler drainnode.Handler) (err error) {
	// The node itself shows whether it is unavailable once its drain has ended.
	defer m.ticket.Release()
	pool := m.round.attempt
	attempt := pool.ForNode(action.Target{Name: m.node.Name, UID: string(m.node.UID)}, m.status, m.update)
	attempt.Session = m.round.session
	// To the node's drain, a takeover is the end of the lease: it stops, and leaves everything as it is.
	ownCtx, stop := context.WithCancelCause(ctx)
	ownLease, endLease := context.WithCancelCause(lease)
	m.stopListening = pool.OnTakeover(m.node.Name, func(cause error) {
		endLease(cause)
		stop(cause)
	})
	defer func() {
		// A lock that is kept until the round ends does not hold up a takeover.
		if m.unlock != nil {
			m.unlock = sync.OnceFunc(m.unlock)
			context.AfterFunc(ownLease, m.unlock)
		}
	}()
	if m.unlock == nil { // The pool was resumed, and another action may have got to the node first.
		m.unlock, err = attempt.Lock(ownLease, m.node.Name)
	}
	var status *sluicev1.Status
	if err == nil && ownLease.Err() == nil {
		status = attempt.Run(ownCtx, ownLease, handler)
	}
	if cause := context.Cause(ownLease); status == nil && action.IsSuperseded(cause) {
		// Stored first, so that no later attempt at the pool comes back to the node. A canceled pool cannot wait for that.
		m.fail(cause)
		_ = attempt.Session.Confirm(ctx, m.round.report())
		m.release()
		return nil
	}
	if status == nil {
		return err
	}
	// Other actions get the node once its result is stored: a redelivered drain would otherwise undo their work.
	summary := m.update(status)
	othersRun := slices.ContainsFunc(summary.GetNodes(), func(n *sluicev1.NodeReport) bool { return !spec.Final(n.GetState()) })
	if othersRun && attempt.Session.Confirm(ctx, summary) == nil {
		if status.GetSafeToPowerOff() {
			m.stopWatching = wake.Go(lease, m.watchCordon)
		}
		m.release()
	}
	return nil
}

// watchCordon fails a drained node if it is uncordoned, so that it is no longer reported as safe to power off.
func (m *member) watchCordon(ctx context.Context) {
	if pool := m.round.attempt; pool.Gate.AwaitUncordon(ctx, m.node) == nil {
		m.fail(halt.Failed(sluicev1.Reason_REASON_UNCORDONED, "node %s was drained, and then uncordoned before the round ended", m.node.Name))
	}
}

// recheck makes sure that a node that was drained early in the round is still safe to power off at its end.
func (m *member) recheck(lease context.Context) error {
	if !m.status.GetSafeToPowerOff() {
		return nil
	}
	status := proto.CloneOf(m.status)
	err := action.Verify(lease, m.round.attempt.API, m.node, status)
	if lease.Err() == nil { // Otherwise the next attempt has to find the node still called safe, to check it.
		m.update(status)
	}
	return err
}

// update takes in the member's status, and reports and returns the pool's.
func (m *member) update(status *sluicev1.Status) *sluicev1.Status {
	r := m.round
	r.mu.Lock()
	m.status = proto.CloneOf(status)
	for _, pod := range m.status.GetPods() {
		pod.NodeName = m.node.Name
	}
	for _, workload := range m.status.GetWorkloads() {
		workload.NodeName = m.node.Name
	}
	r.mu.Unlock()
	return r.report()
}
