package rollout

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// Fresh is how old a safe_to_power_off may be when a remove or a reboot is handed out.
	Fresh = 10 * time.Second
	// secondReboot is how long a reboot that a runner has asked for may take to begin.
	secondReboot = 30 * time.Second
	// unservedAfter is how long a task may wait for a runner before that is the rollout's message.
	unservedAfter = 5 * time.Second
)

// ErrTaskLost says that a delivery of a task is over.
var ErrTaskLost = errors.New("the task's lease has run out, or the task has ended or timed out")

var taskKinds = map[sluicev1.RolloutStage]sluicev1.TaskKind{
	adding: sluicev1.TaskKind_TASK_KIND_ADD, removing: sluicev1.TaskKind_TASK_KIND_REMOVE, rebooting: sluicev1.TaskKind_TASK_KIND_REBOOT,
}

func taskName(t *sluicev1.TaskProgress) string {
	return spec.EnumName(t.GetKind())
}

func taskID(r *sluicev1.Rollout, n *sluicev1.RolloutNode) string {
	return fmt.Sprintf("%s-%d-%s", r.GetId(), n.GetPosition(), taskName(n.GetTask()))
}

// ParseTaskID returns the rollout and the position of the node that a task id names.
func ParseTaskID(id string) (rolloutID string, position int, ok bool) {
	parts := strings.Split(id, "-")
	if len(parts) < 3 {
		return "", 0, false
	}
	position, err := strconv.Atoi(parts[len(parts)-2])
	return strings.Join(parts[:len(parts)-2], "-"), position, err == nil
}

func leased(t *sluicev1.TaskProgress, now time.Time) bool {
	return now.Before(t.GetLeaseExpireTime().AsTime())
}

// mayHaveActed reports whether a runner has had the task, and has not said how it went.
func mayHaveActed(t *sluicev1.TaskProgress) bool { return t.GetAttempts() > 0 && !t.GetReported() }

// runTask follows the task of the node's stage, from its offer to its result.
func (p *pass) runTask(n *sluicev1.RolloutNode) {
	if n.GetTask() == nil {
		n.Task = &sluicev1.TaskProgress{Kind: taskKinds[n.GetStage()]}
	}
	t, stage := n.GetTask(), n.GetStage()
	t.Offered = false
	if n.GetAction() != nil {
		p.checkAgain(n)
		if n.GetAction() != nil || n.GetStage() != stage || n.GetFailure() != "" {
			return
		}
	}
	switch {
	case t.GetReported() && t.GetFailure() == "":
		p.taskDone(n)
	case t.GetReported():
		p.fail(n, "its %s task failed: %s", taskName(t), t.GetFailure())
	case leased(t, p.now) && p.passed(t.GetStartTime().AsTime().Add(p.TaskTimeout)):
		p.revoke(n, "was still running after "+p.TaskTimeout.String())
	case leased(t, p.now) && stage != adding && p.schedulable(n) && p.passed(t.GetStartTime().AsTime().Add(viewLag)):
		p.revoke(n, "was stopped, because someone uncordoned the node")
	case !p.passed(t.GetLeaseExpireTime().AsTime()):
		n.Message = fmt.Sprintf("its %s task is running", taskName(t))
	case p.givesUp(n):
		p.windDown(n)
	case !p.passed(n.GetHoldTime().AsTime()):
		n.Message = fmt.Sprintf("waiting for the last runner of its %s task to stop", taskName(t))
	case stage == adding:
		p.offer(n)
	case p.seen.Nodes != nil:
		p.offerIfSafe(n)
	}
}

func (p *pass) schedulable(n *sluicev1.RolloutNode) bool {
	state := p.seen.Nodes[n.GetUid()]
	return state != nil && !state.GetCordoned()
}

// revoke fails a task that is running. Its runner stops it on hearing of that, or else when the lease runs out.
func (p *pass) revoke(n *sluicev1.RolloutNode, why string) {
	n.HoldTime, n.Task.LeaseExpireTime = n.GetTask().GetLeaseExpireTime(), nil
	p.fail(n, "its %s task %s", taskName(n.GetTask()), why)
}

func (p *pass) taskDone(n *sluicev1.RolloutNode) {
	// A new boot id may be the work of an earlier delivery, with this one's reboot still to come.
	if t := n.GetTask(); n.GetStage() == rebooting && t.GetAttempts() > 1 && t.GetReported() && p.seen.Nodes.find(n).GetBootId() != n.GetBootId() {
		n.HoldTime = timestamppb.New(p.now.Add(secondReboot))
	}
	if n.GetStage() != adding {
		n.MachineDone = true
	}
	if n.GetStage() == removing {
		n.Cordoned = false // Whatever happens next, a machine that is off is not to be uncordoned.
	}
	p.proceed(n)
}

