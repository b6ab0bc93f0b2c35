package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// An actionWatch follows many actions across reconnects. Each stream goes on from where the last one broke.
type actionWatch struct {
	app    *app
	source actionSource
	// see gets each snapshot once, and nil for a bookmark. Its error ends the watch.
	see func(*sluicev1.Action) error
	// historyGone is called if the server cannot go on from there. Unless it returns an error, the watch starts afresh.
	historyGone func() error

	seen     revisions
	retrying bool // the last stream broke, and the user has been told
}

// An actionSource is one of the two watch RPCs, and the place that it has reached.
type actionSource interface {
	// stream passes on what it receives, until the stream breaks or receive returns false.
	stream(ctx context.Context, receive func(*sluicev1.Action) bool) error
	forgetPlace()
}

func (w *actionWatch) run(ctx context.Context) error {
	delays := transport.NewBackoff()
	for {
		broken, err := w.stream(ctx)
		if err != nil {
			return err
		}
		switch code := status.Code(broken); {
		case ctx.Err() != nil:
		case code == codes.OutOfRange:
			if err := w.historyGone(); err != nil {
				return err
			}
			w.source.forgetPlace()
			w.seen = revisions{} // After a restore from a backup, a new snapshot may have a lower revision than one already seen.
		case !isTemporary(code):
			return broken
		case !w.retrying && code != codes.OK:
			w.app.sayf("Retrying the server: %s", explain(broken))
			w.retrying = true
			delays.Reset()
		}
		if clock.Sleep(ctx, delays.NextBackOff()) != nil {
			return ctx.Err()
		}
	}
}

func isTemporary(code codes.Code) bool {
	switch code {
	case codes.OK, codes.Unavailable, codes.Internal, codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.Unknown:
		return true
	default:
		return false
	}
}

// stream follows one stream. It returns what broke the stream, which may be temporary, apart from an error of see, which is final.
func (w *actionWatch) stream(ctx context.Context) (broken, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	broken = w.source.stream(ctx, func(action *sluicev1.Action) bool {
		if w.retrying {
			w.app.sayf("Reconnected.")
			w.retrying = false
		}
		isNew := action == nil || w.seen.add(action)
		if isNew {
			err = w.see(action)
		}
		return err == nil
	})
	return broken, err
}

// receiveAll reads a stream until it ends, which is no error, or receive returns false.
func receiveAll[Response any](stream grpc.ServerStreamingClient[Response], receive func(*Response) bool) error {
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || !receive(response) {
			return err
		}
	}
}

// receiveOldestFirst passes on a listing, which is newest first. It reports whether receive took all of it.
func receiveOldestFirst(actions []*sluicev1.Action, receive func(*sluicev1.Action) bool) bool {
	for _, action := range slices.Backward(actions) {
		if !receive(action) {
			return false
		}
	}
	return true
}

// A clusterSource watches one whole cluster, which every release of the server can do.
type clusterSource struct {
	operator sluicev1.OperatorServiceClient
	cluster  string

	begun    bool
	wasEmpty bool  // the cluster had no actions when the watch began
	revision int64 // where the next stream goes on from
}

func (s *clusterSource) stream(ctx context.Context, receive func(*sluicev1.Action) bool) error {
	switch {
	case !s.begun:
		if err := s.begin(ctx); err != nil {
			return err
		}
		return s.watchAfter(ctx, 0, receive) // From zero, the server starts with the unfinished actions.
	case s.wasEmpty && s.revision == 0:
		// A stream from zero would leave out the actions that have come and gone meanwhile.
		actions, err := s.listAll(ctx)
		if err != nil || !receiveOldestFirst(actions, receive) {
			return err
		}
	}
	return s.watchAfter(ctx, s.revision, receive)
}

// begin notes the cluster's revision. The stream of a quiet cluster sends none, and so would leave nothing to go on from.
func (s *clusterSource) begin(ctx context.Context) error {
	page, err := s.operator.ListActions(ctx, &sluicev1.ListActionsRequest{Cluster: s.cluster, PageSize: 1})
	if err != nil && status.Code(err) != codes.Unimplemented { // Another backend may offer only the watch.
		return err
	}
	s.begun, s.revision = true, page.GetRevision()
	s.wasEmpty = err == nil && len(page.GetActions()) == 0
	return nil
}

