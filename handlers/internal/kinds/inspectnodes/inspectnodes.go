// Package inspectnodes carries out InspectNodes: it returns one page of the cluster's nodes.
package inspectnodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxPageBytes leaves a page well under the largest status that an agent sends.
const maxPageBytes = 400 << 10

type handler struct{ *sluicev1.InspectNodes }

// New returns the handler for a listing.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetInspectNodes()} }

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	selector, selectorErr := labels.Parse(h.GetNodeSelector())
	after, tokenErr := spec.PageStart(h.InspectNodes)
	if err := cmp.Or(selectorErr, tokenErr, a.Gate.Check(gate.Request{Kind: a.Kind})); err != nil {
		return a.Result(lease, err)
	}
	var page *sluicev1.NodePage
	list := func(cluster *snapshot.Cluster) error {
		page = h.page(cluster, selector, after)
		page.Allowance = a.Gate.Allowance(cluster)
		a.Progress.Message = fmt.Sprintf("listed %d of %d nodes", len(page.GetNodes()), page.GetTotal())
		return nil
	}
	var err error
	if after == "" {
		err = a.WithSnapshot(ctx, a.API, list)
	} else {
		err = a.Snapshots.Use(ctx, a.API, time.Time{}, list) // The first page's, if that is still kept.
	}
	status := a.Result(lease, err)
	if status != nil && err == nil {
		status.NodePage = page
	}
	return status
}

func (h handler) page(cluster *snapshot.Cluster, selector labels.Selector, after string) *sluicev1.NodePage {
	matching := slices.DeleteFunc(slices.Clone(cluster.Nodes), func(node *snapshot.Node) bool { return !selector.Matches(labels.Set(node.Labels)) })
	page := &sluicev1.NodePage{Total: int32(len(matching)), ReadTime: timestamppb.New(cluster.Began)}
	size, limit := 0, int(min(cmp.Or(h.GetPageSize(), spec.MaxNodes), spec.MaxNodes))
	for _, node := range slices.DeleteFunc(matching, func(node *snapshot.Node) bool { return node.Name <= after }) {
		entry, listed := describe(node), len(page.GetNodes())
		if size += proto.Size(entry); listed == limit || listed > 0 && size > maxPageBytes {
			page.NextPageToken = spec.PageToken(h.InspectNodes, page.GetNodes()[listed-1].GetName())
			break
		}
		page.Nodes = append(page.Nodes, entry)
	}
	return page
}
