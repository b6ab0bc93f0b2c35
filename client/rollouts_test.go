package client_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/client"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var errDown = status.Error(codes.Unavailable, "the server is down")

// A rolloutScript answers each call by its number, from 1.
type rolloutScript struct {
	sluicev1.UnimplementedRolloutServiceServer

	create func(call int32, request *sluicev1.CreateRolloutRequest) error
	watch  func(call int32, send func(*sluicev1.Rollout)) error
	get    func(call int32) *sluicev1.Rollout

	creates, watches, gets atomic.Int32
}

func (s *rolloutScript) CreateRollout(_ context.Context, request *sluicev1.CreateRolloutRequest) (*sluicev1.CreateRolloutResponse, error) {
	return &sluicev1.CreateRolloutResponse{Rollout: snapshot(1)}, s.create(s.creates.Add(1), request)
}

func (s *rolloutScript) GetRollout(context.Context, *sluicev1.GetRolloutRequest) (*sluicev1.GetRolloutResponse, error) {
	return &sluicev1.GetRolloutResponse{Rollout: s.get(s.gets.Add(1))}, nil
}

func (s *rolloutScript) WatchRollout(_ *sluicev1.WatchRolloutRequest, stream grpc.ServerStreamingServer[sluicev1.WatchRolloutResponse]) error {
	return s.watch(s.watches.Add(1), func(r *sluicev1.Rollout) { _ = stream.Send(&sluicev1.WatchRolloutResponse{Rollout: r}) })
}

func rolloutClient(t *testing.T, s sluicev1.RolloutServiceServer) *client.Client {
	t.Helper()
	server := grpc.NewServer()
	sluicev1.RegisterRolloutServiceServer(server, s)
	return client.New(connect(t, server))
}

const lastRevision = 9

func snapshot(revision int64, nodes ...*sluicev1.RolloutNode) *sluicev1.Rollout {
	r := &sluicev1.Rollout{Id: "r1", Revision: revision, Nodes: nodes, State: sluicev1.RolloutState_ROLLOUT_STATE_PAUSED}
	if revision == lastRevision {
		r.State = sluicev1.RolloutState_ROLLOUT_STATE_ABORTED
	}
	return r
}

func nodeAt(position int32, message string) *sluicev1.RolloutNode {
	return &sluicev1.RolloutNode{Position: position, Message: message}
}

func TestStartRolloutRepeatsOneRequestID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ids []string
		c := rolloutClient(t, &rolloutScript{create: func(call int32, request *sluicev1.CreateRolloutRequest) error {
			if ids = append(ids, request.GetRequestId()); call < 3 {
				return errDown
			}
			return nil
		}})
		request := &sluicev1.CreateRolloutRequest{}
		r, err := c.StartRollout(t.Context(), request)
		if err != nil || r.GetId() != "r1" || len(ids) != 3 || ids[0] == "" || len(slices.Compact(ids)) != 1 || request.GetRequestId() != "" {
			t.Errorf("got %v, %v, with the request ids %q", r, err, ids)
		}
	})
}

func TestFollowRolloutMergesChangesThroughReconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rolloutClient(t, &rolloutScript{
			watch: func(call int32, send func(*sluicev1.Rollout)) error {
				switch call {
				case 1:
					send(snapshot(1, nodeAt(0, "a"), nodeAt(1, "a")))
					send(snapshot(2, nodeAt(1, "b")))
					return errDown
				case 2:
					send(snapshot(2, nodeAt(0, "a"), nodeAt(1, "b")))
					send(snapshot(3, nodeAt(0, "c")))
					send(snapshot(4))
					return nil
				default:
					return status.Error(codes.ResourceExhausted, "too many watches")
				}
			},
			get: func(int32) *sluicev1.Rollout { return snapshot(lastRevision, nodeAt(0, "d"), nodeAt(1, "d")) },
		})
		var kept []*sluicev1.Rollout
		last, err := c.FollowRollout(t.Context(), "r1", func(r *sluicev1.Rollout) { kept = append(kept, r) })
		var seen []string // Read only now, to show that a later change leaves an earlier snapshot alone.
		for _, r := range kept {
			seen = append(seen, fmt.Sprint(r.GetRevision(), r.GetNodes()[0].GetMessage(), r.GetNodes()[1].GetMessage()))
		}
		if want := []string{"1aa", "2ab", "3cb", "4cb", "9dd"}; err != nil || !client.RolloutEnded(last) || !slices.Equal(seen, want) {
			t.Errorf("saw %q and then %v, want %q", seen, err, want)
		}
	})
}

func TestFollowRolloutRefusesANodeThatItDoesNotHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := rolloutClient(t, &rolloutScript{watch: func(_ int32, send func(*sluicev1.Rollout)) error {
			send(snapshot(1, nodeAt(0, "a")))
			send(snapshot(lastRevision, nodeAt(1, "b")))
			return nil
		}})
		if last, err := c.FollowRollout(t.Context(), "r1", nil); status.Code(err) != codes.DataLoss || last.GetRevision() != 1 {
			t.Errorf("got %v, %v", last, err)
		}
	})
}
