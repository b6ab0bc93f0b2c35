package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const superseded = v1.Reason_REASON_SUPERSEDED

func superseding(spec *v1.ActionSpec) *v1.ActionSpec {
	spec.Supersede = true
	return spec
}

// takeOver returns once a drain that supersedes is held up by the blocker named db.
func (s *scene) takeOver() string {
	s.t.Helper()
	id := s.start(superseding(harness.Drain(s.node, &v1.DrainNode{})))
	s.awaitRecordOf(id)
	s.held(id, "db", v1.Reason_REASON_DISRUPTION_BUDGET)
	return id
}

func (s *scene) awaitRecordOf(id string) {
	s.t.Helper()
	harness.Eventually(s.t, "the node's record names "+id, func() bool {
		return strings.Contains(s.GetNode(s.node).Annotations[recordKey], `"action":"`+id)
	})
}

func (s *scene) wantSuperseded(id, successor string) {
	s.t.Helper()
	s.wantText(s.result(id, canceled, superseded).GetMessage(), successor)
}

// watchCordon follows every version of the node from now on. The function that it returns fails the test if any
// so far was schedulable, or had lost the load-balancer label.
func (s *scene) watchCordon() (wantUnbroken func()) {
	s.t.Helper()
	first := s.GetNode(s.node)
	watcher, err := s.client.CoreV1().Nodes().Watch(s.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + s.node, ResourceVersion: first.ResourceVersion})
	harness.Check(s.t, err)
	s.t.Cleanup(watcher.Stop)
	return func() {
		s.t.Helper()
		const marker = "end-of-watch"
		// This fails only if the node has been deleted, which ends the watch too.
		_, _ = s.client.CoreV1().Nodes().Patch(s.t.Context(), s.node, "application/merge-patch+json",
			[]byte(`{"metadata":{"labels":{"`+marker+`":"true"}}}`), metav1.PatchOptions{})
		for giveUp := time.After(harness.Patience); ; {
			select {
			case event := <-watcher.ResultChan():
				node, ok := event.Object.(*corev1.Node)
				switch {
				case !ok:
					s.t.Fatalf("the watch on the node broke off: %v", event)
				case !node.Spec.Unschedulable || node.Labels[corev1.LabelNodeExcludeBalancers] != first.Labels[corev1.LabelNodeExcludeBalancers]:
					s.t.Fatalf("the node was restored: %v, %v, %v", node.Spec, node.Labels, node.Annotations)
				case node.Labels[marker] != "" || event.Type == watch.Deleted:
					return
				}
			case <-giveUp:
				s.t.Fatal("the watch on the node fell silent")
			}
		}
	}
}

// tighten changes the policy, and returns once a cordon of the spare node would wait for the rule.
func (s *scene) tighten(policy, rule string) {
	s.t.Helper()
	s.Agent.SetPolicy(s.t, policy)
	harness.Eventually(s.t, rule+" applies", func() bool {
		return hasWarning(s.Operator.Run(s.t, dry(harness.Cordon(s.spare))).GetStatus(), rule)
	})
}

// restoresAll has a drain change all that it can on the node, and undo it if it fails.
func restoresAll() *v1.DrainNode {
	return &v1.DrainNode{LoadBalancerHold: seconds(0.001), RestoreOnFailure: true}
}

func TestADrainTakesOverWithTheLimitsAndTheSlotsUsedUp(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{Policy: "paused: false", Args: []string{"--max-actions=1"}})
	s.blocker("db")
	first := s.startBlockedDrain(restoresAll())
	// Not before, because other tests' nodes count too.
	s.tighten("maxUnavailable: 1\nmaxConcurrentDrains: 1", "maxUnavailable")
	wantUnbroken := s.watchCordon()
	queued := []string{s.start(harness.Uncordon(s.node, &v1.UncordonNode{})), s.startDrain(&v1.DrainNode{})}
	other := s.start(harness.Drain(s.Node("other"), &v1.DrainNode{}))

	urgent := s.takeOver()
	for _, id := range append(queued, first) {
		s.wantSuperseded(id, urgent)
	}
	s.waitsAs(other, v1.Reason_REASON_NO_ROOM)
	s.deleteBudget("db")
	s.emptied(urgent, &v1.PodCounts{Evicted: 1})
	wantUnbroken()
	s.waitsAs(other, v1.Reason_REASON_NO_ROOM)
}

