package removal

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxMoves, maxOutages, maxNotModeled = 2000, 250, 50
	// maxMoveBytes leaves most of a status to its nodes and pods.
	maxMoveBytes, maxText = 256 << 10, 400
)

// Plan is what draining some nodes together would do. It is never changed, so actions can share it.
type Plan struct {
	// Parts has one for each node, by name.
	Parts map[string]*Part
	// Drained are the nodes whose drains would start.
	Drained  []*snapshot.Node
	readTime time.Time
}

// Part is one node's part of a plan.
type Part struct {
	// Err is what its drain would end with, and Staying the pods that it would leave running.
	Err     error
	Staying []*model.Pod

	status     *sluicev1.Status
	moveList   []*sluicev1.Move
	outageList []*sluicev1.Outage
	missing    snapshot.Resources
	notModeled []string
	// stranded is about the first pod that finds no node, and hindrance is the first lesser reason to keep the node.
	stranded, hindrance *sluicev1.Removability
}

// Status returns the caller's own copy of the drain's last progress.
func (p *Part) Status() *sluicev1.Status {
	status := &sluicev1.Status{}
	proto.Merge(status, p.status)
	return status
}

// Summary says what would become of the pods of the named nodes, which have to be in the plan.
func (p *Plan) Summary(nodes ...string) *sluicev1.RemovalPlan {
	summary := &sluicev1.RemovalPlan{ReadTime: timestamppb.New(p.readTime)}
	var (
		moves      []*sluicev1.Move
		missing    snapshot.Resources
		notModeled []string
	)
	for _, name := range nodes {
		part := p.Parts[name]
		moves, missing = append(moves, part.moveList...), missing.Plus(part.missing)
		summary.Outages, notModeled = append(summary.Outages, part.outageList...), append(notModeled, part.notModeled...)
	}
	slices.SortStableFunc(moves, func(a, b *sluicev1.Move) int {
		return cmp.Or(cmp.Compare(min(len(a.GetToNode()), 1), min(len(b.GetToNode()), 1)), cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	size := 0
	for _, m := range moves {
		summary.MoveCount++
		if m.GetToNode() == "" {
			summary.UnschedulableCount++
		}
		if len(summary.GetMoves()) < maxMoves && size < maxMoveBytes {
			m = proto.CloneOf(m)
			m.Obstacle = spec.Clip(m.GetObstacle(), maxText)
			summary.Moves, size = append(summary.Moves, m), size+proto.Size(m)
		}
	}
	lasting := slices.DeleteFunc(slices.Clone(summary.GetOutages()), func(o *sluicev1.Outage) bool { return !o.GetLasting() })
	outages := slices.Concat(lasting, slices.DeleteFunc(summary.GetOutages(), (*sluicev1.Outage).GetLasting))
	summary.Outages, summary.MissingCapacity, summary.NotModeled = outages[:min(len(outages), maxOutages)], missing.ByName(), listNotModeled(notModeled)
	return proto.CloneOf(summary)
}

func listNotModeled(texts []string) []string {
	texts = slices.Compact(slices.Sorted(slices.Values(texts)))
	return append(texts[:min(len(texts), maxNotModeled)], neverModeled)
}

// SortWarnings puts first those that say that the outcome is uncertain, since a long list loses its end.
func SortWarnings(warnings []string) {
	rank := func(warning string) int {
		if strings.Contains(warning, uncertainText) {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(warnings, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
}
