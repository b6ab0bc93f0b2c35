package delivery_test

import (
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/faultlink"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// outages keep an agent from its server until the function that they return is called.
var outages = map[string]func(*site, *faultlink.Link) (end func()){
	"frozen server": func(s *site, _ *faultlink.Link) func() {
		s.server.Process().Signal(syscall.SIGSTOP)
		return func() { s.server.Process().Signal(syscall.SIGCONT) }
	},
	"killed server": func(s *site, _ *faultlink.Link) func() {
		s.server.Kill()
		return func() { s.server.Start(s.t) }
	},
	"stalled link": func(_ *site, link *faultlink.Link) func() {
		link.Stall()
		return link.Heal
	},
}

// finishUnheard has an action on the site's node end during an outage that outlasts its lease.
// Meanwhile runs after the action's end and before the outage's.
func (s *site) finishUnheard(outage string, action *sluicev1.ActionSpec, meanwhile func(id string)) *sluicev1.Action {
	s.t.Helper()
	link := faultlink.Start(s.t, s.server.Addr)
	agent := s.agent(harness.AgentOptions{Server: link.Addr, Args: []string{"--poll-wait=1s"}})
	s.Pod("held", s.node, finalizer)
	id := s.operator.Create(s.t, action).GetId()
	s.awaitTerminating("held")

	end := outages[outage](s, link)
	lapsed := time.After(lateLease + time.Second)
	s.release("held")
	s.awaitEvent("DrainSucceeded")
	meanwhile(id)
	<-lapsed
	end()
	agent.AwaitReady(s.t)
	return s.operator.Wait(s.t, id)
}

func (s *site) awaitEvent(reason string) {
	s.t.Helper()
	harness.Eventually(s.t, "the node's event "+reason, func() bool {
		events, err := s.cluster.Client.CoreV1().Events(metav1.NamespaceDefault).List(s.t.Context(), metav1.ListOptions{
			FieldSelector: "reason=" + reason + ",involvedObject.name=" + s.node,
		})
		harness.Check(s.t, err)
		return len(events.Items) > 0
	})
}

// lateLease leaves a slow machine time to end a drain.
const lateLease = 10 * time.Second

func (s *site) uncordonAndRefill() {
	s.t.Helper()
	s.patchNode(`{"spec": {"unschedulable": null}}`)
	s.Pod("returned", s.node)
}

func (s *site) patchNode(patch string) {
	s.t.Helper()
	_, err := s.cluster.Client.CoreV1().Nodes().Patch(s.t.Context(), s.node, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	harness.Check(s.t, err)
}

func TestANodeThatFillsAgainDuringAnOutageIsNotCalledSafe(t *testing.T) {
	t.Parallel()
	for outage := range outages {
		t.Run(outage, func(t *testing.T) {
			s := newSite(t, "--lease-duration", lateLease.String())
			got := s.finishUnheard(outage, harness.Drain(s.node, &sluicev1.DrainNode{}), func(string) { s.uncordonAndRefill() }).GetStatus()
			if got.GetSafeToPowerOff() || got.GetReason() != sluicev1.Reason_REASON_UNCORDONED {
				t.Errorf("result = {%v}, want it to fail as UNCORDONED", got)
			}
		})
	}
}

func (s *site) poolOfTheNode() *sluicev1.ActionSpec {
	return harness.DrainPool(&sluicev1.DrainPool{NodeSelector: "kubernetes.io/hostname=" + s.node, MaxUnavailable: "100%"})
}

func TestAPoolsNodeThatFillsAgainDuringAnOutageIsNotCalledSafe(t *testing.T) {
	s := newSite(t, "--lease-duration", lateLease.String())
	got := s.finishUnheard("frozen server", s.poolOfTheNode(), func(string) {
		// The round's last check follows the node's event.
		harness.Eventually(t, "the round has ended", func() bool {
			requests := s.cluster.Requests(t).Where(func(r localcluster.Request) bool { return r.Name == s.node })
			patches := requests.Of("patch", "nodes")
			return len(requests.Of("get", "nodes").Since(patches[len(patches)-1].Done)) > 0
		})
		s.uncordonAndRefill()
	}).GetStatus()
	if spec.CallsSafe(got) || got.GetReason() != sluicev1.Reason_REASON_UNCORDONED {
		t.Errorf("result = {%v}, want it to fail as UNCORDONED", got)
	}
}

func TestANodeThatStaysEmptyDuringAnOutageIsVerifiedAgainAndKeepsItsCounts(t *testing.T) {
	t.Parallel()
	for name, action := range map[string]func(*site) *sluicev1.ActionSpec{
		"drain": func(s *site) *sluicev1.ActionSpec { return harness.Drain(s.node, &sluicev1.DrainNode{}) },
		"pool":  (*site).poolOfTheNode,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "--lease-duration", lateLease.String())
			var drained time.Time
			got := s.finishUnheard("killed server", action(s), func(string) { drained = time.Now() })
			status := got.GetStatus()
			verified := status.GetVerifyTime()
			for _, node := range status.GetNodes() {
				verified = node.GetVerifyTime()
			}
			if !spec.CallsSafe(status) || !verified.AsTime().After(drained) || got.GetAttempts() < 2 || status.GetCounts().GetEvicted()+status.GetCounts().GetVanished() != 1 {
				t.Errorf("action = {%v}, want a later delivery to verify the node again, and to count its pod", got)
			}
		})
	}
}

func TestACancelBeatsASafeResultThatMissedItsLease(t *testing.T) {
	s := newSite(t, "--lease-duration", lateLease.String())
	got := s.finishUnheard("stalled link", harness.Drain(s.node, &sluicev1.DrainNode{}), func(id string) { s.operator.Cancel(t, id) }).GetStatus()
	if got.GetState() != sluicev1.State_STATE_CANCELED || s.GetNode(s.node).Spec.Unschedulable {
		t.Errorf("result = {%v}, want it canceled and the node uncordoned", got)
	}
}

func TestADeleteThatEndsDuringAnOutageIsVerifiedAgain(t *testing.T) {
	s := newSite(t, "--lease-duration", lateLease.String())
	s.agent(harness.AgentOptions{})
	s.patchNode(`{"metadata": {"finalizers": ["sluice.test/hold"]}}`)
	id := s.operator.Create(t, harness.Delete(s.node, &sluicev1.DeleteNode{})).GetId()
	harness.Eventually(t, "the delete is sent", func() bool { return s.GetNode(s.node).DeletionTimestamp != nil })
	s.operator.Cancel(t, id) // Too late, for any delivery.

	s.server.Kill()
	lapsed := time.After(lateLease + time.Second)
	s.patchNode(`{"metadata": {"finalizers": null}}`)
	s.awaitEvent("DeleteSucceeded")
	<-lapsed
	s.server.Start(t)
	if action := s.wantSafe(id); action.GetAttempts() < 2 {
		t.Errorf("action = {%v}, want a later delivery's result", action)
	}
}
