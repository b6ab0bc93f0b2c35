package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A scriptedStream sends its responses, and then breaks.
type scriptedStream[Response any] struct {
	grpc.ClientStream

	responses []*Response
	end       error
}

func (s *scriptedStream[Response]) Recv() (*Response, error) {
	if len(s.responses) == 0 {
		return nil, s.end
	}
	next := s.responses[0]
	s.responses = s.responses[1:]
	return next, nil
}

type fleetStream = scriptedStream[sluicev1.WatchFleetActionsResponse]

type scriptedFleet struct {
	sluicev1.FleetServiceClient

	streams []*fleetStream
	tokens  []string
}

func (f *scriptedFleet) WatchFleetActions(_ context.Context, request *sluicev1.WatchFleetActionsRequest, _ ...grpc.CallOption) (
	grpc.ServerStreamingClient[sluicev1.WatchFleetActionsResponse], error,
) {
	f.tokens = append(f.tokens, request.GetResumeToken())
	return f.streams[len(f.tokens)-1], nil
}

func (*scriptedFleet) ListFleetActions(context.Context, *sluicev1.ListFleetActionsRequest, ...grpc.CallOption) (*sluicev1.ListFleetActionsResponse, error) {
	return &sluicev1.ListFleetActionsResponse{ResumeToken: "listed", Actions: []*sluicev1.Action{{Id: "a", Revision: 3}}}, nil
}

func TestAWatchResumesAndShowsEachSnapshotOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := func(token, id string, revision int64) *sluicev1.WatchFleetActionsResponse {
			return &sluicev1.WatchFleetActionsResponse{ResumeToken: token, Action: &sluicev1.Action{Id: id, Revision: revision}}
		}
		stream := func(end error, responses ...*sluicev1.WatchFleetActionsResponse) *fleetStream {
			return &fleetStream{responses: responses, end: end}
		}
		down, revoked := status.Error(codes.Unavailable, "down"), status.Error(codes.Unauthenticated, "revoked")
		fleet := &scriptedFleet{streams: []*fleetStream{
			stream(down, at("t1", "a", 5), at("t2", "b", 1), &sluicev1.WatchFleetActionsResponse{ResumeToken: "t3"}),
			stream(down),
			stream(io.EOF, at("t4", "a", 5), at("t4", "a", 4), at("t5", "b", 2)),
			stream(status.Error(codes.OutOfRange, "pruned")),
			stream(revoked, at("t6", "a", 4), at("t7", "c", 1)), // The database is an older copy.
		}}
		var narration strings.Builder
		var seen []string
		s := &scope{app: &app{Streams: Streams{Err: &narration}}, remote: &remote{allClusters: true}}
		w := s.fleetWatch(fleet, "")
		w.historyGone = func() error {
			seen = append(seen, "gap")
			return nil
		}
		w.see = func(action *sluicev1.Action) error {
			if action != nil {
				seen = append(seen, fmt.Sprint(action.GetId(), action.GetRevision()))
			}
			return nil
		}
		if err := w.run(t.Context()); !errors.Is(err, revoked) {
			t.Errorf("the watch ended with %v", err)
		}
		if !slices.Equal(seen, []string{"a3", "a5", "b1", "b2", "gap", "a3", "a4", "c1"}) ||
			!slices.Equal(fleet.tokens, []string{"listed", "t3", "t3", "t5", "listed"}) {
			t.Errorf("saw %q, and resumed from %q", seen, fleet.tokens)
		}
		if got := narration.String(); got != "Retrying the server: down\nReconnected.\n" {
			t.Errorf("narrated %q", got)
		}
	})
}

func TestAWatchsMemoryIsBounded(t *testing.T) {
	var seen revisions
	snapshot := func(i int) *sluicev1.Action { return &sluicev1.Action{Id: fmt.Sprint(i), Revision: 1} }
	const count = 2*rememberedActions + 10
	for i := range count {
		seen.add(snapshot(i))
	}
	if seen.add(snapshot(count-rememberedActions)) || !seen.add(snapshot(0)) {
		t.Error("want a recent action remembered, and the oldest forgotten")
	}
}

// A flakyOperator has one cluster. Its first stream sends nothing, and one action comes and goes before the second.
type flakyOperator struct {
	sluicev1.OperatorServiceClient

	actions []*sluicev1.Action // all finished, newest first, with revisions from 1
	streams int
}

func (o *flakyOperator) ListActions(context.Context, *sluicev1.ListActionsRequest, ...grpc.CallOption) (*sluicev1.ListActionsResponse, error) {
	return &sluicev1.ListActionsResponse{Actions: o.actions, Revision: int64(len(o.actions))}, nil
}

func (o *flakyOperator) WatchActions(_ context.Context, request *sluicev1.WatchActionsRequest, _ ...grpc.CallOption) (
	grpc.ServerStreamingClient[sluicev1.WatchActionsResponse], error,
) {
	o.streams++
	if o.streams == 1 {
		o.actions = slices.Insert(o.actions, 0, &sluicev1.Action{Id: "meanwhile", Revision: int64(len(o.actions) + 1)})
		return &scriptedStream[sluicev1.WatchActionsResponse]{end: status.Error(codes.Unavailable, "down")}, nil
	}
	stream := &scriptedStream[sluicev1.WatchActionsResponse]{end: status.Error(codes.Unauthenticated, "revoked")}
	for _, action := range slices.Backward(o.actions) {
		if after := request.GetAfterRevision(); after > 0 && action.GetRevision() > after {
			stream.responses = append(stream.responses, &sluicev1.WatchActionsResponse{Action: action})
		}
	}
	return stream, nil
}

func TestAWatchOfAQuietClusterMissesNoResult(t *testing.T) {
	for name, history := range map[string][]*sluicev1.Action{"new cluster": nil, "used cluster": {{Id: "earlier", Revision: 1}}} {
		synctest.Test(t, func(t *testing.T) {
			var seen []string
			w := &actionWatch{app: &app{Streams: Streams{Err: io.Discard}}, source: &clusterSource{operator: &flakyOperator{actions: history}}}
			w.see = func(action *sluicev1.Action) error {
				seen = append(seen, action.GetId())
				return nil
			}
			if err := w.run(t.Context()); status.Code(err) != codes.Unauthenticated || !slices.Equal(seen, []string{"meanwhile"}) {
				t.Errorf("%s: saw %q, and ended with %v", name, seen, err)
			}
		})
	}
}
