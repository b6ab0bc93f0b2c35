package console

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

func TestEveryScreenCanBeEmpty(t *testing.T) {
	t.Parallel()
	for target, says := range map[string]string{
		"/": "no clusters yet", "/clusters": "no clusters yet", "/clusters/prod": "Asking the cluster", "/clusters/prod?wait=on": "No node matches",
		"/actions": "no actions yet", "/actions/a": "No agent has reported", "/rollouts": "no rollouts yet", "/rollouts/r": "No node matches",
		"/rollouts/new": "The plan comes first", "/webhooks": "no webhooks", "/stop": "No action is pending",
	} {
		newRig(t).want(signedIn(request(target, "")), http.StatusOK, says)
	}
}

// An agent is silent after two minutes, which is too long for a browser test to wait.
func TestSilentAgentsNeedAttention(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.answer("ListClusters", &v1.ListClustersResponse{Clusters: []*v1.Cluster{{Name: "prod"}}}, nil)
	r.want(signedIn(request("/", "")), http.StatusOK, "Nothing is stuck")

	silent := &v1.Cluster{Name: "edge-7", LastSeenTime: timestamppb.New(time.Now().Add(-time.Hour))}
	r.answer("GetOverview", &v1.GetOverviewResponse{SilentClusters: []*v1.Cluster{silent}, MoreSilentClusters: true}, nil)
	page := r.want(signedIn(request("/", "")), http.StatusOK, "<b>1+</b> Silent agents", `href="/clusters/edge-7"`).Body.String()
	equal(t, "whether it says that all is well", strings.Contains(page, "Nothing is stuck"), false)
}

func TestOnlyTheAPISaysThatAMachineIsSafeToPowerOff(t *testing.T) {
	t.Parallel()
	drain, succeeded := &v1.ActionSpec_DrainNode{DrainNode: &v1.DrainNode{}}, v1.State_STATE_SUCCEEDED
	pool := &v1.ActionSpec{Kind: &v1.ActionSpec_DrainPool{DrainPool: &v1.DrainPool{}}}
	for name, c := range map[string]struct {
		spec          *v1.ActionSpec
		status        *v1.Status
		safe, notSafe int
	}{
		"a safe drain":            {&v1.ActionSpec{Kind: drain}, &v1.Status{State: succeeded, SafeToPowerOff: true}, 1, 0},
		"a success that is not":   {&v1.ActionSpec{Kind: drain}, &v1.Status{State: succeeded}, 0, 1},
		"a dry run":               {&v1.ActionSpec{Kind: drain, DryRun: true}, &v1.Status{State: succeeded}, 0, 1},
		"a pool, for each node":   {pool, &v1.Status{State: succeeded, Nodes: []*v1.NodeReport{{State: succeeded, SafeToPowerOff: true}, {State: succeeded}}}, 1, 1},
		"a drain that still runs": {&v1.ActionSpec{Kind: drain}, &v1.Status{State: v1.State_STATE_RUNNING}, 0, 1},
	} {
		r := newRig(t)
		r.answer("GetAction", &v1.GetActionResponse{Action: &v1.Action{Spec: c.spec, Status: c.status}}, nil)
		page := r.want(signedIn(request("/actions/a", "")), http.StatusOK).Body.String()
		equal(t, name+": safe", strings.Count(page, ">Safe"), c.safe)
		equal(t, name+": not safe", strings.Count(page, ">Not safe"), c.notSafe)
	}
}

// largeRollout has nodes in three zones and at every stage. The last one has failed.
func largeRollout(nodes int) *v1.GetRolloutResponse {
	r := &v1.Rollout{Spec: &v1.RolloutSpec{}}
	for i := range int32(nodes) {
		r.Nodes = append(r.Nodes, &v1.RolloutNode{Position: i, Name: fmt.Sprint("n", i), Zone: fmt.Sprint("z", i%3), Stage: v1.RolloutStage(1 + i%17)})
	}
	r.Nodes[nodes-1].Failure = "it broke"
	return &v1.GetRolloutResponse{Rollout: r}
}

func TestALargeRolloutStaysASmallPageWithItsFailuresFirst(t *testing.T) {
	t.Parallel()
	for nodes, drawn := range map[int]int{1000: 1000, 10_000: 0} {
		r := newRig(t)
		r.answer("GetRollout", largeRollout(nodes), nil)
		page := r.want(signedIn(request("/rollouts/r", "")), http.StatusOK, "it broke").Body.String()
		equal(t, "nodes in the grid", strings.Count(page, "<i title="), drawn)
		equal(t, "nodes in the list", strings.Count(page, `<tr id="node-`), pageSize)
		equal(t, "whether it is under 100 KiB", len(page) < 100<<10, true)
	}
}

func TestEveryStageHasAColumn(t *testing.T) {
	t.Parallel()
	for number, name := range v1.RolloutStage_name {
		stage := v1.RolloutStage(number)
		unfinished := number == 0 || stage == v1.RolloutStage_ROLLOUT_STAGE_VANISHED || stage == v1.RolloutStage_ROLLOUT_STAGE_ABANDONED
		equal(t, name+" is shown as not done", phases[phaseOf(&v1.RolloutNode{Stage: stage})].Name == "Not done", unfinished)
	}
}

func TestTheOverviewShowsTheStartOfEachListUnlessAskedForMore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.answer("GetOverview", &v1.GetOverviewResponse{
		Blockers:       []*v1.Blocker{{Actions: slices.Repeat([]*v1.StuckAction{{NodeName: "held"}}, 20)}},
		SilentClusters: []*v1.Cluster{{Name: "new"}}, MoreSilentClusters: true,
	}, nil)
	short := r.want(signedIn(request("/", "")), http.StatusOK, `href="/?long=1#stuck">17 more`, `href="/?long=1#silent"`, ">never<").Body.String()
	long := r.want(signedIn(request("/?long=1", "")), http.StatusOK).Body.String()
	equal(t, "drains shown", fmt.Sprint(strings.Count(short, ">held<"), strings.Count(long, ">held<")), "3 20")
}

func TestAnOldResultIsNotCalledSafe(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for age, want := range map[time.Duration]string{0: `good"><strong>Safe to power off`, time.Hour: `quiet"><strong>Was safe to power off`} {
		r.answer("GetAction", &v1.GetActionResponse{Action: &v1.Action{
			Spec:   &v1.ActionSpec{NodeName: "n1", Kind: &v1.ActionSpec_DrainNode{DrainNode: &v1.DrainNode{}}},
			Status: &v1.Status{State: v1.State_STATE_SUCCEEDED, SafeToPowerOff: true, VerifyTime: timestamppb.New(time.Now().Add(-age))},
		}}, nil)
		r.want(signedIn(request("/actions/a", "")), http.StatusOK, want)
	}
}

func TestAWebhookShowsItsLossesAndNotItsSecret(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.answer("ListWebhooks", &v1.ListWebhooksResponse{Webhooks: []*v1.Webhook{{Url: "https://user:hush@example.com/hush?hush", DroppedEvents: 3}}}, nil)
	page := r.want(signedIn(request("/webhooks", "")), http.StatusOK, "example.com", "3 dropped").Body.String()
	equal(t, "secrets", strings.Count(page, "hush"), 0)
}
