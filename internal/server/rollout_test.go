package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

const (
	replace, reboot = sluicev1.RolloutMode_ROLLOUT_MODE_REPLACE, sluicev1.RolloutMode_ROLLOUT_MODE_REBOOT

	succeeded = sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED
	paused    = sluicev1.RolloutState_ROLLOUT_STATE_PAUSED
	aborted   = sluicev1.RolloutState_ROLLOUT_STATE_ABORTED
)

func rolloutOf(mode sluicev1.RolloutMode, selector string, clusters ...string) *sluicev1.RolloutSpec {
	return &sluicev1.RolloutSpec{Mode: mode, NodeSelector: selector, Clusters: clusters}
}

func (r *rig) roll(spec *sluicev1.RolloutSpec) string {
	r.t.Helper()
	response, err := r.CreateRollout(r.root(), &sluicev1.CreateRolloutRequest{Spec: spec})
	check(r.t, err)
	return response.GetRollout().GetId()
}

// storeRollout needs no agent. Its request id is "key", and each of its two nodes has a reboot task that is leased.
func (r *rig) storeRollout(cluster string) string {
	r.t.Helper()
	pool := rollout.View{"1": {Name: "r1", Uid: "1"}, "2": {Name: "r2", Uid: "2"}}
	stored := rollout.New(uuid.NewString(), rolloutOf(reboot, "all", cluster), map[string]rollout.View{cluster: pool}, "tester", time.Now())
	for _, n := range stored.GetNodes() {
		n.Stage, n.Task = sluicev1.RolloutStage_ROLLOUT_STAGE_REBOOTING, &sluicev1.TaskProgress{
			Kind: sluicev1.TaskKind_TASK_KIND_REBOOT, Attempts: 1, StartTime: timestamppb.Now(), LeaseExpireTime: timestamppb.New(time.Now().Add(time.Hour)),
		}
	}
	check(r.t, errorOf(r.server.store.CreateRollout(r.t.Context(), stored, "key", 1)))
	return stored.GetId()
}

func (r *rig) rollout(id string) *sluicev1.Rollout {
	r.t.Helper()
	response, err := r.GetRollout(r.root(), &sluicev1.GetRolloutRequest{Id: id})
	check(r.t, err)
	return response.GetRollout()
}

// await watches a rollout until it meets the condition, and returns it as put together from the changes.
func (r *rig) await(id string, condition func(*sluicev1.Rollout) bool) *sluicev1.Rollout {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.root(), waitTimeout)
	defer cancel()
	stream, err := r.WatchRollout(ctx, &sluicev1.WatchRolloutRequest{Id: id})
	check(r.t, err)
	for seen := (*sluicev1.Rollout)(nil); ; {
		response, err := stream.Recv()
		if err != nil {
			r.t.Fatalf("%v, after {%v}", err, seen)
		}
		next := response.GetRollout()
		if seen != nil {
			for _, n := range next.GetNodes() {
				seen.Nodes[n.GetPosition()] = n
			}
			next.Nodes = seen.GetNodes()
		}
		if seen = next; condition(seen) {
			if seen.GetFinishTime() != nil && !errors.Is(errorOf(stream.Recv()), io.EOF) {
				r.t.Error("the watch goes on after the final state")
			}
			return seen
		}
	}
}

func (r *rig) awaitState(id string, state sluicev1.RolloutState) *sluicev1.Rollout {
	r.t.Helper()
	return r.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetState() == state })
}

