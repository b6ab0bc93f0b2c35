package main

import (
	"cmp"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxLapses    = 5
	maxUnclaimed = time.Hour
)

// An action is what a backend has to remember.
type action struct {
	*sluicev1.Action
	request *sluicev1.CreateActionRequest

	token    string    // of the latest delivery
	sequence int32     // the highest seen under that token
	leased   bool      // whether an agent holds it
	leaseEnd time.Time // when the lease runs out, or ended
	lapses   int       // in a row
}

func (a *action) started() bool { return a.GetStartTime() != nil }
func (a *action) final() bool   { return a.GetFinishTime() != nil }

// queueKey is the same for the actions that have to take turns. One that changes nothing has a key of its own.
func (a *action) queueKey() string {
	s := a.GetSpec()
	if s.GetDryRun() || s.GetInspectNodes() != nil || s.GetPlanRemoval() != nil || s.GetWaitForNodes() != nil {
		return a.GetId()
	}
	return cmp.Or(s.GetNodeName(), s.GetProviderId())
}

// end keeps what the agent last said, such as that the node is cordoned.
func (a *action) end(state sluicev1.State, reason sluicev1.Reason) {
	a.Status.State, a.Status.Reason = state, reason
	a.leased, a.FinishTime = false, timestamppb.Now()
}

// takeBack frees the action for the next poll, and keeps the progress that an ack reports.
func (a *action) takeBack(request *sluicev1.AckActionsRequest) {
	if a.final() || request.GetSequence() <= a.sequence {
		return
	}
	a.Status, a.sequence = request.GetStatus(), request.GetSequence()
	a.Status.State, a.Status.SafeToPowerOff, a.Status.VerifyTime = sluicev1.State_STATE_PENDING, false, nil
	a.leased, a.leaseEnd, a.lapses = false, time.Now(), 0
}

// forOperators returns a copy that marks a pool's nodes as safe to power off only in an agent's final result.
// The stored status keeps the marks, because in last_status they tell the next agent to verify those nodes again.
func (a *action) forOperators() *sluicev1.Action {
	shown := proto.CloneOf(a.Action)
	if !a.final() || a.GetStatus().GetReason() == sluicev1.Reason_REASON_AGENT_LOST {
		for _, node := range shown.GetStatus().GetNodes() {
			node.SafeToPowerOff, node.VerifyTime = false, nil
		}
	}
	return shown
}

func callsSafe(status *sluicev1.Status) bool {
	return status.GetSafeToPowerOff() || slices.ContainsFunc(status.GetNodes(), (*sluicev1.NodeReport).GetSafeToPowerOff)
}

// settle applies whatever time, or a cancel, has made due.
func (a *action) settle(now time.Time) {
	if a.leased && now.After(a.leaseEnd) {
		a.leased, a.Status.State = false, sluicev1.State_STATE_PENDING
		if a.started() {
			a.lapses++
		}
	}
	switch {
	case a.final():
	case a.started():
		// It may have changed the node, so only an agent can cancel it, and it never expires.
		if a.lapses >= maxLapses || now.Sub(a.leaseEnd) > maxUnclaimed {
			a.end(sluicev1.State_STATE_FAILED, sluicev1.Reason_REASON_AGENT_LOST)
		}
	case a.GetCancelRequested():
		a.end(sluicev1.State_STATE_CANCELED, sluicev1.Reason_REASON_UNSPECIFIED)
	case now.After(a.GetExpireTime().AsTime()):
		a.end(sluicev1.State_STATE_EXPIRED, sluicev1.Reason_REASON_UNSPECIFIED)
	}
}

// queue holds every action, oldest first. Its lock stands for a database's transaction.
type queue struct {
	lease time.Duration

	mu      sync.Mutex
	actions []*action
	changed chan struct{} // closed and replaced to wake the polls
}

// lock begins a transaction on actions that are up to date.
func (q *queue) lock() {
	q.mu.Lock()
	for _, a := range q.actions {
		a.settle(time.Now())
	}
}

