package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/rollout"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxUnfinishedRollouts is per cluster. Each keeps a query open at the cluster's agent, from every replica.
	maxUnfinishedRollouts = 10
	// maxRolloutSpecBytes keeps the header small, which every step writes.
	maxRolloutSpecBytes = 64 << 10
	// clustersAtOnce is how many agents one call asks at a time.
	clustersAtOnce = 8
)

func (s rolloutService) CreateRollout(ctx context.Context, request *sluicev1.CreateRolloutRequest) (*sluicev1.CreateRolloutResponse, error) {
	if err := cmp.Or(queue.CheckRequestID(request.GetRequestId()), s.checkRolloutSpec(ctx, request.GetSpec())); err != nil {
		return nil, err
	}
	r, err := s.repeated(ctx, request)
	if r == nil && err == nil {
		r, err = s.start(ctx, request)
	}
	if err != nil {
		return nil, err
	}
	return &sluicev1.CreateRolloutResponse{Rollout: shown(r, r.GetNodes())}, nil
}

func (s rolloutService) checkRolloutSpec(ctx context.Context, rolloutSpec *sluicev1.RolloutSpec) error {
	if err := rollout.Validate(rolloutSpec); err != nil {
		return queue.Refuse(queue.Invalid, "%v", err)
	}
	if proto.Size(rolloutSpec) > maxRolloutSpecBytes {
		return queue.Refuse(queue.Invalid, "spec: is over %d KiB", maxRolloutSpecBytes>>10)
	}
	for i, cluster := range rolloutSpec.GetClusters() {
		if err := callerOf(ctx).mayName(fmt.Sprintf("clusters[%d]", i), cluster); err != nil {
			return err
		}
	}
	return nil
}

// repeated returns the rollout that has the request's id, if there is one.
func (s rolloutService) repeated(ctx context.Context, request *sluicev1.CreateRolloutRequest) (*sluicev1.Rollout, error) {
	id, err := s.store.RolloutByRequest(ctx, request.GetSpec().GetClusters()[0], request.GetRequestId())
	if err != nil || id == "" {
		return nil, err
	}
	r, err := s.driver.Get(ctx, id)
	if err == nil && !proto.Equal(r.GetSpec(), request.GetSpec()) {
		return nil, queue.Refuse(queue.Exists, "request_id %q belongs to rollout %s, which has another spec", request.GetRequestId(), id)
	}
	return r, err
}

func (s rolloutService) start(ctx context.Context, request *sluicev1.CreateRolloutRequest) (*sluicev1.Rollout, error) {
	rolloutSpec := request.GetSpec()
	pools, err := s.readPools(ctx, rolloutSpec)
	if err != nil {
		return nil, err
	}
	now, err := s.store.Now(ctx)
	if err != nil {
		return nil, err
	}
	r := rollout.New(uuid.NewString(), rolloutSpec, pools, callerOf(ctx).String(), now)
	created, err := s.store.CreateRollout(ctx, r, request.GetRequestId(), maxUnfinishedRollouts)
	switch taken, isTaken := errors.AsType[*driver.TakenError](err); {
	case isTaken:
		return nil, queue.Refuse(queue.Conflict, "%v; wait for it, or abort it", taken)
	case err != nil:
		return nil, err
	case !created: // The same request has overtaken this one.
		r, err = s.repeated(ctx, request)
		if r == nil {
			return nil, cmp.Or(err, errors.New("a rollout was deleted as its request was repeated"))
		}
		return r, err
	}
	s.metrics.rollouts.created.Inc()
	s.audit(ctx, "Rollout created", logrus.Fields{
		"cluster": strings.Join(rolloutSpec.GetClusters(), ","), "rollout": r.GetId(), "mode": spec.EnumName(rolloutSpec.GetMode()), "nodes": len(r.GetNodes()),
	})
	s.driver.Adopt(r)
	return r, nil
}

// readPools returns the nodes that a rollout would take, by cluster.
func (s rolloutService) readPools(ctx context.Context, rolloutSpec *sluicev1.RolloutSpec) (map[string]rollout.View, error) {
	var total atomic.Int64
	views, err := forClusters(ctx, rolloutSpec.GetClusters(), func(ctx context.Context, cluster string) (rollout.View, error) {
		view, err := driver.ReadNodes(s.asker(ctx, cluster), rolloutSpec.GetNodeSelector(), driver.MaxNodes)
		switch {
		case err != nil:
			return nil, err
		case len(view) == 0:
			return nil, queue.Refuse(queue.Conflict, "no node of cluster %q matches %q", cluster, rolloutSpec.GetNodeSelector())
		case total.Add(int64(len(view))) > driver.MaxNodes:
			return nil, queue.Refuse(queue.Invalid, "node_selector: matches more than %d nodes, which is the most for one rollout", driver.MaxNodes)
		}
		return view, nil
	})
	pools := map[string]rollout.View{}
	for i, view := range views {
		pools[rolloutSpec.GetClusters()[i]] = view
	}
	return pools, err
}

// asker asks a cluster's agent on the caller's behalf, and within its limits.
func (s rolloutService) asker(ctx context.Context, cluster string) driver.Ask {
	return func(query *sluicev1.ActionSpec) (*sluicev1.Status, error) { return s.ask(ctx, cluster, "query", query) }
}

// forClusters works on a few clusters at a time, and stops at the first error.
func forClusters[T any](ctx context.Context, clusters []string, work func(ctx context.Context, cluster string) (T, error)) ([]T, error) {
	results := make([]T, len(clusters))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(clustersAtOnce)
	for i, cluster := range clusters {
		group.Go(func() (err error) {
			// The gate catches only the panics of the call's own goroutine.
			defer func() {
				if problem := recover(); problem != nil {
					err = fmt.Errorf("panic for cluster %q: %v", cluster, problem)
				}
			}()
			results[i], err = work(ctx, cluster)
			return err
		})
	}
	err := group.Wait()
	return results, err
}