// offerIfSafe is for a remove or a reboot. Each delivery needs a drain of its own, which for a task that has
// waited is sent only once a runner has asked.
func (p *pass) offerIfSafe(n *sluicev1.RolloutNode) {
	t, state := n.GetTask(), p.seen.Nodes[n.GetUid()]
	silent := t.GetAttempts() > 0 && !t.GetRetried()
	if !silent && state != nil {
		n.BootId = state.GetBootId()
	}
	switch {
	case t.GetRetried() && state == nil:
		p.fail(n, "its %s task cannot be tried again, because its Node has gone; see to machine %q yourself, and skip the node", taskName(t), n.GetProviderId())
	case silent && state == nil:
		warn(n, "its Node went before any runner had confirmed the %s task; check machine %q", taskName(t), n.GetProviderId())
		p.taskDone(n)
	case silent && n.GetStage() == rebooting && state.GetBootId() != n.GetBootId():
		p.taskDone(n)
	case state == nil:
		p.lose(n)
	case t.GetWanted():
		t.Wanted = false
		p.checkAgain(n)
	case state.GetCordoned():
		p.offer(n)
	case p.passed(n.GetSafeTime().AsTime().Add(viewLag)):
		n.SafeTime = nil
		p.fail(n, "someone uncordoned it after its drain")
	}
}

// checkAgain drains a node that should still be empty. Load balancers have let go of it already.
func (p *pass) checkAgain(n *sluicev1.RolloutNode) {
	drain := Drain(p.GetSpec(), n.GetSurge())
	drain.LoadBalancerHold, n.SafeTime = nil, nil
	p.verify(n, drain)
}

func (p *pass) offer(n *sluicev1.RolloutNode) {
	if p.seen.PausedBy != "" {
		n.Message = "waiting, because " + p.clusterPause()
		return
	}
	t := n.GetTask()
	t.Offered, n.Message = true, fmt.Sprintf("waiting for a runner to take its %s task", taskName(t))
	if p.passed(n.GetSince().AsTime().Add(unservedAfter)) {
		p.hold("waiting, because no runner has taken the %s task of node %s; `sluice rollout serve` is one", taskName(t), n.GetName())
	}
}

// HasTasks reports whether ClaimTasks would change the rollout.
func HasTasks(r *sluicev1.Rollout, cluster string) bool {
	for _, n := range r.GetNodes() {
		if claimable(r, n, cluster) {
			return true
		}
	}
	return false
}

func claimable(r *sluicev1.Rollout, n *sluicev1.RolloutNode, cluster string) bool {
	return n.GetTask().GetOffered() && r.GetState() != stopping && (cluster == "" || cluster == n.GetCluster())
}

// ClaimTasks leases at most that many tasks, of one cluster or, given "", of any.
func ClaimTasks(r *sluicev1.Rollout, cluster string, most int, lease time.Duration, now time.Time) (_ *sluicev1.Rollout, tasks []*sluicev1.Task) {
	d := newDraft(r, now)
	for _, n := range r.GetNodes() {
		if len(tasks) == most || !claimable(r, n, cluster) {
			continue
		}
		d.edit(n, func(n *sluicev1.RolloutNode) {
			t := n.GetTask()
			t.Offered = false
			if n.GetStage() != adding && now.Sub(n.GetSafeTime().AsTime()) > Fresh {
				t.Wanted = true
				return
			}
			t.Attempts++
			t.Retried = false
			t.StartTime, t.LeaseExpireTime, n.SafeTime = timestamppb.New(now), timestamppb.New(now.Add(lease)), nil
			tasks = append(tasks, &sluicev1.Task{
				Id: taskID(r, n), Attempt: t.GetAttempts(), Kind: t.GetKind(), RolloutId: r.GetId(), LeaseDuration: durationpb.New(lease),
				Cluster: n.GetCluster(), NodeName: n.GetName(), NodeUid: n.GetUid(), ProviderId: n.GetProviderId(), Zone: n.GetZone(),
			})
		})
	}
	return d.result(), tasks
}

// holder returns a task's node. It returns nil unless the attempt is the task's latest delivery, and has
// neither reported nor been given up on.
func holder(r *sluicev1.Rollout, id string, attempt int32) *sluicev1.RolloutNode {
	_, position, ok := ParseTaskID(id)
	if !ok || position >= len(r.GetNodes()) {
		return nil
	}
	if n := r.GetNodes()[position]; n.GetTask().GetLeaseExpireTime() != nil && taskID(r, n) == id && n.GetTask().GetAttempts() == attempt {
		return n
	}
	return nil
}

// RenewTask lengthens a lease that has not run out.
func RenewTask(r *sluicev1.Rollout, id string, attempt int32, lease time.Duration, now time.Time) (*sluicev1.Rollout, error) {
	d, n := newDraft(r, now), holder(r, id, attempt)
	if n == nil || !leased(n.GetTask(), now) {
		return r, ErrTaskLost
	}
	d.edit(n, func(n *sluicev1.RolloutNode) { n.Task.LeaseExpireTime = timestamppb.New(now.Add(lease)) })
	return d.result(), nil
}

// FinishTask records a result, also one that has missed its lease, unless the task has been delivered again.
func FinishTask(r *sluicev1.Rollout, id string, attempt int32, failure string, now time.Time) *sluicev1.Rollout {
	d := newDraft(r, now)
	if n := holder(r, id, attempt); n != nil {
		d.edit(n, func(n *sluicev1.RolloutNode) {
			t := n.GetTask()
			t.Reported, t.Failure, t.LeaseExpireTime, t.Offered = true, spec.Clip(failure, maxMessage), nil, false
		})
	}
	return d.result()
}