func TestAWholeRolloutOfEachMode(t *testing.T) {
	const (
		replaced = "map[delete n1:1 delete n2:1 drain n1:1 drain n2:1 taint n1:1 taint n2:1 wait n1:1 wait n2:1]"
		swapped  = "map[TASK_KIND_ADD n1:1 TASK_KIND_ADD n2:1 TASK_KIND_REMOVE n1:1 TASK_KIND_REMOVE n2:1]"
	)
	onBoth(t, func(t *testing.T, r *rig) {
		for name, c := range map[string]struct {
			spec                  *sluicev1.RolloutSpec
			nodes, actions, tasks string
		}{
			"replace": {&sluicev1.RolloutSpec{Mode: replace}, "[n3 n4]", replaced, swapped},
			"managed": {&sluicev1.RolloutSpec{Mode: replace, Managed: true}, "[n3 n4]", replaced, "map[]"},
			"surge": {
				&sluicev1.RolloutSpec{Mode: replace, MaxSurge: "2", MaxUnavailable: "0"}, "[n3 n4]",
				"map[delete n1:1 delete n2:1 drain n1:1 drain n2:1 taint n1:1 taint n2:1]", swapped,
			},
			"reboot": {
				&sluicev1.RolloutSpec{Mode: reboot}, "[n1 n2]",
				"map[drain n1:1 drain n2:1 taint n1:2 taint n2:2 uncordon n1:1 uncordon n2:1 wait n1:1 wait n2:1]", "map[TASK_KIND_REBOOT n1:1 TASK_KIND_REBOOT n2:1]",
			},
		} {
			check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: name})))
			p := newPool(t, name, 2)
			p.connect(r)
			p.runTasks(r)
			c.spec.Clusters, c.spec.NodeSelector = []string{name}, "all"
			watched := r.awaitState(r.roll(c.spec), succeeded)
			equal(t, name+": the watch's changes against a get", cmp.Diff(watched, r.rollout(watched.GetId()), protocmp.Transform()), "")
			nodes, actions, tasks := p.counts()
			equal(t, name, [3]string{nodes, actions, tasks}, [3]string{c.nodes, c.actions, c.tasks})
		}
	})
}

func holdDrains(s *sluicev1.ActionSpec) *sluicev1.Status {
	if s.GetDrainNode() != nil {
		return &sluicev1.Status{State: sluicev1.State_STATE_RUNNING, NodeUid: "uid-" + s.GetNodeName(), Message: "held"}
	}
	return nil
}

func TestClustersGoInOrderAndATokenNeedsThemAll(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		a, b := newPool(t, "a", 1), newPool(t, "b", 2)
		a.connect(r)
		b.connect(r)
		both, onlyA := r.with(write, "a", "b"), r.with(write, "a")
		request := &sluicev1.CreateRolloutRequest{Spec: rolloutOf(replace, "all", "b", "a")}
		fails(t, errorOf(r.CreateRollout(onlyA, request)), codes.PermissionDenied, `"b"`)
		created, err := r.CreateRollout(both, request)
		check(t, err)
		id := created.GetRollout().GetId()

		missing := fmt.Sprintf("rollout %q not found", id)
		fails(t, errorOf(r.GetRollout(onlyA, &sluicev1.GetRolloutRequest{Id: id})), codes.NotFound, missing)
		fails(t, errorOf(r.AbortRollout(onlyA, &sluicev1.AbortRolloutRequest{Id: id})), codes.NotFound, missing)
		for ctx, want := range map[context.Context]int{both: 1, onlyA: 0} {
			listed, err := r.ListRollouts(ctx, &sluicev1.ListRolloutsRequest{Cluster: "a"})
			check(t, err)
			equal(t, "rollouts listed", len(listed.GetRollouts()), want)
		}
		r.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetNodes()[0].GetTask().GetOffered() })
		polled, err := r.PollTasks(onlyA, &sluicev1.PollTasksRequest{RolloutId: id, Wait: durationpb.New(0)})
		check(t, err)
		equal(t, "tasks of another cluster", len(polled.GetTasks()), 0)
		_, actions, _ := a.counts()
		equal(t, "actions in the later cluster", actions, "map[]")

		a.runTasks(r)
		b.runTasks(r)
		equal(t, "nodes done", r.awaitState(id, succeeded).GetCounts().GetDone(), 3)
		r.hasMetrics(`sluice_server_rollouts_created_total 1`, `sluice_server_rollouts_finished_total{state="succeeded"} 1`, `sluice_server_rollouts{state="running"} 0`,
			`sluice_server_rollout_nodes_total{result="done"} 3`, `sluice_server_rollout_tasks_total{kind="add",result="succeeded"} 3`)
	})
}

