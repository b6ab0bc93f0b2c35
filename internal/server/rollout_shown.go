package server

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/rollout"
	"github.com/sluice/sluice/internal/server/timeline"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxUnrelatedShown = 100
	// briefFailureBytes is small enough for the largest rollout to fit a response, even with the longest names.
	briefFailureBytes = 40
	// framingBytes is more than a message needs to be a field of another.
	framingBytes = 5
)

// shown returns a rollout as operators see it, with the given nodes. If those would not fit a response, each is
// cut to a few fields. As many as fit are then put back in full, starting with those that need attention.
func shown(r *sluicev1.Rollout, nodes []*sluicev1.RolloutNode) *sluicev1.Rollout {
	out := rollout.Header(r)
	out.Timeline = wholeTimeline(r)
	out.UnrelatedNodeUids = out.GetUnrelatedNodeUids()[:min(len(out.GetUnrelatedNodeUids()), maxUnrelatedShown)]
	for _, n := range nodes {
		if n.GetAction() != nil || len(n.GetWorkloads()) > 0 {
			n = proto.CloneOf(n)
			n.Workloads = nil
			if n.GetAction() != nil {
				n.Action.Spec = nil
			}
		}
		out.Nodes = append(out.Nodes, n)
	}
	if proto.Size(out)+framingBytes <= maxMessageBytes {
		return out
	}
	full, order := slices.Clone(out.GetNodes()), make([]int, len(nodes))
	for i, n := range full {
		order[i], out.Nodes[i] = i, &sluicev1.RolloutNode{
			Position: n.GetPosition(), Cluster: n.GetCluster(), Name: n.GetName(), Stage: n.GetStage(), Since: n.GetSince(),
			Failure: spec.Clip(n.GetFailure(), briefFailureBytes),
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(attention(full[b]), attention(full[a])) })
	freeBytes := maxMessageBytes - framingBytes - proto.Size(out)
	for _, i := range order {
		if extra := proto.Size(full[i]) + framingBytes - proto.Size(out.GetNodes()[i]); extra <= freeBytes {
			out.Nodes[i], freeBytes = full[i], freeBytes-extra
		}
	}
	return out
}

// wholeTimeline adds the rollout's creation and its end, which are missing if a release from before timelines stored them.
func wholeTimeline(r *sluicev1.Rollout) []*sluicev1.Event {
	const created, ended = sluicev1.EventKind_EVENT_KIND_CREATED, sluicev1.EventKind_EVENT_KIND_ENDED
	events := slices.Clone(r.GetTimeline())
	if !timeline.Has(events, created) {
		events = slices.Insert(events, 0, timeline.New(r.GetCreateTime().AsTime(), created, r.GetCreatedBy(), ""))
	}
	if finish := r.GetFinishTime(); finish != nil && !timeline.Has(events, ended) {
		events = append(events, timeline.New(finish.AsTime(), ended, "", spec.EnumName(r.GetState())))
	}
	return timeline.Trim(events)
}

func attention(n *sluicev1.RolloutNode) int {
	switch {
	case n.GetFailure() != "":
		return 3
	case n.GetMessage() != "":
		return 2
	case len(n.GetWarnings()) > 0:
		return 1
	default:
		return 0
	}
}
