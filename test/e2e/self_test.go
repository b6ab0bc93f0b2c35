package e2e

import (
	"testing"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestTheAgentsOwnPodGoesLastAndOnlyIfItCanComeBack(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	self := s.Deployment("agent", s.node, 1, s.onlyFits(s.node))[0]
	s.Agent.Stop(t)
	s.Agent.Command.Args = append(s.Agent.Command.Args, "--pod-name", self.Name, "--pod-namespace", self.Namespace)
	s.Agent.Start(t)

	status := s.drain(&v1.DrainNode{}, succeeded, noReason)
	s.wantPod(status, "agent", v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_AGENT_POD)
	if status.GetSafeToPowerOff() {
		t.Error("safe to power off with the agent on it")
	}

	s.onlyFits(s.spare)
	s.Pod("dns", s.node, critical, harness.StopsIn(seconds(0.5).AsDuration()))
	s.emptied(s.startDrain(&v1.DrainNode{}), &v1.PodCounts{Evicted: 2})
	if own := s.evictions("agent"); len(own) != 1 || own[0].Time.Before(s.stopped("dns").Time) {
		t.Errorf("the agent did not go last:\n%s", s.evictions(""))
	}
}

func TestMetricsFollowPods(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.patchNode(s.node, `{"metadata":{"labels":{"topology.kubernetes.io/zone":"z1"}}}`)
	s.blocker("db")
	s.Deployment("web", s.node, 2)
	id := s.startDrain(&v1.DrainNode{})
	s.Operator.WaitFor(t, id, "two pods to go", func(st *v1.Status) bool { return st.GetCounts().GetEvicted() == 2 })
	s.wantText(s.Agent.Metrics(t), `sluice_agent_blocked_pods{reason="disruption_budget"} 1`)
	s.cancel(id)

	s.drain(&v1.DrainNode{SkipEviction: true, Fallback: v1.Fallback_FALLBACK_DELETE, PodSelector: "app=db"}, succeeded, noReason)

	s.wantText(s.Agent.Metrics(t), `sluice_agent_blocked_pods{reason="disruption_budget"} 0`, `sluice_agent_evictions_total{zone="z1"} 2`,
		`sluice_agent_pods_removed_total{how="evicted"} 2`, `sluice_agent_pods_removed_total{how="deleted"} 1`)
}
