package console

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const pageSize = 50

func (c *console) showClusters(ctx context.Context, v *visit) (*page, error) {
	f := fields{Values: v.form}
	response, err := c.admin.ListClusters(ctx, &sluicev1.ListClustersRequest{
		NamePrefix: f.text("prefix"), LabelSelector: f.text("selector"), PageSize: pageSize, PageToken: f.text("page"),
	})
	if err != nil && !correctable(err) {
		return nil, err
	}
	return &page{template: "clusters", Title: "Clusters", Section: "/clusters", Data: response, Problem: err, refresh: refreshList}, nil
}

type clusterData struct {
	*sluicev1.Cluster
	Actions *sluicev1.ListFleetActionsResponse
	Nodes   nodeListing
}

func (c *console) showCluster(ctx context.Context, v *visit) (*page, error) {
	actions, err := c.fleet.ListFleetActions(ctx, &sluicev1.ListFleetActionsRequest{Cluster: v.cluster.GetName(), PageSize: previewSize})
	if err != nil {
		return nil, err
	}
	// An agent may take seconds to answer, so the nodes are left to the stream. A browser without script asks to wait.
	if activity := activityOf(v.cluster, actions.GetActions()); (v.route.Stream || v.form.Has("wait")) && v.nodes.due(activity, time.Now()) {
		v.nodes = c.listNodes(ctx, v, activity)
	}
	return &page{
		template: "cluster", Title: v.cluster.GetName(), Section: "/clusters", Data: clusterData{v.cluster, actions, v.nodes}, refresh: refreshList,
	}, nil
}

// A nodeListing is an agent's latest answer. Each has the agent read all of the cluster's pods, so a stream keeps it for a while.
type nodeListing struct {
	Page *sluicev1.NodePage
	Err  error

	activity string
	ended    time.Time
	took     time.Duration
}

const (
	relistQuiet  = time.Minute
	relistFailed = 5 * time.Second
)

// Loading reports whether the agent has yet to be asked.
func (l nodeListing) Loading() bool { return l.ended.IsZero() }

// BadQuery tells the visitor's mistake from an agent that does not answer.
func (l nodeListing) BadQuery() bool { return status.Code(l.Err) == codes.InvalidArgument }

func (l nodeListing) due(activity string, now time.Time) bool {
	switch age := now.Sub(l.ended); {
	case l.Err != nil:
		return age >= relistFailed
	case activity != l.activity:
		return age >= restFactor*l.took
	default:
		return age >= max(relistQuiet, restFactor*l.took)
	}
}

// activityOf changes when an action may have changed the cluster's nodes. It ignores unfinished_actions, which counts
// listings too, so that two open pages would keep each other busy.
func activityOf(cluster *sluicev1.Cluster, newest []*sluicev1.Action) string {
	var out strings.Builder
	fmt.Fprint(&out, cluster.GetPolicyState())
	for _, action := range newest {
		s := action.GetStatus()
		fmt.Fprint(&out, action.GetId(), s.GetState(), s.GetCordoned(), s.GetCounts().GetRemaining())
	}
	return out.String()
}

func (c *console) listNodes(ctx context.Context, v *visit, activity string) nodeListing {
	f, began := fields{Values: v.form}, time.Now()
	response, err := c.operator.InspectNodes(ctx, &sluicev1.InspectNodesRequest{Cluster: v.cluster.GetName(), Query: &sluicev1.InspectNodes{
		NodeSelector: f.text("selector"), Removable: true, PageSize: pageSize, PageToken: f.text("page"),
	}})
	return nodeListing{Page: response.GetPage(), Err: err, activity: activity, ended: time.Now(), took: time.Since(began)}
}

// usage is how much of a node's resource its pods request.
type usage struct {
	Percent int64
	Detail  string
}

func usageOf(node *sluicev1.Node, resource string) usage {
	requested, allocatable := node.GetRequested()[resource], node.GetAllocatable()[resource]
	if allocatable <= 0 {
		return usage{Detail: "none is allocatable"}
	}
	return usage{
		Percent: (100*requested + allocatable/2) / allocatable,
		Detail:  words.Quantity(resource, requested) + " of " + words.Quantity(resource, allocatable) + " requested",
	}
}
