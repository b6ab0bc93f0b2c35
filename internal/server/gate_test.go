package server

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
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
