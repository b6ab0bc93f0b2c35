package server

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type rolloutService struct {
	sluicev1.UnimplementedRolloutServiceServer
	*Server
}

// maySee answers for a rollout that reaches beyond the caller's clusters exactly as for one that does not exist.
func (c *caller) maySee(r *sluicev1.Rollout) error {
	if !c.manages(r.GetSpec().GetClusters()) {
		return driver.NoRollout(r.GetId())
	}
	return nil
}

func (s rolloutService) GetRollout(ctx context.Context, request *sluicev1.GetRolloutRequest) (*sluicev1.GetRolloutResponse, error) {
	r, err := s.driver.Get(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	if err := callerOf(ctx).maySee(r); err != nil {
		return nil, err
	}
	return &sluicev1.GetRolloutResponse{Rollout: shown(r, r.GetNodes())}, nil
}

func (s rolloutService) ListRollouts(ctx context.Context, request *sluicev1.ListRolloutsRequest) (*sluicev1.ListRolloutsResponse, error) {
	filter := sqlstore.RolloutFilter{Cluster: request.GetCluster(), IDPrefix: strings.ToLower(request.GetIdPrefix()), Within: callerOf(ctx).token.GetClusters()}
	if filter.Cluster != "" {
		if err := s.checkCluster(ctx, filter.Cluster); err != nil {
			return nil, err
		}
	}
	filter.States = slices.Compact(slices.Sorted(slices.Values(request.GetStates())))
	var states []string
	for _, state := range filter.States {
		if _, known := sluicev1.RolloutState_name[int32(state)]; !known || state == sluicev1.RolloutState_ROLLOUT_STATE_UNSPECIFIED {
			return nil, queue.Refuse(queue.Invalid, "states: %v is not a state", state)
		}
		states = append(states, state.String())
	}
	pages, response := newPager("rollouts", filter.Cluster, filter.IDPrefix).narrowed(states...), &sluicev1.ListRolloutsResponse{}
	from, limit, err := pages.open(request)
	if err != nil || !queue.ValidIDPrefix(filter.IDPrefix) {
		return response, err
	}
	filter.BeforeMicros, filter.BeforeID, filter.Limit = from.number, from.text, limit+1
	headers, err := s.store.Rollouts(ctx, filter)
	for i, header := range headers {
		headers[i] = shown(header, nil)
	}
	headers, more := fitPage(headers, limit)
	response.Rollouts = headers
	if more {
		last := headers[len(headers)-1]
		response.NextPageToken = pages.token(cursor{last.GetCreateTime().AsTime().UnixMicro(), last.GetId()})
	}
	return response, err
}

func (s rolloutService) WatchRollout(request *sluicev1.WatchRolloutRequest, stream sluicev1.RolloutService_WatchRolloutServer) error {
	ctx := stream.Context()
	return s.driver.Watch(ctx, request.GetId(), func(r *sluicev1.Rollout, changed []*sluicev1.RolloutNode) error {
		if err := callerOf(ctx).maySee(r); err != nil {
			return err
		}
		return stream.Send(&sluicev1.WatchRolloutResponse{Rollout: shown(r, changed)})
	})
}

func (s rolloutService) PauseRollout(ctx context.Context, request *sluicev1.PauseRolloutRequest) (*sluicev1.PauseRolloutResponse, error) {
	r, err := s.control(ctx, request.GetId(), "Rollout pause requested", func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		return rollout.Pause(r, callerOf(ctx).String(), now)
	})
	return &sluicev1.PauseRolloutResponse{Rollout: r}, err
}

func (s rolloutService) ResumeRollout(ctx context.Context, request *sluicev1.ResumeRolloutRequest) (*sluicev1.ResumeRolloutResponse, error) {
	r, err := s.control(ctx, request.GetId(), "Rollout resume requested", func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		return rollout.Resume(r, request.GetSkipFailed(), callerOf(ctx).String(), now)
	})
	return &sluicev1.ResumeRolloutResponse{Rollout: r}, err
}

func (s rolloutService) AbortRollout(ctx context.Context, request *sluicev1.AbortRolloutRequest) (*sluicev1.AbortRolloutResponse, error) {
	r, err := s.control(ctx, request.GetId(), "Rollout abort requested", func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		return rollout.Abort(r, callerOf(ctx).String(), now), nil
	})
	return &sluicev1.AbortRolloutResponse{Rollout: r}, err
}

// control applies an operator's request, and returns the rollout without its nodes.
func (s rolloutService) control(ctx context.Context, id, what string, change driver.Change) (*sluicev1.Rollout, error) {
	r, err := s.driver.Update(ctx, id, func(r *sluicev1.Rollout, now time.Time) (*sluicev1.Rollout, error) {
		if err := callerOf(ctx).maySee(r); err != nil {
			return nil, err
		}
		return change(r, now)
	})
	if errors.Is(err, rollout.ErrOver) {
		return nil, queue.Refuse(queue.Conflict, "%v", err)
	} else if err != nil {
		return nil, err
	}
	s.audit(ctx, what, logrus.Fields{"cluster": r.GetCluster(), "rollout": id})
	return shown(r, nil), nil
}
