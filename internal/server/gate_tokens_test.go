package server

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/postgres"
)

const (
	denied, hidden               = codes.PermissionDenied, codes.NotFound
	everyone, operators, writing = "agent read write admin", "read write admin", "write admin"
)

var listServices = &grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}

// victim is a server with something of every kind in the cluster "victim", and the tokens that must not get at it.
// The cluster "victim-paused" is there for a resume to change.
type victim struct {
	*rig
	action, lease, rolloutID, tokenID, webhook, receiver string

	// strangers have no valid token. The others are by role: insiders have the victim's clusters, and outsiders another.
	strangers, insiders, outsiders map[string]context.Context
}

func newVictim(t *testing.T, database string) *victim {
	t.Helper()
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(receiver.Close)
	v := &victim{rig: start(t, database, toLoopback), receiver: receiver.URL + "/victim"}
	for _, name := range []string{"victim", "victim-paused"} {
		check(t, errorOf(v.CreateCluster(v.root(), &sluicev1.CreateClusterRequest{Name: name})))
	}
	owner := v.token(agent, "victim")
	v.action, v.tokenID = v.create("victim", "n1").GetId(), owner.GetToken().GetId()
	leases, err := v.poll(v.as(owner.GetSecret()), "uid")
	check(t, err)
	v.create("victim", "n2")
	v.lease, v.rolloutID = leases[0].GetToken(), v.storeRollout("victim")
	check(t, errorOf(sluicev1.NewFleetServiceClient(v.conn).PauseClusters(v.root(), &sluicev1.PauseClustersRequest{Cluster: "victim-paused"})))
	hook, err := sluicev1.NewWebhookServiceClient(v.conn).CreateWebhook(v.root(), &sluicev1.CreateWebhookRequest{Url: v.receiver, Clusters: []string{"victim"}})
	check(t, err)
	v.webhook = hook.GetWebhook().GetId()

	revokedAgent, revokedAdmin := v.token(agent, "victim"), v.token(admin)
	for _, token := range []*sluicev1.CreateTokenResponse{revokedAgent, revokedAdmin} {
		check(t, errorOf(v.call(v.as(token.GetSecret()), grpc_health_v1.Health_List_FullMethodName, &emptypb.Empty{})))
		v.revoke(token)
	}
	unknown, _ := newSecret()
	v.strangers = map[string]context.Context{
		"no": t.Context(), "an empty": v.as(""), "a wrong": v.as("guess"), "a well-formed": v.as(unknown), "the id of a": v.as(v.tokenID),
		"a revoked agent": v.as(revokedAgent.GetSecret()), "a revoked admin": v.as(revokedAdmin.GetSecret()),
		"a basic":  metadata.AppendToOutgoingContext(t.Context(), "authorization", "Basic "+rootSecret),
		"a second": metadata.AppendToOutgoingContext(v.root(), "authorization", "Bearer guess"),
	}
	v.insiders, v.outsiders = map[string]context.Context{"agent": v.with(agent, "victim")}, map[string]context.Context{"agent": v.with(agent, "b")}
	for _, role := range []sluicev1.Role{read, write, admin} {
		v.insiders[spec.EnumName(role)], v.outsiders[spec.EnumName(role)] = v.with(role, "victim", "victim-paused"), v.with(role, "b")
	}
	return v
}

// state is all that a wrong token might change.
func (v *victim) state() string {
	v.t.Helper()
	actions, err := v.ListActions(v.root(), &sluicev1.ListActionsRequest{Cluster: "victim"})
	check(v.t, err)
	tokens, err := v.ListTokens(v.root(), &sluicev1.ListTokensRequest{IncludeExpired: true})
	check(v.t, err)
	hooks, err := sluicev1.NewWebhookServiceClient(v.conn).ListWebhooks(v.root(), &sluicev1.ListWebhooksRequest{})
	check(v.t, err)
	clusters, err := v.ListClusters(v.root(), &sluicev1.ListClustersRequest{})
	check(v.t, err)
	// The rollout's driver changes its message meanwhile, and the server notes when the agent was last seen.
	stored := v.rollout(v.rolloutID)
	state := fmt.Sprint(actions.GetActions(), tokens, hooks, stored.GetState(), stored.GetNodes()[0].GetTask(), stored.GetNodes()[1].GetTask())
	for _, cluster := range clusters.GetClusters() {
		if cluster.GetName() != "b" {
			state += fmt.Sprint(cluster.GetName(), cluster.GetLabels(), cluster.GetPause())
		}
	}
	return state
}

// attempt is a request that is aimed at the victim.
type attempt struct {
	rpc     string
	request proto.Message
	// roles may make it, the least first.
	roles string
	// outsider is the answer to another cluster's token with one of those roles.
	outsider codes.Code
}

