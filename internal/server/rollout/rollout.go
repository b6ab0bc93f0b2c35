// Package rollout decides what a rollout does next. It makes no request and reads no clock.
//
// All that is known of a rollout is in its sluicev1.Rollout. Next is a pure function from that and from what
// has been observed to its next state, and so are the requests of operators and task runners. None of them
// changes its argument: each returns the same pointer if nothing changed, and otherwise a copy that shares the
// nodes that did not.
//
// A state is stored before anything is done about it. Its nodes name the actions that should exist, with
// their request ids, so any replica can go on after any crash.
package rollout

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/server/timeline"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	running   = sluicev1.RolloutState_ROLLOUT_STATE_RUNNING
	paused    = sluicev1.RolloutState_ROLLOUT_STATE_PAUSED
	stopping  = sluicev1.RolloutState_ROLLOUT_STATE_STOPPING
	succeeded = sluicev1.RolloutState_ROLLOUT_STATE_SUCCEEDED
	failed    = sluicev1.RolloutState_ROLLOUT_STATE_FAILED
	aborted   = sluicev1.RolloutState_ROLLOUT_STATE_ABORTED
)

// New returns a rollout of a valid spec over these nodes, which are given by cluster.
func New(id string, s *sluicev1.RolloutSpec, pools map[string]View, creator string, now time.Time) *sluicev1.Rollout {
	r := &sluicev1.Rollout{Id: id, Spec: s, State: running, Revision: 1, Cluster: s.GetClusters()[0], CreatedBy: creator, CreateTime: timestamppb.New(now)}
	for _, cluster := range s.GetClusters() {
		for _, state := range pools[cluster].InOrder() {
			r.Nodes = append(r.Nodes, &sluicev1.RolloutNode{
				Position: int32(len(r.GetNodes())), Cluster: cluster, Stage: pending, Since: r.GetCreateTime(),
				Name: state.GetName(), Uid: state.GetUid(), ProviderId: state.GetProviderId(), Zone: state.GetZone(), BootId: state.GetBootId(),
			})
		}
	}
	r.Counts, r.Timeline = count(r.GetNodes()), []*sluicev1.Event{timeline.New(now, sluicev1.EventKind_EVENT_KIND_CREATED, creator, "")}
	return r
}

// Final reports whether a rollout in this state never changes again.
func Final(state sluicev1.RolloutState) bool { return state >= succeeded }

// Header returns a copy of the rollout without its nodes.
func Header(r *sluicev1.Rollout) *sluicev1.Rollout {
	header := &sluicev1.Rollout{
		Id: r.GetId(), Spec: r.GetSpec(), State: r.GetState(), Message: r.GetMessage(), Cluster: r.GetCluster(), Counts: r.GetCounts(),
		NextState: r.GetNextState(), RecentFailures: r.GetRecentFailures(), UnrelatedNodeUids: r.GetUnrelatedNodeUids(),
		Revision: r.GetRevision(), CreatedBy: r.GetCreatedBy(), CreateTime: r.GetCreateTime(), FinishTime: r.GetFinishTime(), Timeline: r.GetTimeline(),
	}
	header.ProtoReflect().SetUnknown(r.ProtoReflect().GetUnknown()) // A replica of a later release may have stored more.
	return header
}

// draft is a rollout that is being changed.
type draft struct {
	*sluicev1.Rollout
	was          *sluicev1.Rollout
	now          time.Time
	nodesChanged bool
}

func newDraft(r *sluicev1.Rollout, now time.Time) *draft {
	d := &draft{Rollout: Header(r), was: r, now: now}
	d.Nodes = slices.Clone(r.GetNodes())
	return d
}

// edit lets change work on a copy of a node, and keeps the copy if it differs.
func (d *draft) edit(n *sluicev1.RolloutNode, change func(*sluicev1.RolloutNode)) {
	edited := proto.CloneOf(n)
	change(edited)
	if !proto.Equal(edited, n) {
		d.Nodes[n.GetPosition()], d.nodesChanged = edited, true
	}
}

// note adds an event to the rollout's timeline.
func (d *draft) note(kind sluicev1.EventKind, by, message string) {
	d.Timeline = timeline.Add(d.GetTimeline(), timeline.New(d.now, kind, by, message))
}

func (d *draft) result() *sluicev1.Rollout {
	if !d.nodesChanged && proto.Equal(Header(d.Rollout), Header(d.was)) {
		return d.was
	}
	d.Counts, d.Revision = count(d.GetNodes()), d.was.GetRevision()+1
	return d.Rollout
}

func count(nodes []*sluicev1.RolloutNode) *sluicev1.RolloutCounts {
	counts := &sluicev1.RolloutCounts{Total: int32(len(nodes))}
	for _, n := range nodes {
		switch {
		case n.GetFailure() != "":
			counts.Failed++
		case n.GetStage() == done:
			counts.Done++
		case n.GetStage() == vanished:
			counts.Vanished++
		case begun(n):
			counts.InFlight++
		}
	}
	return counts
}

// nodesOf returns one cluster's nodes, as a part of the same slice.
func nodesOf(nodes []*sluicev1.RolloutNode, cluster string) []*sluicev1.RolloutNode {
	from := max(slices.IndexFunc(nodes, func(n *sluicev1.RolloutNode) bool { return n.GetCluster() == cluster }), 0)
	length := slices.IndexFunc(nodes[from:], func(n *sluicev1.RolloutNode) bool { return n.GetCluster() != cluster })
	if length < 0 {
		return nodes[from:]
	}
	return nodes[from : from+length]
}

// inService is the UID of the node that stands for n now: its replacement, once it has one.
func inService(n *sluicev1.RolloutNode) string { return cmp.Or(n.GetReplacementUid(), n.GetUid()) }
