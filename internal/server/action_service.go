package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	defaultPollWait   = 25 * time.Second
	maxPollWait       = 55 * time.Second // Proxies commonly cut a call that is silent for 60 s.
	maxLeasesPerPoll  = 500
	maxAgentTextBytes = 512
)

type actionService struct {
	sluicev1.UnimplementedActionServiceServer
	*Server
}

func (s actionService) PollActions(ctx context.Context, request *sluicev1.PollActionsRequest) (*sluicev1.PollActionsResponse, error) {
	caller, cluster := callerOf(ctx), request.GetCluster()
	if own := caller.token.GetClusters(); cluster == "" && len(own) == 1 {
		cluster = own[0]
	}
	if err := checkPoll(request); err != nil {
		return nil, err
	}
	if err := s.authorizeCluster(ctx, cluster); err != nil {
		return nil, err
	}
	if err := s.bind(ctx, caller, cluster, request.GetClusterUid()); err != nil {
		return nil, err
	}
	s.presence.seePoll(sqlstore.LastSeen{
		Cluster: cluster, ClusterUID: request.GetClusterUid(), AgentID: request.GetAgentId(), AgentVersion: request.GetAgentVersion(),
		Polled: true, PolicyState: knownFields(request.GetPolicyState()),
	})
	leases, err := s.queue.Poll(ctx, queue.Poll{
		Cluster: cluster, AgentID: request.GetAgentId(), ReadOnly: request.GetReadOnly(), AlsoSuperseding: request.GetAlsoSuperseding(),
		Limit: min(max(int(request.GetMaxActions()), 1), maxLeasesPerPoll), Wait: min(spec.DurationOr(request.GetWait(), defaultPollWait), maxPollWait),
	})
	if err != nil {
		return nil, err
	}
	return &sluicev1.PollActionsResponse{Leases: leases, SupportsReadOnly: true}, nil
}

func checkPoll(request *sluicev1.PollActionsRequest) error {
	closure := request.GetPolicyState().GetClosure()
	switch {
	case request.GetMaxActions() < 0:
		return queue.Refuse(queue.Invalid, "max_actions: must not be negative")
	case request.GetWait().AsDuration() < 0:
		return queue.Refuse(queue.Invalid, "wait: must not be negative")
	case closure.GetOpenTime() != nil && !closure.GetOpenTime().IsValid():
		return queue.Refuse(queue.Invalid, "policy_state.closure.open_time: must be a time in the years 1 to 9999")
	}
	return cmp.Or(
		queue.CheckText("cluster_uid", request.GetClusterUid(), maxAgentTextBytes),
		queue.CheckText("agent_id", request.GetAgentId(), maxAgentTextBytes),
		queue.CheckText("agent_version", request.GetAgentVersion(), maxAgentTextBytes),
		queue.CheckText("policy_state.closure.rule", closure.GetRule(), maxAgentTextBytes),
	)
}

// knownFields bounds what is stored of a policy's state, without refusing the polls of a newer agent that says more.
func knownFields(state *sluicev1.PolicyState) *sluicev1.PolicyState {
	if state == nil {
		return nil
	}
	known := &sluicev1.PolicyState{Paused: state.GetPaused()}
	if closure := state.GetClosure(); closure != nil {
		known.Closure = &sluicev1.Closure{Rule: closure.GetRule()}
		if open := closure.GetOpenTime(); open != nil {
			known.Closure.OpenTime = timestamppb.New(open.AsTime())
		}
	}
	return known
}

// bind refuses a token that has turned up in another Kubernetes cluster than its first.
func (s actionService) bind(ctx context.Context, caller *caller, cluster, uid string) error {
	if s.dev || (uid != "" && uid == *caller.boundUID.Load()) {
		return nil
	}
	if err := s.store.BindToken(ctx, caller.token.GetId(), cluster, uid); err != nil {
		return err
	}
	caller.boundUID.Store(&uid)
	return nil
}

// AckActions commits together whatever arrived during the previous commit, so a
// busy agent pays for one write to disk and not one for each action.
func (s actionService) AckActions(stream sluicev1.ActionService_AckActionsServer) error {
	ctx := stream.Context()
	caller := callerOf(ctx)
	allowed := func(cluster string) bool {
		if caller.covers(cluster) {
			// An agent whose slots are full does not poll.
			s.presence.seeAck(cluster)
		}
		return caller.covers(cluster)
	}
	inbox := newAckInbox(s.lease)
	// Recv returns only once this handler has, so it cannot be waited for.
	go inbox.fill(ctx, stream)
	for {
		acks, err := inbox.take(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// A refusal would cost the agent its leases, so a stream that is too fast is slowed instead.
		if err := caller.acks.WaitN(ctx, len(acks)); err != nil {
			return cmp.Or(ctx.Err(), retryLater("this token is over its limit of %d acks a second", maxAckRate))
		}
		responses, err := s.queue.Ack(ctx, acks, allowed)
		if err != nil {
			return err
		}
		for _, response := range responses {
			if err := stream.Send(response); err != nil {
				return err
			}
		}
	}
}
