package handlers

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// lockRetry is how often a resumed pool asks for the lock of a node that another action got to first.
const lockRetry = 100 * time.Millisecond

// member is one node of a pool. It is drained as any single node is, and is that drain's Session.
type member struct {
	round  *round
	node   *corev1.Node
	status *sluicev1.Status // Nil until its drain reports.
	room   *gate.Ticket
	unlock func()
}

// recalled takes a node's part out of the pool's last status.
func recalled(r *round, report *sluicev1.NodeReport, last *sluicev1.Status) *member {
	status := &sluicev1.Status{
		State: report.GetState(), NextState: report.GetNextState(), Reason: report.GetReason(), Message: report.GetMessage(),
		NodeUid: report.GetUid(), Counts: report.GetCounts(), Cordoned: report.GetCordoned(),
		SafeToPowerOff: report.GetSafeToPowerOff(), VerifyTime: report.GetVerifyTime(),
	}
	for _, pod := range last.GetPods() {
		if pod.GetNodeName() == report.GetName() {
			status.Pods = append(status.Pods, pod)
		}
	}
	for _, warning := range last.GetWarnings() {
		if text, own := strings.CutPrefix(warning, report.GetName()+": "); own {
			status.Warnings = append(status.Warnings, text)
		}
	}
	return &member{round: r, status: status, node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: report.GetName(), UID: types.UID(report.GetUid())},
		Spec:       corev1.NodeSpec{ProviderID: report.GetProviderId()},
	}}
}

func (m *member) report() *sluicev1.NodeReport {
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
	stop, status := asHalt(err), &sluicev1.Status{}
	proto.Merge(status, m.status)
	status.State, status.Reason, status.Message, status.SafeToPowerOff = stop.State, stop.Reason, stop.Message, false
	status.VerifyTime, status.NextState = nil, sluicev1.State_STATE_UNSPECIFIED
	m.Report(status)
}

func (m *member) tryLock() bool {
	unlock, ok := m.round.action.session.TryLock(m.node.Name)
	if ok {
		m.unlock = unlock
	}
	return ok
}

func (m *member) release() {
	m.room.Release()
	if m.unlock != nil {
		m.unlock()
	}
	m.room, m.unlock = nil, nil
}

func (m *member) run(ctx context.Context) error {
	// The node itself shows whether it is out once its drain has ended. Its lock is kept until the round ends.
	defer m.room.Release()
	for m.unlock == nil && !m.tryLock() {
		if err := wake.Sleep(ctx, lockRetry); err != nil {
			return err
		}
	}
	pool := m.round.action
	a := pool.newAction(&sluicev1.Lease{
		ActionId: pool.id, LastStatus: m.status,
		Spec: &sluicev1.ActionSpec{
			NodeName: m.node.Name, NodeUid: string(m.node.UID), DryRun: pool.spec.GetDryRun(), Note: pool.spec.GetNote(),
			Kind: &sluicev1.ActionSpec_DrainNode{DrainNode: m.round.drain},
		},
	}, m)
	a.kind, a.started, a.pool = pool.kind, true, m.round
	if status := a.perform(ctx); status != nil {
		m.Report(status)
	}
	return nil
}

// recheck makes sure that a node that was drained early in the round is still safe to power off at its end.
func (m *member) recheck(ctx context.Context) error {
	if !m.status.GetSafeToPowerOff() {
		return nil
	}
	status, err := verifyAgain(ctx, m.round.action.api, m.node, m.status)
	if ctx.Err() == nil { // Otherwise the next attempt has to find the node still called safe, to check it.
		m.Report(status)
	}
	return err
}

func (m *member) Report(status *sluicev1.Status) { m.round.update(m, status) }

func (m *member) Confirm(ctx context.Context, status *sluicev1.Status) error {
	return m.round.action.session.Confirm(ctx, m.round.update(m, status))
}

func (m *member) Canceled() <-chan struct{} { return m.round.action.session.Canceled() }

func (m *member) TryLock(node string) (func(), bool) { return m.round.action.session.TryLock(node) }
