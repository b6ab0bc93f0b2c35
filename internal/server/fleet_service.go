package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type fleetService struct {
	sluicev1.UnimplementedFleetServiceServer
	*Server
}

func (s fleetService) GetCaller(ctx context.Context, _ *sluicev1.GetCallerRequest) (*sluicev1.GetCallerResponse, error) {
	return &sluicev1.GetCallerResponse{Token: callerOf(ctx).token}, nil
}

type scopedRequest interface {
	GetCluster() string
	GetClusterSelector() string
	GetLabelSelector() string
}

// scopeOf returns the actions that a request names, of those that the caller may see.
func (s *Server) scopeOf(ctx context.Context, request scopedRequest) (scope queue.Scope, err error) {
	scope = queue.Scope{Cluster: request.GetCluster(), Within: callerOf(ctx).token.GetClusters()}
	if scope.Cluster != "" {
		if err := s.checkCluster(ctx, scope.Cluster); err != nil {
			return scope, err
		}
	}
	if scope.ClusterLabels, err = parseSelector("cluster_selector", request.GetClusterSelector()); err != nil {
		return scope, err
	}
	scope.Labels, err = parseSelector("label_selector", request.GetLabelSelector())
	return scope, err
}

func parseSelector(field, text string) ([]labels.Requirement, error) {
	requirements, err := spec.ParseSelector(field, text)
	if err != nil {
		return nil, queue.Refuse(queue.Invalid, "%v", err)
	}
	return requirements, nil
}

// checkTarget keeps a request that changes things from reaching the whole fleet because a name was left empty.
func checkTarget(cluster string, allClusters bool) error {
	if (cluster != "") == allClusters {
		return queue.Refuse(queue.Invalid, "set exactly one of cluster and all_clusters")
	}
	return nil
}

func (s fleetService) ListFleetActions(ctx context.Context, request *sluicev1.ListFleetActionsRequest) (*sluicev1.ListFleetActionsResponse, error) {
	scope, err := s.scopeOf(ctx, request)
	if err != nil {
		return nil, err
	}
	// Read first, so that a watch from it misses nothing that the page does not show.
	bookmark, err := s.queue.Bookmark(ctx)
	if err != nil {
		return nil, err
	}
	filter := queue.Filter{
		Scope: scope, Node: request.GetNodeName(), IDPrefix: request.GetIdPrefix(), Stuck: request.GetStuck(),
		States: slices.Compact(slices.Sorted(slices.Values(request.GetStates()))),
	}
	pages := newPager("fleet", scope.Cluster, request.GetClusterSelector(), request.GetLabelSelector(), filter.Node, filter.IDPrefix, filter.Stuck, filter.States)
	actions, next, err := s.listActions(ctx, filter, pages, request)
	return &sluicev1.ListFleetActionsResponse{Actions: actions, NextPageToken: next, ResumeToken: resumeToken(bookmark)}, err
}

func (s fleetService) WatchFleetActions(request *sluicev1.WatchFleetActionsRequest, stream sluicev1.FleetService_WatchFleetActionsServer) error {
	ctx := stream.Context()
	scope, err := s.scopeOf(ctx, request)
	if err != nil {
		return err
	}
	from, err := parseResumeToken(request.GetResumeToken())
	if err != nil {
		return err
	}
	return s.queue.WatchFleet(ctx, scope, from, func(action *sluicev1.Action, next queue.Bookmark) error {
		if err := ctx.Err(); err != nil {
			return err // The token may have been revoked in the middle of a page.
		}
		return stream.Send(&sluicev1.WatchFleetActionsResponse{Action: action, ResumeToken: resumeToken(next)})
	})
}

// resumeTokens have a page token's checksum, because a damaged one could pass over changes.
const resumeTokens pager = "journal"

func resumeToken(b queue.Bookmark) string {
	if b == (queue.Bookmark{}) {
		return ""
	}
	return resumeTokens.token(cursor{b.Entry, fmt.Sprint(b.Revision)})
}

func parseResumeToken(token string) (b queue.Bookmark, _ error) {
	if token == "" {
		return b, nil
	}
	c, ok := resumeTokens.read(token)
	if _, err := fmt.Sscan(c.text, &b.Revision); !ok || err != nil {
		return b, queue.Refuse(queue.Invalid, "resume_token: is not from a list or a watch of the fleet")
	}
	b.Entry = c.number
	return b, nil
}

func (s fleetService) CancelFleetActions(ctx context.Context, request *sluicev1.CancelFleetActionsRequest) (*sluicev1.CancelFleetActionsResponse, error) {
	if err := checkTarget(request.GetCluster(), request.GetAllClusters()); err != nil {
		return nil, err
	}
	for field, selector := range map[string]*string{"cluster_selector": request.ClusterSelector, "label_selector": request.LabelSelector} { //nolint:protogetter // A getter hides whether it is set.
		if selector != nil && *selector == "" {
			return nil, queue.Refuse(queue.Invalid, "%s: is empty; leave it out to cancel everything", field)
		}
	}
	scope, err := s.scopeOf(ctx, request)
	if err != nil {
		return nil, err
	}
	count, err := s.queue.CancelAll(ctx, scope, callerOf(ctx).String())
	s.audit(ctx, "Cancel of all actions requested", logrus.Fields{
		"cluster": scope.Cluster, "cluster_selector": request.GetClusterSelector(), "label_selector": request.GetLabelSelector(),
		"canceled": count.Ended, "stopping": count.Stopping,
	})
	return &sluicev1.CancelFleetActionsResponse{Canceled: count.Ended, Stopping: count.Stopping}, err
}

func (s fleetService) GetCluster(ctx context.Context, request *sluicev1.GetClusterRequest) (*sluicev1.GetClusterResponse, error) {
	if err := callerOf(ctx).mayName("name", request.GetName()); err != nil {
		return nil, err
	}
	s.showPresence(ctx)
	cluster, err := s.store.Cluster(ctx, request.GetName())
	return &sluicev1.GetClusterResponse{Cluster: cluster}, err
}

func (s fleetService) LabelCluster(ctx context.Context, request *sluicev1.LabelClusterRequest) (*sluicev1.LabelClusterResponse, error) {
	if err := callerOf(ctx).mayName("name", request.GetName()); err != nil {
		return nil, err
	}
	err := s.store.LabelCluster(ctx, request.GetName(), func(labels map[string]string) error {
		for _, key := range request.GetRemove() {
			if _, both := request.GetSet()[key]; both {
				return queue.Refuse(queue.Invalid, "remove: %q is both set and removed", spec.Clip(key, 80))
			}
			delete(labels, key)
		}
		maps.Copy(labels, request.GetSet())
		if err := cmp.Or(spec.ValidateLabels("set", request.GetSet()), spec.ValidateLabels("the cluster, after the change", labels)); err != nil {
			return queue.Refuse(queue.Invalid, "%v", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "Cluster labeled", logrus.Fields{"cluster": request.GetName()})
	cluster, err := s.store.Cluster(ctx, request.GetName())
	return &sluicev1.LabelClusterResponse{Cluster: cluster}, err
}
