package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// startBlockedDrain returns once a drain is held up by a blocker named db.
func (s *scene) startBlockedDrain(d *v1.DrainNode) string {
	s.t.Helper()
	id := s.startDrain(d)
	s.held(id, "db", v1.Reason_REASON_DISRUPTION_BUDGET)
	return id
}

func (s *scene) wantPristine() {
	s.t.Helper()
	s.wantCordoned(false)
	s.wantExcluded(false)
	if record, kept := s.GetNode(s.node).Annotations[recordKey]; kept {
		s.t.Errorf("the node still has the record %s", record)
	}
}

func (s *scene) uncordon(anyCordon bool, state v1.State, reason v1.Reason) *v1.Status {
	s.t.Helper()
	return s.run(harness.Uncordon(s.node, &v1.UncordonNode{AnyCordon: anyCordon}), state, reason)
}

func TestCancelRestoresTheNode(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	id := s.startBlockedDrain(&v1.DrainNode{LoadBalancerHold: seconds(1), Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})

	if status := s.cancel(id); status.GetCordoned() {
		t.Errorf("the status says cordoned: %v", status)
	}

	s.wantPristine()
	s.wantNone("deletes", s.deletes(""))
	s.eventsOn(s.node, "DrainCanceled")
}

func TestCancelLeavesWhatAnAdminHadSet(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	s.adminCordons()
	s.patchNode(s.node, `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":""}}}`)

	status := s.cancel(s.startBlockedDrain(&v1.DrainNode{LoadBalancerHold: seconds(1)}))

	s.wantCordoned(true)
	s.wantExcluded(true)
	s.wantText(status.GetMessage(), "stays cordoned")
}

func TestCancelLeavesAnEarlierActionsCordonForUncordonToLift(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	s.drain(&v1.DrainNode{EvictionTimeout: seconds(0.5)}, failed, v1.Reason_REASON_DISRUPTION_BUDGET)

	s.cancel(s.startBlockedDrain(&v1.DrainNode{LoadBalancerHold: seconds(1)}))
	s.wantCordoned(true)
	s.wantExcluded(false)

	s.uncordon(false, succeeded, noReason)
	s.wantPristine()
}

func TestRestoreOnFailure(t *testing.T) {
	s := newScene(t)
	s.blocker("db")

	status := s.drain(&v1.DrainNode{EvictionTimeout: seconds(0.5), LoadBalancerHold: seconds(1), RestoreOnFailure: true}, failed, v1.Reason_REASON_DISRUPTION_BUDGET)

	s.wantText(status.GetMessage(), "schedulable again")
	s.wantPristine()
}

func TestAnUncordonMidDrainStopsIt(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	id := s.startBlockedDrain(&v1.DrainNode{LoadBalancerHold: seconds(1), Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})

	s.adminUncordons()

	s.wantText(s.result(id, failed, v1.Reason_REASON_UNCORDONED).GetMessage(), "someone uncordoned")
	s.wantPristine()
	s.AwaitPods("db", s.node, 1)
}

func TestAnUncordonWhileNoAgentRunsStopsTheDrain(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.blocker("db")
	id := s.startBlockedDrain(&v1.DrainNode{})
	s.Agent.Stop(t)

	s.adminUncordons()
	s.Agent.Start(t)

	s.result(id, failed, v1.Reason_REASON_UNCORDONED)
	s.wantPristine()
}

func TestACancelWhileNoAgentRunsIsRestoredWhateverThePolicySays(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{Policy: "{}"})
	s.blocker("db")
	id := s.startBlockedDrain(&v1.DrainNode{})
	s.Agent.Stop(t)
	s.wantCordoned(true)

	s.Operator.Cancel(t, id)
	s.Agent.SetPolicy(t, "{actions: [taint], paused: true}")
	s.Agent.Start(t)

	s.result(id, canceled, noReason)
	s.wantPristine()
}

func TestCountsSurviveAHandOver(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.blocker("db")
	s.Deployment("quick", s.node, 2)
	s.Pod("slow", s.node, harness.StopsIn(forever))
	id := s.startDrain(&v1.DrainNode{})
	s.Operator.WaitFor(t, id, "two pods to go and one to be stopping", func(st *v1.Status) bool {
		return st.GetCounts().GetEvicted() == 2 && reportOf(st, "slow").GetOutcome() == v1.Outcome_OUTCOME_TERMINATING
	})
	s.Agent.Stop(t)

	s.stop("slow")
	s.deleteBudget("db")
	s.Agent.Start(t)

	s.emptied(id, &v1.PodCounts{Evicted: 4})
}

func TestASuccessorStillWaitsForAPodThatFinishedOnItsWayOut(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.Pod("held", s.node, finalizer("example.com/backup"))
	id := s.startDrain(&v1.DrainNode{})
	s.held(id, "held", v1.Reason_REASON_FINALIZER)
	s.Agent.Stop(t)
	s.finish("held")
	s.Pod("marker", s.node)
	s.Agent.Start(t)

	status := s.Operator.WaitFor(t, id, "the successor's work", func(st *v1.Status) bool { return st.GetCounts().GetEvicted() == 1 }).GetStatus()

	s.wantCounts(status, &v1.PodCounts{Remaining: 1, Evicted: 1})
	s.patchPod("held", `{"metadata":{"finalizers":null}}`)
	s.emptied(id, &v1.PodCounts{Evicted: 2})
}

