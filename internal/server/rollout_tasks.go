package server

import (
	"context"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// serves is the caller as a driver.Runner. A task needs only its own cluster, so each cluster of a rollout can have its own runner.
func (c *caller) serves(_, cluster string) bool { return c.covers(cluster) }

func (s rolloutService) PollTasks(ctx context.Context, request *sluicev1.PollTasksRequest) (*sluicev1.PollTasksResponse, error) {
	if err := s.checkTaskPoll(ctx, request); err != nil {
		return nil, err
	}
	caller := callerOf(ctx)
	takes := func(rolloutID, cluster string) bool {
		return caller.covers(cluster) &&
			(request.GetCluster() == "" || request.GetCluster() == cluster) && (request.GetRolloutId() == "" || request.GetRolloutId() == rolloutID)
	}
	most := min(max(int(request.GetMaxTasks()), 1), maxLeasesPerPoll)
	tasks, err := s.driver.Poll(ctx, takes, most, min(spec.DurationOr(request.GetWait(), defaultPollWait), maxPollWait))
	for _, task := range tasks {
		s.audit(ctx, "Task delivered", logrus.Fields{"cluster": task.GetCluster(), "task": task.GetId(), "node": task.GetNodeName(), "attempt": task.GetAttempt()})
	}
	return &sluicev1.PollTasksResponse{Tasks: tasks}, err
}

func (s rolloutService) checkTaskPoll(ctx context.Context, request *sluicev1.PollTasksRequest) error {
	switch {
	case request.GetMaxTasks() < 0:
		return queue.Refuse(queue.Invalid, "max_tasks: must not be negative")
	case request.GetWait().AsDuration() < 0:
		return queue.Refuse(queue.Invalid, "wait: must not be negative")
	}
	if request.GetCluster() != "" {
		if err := s.checkCluster(ctx, request.GetCluster()); err != nil {
			return err
		}
	}
	if request.GetRolloutId() == "" {
		return nil
	}
	r, err := s.driver.Get(ctx, request.GetRolloutId())
	if err == nil && !slices.ContainsFunc(r.GetSpec().GetClusters(), callerOf(ctx).covers) {
		return driver.NoRollout(r.GetId())
	}
	return err
}

func (s rolloutService) RenewTask(ctx context.Context, request *sluicev1.RenewTaskRequest) (*sluicev1.RenewTaskResponse, error) {
	return &sluicev1.RenewTaskResponse{}, s.driver.Renew(ctx, callerOf(ctx).serves, request.GetId(), request.GetAttempt())
}

func (s rolloutService) FinishTask(ctx context.Context, request *sluicev1.FinishTaskRequest) (*sluicev1.FinishTaskResponse, error) {
	recorded, err := s.driver.Finish(ctx, callerOf(ctx).serves, request.GetId(), request.GetAttempt(), request.GetFailure())
	if recorded {
		// What a hook prints may hold a secret, so the failure's text stays out of the log.
		s.audit(ctx, "Task finished", logrus.Fields{"task": request.GetId(), "attempt": request.GetAttempt(), "failed": request.GetFailure() != ""})
	}
	return &sluicev1.FinishTaskResponse{}, err
}