// attempts are in an order in which each can succeed.
func (v *victim) attempts() []attempt {
	return []attempt{
		{"List", &emptypb.Empty{}, everyone, codes.OK},
		{"Watch", &emptypb.Empty{}, everyone, codes.OK},
		{"ServerReflectionInfo", listServices, everyone, codes.OK},

		{"AckActions", &sluicev1.AckActionsRequest{LeaseToken: v.lease, Sequence: 1, Status: &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}}, "agent", codes.OK},
		{"PollActions", &sluicev1.PollActionsRequest{Cluster: "victim", ClusterUid: "uid"}, "agent", denied},

		{"CreateAction", drain("victim", "n3"), writing, denied},
		{"GetAction", &sluicev1.GetActionRequest{Id: v.action}, operators, hidden},
		{"ListActions", &sluicev1.ListActionsRequest{Cluster: "victim"}, operators, denied},
		{"WatchActions", &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Id{Id: v.action}}, operators, hidden},
		{"WatchActions", &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: "victim"}}, operators, denied},
		{"CancelAction", &sluicev1.CancelActionRequest{Id: v.action}, writing, hidden},
		{"InspectNodes", &sluicev1.InspectNodesRequest{Cluster: "victim"}, operators, denied},
		{"PlanRemoval", &sluicev1.PlanRemovalRequest{Cluster: "victim"}, operators, denied},

		{"CreateRollout", &sluicev1.CreateRolloutRequest{Spec: rolloutOf(reboot, "all", "victim"), RequestId: "key"}, writing, denied},
		{"PlanRollout", &sluicev1.PlanRolloutRequest{Spec: rolloutOf(reboot, "all", "victim")}, operators, denied},
		{"GetRollout", &sluicev1.GetRolloutRequest{Id: v.rolloutID}, operators, hidden},
		{"ListRollouts", &sluicev1.ListRolloutsRequest{}, operators, codes.OK},
		{"WatchRollout", &sluicev1.WatchRolloutRequest{Id: v.rolloutID}, operators, hidden},
		{"PauseRollout", &sluicev1.PauseRolloutRequest{Id: v.rolloutID}, writing, hidden},
		{"ResumeRollout", &sluicev1.ResumeRolloutRequest{Id: v.rolloutID}, writing, hidden},
		{"PollTasks", &sluicev1.PollTasksRequest{RolloutId: v.rolloutID, Wait: durationpb.New(0)}, writing, hidden},
		{"RenewTask", &sluicev1.RenewTaskRequest{Id: v.rolloutID + "-0-reboot", Attempt: 1}, writing, hidden},
		{"FinishTask", &sluicev1.FinishTaskRequest{Id: v.rolloutID + "-1-reboot", Attempt: 1}, writing, hidden},
		{"AbortRollout", &sluicev1.AbortRolloutRequest{Id: v.rolloutID}, writing, hidden},

		{"GetCaller", &sluicev1.GetCallerRequest{}, operators, codes.OK},
		{"GetOverview", &sluicev1.GetOverviewRequest{}, operators, codes.OK},
		{"GetOverview", &sluicev1.GetOverviewRequest{Cluster: "victim-paused"}, operators, denied},
		{"GetCluster", &sluicev1.GetClusterRequest{Name: "victim"}, operators, denied},
		{"LabelCluster", &sluicev1.LabelClusterRequest{Name: "victim", Set: map[string]string{"env": "test"}}, "admin", denied},
		{"ListFleetActions", &sluicev1.ListFleetActionsRequest{}, operators, codes.OK},
		{"ListFleetActions", &sluicev1.ListFleetActionsRequest{IdPrefix: v.action[:8]}, operators, codes.OK},
		{"ListFleetActions", &sluicev1.ListFleetActionsRequest{Cluster: "victim"}, operators, denied},
		{"WatchFleetActions", &sluicev1.WatchFleetActionsRequest{}, operators, codes.OK},
		{"WatchFleetActions", &sluicev1.WatchFleetActionsRequest{Cluster: "victim"}, operators, denied},
		{"CancelFleetActions", &sluicev1.CancelFleetActionsRequest{AllClusters: true}, writing, codes.OK},
		{"CancelFleetActions", &sluicev1.CancelFleetActionsRequest{Cluster: "victim"}, writing, denied},
		{"PauseClusters", &sluicev1.PauseClustersRequest{AllClusters: true}, writing, codes.OK},
		{"PauseClusters", &sluicev1.PauseClustersRequest{Cluster: "victim"}, writing, denied},
		{"ResumeClusters", &sluicev1.ResumeClustersRequest{AllClusters: true}, writing, codes.OK},
		{"ResumeClusters", &sluicev1.ResumeClustersRequest{Cluster: "victim-paused"}, writing, denied},

		{"CreateWebhook", &sluicev1.CreateWebhookRequest{Url: v.receiver, Clusters: []string{"victim"}}, "admin", denied},
		{"ListWebhooks", &sluicev1.ListWebhooksRequest{}, "admin", codes.OK},
		{"DeleteWebhook", &sluicev1.DeleteWebhookRequest{Id: v.webhook}, "admin", hidden},

		{"ListClusters", &sluicev1.ListClustersRequest{}, operators, codes.OK},
		{"ListClusters", &sluicev1.ListClustersRequest{NamePrefix: "vic"}, operators, codes.OK},
		{"CreateToken", &sluicev1.CreateTokenRequest{Role: agent, Clusters: []string{"victim"}}, "admin", denied},
		{"ListTokens", &sluicev1.ListTokensRequest{IncludeExpired: true}, "admin", codes.OK},
		{"RotateToken", &sluicev1.RotateTokenRequest{Id: v.tokenID}, "admin", hidden},
		{"RevokeToken", &sluicev1.RevokeTokenRequest{Id: v.tokenID}, "admin", hidden},
		{"DeleteCluster", &sluicev1.DeleteClusterRequest{Name: "victim", Force: true}, "admin", denied},
		{"CreateCluster", &sluicev1.CreateClusterRequest{Name: "victim"}, "admin", denied},
	}
}

