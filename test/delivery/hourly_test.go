package delivery_test

import (
	"fmt"
	"strings"
	"testing"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestThreeNodesAnHourHoldsThoughTheAgentIsKilledAfterEachDelete(t *testing.T) {
	s := newSite(t, "--lease-duration=2s")
	// The agent has the rights in that namespace, and a successor waits for no Lease.
	agent := s.agent(harness.AgentOptions{Policy: "maxNodesPerHour: 3", LeaderElectNamespace: s.Namespace, Args: []string{"--leader-elect=false"}})
	var ids []string
	// settle waits until each delete has ended, or waits for the limit in the agent that is running now.
	settle := func(attempts map[string]int32) (deleted int) {
		for _, id := range ids {
			harness.Eventually(t, "the verdict on "+id, func() bool {
				a := s.operator.Get(t, id)
				if a.GetStatus().GetState() == succeeded {
					deleted++
					return true
				}
				return a.GetAttempts() > attempts[id] && a.GetStatus().GetState() == sluicev1.State_STATE_RUNNING &&
					strings.Contains(a.GetStatus().GetMessage(), "maxNodesPerHour is 3")
			})
		}
		return deleted
	}
	remove := func() {
		node := s.Node(fmt.Sprint("n", len(ids)))
		if len(ids) < 4 {
			s.Pod(fmt.Sprint("app", len(ids)), node)
		}
		ids = append(ids, s.operator.Create(t, harness.Delete(node, &sluicev1.DeleteNode{Drain: &sluicev1.DrainNode{}})).GetId())
	}
	kill := func() (attempts map[string]int32) {
		agent.Kill()
		attempts = map[string]int32{}
		for _, id := range ids {
			attempts[id] = s.operator.Get(t, id).GetAttempts()
		}
		agent.Start(t)
		return attempts
	}

	for range 3 {
		remove()
		settle(nil)
		kill()
	}
	for len(ids) < 50 {
		remove()
	}
	settle(nil)
	deleted := settle(kill())

	if requests := agent.Requests(t); deleted != 3 || len(requests.Of("delete", "nodes")) != 3 || len(requests.Of("create", "pods/eviction")) != 3 {
		t.Errorf("%d deletes succeeded, after:\n%s", deleted, requests.Writes())
	}
}
