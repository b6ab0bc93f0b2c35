// Package inspectnodes carries out InspectNodes: it returns one page of the cluster's nodes.
package inspectnodes

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/kinds/drainnode"
	"github.com/sluice/sluice/handlers/internal/removal"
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
	list := func(cluster *snapshot.Cluster) (err error) {
		page, err = h.page(ctx, a, cluster, selector, after)
		a.Progress.Message = fmt.Sprintf("listed %d of %d nodes", len(page.GetNodes()), page.GetTotal())
		return err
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

func (h handler) page(ctx context.Context, a *action.Attempt, cluster *snapshot.Cluster, selector labels.Selector, after string) (_ *sluicev1.NodePage, err error) {
	matching := slices.DeleteFunc(slices.Clone(cluster.Nodes), func(node *snapshot.Node) bool { return !selector.Matches(labels.Set(node.Labels)) })
	page := &sluicev1.NodePage{Total: int32(len(matching)), ReadTime: timestamppb.New(cluster.Began), Allowance: a.Gate.Allowance(cluster)}
	var survey *removal.Survey
	if h.GetRemovable() {
		if survey, err = h.survey(ctx, a, cluster, page, matching, after == ""); err != nil {
			return nil, err
		}
	}
	size, limit := 0, int(min(cmp.Or(h.GetPageSize(), spec.MaxNodes), spec.MaxNodes))
	for _, node := range slices.DeleteFunc(matching, func(node *snapshot.Node) bool { return node.Name <= after }) {
		entry, listed := describe(node), len(page.GetNodes())
		if survey != nil && listed < limit {
			if entry.Removability, err = survey.Verdict(ctx, node); err != nil {
				return nil, err
			}
		}
		if size += proto.Size(entry); listed == limit || listed > 0 && size > maxPageBytes {
			page.NextPageToken = spec.PageToken(h.InspectNodes, page.GetNodes()[listed-1].GetName())
			break
		}
		page.Nodes = append(page.Nodes, entry)
	}
	if survey != nil {
		page.NotModeled = survey.NotModeled()
	}
	return page, nil
}

// survey prepares for the page's verdicts. On the first page it also names the nodes that can go together.
func (h handler) survey(ctx context.Context, a *action.Attempt, cluster *snapshot.Cluster, page *sluicev1.NodePage, matching []*snapshot.Node, first bool) (*removal.Survey, error) {
	planner, err := drainnode.Handler{Spec: h.GetDrain()}.Planner(a, spec.KindDrain, cluster)
	if err != nil {
		return nil, err
	}
	survey, allowance := removal.NewSurvey(planner), page.GetAllowance()
	if first && !allowance.GetPaused() {
		page.RemovableTogether, err = survey.Together(ctx, matching, int(ptr.Deref(allowance.NodesLeft, math.MaxInt32)))
	}
	return survey, err
}
