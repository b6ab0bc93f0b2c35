package main

import (
	"context"
	"errors"
	"io"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const maxWait = 25 * time.Second

// agentService is ActionService: all that the agent calls.
type agentService struct {
	sluicev1.UnimplementedActionServiceServer
	queue *queue
}

func (s agentService) PollActions(ctx context.Context, request *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
	wait := maxWait
	if request.GetWait() != nil {
		wait = min(request.GetWait().AsDuration(), maxWait)
	}
	timeout := time.After(wait)
	for ctx.Err() == nil { // A lease given to a poll that has hung up is lost until it lapses.
		leases, changed := s.queue.claim(max(int(request.GetMaxActions()), 1))
		if len(leases) > 0 {
			return &sluicev1.PollActionsResponse{Leases: leases}, nil
		}
		select {
		case <-changed:
		case <-time.After(time.Second): // A lease may have lapsed.
		case <-ctx.Done():
		case <-timeout:
			return &sluicev1.PollActionsResponse{}, nil
		}
	}
	return nil, ctx.Err()
}

func (s agentService) AckActions(stream sluicev1.ActionService_AckActionsServer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		err = stream.Send(&sluicev1.AckActionsResponse{
			LeaseToken: request.GetLeaseToken(),
			Sequence:   request.GetSequence(),
			Verdict:    s.queue.ack(request),
		})
		if err != nil {
			return err
		}
	}
}