func TestADeleteTakesOverFromADrain(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	first := s.startBlockedDrain(restoresAll())
	wantUnbroken := s.watchCordon()
	urgent := s.start(superseding(harness.Delete(s.node, &v1.DeleteNode{Drain: &v1.DrainNode{}})))
	s.awaitRecordOf(urgent)
	s.wantSuperseded(first, urgent)
	s.deleteBudget("db")
	s.emptied(urgent, &v1.PodCounts{Evicted: 1})
	wantUnbroken()
}

func TestATakeoverFindsActionsThatNameTheNodeInTheOtherWay(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	machine := s.machine()
	first := s.startBlockedDrain(restoresAll())
	wantUnbroken := s.watchCordon()

	byID := s.start(superseding(by(machine, harness.Drain("", &v1.DrainNode{}))))
	s.awaitRecordOf(byID)
	s.wantSuperseded(first, byID)
	queued := s.start(by(machine, harness.Uncordon("", &v1.UncordonNode{})))
	byName := s.takeOver()
	s.wantSuperseded(byID, byName)
	s.wantSuperseded(queued, byName)
	wantUnbroken()

	// The first drain's changes have passed through two takeovers.
	s.cancel(byName)
	s.wantPristine()
}

func TestARefusedSuccessorDisturbsNothing(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	s.Pod("bare", s.node, finalizer("sluice.test/hold"), harness.Annotation("sluice/drain-order", "1"))
	first := s.startBlockedDrain(restoresAll())
	before := s.GetNode(s.node).Annotations[recordKey]

	s.run(superseding(harness.Drain(s.node, &v1.DrainNode{ProtectUnmanaged: true, RestoreOnFailure: true})), failed, v1.Reason_REASON_UNMANAGED)
	s.run(superseding(harness.Delete(s.node, &v1.DeleteNode{})), failed, v1.Reason_REASON_NODE_NOT_EMPTY)
	s.run(by("aws:///another", superseding(harness.Drain(s.node, &v1.DrainNode{}))), skipped, v1.Reason_REASON_NODE_REPLACED)
	if after := s.GetNode(s.node).Annotations[recordKey]; after != before {
		t.Errorf("the record went from %s to %s", before, after)
	}
	s.cancel(first)
	s.wantPristine()
}

func TestASuccessorThatWaitsForThePolicyTakesOverOnlyWhenItMayStart(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{Policy: "paused: false"})
	s.blocker("db")
	first := s.startBlockedDrain(restoresAll())
	wantUnbroken := s.watchCordon()
	s.tighten("paused: true", "paused")

	withdrawn := s.start(superseding(harness.Drain(s.node, restoresAll())))
	s.waitsAs(withdrawn, v1.Reason_REASON_NO_ROOM)
	s.cancel(withdrawn)
	urgent := s.start(superseding(harness.Drain(s.node, &v1.DrainNode{})))
	s.waitsAs(urgent, v1.Reason_REASON_NO_ROOM)
	s.held(first, "db", v1.Reason_REASON_DISRUPTION_BUDGET)

	s.Agent.SetPolicy(t, "paused: false")
	s.awaitRecordOf(urgent)
	s.wantSuperseded(first, urgent)
	wantUnbroken()
}

func TestASuccessorsCancelLeavesTheCordonOfAnActionThatHadEnded(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	s.run(harness.Cordon(s.node), succeeded, noReason)
	s.startBlockedDrain(&v1.DrainNode{})
	wantUnbroken := s.watchCordon()
	s.wantText(s.cancel(s.takeOver()).GetMessage(), "stays cordoned")
	wantUnbroken()
}

