package delivery_test

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestAnAgentKilledAfterTheCordonResumesTheSameActionOnTheSameClock(t *testing.T) {
	s := newSite(t, shortLease)
	agent := s.agent(harness.AgentOptions{})
	id, release := s.heldDrain()
	started := func() time.Time {
		var record struct{ Started time.Time }
		harness.Check(t, json.Unmarshal([]byte(s.GetNode(s.node).Annotations["sluice/record"]), &record))
		return record.Started
	}
	before := started()

	agent.Kill()
	agent.Start(t)
	harness.Eventually(t, "the redelivery", func() bool { return s.operator.Get(t, id).GetAttempts() > 1 })
	release()
	s.wantSafe(id)

	if after := started(); before.IsZero() || !after.Equal(before) {
		t.Errorf("the start time in the node's record went from %s to %s", before, after)
	}
	if evictions := agent.Requests(t).Of("create", "pods/eviction"); len(evictions) != 1 {
		t.Errorf("want one eviction, got:\n%s", evictions)
	}
	awaitSample(t, s.server.Program, `sluice_server_actions_total{kind="drain",reason="none",state="succeeded"} 1`)
}

func TestARestartDoesNotPutOffTheTimeoutForEver(t *testing.T) {
	s := newSite(t, longLease)
	agent := s.agent(harness.AgentOptions{})
	s.Deployment("web", s.node, 1)
	s.Budget("web", "web", harness.MinAvailable("1"))
	const timeout = 12 * time.Second
	id := s.operator.Create(t, harness.Drain(s.node, &sluicev1.DrainNode{EvictionTimeout: durationpb.New(timeout)})).GetId()
	s.operator.WaitFor(t, id, "the cordon", (*sluicev1.Status).GetCordoned)

	time.Sleep(timeout / 2) // The time that must not be granted twice.
	restarted := time.Now()
	agent.Stop(t)
	agent.Start(t)
	agent.AwaitReady(t)
	resumedInTime := time.Since(restarted) < timeout/4

	action := s.operator.Wait(t, id)
	if action.GetStatus().GetReason() != sluicev1.Reason_REASON_DISRUPTION_BUDGET || action.GetAttempts() != 2 {
		t.Fatalf("action = {%v}, want its second delivery to fail on the budget", action)
	}
	// On a machine so slow that it resumed after the timeout, it is rightly given more time.
	if resumedInTime && !action.GetFinishTime().AsTime().Before(restarted.Add(timeout)) {
		t.Errorf("it timed out %s after the restart: the clock began again", action.GetFinishTime().AsTime().Sub(restarted))
	}
}

func TestAStoppedAgentHandsBackAndLeavesTheNodeForItsSuccessor(t *testing.T) {
	s := newSite(t, longLease)
	agent := s.agent(harness.AgentOptions{})
	id, release := s.heldDrain()

	agent.Stop(t)
	if got := s.operator.Get(t, id).GetStatus(); got.GetState() != pending || !got.GetCordoned() || !s.GetNode(s.node).Spec.Unschedulable {
		t.Fatalf("after the stop: {%v}, want it pending and the node still cordoned", got)
	}
	release()
	s.agent(harness.AgentOptions{})
	s.wantSafe(id)
}

func TestACancelWhileNoAgentRunsIsRestoredByTheNext(t *testing.T) {
	s := newSite(t, shortLease)
	agent := s.agent(harness.AgentOptions{})
	id, _ := s.heldDrain()
	agent.Kill()
	s.operator.Cancel(t, id)
	agent.Start(t)
	if got := s.operator.Wait(t, id).GetStatus(); got.GetState() != sluicev1.State_STATE_CANCELED || s.GetNode(s.node).Spec.Unschedulable {
		t.Errorf("result = {%v}, want it canceled and the node uncordoned", got)
	}
}

func TestAServerKilledMidDrainCostsTheAgentNothing(t *testing.T) {
	s := newSite(t, longLease)
	agent := s.agent(harness.AgentOptions{})
	id, release := s.heldDrain()

	s.server.Kill()
	release()
	harness.Eventually(t, "the agent is unready", func() bool { _, err := agent.Get(t, "/readyz"); return err != nil })
	if _, err := agent.Get(t, "/healthz"); err != nil || !exports(t, agent.Program, "sluice_agent_link_up 0") {
		t.Errorf("with the server down: /healthz = %v, want it live with the link down", err)
	}
	s.server.Start(t)
	if action := s.wantSafe(id); action.GetAttempts() != 1 {
		t.Errorf("%d deliveries, want 1", action.GetAttempts())
	}
	agent.AwaitReady(t)
}