// entrance is one way to call an RPC: its gRPC method, or an HTTP route.
type entrance struct {
	name, rpc string
	// takes is false for a request that lacks a field of the route's path.
	takes func(proto.Message) bool
	// call sends the token that is in ctx, and returns the first response.
	call func(context.Context, proto.Message) (string, error)
}

// tryEach makes every attempt at every entrance, first with each token that must not get through and then with one that must.
func (v *victim) tryEach(entrances []entrance) {
	t, attempts := v.t, v.attempts()
	leadsTo := func(e entrance, a attempt) bool { return e.rpc == a.rpc && e.takes(a.request) }
	before := v.state()
	for _, e := range entrances {
		if !slices.ContainsFunc(attempts, func(a attempt) bool { return leadsTo(e, a) }) {
			t.Errorf("%s is not in this test's table", e.name)
		}
		for _, a := range attempts {
			if !leadsTo(e, a) {
				continue
			}
			v.withWrongTokens(a.roles, a.outsider, func(who string, ctx context.Context, want codes.Code) {
				response, err := e.call(ctx, a.request)
				// An ack's response repeats the token that was sent.
				if status.Code(err) != want || strings.Contains(strings.ReplaceAll(response, v.lease, ""), "victim") {
					t.Errorf("%s {%v} with %s token: got %v and %q, want %v", e.name, a.request, who, err, response, want)
				}
			})
			if after := v.state(); after != before {
				t.Fatalf("%s {%v} changed the victim from\n%s\nto\n%s", e.name, a.request, before, after)
			}
		}
	}
	for _, a := range attempts {
		for _, e := range entrances {
			// The reads need an agent, which their own tests have.
			if !leadsTo(e, a) || slices.Contains([]string{"InspectNodes", "PlanRemoval", "PlanRollout"}, a.rpc) {
				continue
			}
			if _, err := e.call(v.insiders[strings.Fields(a.roles)[0]], a.request); err != nil {
				t.Errorf("%s {%v} with a rightful token: %v", e.name, a.request, err)
			}
		}
	}
}

func (v *victim) withWrongTokens(roles string, outsider codes.Code, try func(who string, ctx context.Context, want codes.Code)) {
	for who, ctx := range v.strangers {
		try(who, ctx, codes.Unauthenticated)
	}
	for role := range v.insiders {
		if strings.Contains(roles, role) {
			try("another cluster's "+role, v.outsiders[role], outsider)
		} else {
			try("the cluster's "+role, v.insiders[role], denied)
		}
	}
}

func TestEveryMethodAgainstEveryWrongToken(t *testing.T) {
	postgres.OnBoth(t, func(t *testing.T, database string) {
		v := newVictim(t, database)
		var entrances []entrance
		for _, method := range v.methods() {
			if method == grpc_health_v1.Health_Check_FullMethodName {
				check(t, errorOf(v.call(t.Context(), method, &emptypb.Empty{})))
				continue
			}
			entrances = append(entrances, entrance{
				name: method, rpc: path.Base(method), takes: func(proto.Message) bool { return true },
				call: func(ctx context.Context, request proto.Message) (string, error) { return v.call(ctx, method, request) },
			})
		}
		v.tryEach(entrances)
	})
}
