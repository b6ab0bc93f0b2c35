package client

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// queryTimeout bounds one attempt. The server gives up first, and can say why.
const queryTimeout = spec.QueryTimeout + 10*time.Second

// InspectNodes returns the nodes of all pages as one. It needs only a read token. With no agent
// connected, or one that is too old, it fails within 5 s as FailedPrecondition.
func (c *Client) InspectNodes(ctx context.Context, request *sluicev1.InspectNodesRequest) (*sluicev1.NodePage, error) {
	return spec.AllPages(request.GetQuery(), func(query *sluicev1.InspectNodes) (*sluicev1.NodePage, error) {
		response, err := repeat(ctx, c, "list nodes", queryTimeout, c.operator.InspectNodes,
			&sluicev1.InspectNodesRequest{Cluster: request.GetCluster(), Query: query})
		return response.GetPage(), err
	})
}

// PlanRemoval returns what would happen if the nodes were drained together. A removal that
// would fail is no error: read the status. Like [Client.InspectNodes], it needs only
// a read token, and fails quickly with no agent.
func (c *Client) PlanRemoval(ctx context.Context, request *sluicev1.PlanRemovalRequest) (*sluicev1.Status, error) {
	response, err := repeat(ctx, c, "plan removal", queryTimeout, c.operator.PlanRemoval, request)
	return response.GetStatus(), err
}

// WaitForNodes runs a wait on a node, which is a name or a provider id, or "" if the wait has a selector. The
// condition was met only if the status is SUCCEEDED. To pin the node by its UID, use [Client.Run].
func (c *Client) WaitForNodes(ctx context.Context, cluster, node string, wait *sluicev1.WaitForNodes) (*sluicev1.Status, error) {
	return c.runOn(ctx, cluster, node, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_WaitForNodes{WaitForNodes: wait}})
}

// LabelNode changes the labels of a node, which is a name or a provider id, and returns the final status.
func (c *Client) LabelNode(ctx context.Context, cluster, node string, labels *sluicev1.LabelNode) (*sluicev1.Status, error) {
	return c.runOn(ctx, cluster, node, &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_LabelNode{LabelNode: labels}})
}

func (c *Client) runOn(ctx context.Context, cluster, node string, s *sluicev1.ActionSpec) (*sluicev1.Status, error) {
	if spec.IsProviderID(node) {
		s.ProviderId = node
	} else {
		s.NodeName = node
	}
	action, err := c.Run(ctx, &sluicev1.CreateActionRequest{Cluster: cluster, Spec: s, Ttl: durationpb.New(spec.DefaultTTL(s))})
	return action.GetStatus(), err
}