func TestAnAgentThatWakesAfterItsLeaseChangesNothing(t *testing.T) {
	s := newSite(t, shortLease)
	sleeper := s.agent(harness.AgentOptions{})
	s.Deployment("web", s.node, 1)
	s.Budget("web", "web", harness.MinAvailable("1"))
	const timeout = 10 * time.Second
	id := s.operator.Create(t, harness.Drain(s.node, &sluicev1.DrainNode{
		EvictionTimeout: durationpb.New(timeout), Fallback: sluicev1.Fallback_FALLBACK_FORCE_DELETE,
	})).GetId()
	s.operator.WaitFor(t, id, "the cordon", (*sluicev1.Status).GetCordoned)
	sleeper.Process().Signal(syscall.SIGSTOP)
	fallbackDue := time.After(timeout)

	s.operator.Cancel(t, id)
	other := s.agent(harness.AgentOptions{})
	// The sleeper's poll is still open, and the redelivery may fall into it and lapse once more.
	if got := s.operator.Wait(t, id).GetStatus(); got.GetState() != sluicev1.State_STATE_CANCELED {
		t.Fatalf("result = {%v}", got)
	}
	other.Stop(t)
	<-fallbackDue
	sleeper.Process().Signal(syscall.SIGCONT)
	harness.Eventually(t, "the sleeper has let go", func() bool {
		return exports(t, sleeper.Program, `sluice_agent_actions_held{phase="running"} 0`)
	})
	if deletes := sleeper.Requests(t).Of("delete", "pods"); len(deletes) > 0 || s.GetNode(s.node).Spec.Unschedulable {
		t.Errorf("cordoned = %t, deletes:\n%s", s.GetNode(s.node).Spec.Unschedulable, deletes)
	}
}

func TestADrainQueuedForLongerThanItsTTLNeverTouchesTheNode(t *testing.T) {
	s := newSite(t)
	s.Deployment("web", s.node, 1)
	created, err := s.operator.Client.CreateAction(t.Context(), &sluicev1.CreateActionRequest{
		Cluster: harness.DefaultCluster, Spec: harness.Drain(s.node, &sluicev1.DrainNode{}), Ttl: durationpb.New(2 * time.Second),
	})
	harness.Check(t, err)
	// The server is away too, so the agent's first poll races its first sweep.
	s.server.Kill()
	agent := harness.StartAgent(t, s.cluster, harness.AgentOptions{Server: s.server.Addr})
	time.Sleep(time.Until(created.GetAction().GetExpireTime().AsTime()))
	s.server.Start(t)
	agent.AwaitReady(t)

	if got := s.operator.Wait(t, created.GetAction().GetId()).GetStatus(); got.GetState() != sluicev1.State_STATE_EXPIRED {
		t.Errorf("result = {%v}, want it expired", got)
	}
	if writes := agent.Requests(t).Writes(); len(writes) > 0 {
		t.Errorf("the agent wrote:\n%s", writes)
	}
}

func TestTheAgentEvictsItselfLastAndItsSuccessorFinishes(t *testing.T) {
	s := newSite(t, longLease)
	// The test plays the kubelet: the finalizer stands for the container that still runs.
	self := s.Deployment("agent", s.node, 1, finalizer)[0].Name
	s.Deployment("web", s.node, 2, harness.StopsIn(time.Second))
	inPod := func(name string) harness.AgentOptions {
		return harness.AgentOptions{LeaderElectNamespace: s.Namespace, Args: []string{
			"--pod-name", name, "--pod-namespace", s.Namespace, "--leader-elect-lease-duration=1h",
		}}
	}
	first := s.agent(inPod(self))
	id := s.operator.Create(t, harness.Drain(s.node, &sluicev1.DrainNode{})).GetId()

	s.awaitTerminating(self)
	if left := s.PodsOn(s.node); len(left) != 1 {
		t.Errorf("the agent was evicted with %d other pods on the node", len(left)-1)
	}
	first.Stop(t)
	s.release(self)
	if got := s.operator.Get(t, id).GetStatus(); got.GetState() != pending {
		t.Fatalf("after the agent left: {%v}", got)
	}

	s.agent(inPod(s.AwaitPods("agent", "", 1)[0].Name))
	action := s.wantSafe(id)
	if counts := action.GetStatus().GetCounts(); action.GetAttempts() != 2 || counts.GetEvicted()+counts.GetVanished() != 3 {
		t.Errorf("action = {%v}, want two deliveries that account for three pods", action)
	}
	if log := first.Log(); strings.Contains(log, "level=error") {
		t.Errorf("the first agent logged an error:\n%s", log)
	}
}
