package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// planQueries is about how many questions a plan puts to each cluster's agent.
const planQueries = 10

// askingClusters bounds one attempt at a call that asks each of a rollout's clusters one question.
func askingClusters(s *sluicev1.RolloutSpec) time.Duration {
	return queryTimeout * time.Duration(max(len(s.GetClusters()), 1))
}

// StartRollout stores a rollout and returns without waiting for it. However often it retries, it makes
// one rollout. To keep that promise across restarts of your own program, set a RequestId that you can derive
// again. Unless the rollout is managed, it gets only as far as its first task without [Client.ServeTasks].
func (c *Client) StartRollout(ctx context.Context, request *sluicev1.CreateRolloutRequest) (*sluicev1.Rollout, error) {
	if request != nil && request.GetRequestId() == "" {
		request = proto.CloneOf(request)
		request.RequestId = uuid.NewString()
	}
	response, err := repeat(ctx, c, "start rollout", askingClusters(request.GetSpec()), c.rollouts.CreateRollout, request)
	return response.GetRollout(), err
}

// PlanRollout returns what a rollout would do in each of its clusters. A blocker is no error: read the plans' nodes.
func (c *Client) PlanRollout(ctx context.Context, s *sluicev1.RolloutSpec) ([]*sluicev1.RolloutPlan, error) {
	response, err := repeat(ctx, c, "plan rollout", planQueries*askingClusters(s), c.rollouts.PlanRollout, &sluicev1.PlanRolloutRequest{Spec: s})
	return response.GetPlans(), err
}

// GetRollout returns a rollout as it stands, with all its nodes.
func (c *Client) GetRollout(ctx context.Context, id string) (*sluicev1.Rollout, error) {
	response, err := repeat(ctx, c, "get rollout "+id, callTimeout, c.rollouts.GetRollout, &sluicev1.GetRolloutRequest{Id: id})
	return response.GetRollout(), err
}

// ListRollouts returns one page of rollouts, newest first and without their nodes.
func (c *Client) ListRollouts(ctx context.Context, request *sluicev1.ListRolloutsRequest) (*sluicev1.ListRolloutsResponse, error) {
	return repeat(ctx, c, "list rollouts", callTimeout, c.rollouts.ListRollouts, request)
}

// PauseRollout has a rollout start no more drains, and returns it without its nodes.
func (c *Client) PauseRollout(ctx context.Context, id string) (*sluicev1.Rollout, error) {
	response, err := repeat(ctx, c, "pause rollout "+id, callTimeout, c.rollouts.PauseRollout, &sluicev1.PauseRolloutRequest{Id: id})
	return response.GetRollout(), err
}

// ResumeRollout has a rollout go on, and returns it without its nodes. Failed nodes are tried again, unless skipFailed is set.
func (c *Client) ResumeRollout(ctx context.Context, id string, skipFailed bool) (*sluicev1.Rollout, error) {
	response, err := repeat(ctx, c, "resume rollout "+id, callTimeout, c.rollouts.ResumeRollout, &sluicev1.ResumeRolloutRequest{Id: id, SkipFailed: skipFailed})
	return response.GetRollout(), err
}

// AbortRollout asks a rollout to stop, and returns it without its nodes. [Client.FollowRollout] tells when they have been restored.
func (c *Client) AbortRollout(ctx context.Context, id string) (*sluicev1.Rollout, error) {
	response, err := repeat(ctx, c, "abort rollout "+id, callTimeout, c.rollouts.AbortRollout, &sluicev1.AbortRolloutRequest{Id: id})
	return response.GetRollout(), err
}

// FollowRollout returns the rollout once it is final, and so keeps waiting while it is paused. Progress, if not
// nil, is called with each new snapshot, the final one included. A snapshot has all the nodes, and shares those
// that did not change with the one before it, so do not modify it. Ending the context does not stop the rollout.
// With an error, FollowRollout returns the last snapshot that it saw, if any.
func (c *Client) FollowRollout(ctx context.Context, id string, progress func(*sluicev1.Rollout)) (*sluicev1.Rollout, error) {
	var last *sluicev1.Rollout
	retry := c.newRetrier()
	see := func(rollout *sluicev1.Rollout) (final bool) {
		if last == nil || rollout.GetRevision() != last.GetRevision() {
			last = rollout
			retry.reset()
			if progress != nil {
				progress(rollout)
			}
		}
		return RolloutEnded(last)
	}
	for {
		final, err := c.watchRollout(ctx, id, see)
		if status.Code(err) == codes.ResourceExhausted { // The token is at its limit of watches.
			var rollout *sluicev1.Rollout
			rollout, err = c.GetRollout(ctx, id)
			if err != nil {
				return last, err
			}
			final = see(rollout)
		}
		if final {
			return last, nil
		}
		if err := retry.pause(ctx, err); err != nil {
			return last, fmt.Errorf("follow rollout %s: %w", id, err)
		}
	}
}

// RolloutEnded reports whether a rollout has succeeded, failed or been aborted, after which it never changes.
func RolloutEnded(rollout *sluicev1.Rollout) bool {
	state := rollout.GetState()
	return state == sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED || state == sluicev1.RolloutState_ROLLOUT_STATE_FAILED ||
		state == sluicev1.RolloutState_ROLLOUT_STATE_ABORTED
}

// watchRollout follows one stream. A stream that worked and then ended early is no error.
func (c *Client) watchRollout(ctx context.Context, id string, see func(*sluicev1.Rollout) bool) (final bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	stream, err := c.rollouts.WatchRollout(ctx, &sluicev1.WatchRolloutRequest{Id: id})
	if err != nil {
		return false, err
	}
	var whole *sluicev1.Rollout
	for {
		response, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF), whole != nil && status.Code(err) == codes.DeadlineExceeded:
			return false, nil
		case err != nil:
			return false, err
		case response.GetRollout() == nil:
			continue
		}
		whole, err = withChanges(whole, response.GetRollout())
		if err != nil {
			return false, err
		}
		if see(whole) {
			return true, nil
		}
	}
}

// withChanges completes a watch's message, which after the first has only the nodes that have changed.
func withChanges(before, message *sluicev1.Rollout) (*sluicev1.Rollout, error) {
	if before == nil {
		return message, nil
	}
	nodes := slices.Clone(before.GetNodes())
	for _, node := range message.GetNodes() {
		if node.GetPosition() < 0 || int(node.GetPosition()) >= len(nodes) {
			return nil, status.Errorf(codes.DataLoss, "the server sent node %d of a rollout with %d nodes", node.GetPosition(), len(nodes))
		}
		nodes[node.GetPosition()] = node
	}
	message.Nodes = nodes
	return message, nil
}
