package server

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

var onePage = &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED, NodePage: &sluicev1.NodePage{Nodes: []*sluicev1.Node{{Name: "n1"}}}}

// inspect starts a listing, and returns where its outcome will be.
func (r *rig) inspect(ctx context.Context) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		response, err := r.InspectNodes(ctx, &sluicev1.InspectNodesRequest{Cluster: "a"})
		if err == nil && len(response.GetPage().GetNodes()) != 1 {
			err = fmt.Errorf("the answer is {%v}", response)
		}
		outcome <- err
	}()
	return outcome
}

// takeQuery polls as an agent whose slots are full.
func (r *rig) takeQuery(ctx context.Context) *sluicev1.Lease {
	r.t.Helper()
	response, err := r.PollActions(ctx, &sluicev1.PollActionsRequest{ClusterUid: "uid", ReadOnly: true, Wait: durationpb.New(waitTimeout)})
	check(r.t, err)
	equal(r.t, "the offer of read-only polls", response.GetSupportsReadOnly(), true)
	equal(r.t, "leases", len(response.GetLeases()), 1)
	return response.GetLeases()[0]
}

func (r *rig) unfinished() int32 {
	r.t.Helper()
	response, err := r.ListClusters(r.root(), &sluicev1.ListClustersRequest{})
	check(r.t, err)
	return response.GetClusters()[0].GetUnfinishedActions()
}

func TestAQueryPassesAFullBacklogAndLeavesNoTrace(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		r := start(t, database, Options{MaxUnfinishedActions: 2})
		other := r // The replica that the agent polls.
		if filepath.Base(t.Name()) == "postgres" {
			other = start(t, database, Options{})
		}
		reader, poller := r.with(read, "a"), r.with(agent, "a")
		first := r.create("a", "n1")
		watch, err := r.WatchActions(reader, &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: "a"}, AfterRevision: r.create("a", "n2").GetRevision()})
		check(t, err)

		answer := r.inspect(reader)
		lease := other.takeQuery(poller)
		for _, filter := range []*sluicev1.ListActionsRequest{{}, {States: []sluicev1.State{sluicev1.State_STATE_RUNNING}}, {IdPrefix: lease.GetActionId()}} {
			filter.Cluster = "a"
			listed, err := r.ListActions(reader, filter)
			check(t, err)
			equal(t, "a list shows the query", strings.Contains(listed.String(), lease.GetActionId()), false)
		}
		fails(t, errorOf(r.GetAction(reader, &sluicev1.GetActionRequest{Id: lease.GetActionId()})), codes.NotFound, "not found")
		other.ack(poller, lease, onePage)
		check(t, receive(t, answer))

		equal(t, "unfinished actions", r.unfinished(), 2)
		equal(t, "the query is kept", errorOf(r.server.store.Get(t.Context(), lease.GetActionId())) == nil, false)
		equal(t, "the query is in the log", strings.Contains(r.log()+other.log(), lease.GetActionId()), false)
		check(t, errorOf(r.CancelAction(r.root(), &sluicev1.CancelActionRequest{Id: first.GetId()})))
		seen, err := watch.Recv()
		check(t, err)
		equal(t, "the watch's next action", seen.GetAction().GetId(), first.GetId())
	})
}

func TestWhatAnAgentCannotAnswerIsAnErrorAndAFailingPlanIsNot(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	reader, poller := r.with(read, "a"), r.with(agent, "a")
	failure := func(reason sluicev1.Reason, message string) *sluicev1.Status {
		return &sluicev1.Status{State: sluicev1.State_STATE_FAILED, Reason: reason, Message: message}
	}
	for want, result := range map[string]*sluicev1.Status{
		"too old":         failure(sluicev1.Reason_REASON_UNSUPPORTED, "spec: field number 16 is unknown to this release"),
		"policy's action": failure(sluicev1.Reason_REASON_POLICY, "the policy's actions forbids this"),
		"no answer":       {State: sluicev1.State_STATE_SUCCEEDED},
	} {
		answer := r.inspect(reader)
		r.ack(poller, r.takeQuery(poller), result)
		fails(t, receive(t, answer), codes.FailedPrecondition, want)
	}

	planned := make(chan *sluicev1.PlanRemovalResponse, 1)
	go func() {
		response, _ := r.PlanRemoval(reader, &sluicev1.PlanRemovalRequest{Cluster: "a", Query: &sluicev1.PlanRemoval{Nodes: []string{"n1"}}})
		planned <- response
	}()
	blocked := failure(sluicev1.Reason_REASON_DISRUPTION_BUDGET, "would time out")
	blocked.Plan = &sluicev1.RemovalPlan{}
	r.ack(poller, r.takeQuery(poller), blocked)
	equal(t, "the plan's reason", receive(t, planned).GetStatus().GetReason(), blocked.GetReason())
}

func TestABadQueryNamesItsField(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	for field, query := range map[string]*sluicev1.InspectNodes{
		"query.node_selector: ": {NodeSelector: "a in"},
		"query.page_token: ":    {PageToken: "garbage"},
		"query.page_size: ":     {PageSize: -1},
	} {
		fails(t, errorOf(r.InspectNodes(r.root(), &sluicev1.InspectNodesRequest{Cluster: "a", Query: query})), codes.InvalidArgument, field)
	}
	fails(t, errorOf(r.PlanRemoval(r.root(), &sluicev1.PlanRemovalRequest{Cluster: "a"})), codes.InvalidArgument, "query.nodes: ")
	fails(t, errorOf(r.InspectNodes(r.root(), &sluicev1.InspectNodesRequest{Cluster: "none"})), codes.NotFound, "none")
}

func TestATokenCannotFloodAnAgentAndASilentAgentIsAnError(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	reader, poller := r.with(read, "a"), r.with(agent, "a")
	var answers []<-chan error
	for range maxOpenQueries {
		answers = append(answers, r.inspect(reader))
	}
	eventually(t, "the queries to be stored", func() bool { return r.unfinished() == maxOpenQueries })
	fails(t, receive(t, r.inspect(reader)), codes.ResourceExhausted, "open")
	answers = append(answers, r.inspect(r.with(read, "a")))
	lease := r.takeQuery(poller) // As by a poll whose agent has died.

	for _, answer := range answers {
		fails(t, receive(t, answer), codes.FailedPrecondition, "no agent")
	}
	equal(t, "unfinished actions", r.unfinished(), 0)
	equal(t, "a late answer", r.ack(poller, lease, onePage).GetVerdict(), sluicev1.Verdict_VERDICT_LEASE_LOST)

	c, began, admitted := newCaller(&sluicev1.Token{}, 1, 1), time.Now(), 0
	for range 10 * queryBurst {
		if done, err := c.enterQuery("a"); status.Code(err) != codes.ResourceExhausted {
			done()
			admitted++
		}
	}
	if most := queryBurst + int(time.Since(began).Seconds()*maxQueryRate) + 1; admitted < queryBurst || admitted > most {
		t.Errorf("%d queries in a row were admitted, want %d to %d", admitted, queryBurst, most)
	}
}
