package server

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/server/driver"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

func (r *rig) takeTask(id string) *sluicev1.Task {
	r.t.Helper()
	response, err := r.PollTasks(r.root(), &sluicev1.PollTasksRequest{RolloutId: id, Wait: durationpb.New(waitTimeout)})
	check(r.t, err)
	equal(r.t, "tasks", len(response.GetTasks()), 1)
	return response.GetTasks()[0]
}

func (r *rig) finishTask(task *sluicev1.Task, failure string) {
	r.t.Helper()
	check(r.t, errorOf(r.FinishTask(r.root(), &sluicev1.FinishTaskRequest{Id: task.GetId(), Attempt: task.GetAttempt(), Failure: failure})))
}

// eachOnce checks that so many actions or tasks have reached the pool, none of them twice.
func eachOnce(t *testing.T, counts string, want int) {
	t.Helper()
	if strings.Count(counts, ":") != want || strings.Count(strings.ReplaceAll(counts, "]", " "), ":1 ") != want {
		t.Errorf("got %s, want %d, each once", counts, want)
	}
}

func TestTwoReplicasDriveOneRollout(t *testing.T) {
	t.Parallel()
	database := postgres.Database(t)
	one, other, p := start(t, database, Options{}), start(t, database, Options{}), newPool(t, "a", 8)
	p.connect(other)
	spec := rolloutOf(replace, "all", "a")
	spec.MaxSurge, spec.MaxUnavailable = "3", "0"
	id := one.roll(spec)
	one.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetNodes()[0].GetTask().GetOffered() })
	eventually(t, "each replica to have a query for the nodes open", func() bool { return one.unfinished() == 2 })
	p.runTasks(one)
	p.runTasks(other)
	equal(t, "nodes done", other.awaitState(id, succeeded).GetCounts().GetDone(), 8)
	one.awaitState(id, succeeded)

	_, actions, tasks := p.counts()
	eachOnce(t, actions, 8*3)
	eachOnce(t, tasks, 8*2)
	listed, err := one.ListActions(one.root(), &sluicev1.ListActionsRequest{Cluster: "a"})
	check(t, err)
	equal(t, "stored actions", len(listed.GetActions()), 8*3)
	equal(t, "their creator", listed.GetActions()[0].GetCreatedBy(), "rollout "+id[:8])
	equal(t, "logs of the end", strings.Count(one.log()+other.log(), "Rollout finished"), 1)
}

func TestARolloutAndItsLeasedTaskSurviveARestart(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		r, p := start(t, database, Options{}), newPool(t, "a", 2)
		disconnect := p.connect(r)
		id := r.roll(rolloutOf(replace, "all", "a"))
		task := r.takeTask(id)
		disconnect()
		r.stop()

		r = start(t, database, Options{})
		check(t, errorOf(r.RenewTask(r.root(), &sluicev1.RenewTaskRequest{Id: task.GetId(), Attempt: task.GetAttempt()})))
		p.edit(func() { p.doTask(task) })
		r.finishTask(task, "")
		p.connect(r)
		p.runTasks(r)
		r.awaitState(id, succeeded)
		_, actions, tasks := p.counts()
		eachOnce(t, actions, 2*4)
		eachOnce(t, tasks, 2*2)
	})
}

func TestARolloutWaitsOutADatabaseOutageQuietly(t *testing.T) {
	t.Parallel()
	db, err := postgres.Start(t.Context(), "fsync=off")
	check(t, err)
	t.Cleanup(db.Stop)
	database, err := db.NewDatabase(t.Context())
	check(t, err)
	r, p := start(t, database, Options{}), newPool(t, "a", 2)
	p.connect(r)
	id := r.roll(rolloutOf(reboot, "all", "a"))
	task := r.takeTask(id)
	db.Stop()
	p.edit(func() { p.doTask(task) })
	faults := func() int { return len(regexp.MustCompile(`Cannot [^"]*rollout`).FindAllString(r.log(), -1)) }
	eventually(t, "the server to notice", func() bool { return faults() > 0 && r.server.Ready(t.Context()) != nil })
	fails(t, errorOf(r.FinishTask(r.root(), &sluicev1.FinishTaskRequest{Id: task.GetId(), Attempt: 1})), codes.Unavailable, "database")

	check(t, db.Restart(t.Context()))
	eventually(t, "the result to be stored", func() bool {
		return errorOf(r.FinishTask(r.root(), &sluicev1.FinishTaskRequest{Id: task.GetId(), Attempt: 1})) == nil
	})
	eventually(t, "the server to be ready", func() bool { return r.server.Ready(t.Context()) == nil })
	p.runTasks(r)
	r.awaitState(id, succeeded)
	_, _, tasks := p.counts()
	eachOnce(t, tasks, 2)
	equal(t, "faults in the log", faults(), 1)
}

