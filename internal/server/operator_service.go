package server

import (
	"context"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type operatorService struct {
	sluicev1.UnimplementedOperatorServiceServer
	*Server
}

func (s operatorService) CreateAction(ctx context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.CreateActionResponse, error) {
	if err := s.authorizeCluster(ctx, request.GetCluster()); err != nil {
		return nil, err
	}
	action, err := s.queue.Create(ctx, request, callerOf(ctx).String())
	return &sluicev1.CreateActionResponse{Action: action}, err
}

func (s operatorService) GetAction(ctx context.Context, request *sluicev1.GetActionRequest) (*sluicev1.GetActionResponse, error) {
	action, err := s.find(ctx, request.GetId())
	return &sluicev1.GetActionResponse{Action: action}, err
}

// find answers for another cluster's action exactly as for one that does not exist.
func (s operatorService) find(ctx context.Context, id string) (*sluicev1.Action, error) {
	action, err := s.queue.Get(ctx, id)
	if err == nil && !callerOf(ctx).covers(action.GetCluster()) {
		return nil, queue.NoAction(id)
	}
	return action, err
}

func (s operatorService) ListActions(ctx context.Context, request *sluicev1.ListActionsRequest) (*sluicev1.ListActionsResponse, error) {
	if err := s.authorizeCluster(ctx, request.GetCluster()); err != nil {
		return nil, err
	}
	filter := queue.Filter{
		Scope:    queue.Scope{Cluster: request.GetCluster()},
		Node:     request.GetNodeName(),
		IDPrefix: request.GetIdPrefix(),
		States:   slices.Compact(slices.Sorted(slices.Values(request.GetStates()))),
	}
	// Read first, so that a watch from it misses nothing that the page does not show.
	revisions, err := s.store.Revisions(ctx, filter.Cluster)
	if err != nil {
		return nil, err
	}
	actions, next, err := s.listActions(ctx, filter, newPager("actions", filter.Cluster, filter.Node, filter.IDPrefix, filter.States), request)
	return &sluicev1.ListActionsResponse{Actions: actions, NextPageToken: next, Revision: revisions.Latest}, err
}

func (s *Server) listActions(ctx context.Context, filter queue.Filter, pages pager, request pageRequest) (actions []*sluicev1.Action, next string, _ error) {
	from, limit, err := pages.open(request)
	if err != nil {
		return nil, "", err
	}
	filter.Before, filter.Limit = queue.Place{Number: from.number, ID: from.text}, limit
	page, err := s.queue.List(ctx, filter)
	if err != nil {
		return nil, "", err
	}
	for _, r := range page.Records {
		actions = append(actions, r.Action)
	}
	if page.More {
		last := filter.PlaceOf(page.Records[len(page.Records)-1])
		next = pages.token(cursor{last.Number, last.ID})
	}
	return actions, next, nil
}

func (s operatorService) CancelAction(ctx context.Context, request *sluicev1.CancelActionRequest) (*sluicev1.CancelActionResponse, error) {
	action, err := s.find(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if action, err = s.queue.Cancel(ctx, action.GetCluster(), action.GetId(), callerOf(ctx).String()); err != nil {
		return nil, err
	}
	s.audit(ctx, "Cancel requested", logrus.Fields{"cluster": action.GetCluster(), "action": action.GetId(), "node": action.GetSpec().GetNodeName()})
	return &sluicev1.CancelActionResponse{Action: action}, nil
}

func (s operatorService) WatchActions(request *sluicev1.WatchActionsRequest, stream sluicev1.OperatorService_WatchActionsServer) error {
	ctx := stream.Context()
	send := func(action *sluicev1.Action) error {
		if err := ctx.Err(); err != nil {
			return err // The token may have been revoked in the middle of a page.
		}
		// The first snapshot of a watch by id is also where its cluster is learnt.
		if !callerOf(ctx).covers(action.GetCluster()) {
			return queue.NoAction(action.GetId())
		}
		return stream.Send(&sluicev1.WatchActionsResponse{Action: action})
	}
	switch target := request.GetTarget().(type) {
	case *sluicev1.WatchActionsRequest_Id:
		return s.queue.WatchAction(ctx, target.Id, send)
	case *sluicev1.WatchActionsRequest_Cluster:
		if err := s.authorizeCluster(ctx, target.Cluster); err != nil {
			return err
		}
		return s.queue.WatchCluster(ctx, target.Cluster, request.GetAfterRevision(), send)
	default:
		return queue.Refuse(queue.Invalid, "target: set id or cluster")
	}
}

// audit logs a change with who asked for it.
func (s *Server) audit(ctx context.Context, what string, fields logrus.Fields) {
	s.log.WithFields(fields).WithField("by", callerOf(ctx).String()).Info(what)
}
