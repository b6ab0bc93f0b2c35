package cli_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (s *server) asked(query *sluicev1.ActionSpec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, &sluicev1.CreateActionRequest{Spec: query})
}

// InspectNodes has no node for the selector "none", and otherwise n1 and n2, a page each.
func (s *server) InspectNodes(_ context.Context, request *sluicev1.InspectNodesRequest) (*sluicev1.InspectNodesResponse, error) {
	page := &sluicev1.NodePage{Nodes: []*sluicev1.Node{{Name: "n1", Uid: "u1"}}, NextPageToken: "more"}
	switch query := request.GetQuery(); {
	case query.GetNodeSelector() == "none":
		s.asked(&sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_InspectNodes{InspectNodes: query}})
		page = &sluicev1.NodePage{}
	case query.GetPageToken() != "":
		page = &sluicev1.NodePage{Nodes: []*sluicev1.Node{{Name: "n2", Uid: "u2"}}}
	}
	return &sluicev1.InspectNodesResponse{Page: page}, nil
}

// PlanRemoval ends as the first node's name says.
func (s *server) PlanRemoval(_ context.Context, request *sluicev1.PlanRemovalRequest) (*sluicev1.PlanRemovalResponse, error) {
	s.asked(&sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: request.GetQuery()}})
	if nodes := request.GetQuery().GetNodes(); len(nodes) > 0 && endings[nodes[0]] != nil {
		return &sluicev1.PlanRemovalResponse{Status: endings[nodes[0]]}, nil
	}
	return &sluicev1.PlanRemovalResponse{Status: &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}}, nil
}

func TestNodesShowsEveryPageAndPlanExitsAsADryRunDoes(t *testing.T) {
	serve(t)
	page := fromJSON(t, expect(t, "sluice nodes -o json", 0).stdout, &sluicev1.NodePage{})
	if len(page.GetNodes()) != 2 || page.GetNextPageToken() != "" {
		t.Errorf("got {%v}", page)
	}
	expect(t, "sluice nodes -l none -o json", 0, `"nodes": []`)
	expect(t, "sluice plan blocked", 1, "would fail (DisruptionBudget)")
	expect(t, "sluice plan missing -o json", 3, "REASON_NODE_NOT_FOUND")
}

func TestASelectorMakesAnActionForEachNodePinnedByItsUID(t *testing.T) {
	s := serve(t)
	for _, line := range []string{"cordon -l a", "uncordon -l a", "taint nodes -l a k:NoSchedule", "label -l a k=v"} {
		expect(t, "sluice "+line+" --request-id r", 0)
		requests, _ := s.received()
		var got []string
		for _, request := range requests {
			got = append(got, request.GetSpec().GetNodeName(), request.GetSpec().GetNodeUid(), request.GetRequestId(), request.GetCluster())
		}
		if strings.Join(got, " ") != "n1 u1 r/u1 default n2 u2 r/u2 default" {
			t.Errorf("%s: got %q", line, got)
		}
	}
	expect(t, "sluice cordon -l none", 3, "No node matches")
	expect(t, "sluice cordon -l none --ignore-not-found -o json", 0, `"actions": []`)

	t.Setenv("SLUICE_SELECTOR", "a")
	expect(t, "sluice cordon", 2, "name a node")
	expect(t, "sluice cordon n1", 0)
}

func TestADryRunOfSeveralNodesIsOnePlanWhereThatIsPossible(t *testing.T) {
	s := serve(t)
	for line, want := range map[string]struct{ sent, warning string }{
		"drain n1 n2":                             {"[] []", ""},
		"drain n1 --dry-run":                      {"[]", ""},
		"delete n1 aws:///i --drain --dry-run":    {"[aws:///i n1] [aws:///i n1]", ""},
		"drain n1 n2 --dry-run --no-wait":         {"[n1 n2] [n1 n2]", ""},
		"drain old-server1 old-server2 --dry-run": {"[] []", "the server is too old"},
		"drain old-agent1 old-agent2 --dry-run":   {"[old-agent1 old-agent2] [old-agent1 old-agent2] [] []", "the agent is too old"},
	} {
		got := expect(t, "sluice "+line, 0, want.warning)
		requests, _ := s.received()
		var sent []string
		for _, request := range requests {
			sent = append(sent, fmt.Sprint(request.GetSpec().GetDryRunWith()))
		}
		if strings.Join(sent, " ") != want.sent || strings.Count(got.stderr, "warning") != min(len(want.warning), 1) || strings.Contains(got.stderr, "field number") {
			t.Errorf("%s: sent %q, and said:\n%s", line, sent, got.stderr)
		}
	}
}