func TestATaskThatLapsesIsDeliveredAgainOnlyAfterAnotherDrain(t *testing.T) {
	t.Parallel()
	r, p := start(t, "", Options{LeaseDuration: time.Second}), newPool(t, "a", 1)
	p.connect(r)
	id := r.roll(rolloutOf(reboot, "all", "a"))
	first, second := r.takeTask(id), r.takeTask(id)
	equal(t, "the second delivery", fmt.Sprint(second.GetId(), second.GetAttempt() > first.GetAttempt()), fmt.Sprint(first.GetId(), true))
	_, actions, _ := p.counts()
	equal(t, actions+" has only one drain", strings.Contains(actions, "drain n1:1"), false)
	fails(t, errorOf(r.RenewTask(r.root(), &sluicev1.RenewTaskRequest{Id: first.GetId(), Attempt: first.GetAttempt()})), codes.FailedPrecondition, "lease")
	r.finishTask(first, "too late")
	r.finishTask(second, "no such machine")

	equal(t, "the failure", r.awaitState(id, paused).GetNodes()[0].GetFailure(), "its reboot task failed: no such machine")
	r.hasMetrics(
		`sluice_server_rollouts{state="paused"} 1`, `sluice_server_rollouts_paused_with_failures 1`, `sluice_server_rollout_nodes_total{result="failed"} 1`,
		`sluice_server_rollout_tasks_total{kind="reboot",result="failed"} 1`,
		fmt.Sprintf(`sluice_server_rollout_tasks_total{kind="reboot",result="lost"} %d`, second.GetAttempt()-1))
	equal(t, "the hook's words are in the log", strings.Contains(r.log(), "no such machine"), false)
}

func TestAFullQueueOnlySlowsARollout(t *testing.T) {
	t.Parallel()
	r, p := start(t, "", Options{MaxUnfinishedActions: 2}), newPool(t, "a", 1)
	p.answer = holdDrains
	p.connect(r)
	r.create("a", "x")
	r.create("a", "y")
	id := r.roll(rolloutOf(reboot, "all", "a"))
	r.await(id, func(seen *sluicev1.Rollout) bool {
		return strings.Contains(seen.GetNodes()[0].GetMessage(), "as many unfinished actions")
	})
	p.edit(func() { p.answer = nil })
	p.runTasks(r)
	r.awaitState(id, succeeded)
}

func TestAnActionThatTheServerRefusesFailsItsNode(t *testing.T) {
	t.Parallel()
	r, p := start(t, "", Options{}), newPool(t, "a", 1)
	p.connect(r)
	id := r.roll(rolloutOf(reboot, "all", "a"))
	task, other := r.takeTask(id), drain("a", "x")
	other.RequestId = fmt.Sprintf("rollout/%s/0/%d", id, r.rollout(id).GetNodes()[0].GetActionCount()+1)
	check(t, errorOf(r.CreateAction(r.root(), other)))
	p.edit(func() { p.doTask(task) })
	r.finishTask(task, "")
	if failure := r.awaitState(id, paused).GetNodes()[0].GetFailure(); !strings.Contains(failure, "the server refused it: request_id") {
		t.Errorf("the node failed with %q", failure)
	}
	check(t, errorOf(r.ResumeRollout(r.root(), &sluicev1.ResumeRolloutRequest{Id: id})))
	r.awaitState(id, succeeded)
}

