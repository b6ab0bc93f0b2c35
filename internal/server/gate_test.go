package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (r *rig) methods() (names []string) {
	for service, info := range r.server.grpc.GetServiceInfo() {
		for _, method := range info.Methods {
			names = append(names, "/"+service+"/"+method.Name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

// call sends one request to a method of any shape, and returns its first response.
func (r *rig) call(ctx context.Context, method string, request proto.Message) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := r.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return "", err
	}
	if err := errors.Join(stream.SendMsg(request), stream.CloseSend()); err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	response := &emptypb.Empty{}
	err = stream.RecvMsg(response)
	return string(response.ProtoReflect().GetUnknown()), err
}

var listServices = &grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}

func TestEveryMethodHasARule(t *testing.T) {
	t.Parallel()
	served, ruled := start(t, "", Options{}).methods(), slices.Sorted(maps.Keys(rules))
	if !slices.Equal(served, ruled) {
		t.Errorf("served %v\nbut there are rules for %v", served, ruled)
	}
}

func TestMethodWithoutARuleAdmitsNobody(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	stream := callStream{ctx: metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", "Bearer "+rootSecret))}
	fails(t, r.server.gate("New", rules["/new.Service/New"], stream, func(grpc.ServerStream) error { return nil }), codes.PermissionDenied, "New")
}

func TestPanicFailsOnlyItsCall(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{Dev: true})
	fails(t, r.server.gate("Bug", admins, callStream{ctx: t.Context()}, func(grpc.ServerStream) error { panic("bug") }), codes.Internal, "log")
	equal(t, "calls left open", r.authorizedCalls(), 0)
}

// Every method is aimed at the cluster "victim", with each kind of token that must not get through.
func TestEveryMethodAgainstEveryWrongToken(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: "victim"})))
		id, owner := r.create("victim", "n1").GetId(), r.token(agent, "victim")
		leases, err := r.poll(r.as(owner.GetSecret()), "uid")
		check(t, err)
		r.create("victim", "n2")
		rolloutID := r.storeRollout("victim")
		const denied, hidden = codes.PermissionDenied, codes.NotFound
		const everyone, operators, writing = "agent read write admin", "read write admin", "write admin"
		table := map[string]struct {
			request  proto.Message
			roles    string
			outsider codes.Code // For a token with one of those roles, of another cluster.
		}{
			"PollActions":          {&sluicev1.PollActionsRequest{Cluster: "victim", ClusterUid: "uid"}, "agent", denied},
			"AckActions":           {&sluicev1.AckActionsRequest{LeaseToken: leases[0].GetToken(), Sequence: 1, Status: &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}}, "agent", codes.OK},
			"CreateAction":         {drain("victim", "n3"), writing, denied},
			"CancelAction":         {&sluicev1.CancelActionRequest{Id: id}, writing, hidden},
			"GetAction":            {&sluicev1.GetActionRequest{Id: id}, operators, hidden},
			"ListActions":          {&sluicev1.ListActionsRequest{Cluster: "victim"}, operators, denied},
			"WatchActions":         {&sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Id{Id: id}}, operators, hidden},
			"InspectNodes":         {&sluicev1.InspectNodesRequest{Cluster: "victim"}, operators, denied},
			"PlanRemoval":          {&sluicev1.PlanRemovalRequest{Cluster: "victim"}, operators, denied},
			"CreateRollout":        {&sluicev1.CreateRolloutRequest{Spec: rolloutOf(reboot, "all", "victim"), RequestId: "key"}, writing, denied},
			"PlanRollout":          {&sluicev1.PlanRolloutRequest{Spec: rolloutOf(reboot, "all", "victim")}, operators, denied},
			"GetRollout":           {&sluicev1.GetRolloutRequest{Id: rolloutID}, operators, hidden},
			"ListRollouts":         {&sluicev1.ListRolloutsRequest{}, operators, codes.OK},
			"WatchRollout":         {&sluicev1.WatchRolloutRequest{Id: rolloutID}, operators, hidden},
			"PauseRollout":         {&sluicev1.PauseRolloutRequest{Id: rolloutID}, writing, hidden},
			"ResumeRollout":        {&sluicev1.ResumeRolloutRequest{Id: rolloutID}, writing, hidden},
			"AbortRollout":         {&sluicev1.AbortRolloutRequest{Id: rolloutID}, writing, hidden},
			"PollTasks":            {&sluicev1.PollTasksRequest{RolloutId: rolloutID, Wait: durationpb.New(0)}, writing, hidden},
			"RenewTask":            {&sluicev1.RenewTaskRequest{Id: rolloutID + "-0-reboot", Attempt: 1}, writing, hidden},
			"FinishTask":           {&sluicev1.FinishTaskRequest{Id: rolloutID + "-1-reboot", Attempt: 1}, writing, hidden},
			"ListClusters":         {&sluicev1.ListClustersRequest{}, operators, codes.OK},
			"CreateCluster":        {&sluicev1.CreateClusterRequest{Name: "victim"}, "admin", denied},
			"DeleteCluster":        {&sluicev1.DeleteClusterRequest{Name: "victim", Force: true}, "admin", denied},
			"CreateToken":          {&sluicev1.CreateTokenRequest{Role: agent, Clusters: []string{"victim"}}, "admin", denied},
			"ListTokens":           {&sluicev1.ListTokensRequest{IncludeExpired: true}, "admin", codes.OK},
			"RotateToken":          {&sluicev1.RotateTokenRequest{Id: owner.GetToken().GetId()}, "admin", hidden},
			"RevokeToken":          {&sluicev1.RevokeTokenRequest{Id: owner.GetToken().GetId()}, "admin", hidden},
			"List":                 {&emptypb.Empty{}, everyone, codes.OK},
			"Watch":                {&emptypb.Empty{}, everyone, codes.OK},
			"ServerReflectionInfo": {listServices, everyone, codes.OK},
		}
		revokedAgent, revokedAdmin := r.token(agent, "victim"), r.token(admin)
		for _, token := range []*sluicev1.CreateTokenResponse{revokedAgent, revokedAdmin} {
			check(t, errorOf(r.call(r.as(token.GetSecret()), "/grpc.health.v1.Health/List", &emptypb.Empty{})))
			r.revoke(token)
		}
		unknown, _ := newSecret()
		strangers := map[string]context.Context{
			"none": t.Context(), "empty": r.as(""), "wrong": r.as("guess"), "well-formed": r.as(unknown), "an id": r.as(owner.GetToken().GetId()),
			"revoked agent": r.as(revokedAgent.GetSecret()), "revoked admin": r.as(revokedAdmin.GetSecret()),
			"basic": metadata.AppendToOutgoingContext(t.Context(), "authorization", "Basic "+rootSecret),
			"two":   metadata.AppendToOutgoingContext(r.root(), "authorization", "Bearer guess"),
		}
		insiders, outsiders := map[string]context.Context{}, map[string]context.Context{}
		for _, role := range []sluicev1.Role{agent, read, write, admin} {
			insiders[roleName(role)], outsiders[roleName(role)] = r.with(role, "victim"), r.with(role, "b")
		}
		state := func() string {
			actions, err := r.ListActions(r.root(), &sluicev1.ListActionsRequest{Cluster: "victim"})
			check(t, err)
			tokens, err := r.call(r.root(), sluicev1.AdminService_ListTokens_FullMethodName, table["ListTokens"].request)
			check(t, err)
			// The rollout's driver changes its message meanwhile, and the cluster's revision.
			stored := r.rollout(rolloutID)
			return tokens + fmt.Sprint(actions.GetActions(), stored.GetState(), stored.GetNodes()[0].GetTask(), stored.GetNodes()[1].GetTask())
		}
		before := state()

		for _, method := range r.methods() {
			row, listed := table[path.Base(method)]
			try := func(who string, ctx context.Context, want codes.Code) {
				response, err := r.call(ctx, method, row.request)
				// An ack's response repeats the token that was sent.
				if status.Code(err) != want || strings.Contains(strings.ReplaceAll(response, leases[0].GetToken(), ""), "victim") {
					t.Errorf("%s with %s token: got %v and %q, want %v", method, who, err, response, want)
				}
			}
			if method == "/grpc.health.v1.Health/Check" {
				row.request = &emptypb.Empty{}
				try("no", t.Context(), codes.OK)
				continue
			}
			if !listed {
				t.Fatalf("%s is not in this test's table", method)
			}
			for who, ctx := range strangers {
				try(who, ctx, codes.Unauthenticated)
			}
			for role := range insiders {
				if strings.Contains(row.roles, role) {
					try("another cluster's "+role, outsiders[role], row.outsider)
				} else {
					try("the cluster's "+role, insiders[role], denied)
				}
			}
		}
		equal(t, "the victim is unchanged", state() == before, true)

		// The same requests do work with the least role that may make them. The last three end the rest.
		order := slices.DeleteFunc(r.methods(), func(m string) bool {
			return slices.Contains([]string{"Check", "CreateCluster", "AbortRollout", "RevokeToken", "DeleteCluster"}, path.Base(m)) ||
				slices.Contains([]string{"InspectNodes", "PlanRemoval", "PlanRollout"}, path.Base(m)) // They need an agent; their own tests have one.
		})
		for _, method := range append(order, sluicev1.RolloutService_AbortRollout_FullMethodName, sluicev1.AdminService_RevokeToken_FullMethodName, sluicev1.AdminService_DeleteCluster_FullMethodName) {
			row := table[path.Base(method)]
			if _, err := r.call(insiders[strings.Fields(row.roles)[0]], method, row.request); err != nil {
				t.Errorf("%s with a rightful token: %v", method, err)
			}
		}
	})
}

func TestAnotherClustersThingsLookLikeNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		keyed := drain("a", "n1")
		keyed.RequestId = "key"
		created, err := r.CreateAction(r.root(), keyed)
		check(t, err)
		r.create("a", "n2")
		outsider := r.with(admin, "b")
		same := func(method string, request func(string) proto.Message, existing, missing string) {
			_, one := r.call(outsider, method, request(existing))
			_, other := r.call(outsider, method, request(missing))
			if one == nil || other == nil || strings.ReplaceAll(one.Error(), `"`+existing+`"`, `"`+missing+`"`) != other.Error() {
				t.Errorf("%s tells them apart: %v; %v", method, one, other)
			}
		}
		id, noID := created.GetAction().GetId(), "00000000-0000-4000-8000-000000000000"
		same(sluicev1.OperatorService_GetAction_FullMethodName, func(id string) proto.Message { return &sluicev1.GetActionRequest{Id: id} }, id, noID)
		same(sluicev1.OperatorService_CancelAction_FullMethodName, func(id string) proto.Message { return &sluicev1.CancelActionRequest{Id: id} }, id, noID)
		same(sluicev1.OperatorService_WatchActions_FullMethodName, func(id string) proto.Message {
			return &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Id{Id: id}}
		}, id, noID)
		same(sluicev1.OperatorService_WatchActions_FullMethodName, func(name string) proto.Message {
			return &sluicev1.WatchActionsRequest{Target: &sluicev1.WatchActionsRequest_Cluster{Cluster: name}}
		}, "a", "z")
		same(sluicev1.OperatorService_CreateAction_FullMethodName, func(name string) proto.Message { return drain(name, "n1") }, "a", "z")
		same(sluicev1.AdminService_CreateCluster_FullMethodName, func(name string) proto.Message { return &sluicev1.CreateClusterRequest{Name: name} }, "a", "z")
		same(sluicev1.AdminService_ListTokens_FullMethodName, func(name string) proto.Message { return &sluicev1.ListTokensRequest{Cluster: name} }, "a", "z")
		same(sluicev1.AdminService_RevokeToken_FullMethodName, func(id string) proto.Message { return &sluicev1.RevokeTokenRequest{Id: id} },
			r.token(read, "a", "b").GetToken().GetId(), "0000000000000000")

		byPrefix, err := r.ListActions(outsider, &sluicev1.ListActionsRequest{Cluster: "b", IdPrefix: id[:8]})
		check(t, err)
		equal(t, "actions with its id", len(byPrefix.GetActions()), 0)
		equal(t, "revision, which counts only the cluster's own changes", byPrefix.GetRevision(), 1)

		page, err := r.ListActions(r.root(), &sluicev1.ListActionsRequest{Cluster: "a", PageSize: 1})
		check(t, err)
		fails(t, errorOf(r.ListActions(outsider, &sluicev1.ListActionsRequest{Cluster: "b", PageToken: page.GetNextPageToken()})), codes.InvalidArgument, "page_token")

		keyed.Cluster, keyed.Spec.NodeName = "b", "other"
		check(t, errorOf(r.CreateAction(outsider, keyed)))
	})
}

