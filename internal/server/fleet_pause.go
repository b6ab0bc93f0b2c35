package server

import (
	"cmp"
	"context"

	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (s fleetService) PauseClusters(ctx context.Context, request *sluicev1.PauseClustersRequest) (*sluicev1.PauseClustersResponse, error) {
	if err := cmp.Or(checkTarget(request.GetCluster(), request.GetAllClusters()), queue.CheckText("reason", request.GetReason(), spec.MaxPauseReasonBytes)); err != nil {
		return nil, err
	}
	clusters, err := s.clustersNamed(ctx, request.GetCluster())
	if err != nil {
		return nil, err
	}
	if err := s.store.Pause(ctx, clusters, callerOf(ctx).String(), request.GetReason()); err != nil {
		return nil, err
	}
	s.audit(ctx, "Paused", logrus.Fields{"cluster": request.GetCluster(), "all_clusters": request.GetAllClusters(), "reason": request.GetReason()})
	pauses, err := s.pausesOf(ctx, request.GetCluster(), clusters)
	return &sluicev1.PauseClustersResponse{Pauses: pauses}, err
}

func (s fleetService) ResumeClusters(ctx context.Context, request *sluicev1.ResumeClustersRequest) (*sluicev1.ResumeClustersResponse, error) {
	if err := checkTarget(request.GetCluster(), request.GetAllClusters()); err != nil {
		return nil, err
	}
	clusters, err := s.clustersNamed(ctx, request.GetCluster())
	if err != nil {
		return nil, err
	}
	pauses, err := s.pausesOf(ctx, request.GetCluster(), clusters)
	if err != nil || len(pauses) == 0 {
		return &sluicev1.ResumeClustersResponse{}, err
	}
	caller := callerOf(ctx)
	if err := s.store.Resume(ctx, clusters, caller.String(), caller.manages(nil)); err != nil {
		return nil, err
	}
	s.audit(ctx, "Resumed", logrus.Fields{"cluster": request.GetCluster(), "all_clusters": request.GetAllClusters()})
	s.queue.Resumed(request.GetCluster())
	return &sluicev1.ResumeClustersResponse{Ended: pauses}, nil
}

// clustersNamed returns that one cluster or, given "", those that the caller is limited to, if any.
func (s *Server) clustersNamed(ctx context.Context, cluster string) ([]string, error) {
	if cluster == "" {
		return callerOf(ctx).token.GetClusters(), nil
	}
	return []string{cluster}, s.checkCluster(ctx, cluster)
}

// pausesOf returns the one pause that holds a named cluster, or else all that concern the clusters.
func (s *Server) pausesOf(ctx context.Context, named string, clusters []string) ([]*sluicev1.Pause, error) {
	if named == "" {
		return s.store.Pauses(ctx, clusters, maxPageSize)
	}
	cluster, err := s.store.Cluster(ctx, named)
	if cluster.GetPause() == nil {
		return nil, err
	}
	return []*sluicev1.Pause{cluster.GetPause()}, nil
}
