package server

import (
	"context"
	"strings"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// What one token may ask of one cluster, on each replica. Any query may make the agent list every pod.
const (
	maxOpenQueries = 8
	maxQueryRate   = 10
	// queryBurst covers the pages of a few listings of the largest cluster.
	queryBurst = 100
)

func (s operatorService) InspectNodes(ctx context.Context, request *sluicev1.InspectNodesRequest) (*sluicev1.InspectNodesResponse, error) {
	query := &sluicev1.ActionSpec_InspectNodes{InspectNodes: request.GetQuery()}
	if request.GetQuery() == nil {
		query.InspectNodes = &sluicev1.InspectNodes{}
	}
	status, err := s.ask(ctx, request.GetCluster(), "inspect_nodes", &sluicev1.ActionSpec{Kind: query})
	return &sluicev1.InspectNodesResponse{Page: status.GetNodePage()}, err
}

func (s operatorService) PlanRemoval(ctx context.Context, request *sluicev1.PlanRemovalRequest) (*sluicev1.PlanRemovalResponse, error) {
	query := &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: request.GetQuery()}
	status, err := s.ask(ctx, request.GetCluster(), "plan_removal", &sluicev1.ActionSpec{Kind: query})
	return &sluicev1.PlanRemovalResponse{Status: status}, err
}

// ask returns the agent's answer. Field is the spec's name for what the request calls query.
func (s *Server) ask(ctx context.Context, cluster, field string, query *sluicev1.ActionSpec) (*sluicev1.Status, error) {
	if err := s.authorizeCluster(ctx, cluster); err != nil {
		return nil, err
	}
	invalid := func(problem string) error {
		return queue.Refuse(queue.Invalid, "%s", strings.Replace(problem, field, "query", 1))
	}
	if err := spec.Validate(query); err != nil {
		return nil, invalid(err.Error())
	}
	// The cluster has to exist before it is counted, or made-up names would each get limits that are kept in memory.
	if _, err := s.store.Revisions(ctx, cluster); err != nil {
		return nil, err
	}
	done, err := callerOf(ctx).enterQuery(cluster)
	if err != nil {
		return nil, err
	}
	defer done()
	status, err := s.queue.Ask(ctx, cluster, query, callerOf(ctx).String())
	switch {
	case err != nil || spec.Answers(query, status), query.GetWaitForNodes() != nil && status.GetState() == sluicev1.State_STATE_SUCCEEDED:
		return status, err
	case status.GetReason() == sluicev1.Reason_REASON_INVALID_SPEC:
		return nil, invalid(status.GetMessage())
	default:
		return nil, queue.NoAnswer(cluster, status)
	}
}

// queryLimits are one token's, for one cluster.
type queryLimits struct {
	open int
	rate *rate.Limiter
}

// enterQuery counts a query against the limits that keep a token from flooding an agent.
func (c *caller) enterQuery(cluster string) (done func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	limits := c.queries[cluster]
	if limits == nil {
		limits = &queryLimits{rate: rate.NewLimiter(maxQueryRate, queryBurst)}
		c.queries[cluster] = limits
	}
	switch {
	case limits.open >= maxOpenQueries:
		return nil, retryLater("this token has %d listings and plans open in that cluster, which is the limit", maxOpenQueries)
	case !limits.rate.Allow():
		return nil, retryLater("this token is over its limit of %d listings and plans a second in that cluster", maxQueryRate)
	}
	limits.open++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		limits.open--
	}, nil
}
