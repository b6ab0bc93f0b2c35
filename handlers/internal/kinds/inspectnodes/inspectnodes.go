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
	limits := a.Gate.Limits(ctx, a.API, cluster)
	page := &sluicev1.NodePage{Total: int32(len(matching)), ReadTime: timestamppb.New(cluster.Began), Allowance: limits.Allowance()}
	var survey *removal.Survey
	if h.GetRemovable() {
		if survey, err = h.survey(a, cluster); err != nil {
			return nil, err
		}
	}
	if allowance := page.GetAllowance(); survey != nil && after == "" && !allowance.GetPaused() {
		if page.RemovableTogether, err = together(ctx, survey, limits, matching, int(ptr.Deref(allowance.NodesLeft, math.MaxInt32))); err != nil {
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

// survey prepares for the page's verdicts.
func (h handler) survey(a *action.Attempt, cluster *snapshot.Cluster) (*removal.Survey, error) {
	planner, err := drainnode.Handler{Spec: h.GetDrain()}.Planner(a, spec.KindDrain, cluster)
	if err != nil {
		return nil, err
	}
	return removal.NewSurvey(planner), nil
}

// together names nodes that can all go at once. The survey knows only how many places there are, so a set that
// has too many of one group is cut down, and the survey asked again without that group's other nodes.
func together(ctx context.Context, survey *removal.Survey, limits *gate.Limits, nodes []*snapshot.Node, places int) ([]string, error) {
	const maxSurveys = 4
	var fitting []*snapshot.Node
	for surveys := 1; ; surveys++ {
		nodes = limits.Beside(fitting, nodes)
		names, err := survey.Together(ctx, nodes, places)
		if err != nil {
			return nil, err
		}
		chosen := slices.DeleteFunc(slices.Clone(nodes), func(node *snapshot.Node) bool { return !slices.Contains(names, node.Name) })
		if fitting, _ = limits.Fit(chosen); len(fitting) == len(chosen) || surveys == maxSurveys {
			return slices.DeleteFunc(names, func(name string) bool {
				return !slices.ContainsFunc(fitting, func(node *snapshot.Node) bool { return node.Name == name })
			}), nil
		}
	}
}