func TestPauseResumeAndAbort(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPool(t, "a", 2)
		p.answer = holdDrains
		p.connect(r)
		id := r.roll(rolloutOf(reboot, "all", "a"))
		drain := r.await(id, func(seen *sluicev1.Rollout) bool { return seen.GetNodes()[0].GetMessage() == "held" }).GetNodes()[0].GetAction()
		equal(t, "operators are sent the action's spec", drain.GetSpec() != nil, false)

		pause, err := r.PauseRollout(r.root(), &sluicev1.PauseRolloutRequest{Id: id})
		check(t, err)
		equal(t, "paused, without nodes", fmt.Sprint(pause.GetRollout().GetState(), pause.GetRollout().GetNodes()), "ROLLOUT_STATE_PAUSED []")
		resume, err := r.ResumeRollout(r.root(), &sluicev1.ResumeRolloutRequest{Id: id})
		check(t, err)
		equal(t, "resumed", resume.GetRollout().GetState(), sluicev1.RolloutState_ROLLOUT_STATE_RUNNING)
		check(t, errorOf(r.AbortRollout(r.root(), &sluicev1.AbortRolloutRequest{Id: id})))
		r.awaitState(id, aborted)

		canceled, err := r.GetAction(r.root(), &sluicev1.GetActionRequest{Id: drain.GetId()})
		check(t, err)
		equal(t, "the drain", canceled.GetAction().GetStatus().GetState(), sluicev1.State_STATE_CANCELED)
		fails(t, errorOf(r.PauseRollout(r.root(), &sluicev1.PauseRolloutRequest{Id: id})), codes.FailedPrecondition, "has ended")
		for _, line := range []string{"Rollout created", "Rollout pause requested", "Rollout resume requested", "Rollout abort requested"} {
			equal(t, line, strings.Count(r.log(), `msg="`+line+`" by=`), 1)
		}
		eventually(t, "the query for the nodes to end", func() bool { return r.unfinished() == 0 })
	})
}

func TestARepeatedRequestNeedsNoAgent(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		disconnect := newPool(t, "a", 1).connect(r)
		request := &sluicev1.CreateRolloutRequest{Spec: rolloutOf(reboot, "all", "a"), RequestId: "key"}
		ids := make(chan string)
		for range 4 {
			go func() {
				response, err := r.CreateRollout(r.root(), request)
				ids <- fmt.Sprint(response.GetRollout().GetId(), " ", err)
			}()
		}
		first := receive(t, ids)
		for range 3 {
			equal(t, "a request at the same time", receive(t, ids), first)
		}
		disconnect()
		again, err := r.CreateRollout(r.root(), request)
		equal(t, "a later request", fmt.Sprint(again.GetRollout().GetId(), " ", err), first)
		equal(t, "its nodes", len(again.GetRollout().GetNodes()), 1)
		request.Spec.Note = "other"
		fails(t, errorOf(r.CreateRollout(r.root(), request)), codes.AlreadyExists, again.GetRollout().GetId())
	})
}

