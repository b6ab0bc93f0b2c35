package removal

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	addCapacity = "add capacity on other nodes"

	// A set that can go together has at most maxTogether nodes, out of the maxCandidates emptiest. The search
	// for it ends once its plans have had maxSearch nodes in all.
	maxTogether, maxCandidates, maxSearch = 100, 1000, 1500
	// thoroughUpTo is the size of cluster up to which each node's verdict gets a whole plan's effort.
	thoroughUpTo = 50
)

// remedies are for the causes that no pod's report has one for.
var remedies = map[sluicev1.Reason]string{
	sluicev1.Reason_REASON_POLICY:          "ask the cluster's owner",
	sluicev1.Reason_REASON_OPTED_OUT:       "remove the opt-out",
	sluicev1.Reason_REASON_UNMANAGED:       "move it yourself, or drain the node if it may be lost",
	sluicev1.Reason_REASON_LOCAL_DATA:      "save the data, or drain the node if it may be lost",
	sluicev1.Reason_REASON_JOB_WOULD_FAIL:  "let the Job finish, or drain the node if it may fail",
	sluicev1.Reason_REASON_NOT_SELECTED:    "drain without pod_selector",
	sluicev1.Reason_REASON_VOLUME_ATTACHED: "check the volume's CSI driver",
	sluicev1.Reason_REASON_UNSUPPORTED:     "upgrade the agent",
}

// hinder notes a reason why the node is not removable, unless it has one already.
func (p *Part) hinder(reason sluicev1.Reason, blocker, remedy string) {
	if p.hindrance == nil {
		p.hindrance = &sluicev1.Removability{Reason: reason, Blocker: blocker, Remedy: remedy}
	}
}

// obstacle says why the node cannot go with nothing lost and every pod running afterwards, or is nil.
func (p *Part) obstacle() *sluicev1.Removability {
	var ofPod *sluicev1.Removability
	if i := slices.IndexFunc(p.status.GetPods(), p.keepsNode); i >= 0 {
		pod := p.status.GetPods()[i]
		ofPod = &sluicev1.Removability{
			Reason: pod.GetReason(), Blocker: pod.GetNamespace() + "/" + pod.GetName() + " " + pod.GetMessage(),
			Remedy: cmp.Or(pod.GetRemedy(), remedies[pod.GetReason()], "deal with the pod first"),
		}
	}
	if p.Err == nil {
		return cmp.Or(p.stranded, ofPod, p.hindrance)
	}
	// A pod that merely waits is not the cause if the replacement that it waits for has nowhere to go.
	stop := halt.From(p.Err)
	if ofPod != nil && p.status.GetPods()[0].GetOutcome() == sluicev1.Outcome_OUTCOME_BLOCKED {
		return ofPod
	}
	failure := &sluicev1.Removability{Reason: stop.Reason, Blocker: stop.Message, Remedy: remedies[stop.Reason]}
	if i := slices.IndexFunc(p.status.GetPods(), func(pod *sluicev1.PodReport) bool { return pod.GetReason() == stop.Reason }); i >= 0 {
		failure.Remedy = cmp.Or(p.status.GetPods()[i].GetRemedy(), failure.GetRemedy())
	}
	return cmp.Or(p.stranded, failure)
}

func (p *Part) keepsNode(pod *sluicev1.PodReport) bool {
	switch pod.GetOutcome() {
	case sluicev1.Outcome_OUTCOME_BLOCKED, sluicev1.Outcome_OUTCOME_LOST, sluicev1.Outcome_OUTCOME_DELETED, sluicev1.Outcome_OUTCOME_FORCE_DELETED:
		return true
	case sluicev1.Outcome_OUTCOME_LEFT:
		return slices.ContainsFunc(p.Staying, func(staying *model.Pod) bool { return string(staying.UID) == pod.GetUid() && staying.Workload() })
	default:
		return false
	}
}

// Survey judges the nodes of one snapshot, each once.
type Survey struct {
	planner    *Planner
	effort     int
	verdicts   map[*snapshot.Node]*sluicev1.Removability
	notModeled []string
}

// NewSurvey makes no request. The planner is the survey's from then on.
func NewSurvey(p *Planner) *Survey {
	p.onlyIfClean = true
	return &Survey{planner: p, effort: fullEffort * thoroughUpTo / max(len(p.View.Nodes), thoroughUpTo), verdicts: map[*snapshot.Node]*sluicev1.Removability{}}
}