func TestUncordonLiftsOnlySluicesCordon(t *testing.T) {
	s := newScene(t)
	s.uncordon(false, succeeded, noReason)
	s.adminCordons()
	s.wantText(s.uncordon(false, skipped, v1.Reason_REASON_CONDITION_NOT_MET).GetMessage(), "any_cordon")
	s.wantCordoned(true)
	s.wantNoWrites()

	s.uncordon(true, succeeded, noReason)
	s.wantPristine()
}

func TestACordonThatAnAdminLiftedAndSetAgainIsTheirs(t *testing.T) {
	s := newScene(t)
	s.drain(&v1.DrainNode{}, succeeded, noReason)
	s.adminUncordons()
	s.adminCordons()

	s.uncordon(false, skipped, v1.Reason_REASON_CONDITION_NOT_MET)

	s.wantCordoned(true)
}

// everyKind returns an action of each kind that names a node.
func everyKind(node string) []*v1.ActionSpec {
	return []*v1.ActionSpec{
		harness.Drain(node, &v1.DrainNode{}),
		harness.Taint(node, &v1.TaintNode{Add: []*v1.Taint{{Key: "a", Effect: "NoExecute"}}}),
		harness.Cordon(node),
		harness.Uncordon(node, &v1.UncordonNode{AnyCordon: true}),
		harness.Delete(node, &v1.DeleteNode{AllowRunningPods: true}),
	}
}

func TestAMissingOrReplacedNodeIsSkippedByEveryAction(t *testing.T) {
	s := newScene(t)
	uid := string(s.GetNode(s.node).UID)
	s.replaceNode()

	for _, spec := range everyKind(s.Namespace + "-absent") {
		s.run(spec, skipped, v1.Reason_REASON_NODE_NOT_FOUND)
	}
	for _, spec := range everyKind(s.node) {
		spec.NodeUid = uid
		s.run(spec, skipped, v1.Reason_REASON_NODE_REPLACED)
		spec.NodeUid, spec.ProviderId = "", "aws:///i-0123"
		s.run(spec, skipped, v1.Reason_REASON_NODE_REPLACED)
	}
	s.wantNoWrites()
}

func TestANodeReplacedMidDrainIsLeftAlone(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.blocker("db")
	id := s.startBlockedDrain(&v1.DrainNode{})

	// Frozen, the agent wakes with the new node and its pod already there. Bulky news of a budget
	// between the two events has its watch show the old node gone well before it shows the new one.
	s.Agent.Process().Signal(syscall.SIGSTOP)
	harness.Check(t, s.client.CoreV1().Nodes().Delete(t.Context(), s.node, metav1.DeleteOptions{}))
	for _, filler := range "abcdefgh" {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"bulk":%q}}}`, strings.Repeat(string(filler), 100<<10))
		_, err := s.client.PolicyV1().PodDisruptionBudgets(s.Namespace).Patch(t.Context(), "db", types.MergePatchType, patch, metav1.PatchOptions{})
		harness.Check(t, err)
	}
	s.Node("old")
	s.Pod("newcomer", s.node)
	replaced := time.Now()
	s.Agent.Process().Signal(syscall.SIGCONT)

	status := s.Operator.Wait(t, id).GetStatus()
	if status.GetState() != skipped || status.GetReason() != v1.Reason_REASON_NODE_REPLACED {
		t.Errorf("got %v", status)
	}
	s.wantNone("writes to the new node", about(s.requests().Writes().Since(replaced), s.node))
	s.wantNone("evictions", s.evictions("newcomer"))
	s.wantPristine()
}

func TestANodeDeletedMidDrainIsNotASuccess(t *testing.T) {
	s := newScene(t)
	s.blocker("db")
	id := s.startBlockedDrain(&v1.DrainNode{})

	harness.Check(t, s.client.CoreV1().Nodes().Delete(t.Context(), s.node, metav1.DeleteOptions{}))

	s.result(id, skipped, v1.Reason_REASON_NODE_NOT_FOUND)
}

func TestARecordFromALaterReleaseIsNotOverwritten(t *testing.T) {
	s := newScene(t)
	s.patchNode(s.node, `{"metadata":{"annotations":{"`+recordKey+`":"{\"v\":2}"}}}`)

	for _, spec := range everyKind(s.node) {
		s.run(spec, failed, v1.Reason_REASON_UNSUPPORTED)
	}

	s.wantNoWrites()
}

func TestUncordonWarnsOfANodeThatIsNotReady(t *testing.T) {
	s := newScene(t)
	s.drain(&v1.DrainNode{}, succeeded, noReason)
	if warnings := s.uncordon(false, succeeded, noReason).GetWarnings(); len(warnings) > 0 {
		t.Errorf("on a Ready node: %q", warnings)
	}
	s.SetNodeReady(s.node, corev1.ConditionFalse)
	s.drain(&v1.DrainNode{}, succeeded, noReason)

	s.wantWarning(s.uncordon(false, succeeded, noReason), "Ready condition is False")
}

func TestANoteIsEscapedInEvents(t *testing.T) {
	s := newScene(t)
	spec := harness.Drain(s.node, &v1.DrainNode{})
	spec.Note = "ring\a \u202egnirts \"caf\u00e9\"\n"

	s.run(spec, succeeded, noReason)

	s.wantText(s.eventsOn(s.node, "DrainSucceeded"), `ring\a \u202egnirts "café"\n`)
}