func TestARolloutSaysWhyItCannotSeeItsNodesAndGoesOnWhenItCan(t *testing.T) {
	t.Parallel()
	r, p := start(t, "", Options{}), newPool(t, "a", 1)
	p.connect(r)
	id := r.roll(rolloutOf(reboot, "all", "a"))
	task := r.takeTask(id)
	p.edit(func() {
		p.answer = func(*sluicev1.ActionSpec) *sluicev1.Status {
			return &sluicev1.Status{State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_POLICY, Message: "the policy forbids wait"}
		}
		p.doTask(task)
	})
	r.finishTask(task, "")
	r.await(id, func(seen *sluicev1.Rollout) bool {
		return strings.Contains(seen.GetMessage(), "the policy forbids wait")
	})
	p.edit(func() { p.answer = nil })
	r.awaitState(id, succeeded)
}

func TestTwoRolloutsNeverShareANodeOrAReplacement(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPool(t, "a", 1)
		p.connect(r)
		surge := rolloutOf(replace, "all", "a")
		surge.MaxSurge, surge.MaxUnavailable = "1", "0"
		first := r.roll(surge)
		add := r.takeTask(first)
		fails(t, errorOf(r.CreateRollout(r.root(), &sluicev1.CreateRolloutRequest{Spec: rolloutOf(reboot, "z1", "a")})),
			codes.FailedPrecondition, `node n1 of cluster "a" belongs to the unfinished rollout `+first)

		// The oldest new node is another rollout's by the time that the first looks for its replacement.
		p.edit(func() { p.join("z2") })
		second := r.roll(rolloutOf(reboot, "z2", "a"))
		check(t, errorOf(r.PauseRollout(r.root(), &sluicev1.PauseRolloutRequest{Id: second})))
		p.edit(func() { p.join("z3") })
		r.finishTask(add, "")
		seen := r.await(first, func(seen *sluicev1.Rollout) bool { return seen.GetNodes()[0].GetReplacementName() != "" })
		equal(t, "the replacement", seen.GetNodes()[0].GetReplacementName(), "n3")
		fails(t, errorOf(r.CreateRollout(r.root(), &sluicev1.CreateRolloutRequest{Spec: rolloutOf(reboot, "z3", "a")})), codes.FailedPrecondition, first)

		p.runTasks(r)
		r.awaitState(first, succeeded)
		r.roll(rolloutOf(reboot, "z3", "a"))
	})
}

func TestAPanicStopsOnlyItsRollout(t *testing.T) {
	t.Parallel()
	r, p := start(t, "", Options{}), newPool(t, "a", 1)
	// No valid rollout has a node at a position that it lacks.
	broken := &sluicev1.Rollout{
		Id: "bad", Spec: rolloutOf(reboot, "all", "b"), State: sluicev1.RolloutState_ROLLOUT_STATE_RUNNING, Cluster: "b", Revision: 1,
		CreateTime: r.create("b", "n1").GetCreateTime(), Counts: &sluicev1.RolloutCounts{Total: 1}, Nodes: []*sluicev1.RolloutNode{{Position: 7, Cluster: "b"}},
	}
	check(t, errorOf(r.server.store.CreateRollout(t.Context(), broken, "", 1)))
	eventually(t, "the panic", func() bool { return strings.Contains(r.log(), "A rollout panicked") })
	p.connect(r)
	p.runTasks(r)
	r.awaitState(r.roll(rolloutOf(reboot, "all", "a")), succeeded)
}

func TestRolloutsAreLimitedInNumberAndSize(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPool(t, "a", 0)
		for zone := range maxUnfinishedRollouts + 1 {
			p.join(fmt.Sprint("z", zone))
		}
		p.connect(r)
		for zone := range maxUnfinishedRollouts {
			r.roll(rolloutOf(reboot, fmt.Sprint("z", zone), "a"))
		}
		fails(t, errorOf(r.CreateRollout(r.root(), &sluicev1.CreateRolloutRequest{Spec: rolloutOf(reboot, "z10", "a")})), codes.ResourceExhausted, "10 unfinished rollouts")
		newPool(t, "b", driver.MaxNodes+1).connect(r)
		fails(t, errorOf(r.CreateRollout(r.root(), &sluicev1.CreateRolloutRequest{Spec: rolloutOf(reboot, "all", "b")})), codes.InvalidArgument, "more than 10000 nodes")
	})
}
