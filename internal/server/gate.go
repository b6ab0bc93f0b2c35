package server

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// rule says who may call a method. The zero rule allows nobody.
type rule struct {
	public bool
	roles  []sluicev1.Role
}

var (
	anyone  = rule{public: true}
	agents  = rule{roles: []sluicev1.Role{sluicev1.Role_ROLE_AGENT}}
	admins  = rule{roles: []sluicev1.Role{sluicev1.Role_ROLE_ADMIN}}
	writers = rule{roles: []sluicev1.Role{sluicev1.Role_ROLE_WRITE, sluicev1.Role_ROLE_ADMIN}}
	readers = rule{roles: []sluicev1.Role{sluicev1.Role_ROLE_READ, sluicev1.Role_ROLE_WRITE, sluicev1.Role_ROLE_ADMIN}}
	tokens  = rule{roles: slices.Concat(agents.roles, readers.roles)}
)

// rules is all of authorisation by role. Which clusters a call may touch is for its handler to check.
var rules = map[string]rule{
	sluicev1.ActionService_PollActions_FullMethodName: agents,
	sluicev1.ActionService_AckActions_FullMethodName:  agents,

	sluicev1.OperatorService_GetAction_FullMethodName:    readers,
	sluicev1.OperatorService_ListActions_FullMethodName:  readers,
	sluicev1.OperatorService_WatchActions_FullMethodName: readers,
	sluicev1.OperatorService_InspectNodes_FullMethodName: readers,
	sluicev1.OperatorService_PlanRemoval_FullMethodName:  readers,
	sluicev1.OperatorService_CreateAction_FullMethodName: writers,
	sluicev1.OperatorService_CancelAction_FullMethodName: writers,

	sluicev1.FleetService_GetCaller_FullMethodName:          readers,
	sluicev1.FleetService_GetOverview_FullMethodName:        readers,
	sluicev1.FleetService_GetCluster_FullMethodName:         readers,
	sluicev1.FleetService_ListFleetActions_FullMethodName:   readers,
	sluicev1.FleetService_WatchFleetActions_FullMethodName:  readers,
	sluicev1.FleetService_CancelFleetActions_FullMethodName: writers,
	sluicev1.FleetService_PauseClusters_FullMethodName:      writers,
	sluicev1.FleetService_ResumeClusters_FullMethodName:     writers,
	sluicev1.FleetService_LabelCluster_FullMethodName:       admins,

	sluicev1.RolloutService_GetRollout_FullMethodName:    readers,
	sluicev1.RolloutService_ListRollouts_FullMethodName:  readers,
	sluicev1.RolloutService_WatchRollout_FullMethodName:  readers,
	sluicev1.RolloutService_PlanRollout_FullMethodName:   readers,
	sluicev1.RolloutService_CreateRollout_FullMethodName: writers,
	sluicev1.RolloutService_PauseRollout_FullMethodName:  writers,
	sluicev1.RolloutService_ResumeRollout_FullMethodName: writers,
	sluicev1.RolloutService_AbortRollout_FullMethodName:  writers,
	sluicev1.RolloutService_PollTasks_FullMethodName:     writers,
	sluicev1.RolloutService_RenewTask_FullMethodName:     writers,
	sluicev1.RolloutService_FinishTask_FullMethodName:    writers,

	sluicev1.AdminService_ListClusters_FullMethodName:  readers,
	sluicev1.AdminService_CreateCluster_FullMethodName: admins,
	sluicev1.AdminService_DeleteCluster_FullMethodName: admins,
	sluicev1.AdminService_CreateToken_FullMethodName:   admins,
	sluicev1.AdminService_ListTokens_FullMethodName:    admins,
	sluicev1.AdminService_RotateToken_FullMethodName:   admins,
	sluicev1.AdminService_RevokeToken_FullMethodName:   admins,

	sluicev1.WebhookService_CreateWebhook_FullMethodName: admins,
	sluicev1.WebhookService_ListWebhooks_FullMethodName:  admins,
	sluicev1.WebhookService_DeleteWebhook_FullMethodName: admins,

	grpc_health_v1.Health_Check_FullMethodName: anyone,
	grpc_health_v1.Health_List_FullMethodName:  tokens,
	grpc_health_v1.Health_Watch_FullMethodName: tokens,

	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      tokens,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: tokens,
}

// gatedRegistrar puts the gate before every method. An interceptor would not do: for a
// unary method it runs only once the request has been read and decoded, and unauthenticated callers
// must not be able to make the server do either.
type gatedRegistrar struct {
	*grpc.Server
	server *Server
}