func TestBadRolloutRequestsNameTheirCause(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p, ctx := newPool(t, "a", 1), r.root()
		p.answer = func(s *sluicev1.ActionSpec) *sluicev1.Status {
			return map[string]*sluicev1.Status{
				"old":       {State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_UNSUPPORTED},
				"forbidden": {State: sluicev1.State_STATE_FAILED, Reason: sluicev1.Reason_REASON_POLICY, Message: "the policy's actions forbids wait"},
				"nameless":  {State: sluicev1.State_STATE_SUCCEEDED, NodeChanges: &sluicev1.NodeChanges{Nodes: []*sluicev1.NodeState{{Name: "n", Uid: "\x00"}}}},
			}[s.GetWaitForNodes().GetNodeSelector()]
		}
		p.connect(r)
		create := func(spec *sluicev1.RolloutSpec) error {
			return errorOf(r.CreateRollout(ctx, &sluicev1.CreateRolloutRequest{Spec: spec}))
		}
		fails(t, create(nil), codes.InvalidArgument, "spec: ")
		fails(t, create(rolloutOf(reboot, "a in", "a")), codes.InvalidArgument, "node_selector: ")
		fails(t, create(rolloutOf(reboot, "all", "a", "b c")), codes.InvalidArgument, "clusters[1]: ")
		fails(t, create(rolloutOf(reboot, "all", "a", "none")), codes.NotFound, `"none"`)
		fails(t, create(rolloutOf(reboot, "z9", "a")), codes.FailedPrecondition, `no node of cluster "a" matches`)
		fails(t, create(rolloutOf(reboot, "old", "a")), codes.FailedPrecondition, "too old")
		fails(t, create(rolloutOf(reboot, "forbidden", "a")), codes.FailedPrecondition, "forbids wait")
		fails(t, create(rolloutOf(reboot, "nameless", "a")), codes.FailedPrecondition, "valid name and UID")
		fails(t, errorOf(r.CreateRollout(ctx, &sluicev1.CreateRolloutRequest{RequestId: "\x00"})), codes.InvalidArgument, "request_id: ")
		fails(t, errorOf(r.PollTasks(ctx, &sluicev1.PollTasksRequest{MaxTasks: -1})), codes.InvalidArgument, "max_tasks: ")
		fails(t, errorOf(r.PollTasks(ctx, &sluicev1.PollTasksRequest{Cluster: "none"})), codes.NotFound, `"none"`)
		fails(t, errorOf(r.GetRollout(ctx, &sluicev1.GetRolloutRequest{})), codes.InvalidArgument, "id: ")
		id := r.roll(rolloutOf(reboot, "all", "a"))
		for _, bad := range []string{"\x00", "-0-add", "abc-0-add", id + "-1-add", id[:8]} {
			fails(t, errorOf(r.GetRollout(ctx, &sluicev1.GetRolloutRequest{Id: bad})), codes.NotFound, "not found")
			fails(t, errorOf(r.FinishTask(ctx, &sluicev1.FinishTaskRequest{Id: bad})), codes.NotFound, "not found")
		}
	})
}

func TestRolloutsAreListedPrunedAndDeletedWithTheirCluster(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		r, p := start(t, database, Options{Retention: time.Second}), newPool(t, "a", 1)
		p.join("z2")
		p.join("z3")
		p.connect(r)
		ids := []string{r.roll(rolloutOf(reboot, "z1", "a")), r.roll(rolloutOf(reboot, "z2", "a")), r.roll(rolloutOf(reboot, "z3", "a"))}
		list := func(request *sluicev1.ListRolloutsRequest) string {
			var found []string
			for more := true; more; more = request.GetPageToken() != "" {
				response, err := r.ListRollouts(r.root(), request)
				check(t, err)
				for _, header := range response.GetRollouts() {
					found = append(found, fmt.Sprint(slices.Index(ids, header.GetId())))
				}
				request.PageToken = response.GetNextPageToken()
			}
			return strings.Join(found, " ")
		}
		equal(t, "in pages", list(&sluicev1.ListRolloutsRequest{PageSize: 2}), "2 1 0")
		equal(t, "by id", list(&sluicev1.ListRolloutsRequest{IdPrefix: strings.ToUpper(ids[1][:8])}), "1")
		equal(t, "of another cluster", list(&sluicev1.ListRolloutsRequest{Cluster: "b"}), "")
		equal(t, "by no id", list(&sluicev1.ListRolloutsRequest{IdPrefix: "\x00"}), "")

		check(t, errorOf(r.AbortRollout(r.root(), &sluicev1.AbortRolloutRequest{Id: ids[1]})))
		eventually(t, "the finished one to be pruned", func() bool { return list(&sluicev1.ListRolloutsRequest{}) == "2 0" })

		watch, err := r.WatchRollout(r.root(), &sluicev1.WatchRolloutRequest{Id: ids[0]})
		check(t, err)
		check(t, errorOf(watch.Recv()))
		fails(t, errorOf(r.DeleteCluster(r.root(), &sluicev1.DeleteClusterRequest{Name: "a"})), codes.FailedPrecondition, "unfinished rollout")
		check(t, errorOf(r.DeleteCluster(r.root(), &sluicev1.DeleteClusterRequest{Name: "a", Force: true})))
		equal(t, "after the cluster", list(&sluicev1.ListRolloutsRequest{}), "")
		for err == nil {
			err = errorOf(watch.Recv())
		}
		fails(t, err, codes.NotFound, "not found")
	})
}