// NotModeled lists what the verdicts so far could not take into account.
func (s *Survey) NotModeled() []string { return listNotModeled(s.notModeled) }

// Verdict says whether a node could go on its own.
func (s *Survey) Verdict(ctx context.Context, node *snapshot.Node) (*sluicev1.Removability, error) {
	if verdict, known := s.verdicts[node]; known {
		return verdict, nil
	}
	result, err := s.planner.plan(ctx, []*snapshot.Node{node}, nil, s.effort)
	if err != nil {
		return nil, err
	}
	part := result.Parts[node.Name]
	verdict := cmp.Or(part.obstacle(), &sluicev1.Removability{Removable: true})
	verdict.Blocker = spec.Clip(verdict.GetBlocker(), maxText)
	s.verdicts[node], s.notModeled = verdict, append(s.notModeled, slices.Compact(part.notModeled)...)
	return verdict, context.Cause(ctx)
}

// Together names some of the nodes that can all go at once, as one plan over them has shown. At most places
// of them are available now, since only those need a place under the policy's limit.
func (s *Survey) Together(ctx context.Context, nodes []*snapshot.Node, places int) ([]string, error) {
	candidates, err := s.candidates(ctx, nodes, places)
	if err != nil {
		return nil, err
	}
	// Candidates are tried many at a time, and fewer after each failure. One that fails alone is dropped.
	var chosen []*snapshot.Node
	for step, searched := maxTogether, 0; len(candidates) > 0 && len(chosen) < maxTogether && searched < maxSearch; {
		batch := fitting(candidates[:min(step, len(candidates), maxTogether-len(chosen))], places-available(chosen))
		if len(batch) == 0 {
			candidates = candidates[1:]
			continue
		}
		trial := slices.Concat(chosen, batch)
		ok, err := s.canGo(ctx, trial)
		searched += len(trial)
		switch {
		case err != nil:
			return nil, err
		case ok:
			chosen, candidates = trial, candidates[len(batch):]
		case len(batch) == 1:
			candidates = candidates[1:]
		default:
			step = len(batch) / 2
		}
	}
	names := make([]string, len(chosen))
	for i, node := range chosen {
		names[i] = node.Name
	}
	slices.Sort(names)
	return names, nil
}

// candidates returns the emptiest nodes that could go on their own.
func (s *Survey) candidates(ctx context.Context, nodes []*snapshot.Node, places int) (found []*snapshot.Node, _ error) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node *snapshot.Node) bool { return places == 0 && !model.NodeUnavailable(node.Node) })
	slices.SortStableFunc(nodes, func(a, b *snapshot.Node) int { return cmp.Compare(load(a), load(b)) })
	for _, node := range nodes[:min(len(nodes), maxCandidates)] {
		verdict, err := s.Verdict(ctx, node)
		if err != nil {
			return nil, err
		}
		if verdict.GetRemovable() {
			if found = append(found, node); len(found) == 2*maxTogether {
				break
			}
		}
	}
	return found, nil
}

// load is the largest share of a node that is requested.
func load(node *snapshot.Node) (share float64) {
	for _, name := range [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
		share = max(share, float64(node.Requested.Of(name))/float64(max(node.Allocatable.Of(name), 1)))
	}
	return share
}

func available(nodes []*snapshot.Node) (count int) {
	for _, node := range nodes {
		if !model.NodeUnavailable(node.Node) {
			count++
		}
	}
	return count
}

// fitting returns the longest start of nodes that needs no more than these places.
func fitting(nodes []*snapshot.Node, places int) []*snapshot.Node {
	for i := range nodes {
		if places -= available(nodes[i : i+1]); places < 0 {
			return nodes[:i]
		}
	}
	return nodes
}

// canGo takes a whole plan's effort, so that PlanRemoval gives the same answer for the same nodes.
func (s *Survey) canGo(ctx context.Context, nodes []*snapshot.Node) (bool, error) {
	result, err := s.planner.Plan(ctx, nodes)
	return err == nil && !slices.ContainsFunc(nodes, func(node *snapshot.Node) bool { return result.Parts[node.Name].obstacle() != nil }), err
}