func TestStrangerIsAnsweredBeforeSendingARequest(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	stream, err := r.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, sluicev1.OperatorService_CreateAction_FullMethodName)
	check(t, err)
	fails(t, stream.RecvMsg(&emptypb.Empty{}), codes.Unauthenticated, "no token")
	stream, err = r.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, "/grpc.health.v1.Health/Check")
	check(t, err)
	check(t, stream.RecvMsg(&emptypb.Empty{}))
}

func TestRateLimitIsPerTokenAndSaysToRetry(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{MaxRequestRate: 1})
	busy, other := r.with(read), r.with(read)
	var err error
	admitted := -1
	for ; err == nil && admitted < 1000; admitted++ {
		_, err = r.ListClusters(busy, &sluicev1.ListClustersRequest{})
	}
	fails(t, err, codes.ResourceExhausted, "1 requests a second")
	_, retry := status.Convert(err).Details()[0].(*errdetails.RetryInfo)
	equal(t, "has RetryInfo, and came after the burst", retry && admitted >= burstSeconds, true)
	check(t, errorOf(r.ListClusters(other, &sluicev1.ListClustersRequest{})))
}

func TestOpenCallsAreLimitedPerToken(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{MaxOpenCalls: 2})
	watcher, poller := r.with(read), r.with(agent, "a")
	first, hangUp := context.WithCancel(watcher)
	defer hangUp()
	r.hold(first, "watch")
	r.hold(watcher, "watch")
	fails(t, receive(t, r.hold(watcher, "watch")), codes.ResourceExhausted, "2 polls, watches")
	hangUp()
	eventually(t, "a free slot", func() bool { return errorOf(r.ListClusters(watcher, &sluicev1.ListClustersRequest{})) == nil })

	for range maxAgentCalls {
		r.hold(poller, "poll")
	}
	fails(t, receive(t, r.hold(poller, "acks")), codes.ResourceExhausted, "100 polls, watches")
}

func TestOversizedMessageIsRefusedWithTheLimit(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	request := drain("a", "n1")
	request.Spec.Note = strings.Repeat("x", maxMessageBytes)
	fails(t, errorOf(r.CreateAction(r.root(), request)), codes.ResourceExhausted, "4194304")
	r.create("a", "n1")
}