// listAll returns all of the cluster's actions, and takes its place from the first page.
func (s *clusterSource) listAll(ctx context.Context) ([]*sluicev1.Action, error) {
	var place int64
	actions, _, err := collect(0, func(token string) ([]*sluicev1.Action, string, error) {
		page, err := s.operator.ListActions(ctx, &sluicev1.ListActionsRequest{Cluster: s.cluster, PageSize: bigPage, PageToken: token})
		place = cmp.Or(place, page.GetRevision())
		return page.GetActions(), page.GetNextPageToken(), err
	})
	if err == nil {
		s.revision = place
	}
	return actions, err
}

func (s *clusterSource) watchAfter(ctx context.Context, revision int64, receive func(*sluicev1.Action) bool) error {
	stream, err := s.operator.WatchActions(ctx, &sluicev1.WatchActionsRequest{
		Target:        &sluicev1.WatchActionsRequest_Cluster{Cluster: s.cluster},
		AfterRevision: revision,
	})
	if err != nil {
		return err
	}
	return receiveAll(stream, func(response *sluicev1.WatchActionsResponse) bool {
		s.revision = max(s.revision, response.GetAction().GetRevision())
		return receive(response.GetAction())
	})
}

func (s *clusterSource) forgetPlace() { s.begun = false }

// A fleetSource watches a scope through the FleetService. Its place is the request's resume token.
type fleetSource struct {
	fleet   sluicev1.FleetServiceClient
	request *sluicev1.WatchFleetActionsRequest
}

// fleetWatch returns a watch on the scope, for the caller to set see and historyGone on. With no token, it starts with the unfinished actions.
func (s *scope) fleetWatch(fleet sluicev1.FleetServiceClient, resumeToken string) *actionWatch {
	return &actionWatch{app: s.app, source: fleetSource{fleet, &sluicev1.WatchFleetActionsRequest{
		Cluster: s.remote.clusterOrAll(), ClusterSelector: s.clusterSelector, LabelSelector: s.labelSelector, ResumeToken: resumeToken,
	}}}
}

func (s fleetSource) stream(ctx context.Context, receive func(*sluicev1.Action) bool) error {
	if s.request.GetResumeToken() == "" {
		actions, err := s.start(ctx)
		if err != nil || !receiveOldestFirst(actions, receive) {
			return err
		}
	}
	stream, err := s.fleet.WatchFleetActions(ctx, s.request)
	if err != nil {
		return err
	}
	return receiveAll(stream, func(response *sluicev1.WatchFleetActionsResponse) bool {
		s.request.ResumeToken = cmp.Or(response.GetResumeToken(), s.request.GetResumeToken())
		return receive(response.GetAction())
	})
}

// start lists the unfinished actions, and takes its place from the list. A watch would send them too, but with
// no token until the last, so if it broke before that, the results of those that it had sent could be missed.
func (s fleetSource) start(ctx context.Context) ([]*sluicev1.Action, error) {
	place := ""
	actions, _, err := collect(0, func(token string) ([]*sluicev1.Action, string, error) {
		page, err := s.fleet.ListFleetActions(ctx, &sluicev1.ListFleetActionsRequest{
			Cluster: s.request.GetCluster(), ClusterSelector: s.request.GetClusterSelector(), LabelSelector: s.request.GetLabelSelector(),
			States: unfinished, PageSize: bigPage, PageToken: token,
		})
		place = cmp.Or(place, page.GetResumeToken())
		return page.GetActions(), page.GetNextPageToken(), err
	})
	if err == nil {
		s.request.ResumeToken = place
	}
	return actions, err
}

func (s fleetSource) forgetPlace() { s.request.ResumeToken = "" }

// rememberedActions bounds the memory of a watch that runs for months. A server repeats only recent snapshots.
const rememberedActions = 100_000

// revisions holds the latest revision of at least the last rememberedActions actions to change.
type revisions struct{ recent, older map[string]int64 }

// add reports whether the snapshot is newer than any that was added before.
func (r *revisions) add(action *sluicev1.Action) bool {
	id, revision := action.GetId(), action.GetRevision()
	// Another backend may not number its snapshots.
	if revision > 0 && revision <= max(r.recent[id], r.older[id]) {
		return false
	}
	if r.recent == nil || len(r.recent) >= rememberedActions {
		r.recent, r.older = map[string]int64{}, r.recent
	}
	r.recent[id] = revision
	return true
}