func TestNoForceRemovesAClusterWhoseRolloutIsAtWorkInAnother(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	newPool(t, "a", 1).connect(r)
	newPool(t, "b", 1).connect(r)
	r.roll(rolloutOf(reboot, "all", "a", "b"))

	fails(t, errorOf(r.DeleteCluster(r.root(), &sluicev1.DeleteClusterRequest{Name: "b", Force: true})), codes.FailedPrecondition, "abort it first")
}

func TestATaskPollEndsWithItsTokenOrItsServer(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	token, ended := r.token(write, "a"), make(chan error)
	for _, ctx := range []context.Context{r.as(token.GetSecret()), r.root()} {
		go func() {
			ended <- errorOf(r.PollTasks(ctx, &sluicev1.PollTasksRequest{Wait: durationpb.New(time.Hour)}))
		}()
	}
	eventually(t, "the polls to open", func() bool { return r.openCalls("PollTasks") == 2 && r.authorizedCalls() == 2 })
	r.revoke(token)
	fails(t, receive(t, ended), codes.Unauthenticated, "")
	r.stop()
	fails(t, receive(t, ended), codes.Unavailable, "")
}

func TestTheLargestRolloutAndPlanFitAResponse(t *testing.T) {
	t.Parallel()
	name, text := strings.Repeat("n", 253), strings.Repeat("x", 512)
	r, plan := &sluicev1.Rollout{Spec: &sluicev1.RolloutSpec{Note: strings.Repeat("x", maxRolloutSpecBytes)}}, &sluicev1.RolloutPlan{}
	for i := range int32(driver.MaxNodes) {
		r.UnrelatedNodeUids = append(r.UnrelatedNodeUids, name)
		r.Nodes = append(r.Nodes, &sluicev1.RolloutNode{
			Position: i, Cluster: name[:63], Name: name, Since: timestamppb.Now(), Stage: sluicev1.RolloutStage_ROLLOUT_STAGE_DRAINING,
			Failure: text, Warnings: []string{text}, Workloads: []*sluicev1.Workload{{Name: name}},
		})
		plan.Nodes = append(plan.Nodes, &sluicev1.PlannedNode{Name: name, Zone: name[:63], Blocker: text})
	}
	for _, failed := range []int{driver.MaxNodes, 1} {
		for _, n := range r.GetNodes()[:driver.MaxNodes-failed] {
			n.Failure = ""
		}
		response := &sluicev1.GetRolloutResponse{Rollout: shown(r, r.GetNodes())}
		nodes := response.GetRollout().GetNodes()
		equal(t, "it fits", proto.Size(response) <= maxMessageBytes, true)
		equal(t, "nodes", len(nodes), driver.MaxNodes)
		equal(t, "the first failure is whole", nodes[driver.MaxNodes-failed].GetFailure(), text)
		equal(t, "workloads sent, and kept", fmt.Sprint(len(nodes[0].GetWorkloads()), len(r.GetNodes()[0].GetWorkloads())), "0 1")
	}
	response := &sluicev1.PlanRolloutResponse{Plans: []*sluicev1.RolloutPlan{plan}}
	clipBlockers(response)
	equal(t, "the plan fits, with its blockers", proto.Size(response) <= maxMessageBytes && len(plan.GetNodes()[0].GetBlocker()) > 50, true)
}