func (q *queue) wakePolls() {
	close(q.changed)
	q.changed = make(chan struct{})
}

func (q *queue) find(match func(*action) bool) *action {
	if i := slices.IndexFunc(q.actions, match); i >= 0 {
		return q.actions[i]
	}
	return nil
}

// claim leases each node's oldest unfinished action, unless an agent holds it.
// It also returns a channel that is closed when there may be more.
func (q *queue) claim(limit int) ([]*sluicev1.Lease, <-chan struct{}) {
	q.lock()
	defer q.mu.Unlock()
	var leases []*sluicev1.Lease
	busy := map[string]bool{}
	for _, a := range q.actions {
		key := a.queueKey()
		if a.final() || busy[key] {
			continue
		}
		busy[key] = true
		if a.leased || len(leases) == limit {
			continue
		}
		a.token, a.sequence, a.leased, a.leaseEnd = rand.Text(), 0, true, time.Now().Add(q.lease)
		a.Attempts++
		leases = append(leases, &sluicev1.Lease{
			Token:       a.token,
			ActionId:    a.GetId(),
			Spec:        a.GetSpec(),
			Duration:    durationpb.New(q.lease),
			LastStatus:  proto.CloneOf(a.GetStatus()),
			Age:         durationpb.New(time.Since(a.GetCreateTime().AsTime())),
			StartWithin: durationpb.New(max(time.Until(a.GetExpireTime().AsTime()), 0)),
		})
	}
	return leases, q.changed
}

// ack stores one report from the agent, and says what the agent is to do next.
func (q *queue) ack(request *sluicev1.AckActionsRequest) sluicev1.Verdict {
	q.lock()
	defer q.mu.Unlock()
	a := q.find(func(a *action) bool { return a.token != "" && a.token == request.GetLeaseToken() })
	if a == nil {
		return sluicev1.Verdict_VERDICT_LEASE_LOST
	}
	status := request.GetStatus()
	switch status.GetState() {
	case sluicev1.State_STATE_RUNNING:
		return q.renew(a, request)
	case sluicev1.State_STATE_PENDING: // Handed back.
		a.takeBack(request)
	case sluicev1.State_STATE_SUCCEEDED, sluicev1.State_STATE_SKIPPED, sluicev1.State_STATE_FAILED,
		sluicev1.State_STATE_CANCELED, sluicev1.State_STATE_EXPIRED:
		if !a.final() && !a.leased && callsSafe(status) {
			// The node may have filled again while this was on its way, so an agent has to look again.
			a.takeBack(request)
			q.wakePolls()
			return sluicev1.Verdict_VERDICT_LEASE_LOST
		}
		if !a.final() { // Even if the lease has lapsed: the token shows that nobody took over.
			a.Status = status
			a.end(status.GetState(), status.GetReason())
		}
		if a.GetStatus().GetState() != status.GetState() {
			return sluicev1.Verdict_VERDICT_LEASE_LOST
		}
	default:
		return sluicev1.Verdict_VERDICT_INVALID
	}
	q.wakePolls()
	return sluicev1.Verdict_VERDICT_RECORDED
}

func (q *queue) renew(a *action, request *sluicev1.AckActionsRequest) sluicev1.Verdict {
	if !a.leased {
		return sluicev1.Verdict_VERDICT_LEASE_LOST
	}
	a.leaseEnd = time.Now().Add(q.lease)
	status := request.GetStatus()
	if request.GetSequence() > a.sequence {
		a.sequence, a.Status = request.GetSequence(), status
	}
	if a.GetCancelRequested() {
		return sluicev1.Verdict_VERDICT_CANCEL
	}
	if !a.started() && (status.GetNodeUid() != "" || len(status.GetNodes()) > 0) {
		a.StartTime = timestamppb.Now()
	}
	return sluicev1.Verdict_VERDICT_CONTINUE
}