func TestDetachedPodsPassToTheSuccessor(t *testing.T) {
	s := newScene(t)
	first, old := s.startHopelessReplacement()
	before := s.getPod(old.Name).ResourceVersion
	urgent := s.start(superseding(harness.Drain(s.node, &v1.DrainNode{ReplaceFirst: true})))
	s.awaitRecordOf(urgent)
	s.wantSuperseded(first, urgent)
	s.Operator.WaitFor(t, urgent, "a wait for the replacement", func(status *v1.Status) bool {
		return strings.Contains(reportOf(status, "web").GetMessage(), "nodes are available")
	})
	if pod := s.getPod(old.Name); pod.ResourceVersion != before {
		t.Errorf("the detached pod was changed: %v", pod.ObjectMeta)
	}
	s.cancel(urgent)
	s.wantGivenBack("web", old)
	s.wantPristine()
}

func entryOf(status *v1.Status, node string) *v1.NodeReport {
	if i := slices.IndexFunc(status.GetNodes(), func(n *v1.NodeReport) bool { return n.GetName() == node }); i >= 0 {
		return status.GetNodes()[i]
	}
	return nil
}

// poolBesideAnother starts a pool of the scene's node and another, which is held up until its PDB api is deleted.
func (s *scene) poolBesideAnother() (pool, other string) {
	s.t.Helper()
	other = s.Node("other")
	s.Deployment("api", other, 1)
	s.Budget("api", "api", harness.MinAvailable("1"))
	s.blocker("db")
	return s.start(poolOf(restoresAll(), s.node, other)), other
}

func (s *scene) wantNodeSuperseded(pool *v1.Status, node, successor string) {
	s.t.Helper()
	if entry := entryOf(pool, node); entry.GetState() != canceled || entry.GetReason() != superseded || entry.GetSafeToPowerOff() {
		s.t.Errorf("the pool reports {%v}", entry)
	}
	s.wantWarning(pool, node, successor)
}

func TestAPoolLosesANodeAndLeavesItAloneAfterARestartAndACancel(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	pool, other := s.poolBesideAnother()
	s.held(pool, "db", v1.Reason_REASON_DISRUPTION_BUDGET)
	wantUnbroken := s.watchCordon()
	urgent := s.takeOver()

	s.Agent.Stop(t)
	s.Agent.Start(t)
	s.wantNodeSuperseded(s.cancel(pool), s.node, urgent)
	if s.GetNode(other).Spec.Unschedulable {
		t.Error("the pool's other node was not restored")
	}
	s.deleteBudget("db")
	s.emptied(urgent, &v1.PodCounts{Evicted: 1})
	wantUnbroken()
}

func TestAPoolGoesOnWithoutANodeWhoseDrainHadNotBegun(t *testing.T) {
	s := alone(t, "maxConcurrentDrains: 1")
	s.blocker("db")
	busy := s.startBlockedDrain(&v1.DrainNode{})
	taken, kept := s.Node("taken"), s.Node("kept")
	pool := s.start(poolOf(&v1.DrainNode{}, taken, kept))
	s.Operator.WaitFor(t, pool, "two nodes that wait", func(status *v1.Status) bool {
		return len(nodesIn(status, v1.State_STATE_RUNNING, v1.Reason_REASON_NO_ROOM)) == 2
	})
	// A delete without a drain does not wait for maxConcurrentDrains.
	urgent := s.start(superseding(harness.Delete(taken, &v1.DeleteNode{})))
	s.result(urgent, succeeded, noReason)
	s.cancel(busy)

	status := s.result(pool, succeeded, noReason)
	if s.wantNodeSuperseded(status, taken, urgent); !entryOf(status, kept).GetSafeToPowerOff() {
		t.Errorf("the pool reports {%v}", status)
	}
}

func TestALocalDrainTakesOverFromTheAgents(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	first := s.startBlockedDrain(restoresAll())
	wantUnbroken := s.watchCordon()

	urgent, cancel := s.startLocally(superseding(harness.Drain(s.node, &v1.DrainNode{})))
	s.wantSuperseded(first, urgent)
	wantUnbroken()
	if status := cancel(); status.GetState() != canceled {
		t.Errorf("the local drain ended as {%v}", status)
	}
	s.wantPristine()
}