func (r gatedRegistrar) RegisterService(service *grpc.ServiceDesc, implementation any) {
	gated := *service
	gated.Methods, gated.Streams = nil, slices.Clone(service.Streams)
	for _, method := range service.Methods {
		// On the wire, a unary call is a stream of one message each way.
		gated.Streams = append(gated.Streams, grpc.StreamDesc{
			StreamName: method.MethodName,
			Handler: func(implementation any, stream grpc.ServerStream) error {
				response, err := method.Handler(implementation, stream.Context(), stream.RecvMsg, nil)
				if err != nil {
					return err
				}
				return stream.SendMsg(response)
			},
		})
	}
	for i, method := range gated.Streams {
		rule := rules["/"+service.ServiceName+"/"+method.StreamName]
		gated.Streams[i].Handler = func(implementation any, stream grpc.ServerStream) error {
			return r.server.gate(method.StreamName, rule, stream, func(stream grpc.ServerStream) error {
				return method.Handler(implementation, stream)
			})
		}
	}
	r.Server.RegisterService(&gated, implementation)
}

// gate is the one way in for every call.
func (s *Server) gate(method string, rule rule, stream grpc.ServerStream, handle func(grpc.ServerStream) error) (err error) {
	open := s.metrics.openCalls.WithLabelValues(method)
	open.Inc()
	defer func() {
		if problem := recover(); problem != nil {
			s.log.WithFields(logrus.Fields{"method": method, "panic": problem, "stack": string(debug.Stack())}).Error("A call panicked")
			err = status.Error(codes.Internal, "internal error; the server's log has more")
		}
		open.Dec()
		s.metrics.requests.WithLabelValues(method, status.Code(err).String()).Inc()
	}()

	if rule.public {
		return handle(unreadStream{stream})
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	caller, err := s.keyring.identify(ctx)
	if err != nil {
		return s.toStatus(ctx, method, err)
	}
	if !s.dev && !slices.Contains(rule.roles, caller.token.GetRole()) {
		return status.Errorf(codes.PermissionDenied, "a token with the role %s may not call %s", spec.EnumName(caller.token.GetRole()), method)
	}
	done, err := caller.enter(end)
	if err != nil {
		return err
	}
	defer done()
	return s.toStatus(ctx, method, handle(callStream{stream, context.WithValue(ctx, callerKey{}, caller)}))
}

type callerKey struct{}

// callerOf returns who is making a call that passed the gate.
func callerOf(ctx context.Context) *caller {
	return ctx.Value(callerKey{}).(*caller) //nolint:forcetypeassert // The gate always sets it.
}

type callStream struct {
	grpc.ServerStream
	ctx context.Context //nolint:containedctx // gRPC hands a stream its context in no other way.
}

func (s callStream) Context() context.Context { return s.ctx }

// unreadStream gives a public method an empty request. The real one is never read, so an
// unauthenticated caller cannot hold a call open by sending it slowly.
type unreadStream struct{ grpc.ServerStream }

func (unreadStream) RecvMsg(any) error { return nil }

var refusalCodes = map[queue.Kind]codes.Code{
	queue.Invalid:    codes.InvalidArgument,
	queue.NotFound:   codes.NotFound,
	queue.Exists:     codes.AlreadyExists,
	queue.Conflict:   codes.FailedPrecondition,
	queue.Denied:     codes.PermissionDenied,
	queue.Exhausted:  codes.ResourceExhausted,
	queue.OutOfRange: codes.OutOfRange,
}

// toStatus decides what a caller learns of an error. The text of the server's own faults goes only to the log.
func (s *Server) toStatus(ctx context.Context, method string, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*queue.RefusalError](err); ok {
		return status.Error(refusalCodes[refusal.Kind], spec.Clip(refusal.Message, 2048))
	}
	if ctx.Err() != nil {
		if cause, ok := status.FromError(context.Cause(ctx)); ok {
			return cause.Err()
		}
		return status.FromContextError(ctx.Err()).Err()
	}
	if _, ok := status.FromError(err); ok {
		return err
	}
	// An outage is logged once, when it begins, and not for each of a fleet's calls.
	if s.readiness.problem() == nil {
		s.log.WithError(err).WithField("method", method).Error("A call failed")
	}
	for _, fault := range []error{queue.ErrFull, queue.ErrReadOnly} {
		if errors.Is(err, fault) {
			return status.Error(codes.Unavailable, fault.Error())
		}
	}
	return status.Error(codes.Unavailable, "the database failed or is unavailable; the server's log has more")
}

// authorizeCluster checks that the caller may name this cluster. The answer does not depend on whether the cluster exists.
func (s *Server) authorizeCluster(ctx context.Context, cluster string) error {
	if err := callerOf(ctx).mayName("cluster", cluster); err != nil || !s.dev {
		return err
	}
	if _, known := s.devClusters.Load(cluster); known {
		return nil
	}
	if _, err := s.store.CreateCluster(ctx, cluster, nil); err != nil && !queue.Refused(err, queue.Exists) {
		return err
	}
	s.devClusters.Store(cluster, true)
	return nil
}

// checkCluster makes sure that the caller may name a cluster, and that it exists.
func (s *Server) checkCluster(ctx context.Context, cluster string) error {
	if err := s.authorizeCluster(ctx, cluster); err != nil {
		return err
	}
	_, err := s.store.Revisions(ctx, cluster)
	return err
}
