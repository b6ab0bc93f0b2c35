package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/cli/view"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// planTogether makes the dry runs that remove nodes of one cluster in the same way parts of one plan, since the
// real actions would all run at once. The backend that it returns falls back to a plan for each node.
func (s *submission) planTogether(ctx context.Context, b backend, narrator *view.Narrator, requests []*sluicev1.CreateActionRequest) backend {
	j := &jointDryRuns{backend: b, joined: map[*sluicev1.CreateActionRequest]bool{}, created: map[string]*sluicev1.CreateActionRequest{}}
	var once sync.Once
	j.warn = func(why string) {
		once.Do(func() {
			narrator.Sayf("warning: %s, so each node is judged alone. Together they may not fit where each alone does.", why)
		})
	}
	for _, group := range groupDryRuns(requests) {
		var nodes []string
		for _, request := range group {
			nodes = append(nodes, cmp.Or(request.GetSpec().GetNodeName(), request.GetSpec().GetProviderId()))
		}
		nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
		switch {
		case len(nodes) < 2:
		case len(nodes) > spec.MaxNodes:
			j.warn("there are too many nodes for one plan")
		case s.noWait && !agentPlans(ctx, b, group[0].GetCluster()): // With --no-wait, nothing sends them again if the agent is too old.
			j.warn("no agent that can plan for several nodes at once has answered")
		default:
			for _, request := range group {
				request.Spec.DryRunWith, j.joined[request] = nodes, true
			}
		}
	}
	return j
}

// groupDryRuns groups the dry runs of drains and deletes by their cluster and options.
func groupDryRuns(requests []*sluicev1.CreateActionRequest) map[string][]*sluicev1.CreateActionRequest {
	groups := map[string][]*sluicev1.CreateActionRequest{}
	for _, request := range requests {
		s := request.GetSpec()
		if s.GetDryRun() && len(s.GetDryRunWith()) == 0 && (s.GetDrainNode() != nil || s.GetDeleteNode() != nil) &&
			(s.GetNodeName() != "" || spec.IsProviderID(s.GetProviderId())) {
			options, _ := proto.MarshalOptions{Deterministic: true}.Marshal(&sluicev1.ActionSpec{Kind: s.GetKind()}) // It has been validated.
			key := request.GetCluster() + "/" + string(options)
			groups[key] = append(groups[key], request)
		}
	}
	return groups
}

// agentPlans reports whether an agent that knows dry_run_with is connected. Only such an agent can list nodes, so it asks for an empty list.
func agentPlans(ctx context.Context, b backend, cluster string) bool {
	_, err := b.InspectNodes(ctx, &sluicev1.InspectNodesRequest{Cluster: cluster, Query: &sluicev1.InspectNodes{NodeSelector: "none,!none"}})
	return err == nil
}

// jointDryRuns sends a dry run again, without dry_run_with, to a server or an agent that does not know that field.
type jointDryRuns struct {
	backend
	warn func(why string)
	// These are written only by Create, which is done with before any Wait.
	joined  map[*sluicev1.CreateActionRequest]bool
	created map[string]*sluicev1.CreateActionRequest // by action id
}

func (j *jointDryRuns) Create(ctx context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.Action, error) {
	action, err := j.backend.Create(ctx, request)
	switch {
	case !j.joined[request]:
	case status.Code(err) == codes.InvalidArgument && strings.Contains(err.Error(), "unknown to this release"):
		action, err = j.backend.Create(ctx, withoutDryRunWith(request))
		if err == nil {
			j.warn("the server is too old to plan for several nodes at once")
		}
	case err == nil && unsupported(action): // A repeated request id has found the first run's.
		return j.createForOldAgent(ctx, request)
	case err == nil:
		j.created[action.GetId()] = request
	}
	return action, err
}

func (j *jointDryRuns) Wait(ctx context.Context, id string, progress func(*sluicev1.Action)) (*sluicev1.Action, error) {
	request := j.created[id]
	action, err := j.backend.Wait(ctx, id, func(action *sluicev1.Action) {
		if request == nil || !unsupported(action) {
			progress(action)
		}
	})
	if request == nil || !unsupported(action) {
		return action, err
	}
	again, err := j.createForOldAgent(ctx, request)
	if err != nil {
		progress(action)
		return action, err
	}
	return j.backend.Wait(ctx, again.GetId(), progress)
}

func (j *jointDryRuns) createForOldAgent(ctx context.Context, request *sluicev1.CreateActionRequest) (*sluicev1.Action, error) {
	j.warn("the agent is too old to plan for several nodes at once")
	return j.backend.Create(ctx, withoutDryRunWith(request))
}

// unsupported tells an agent that does not know the spec from one that does not know an annotation on the node.
func unsupported(action *sluicev1.Action) bool {
	return action.GetStatus().GetReason() == sluicev1.Reason_REASON_UNSUPPORTED && action.GetStatus().GetNodeUid() == ""
}

func withoutDryRunWith(request *sluicev1.CreateActionRequest) *sluicev1.CreateActionRequest {
	request = proto.CloneOf(request)
	request.Spec.DryRunWith = nil
	if request.GetRequestId() != "" {
		request.RequestId += "/alone"
	}
	return request
}
