package main

import (
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// operatorService is where this backend's actions come from. The agent never
// calls it: yours may as well take them from its own API, or make them itself.
type operatorService struct {
	sluicev1.UnimplementedOperatorServiceServer
	queue *queue
}

// CreateAction leaves the spec as it came. The agent validates it.
func (s operatorService) CreateAction(_ context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.CreateActionResponse, error) {
	s.queue.lock()
	defer s.queue.mu.Unlock()
	a := s.queue.find(func(a *action) bool {
		return request.GetRequestId() != "" && a.request.GetRequestId() == request.GetRequestId()
	})
	if a == nil {
		ttl := time.Hour
		if request.GetTtl() != nil {
			ttl = request.GetTtl().AsDuration()
		}
		a = &action{request: request, Action: &sluicev1.Action{
			Id:         rand.Text(),
			Cluster:    request.GetCluster(),
			Spec:       request.GetSpec(),
			Status:     &sluicev1.Status{State: sluicev1.State_STATE_PENDING},
			CreateTime: timestamppb.Now(),
			ExpireTime: timestamppb.New(time.Now().Add(ttl)),
		}}
		s.queue.actions = append(s.queue.actions, a)
		s.queue.wakePolls()
	}
	if !proto.Equal(a.request, request) {
		return nil, status.Error(codes.AlreadyExists, "request_id was used for another action")
	}
	return &sluicev1.CreateActionResponse{Action: a.forOperators()}, nil
}

func (s operatorService) GetAction(_ context.Context, request *sluicev1.GetActionRequest) (*sluicev1.GetActionResponse, error) {
	s.queue.lock()
	defer s.queue.mu.Unlock()
	a := s.queue.find(func(a *action) bool { return a.GetId() == request.GetId() })
	if a == nil {
		return nil, status.Error(codes.NotFound, "no such action")
	}
	return &sluicev1.GetActionResponse{Action: a.forOperators()}, nil
}

func (s operatorService) CancelAction(_ context.Context, request *sluicev1.CancelActionRequest) (*sluicev1.CancelActionResponse, error) {
	s.queue.lock()
	defer s.queue.mu.Unlock()
	a := s.queue.find(func(a *action) bool { return a.GetId() == request.GetId() })
	if a == nil {
		return nil, status.Error(codes.NotFound, "no such action")
	}
	if !a.final() {
		a.CancelRequested = true
		a.settle(time.Now())
		s.queue.wakePolls()
	}
	return &sluicev1.CancelActionResponse{Action: a.forOperators()}, nil
}
