package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/internal/base/spec"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

// taints returns the action for a change in kubectl's syntax.
func taints(t *testing.T, node string, args ...string) *v1.ActionSpec {
	t.Helper()
	change, err := spec.ParseTaints(args)
	harness.Check(t, err)
	return harness.Taint(node, change)
}

func (s *scene) taint(args ...string) *v1.Status {
	s.t.Helper()
	return s.run(taints(s.t, s.node, args...), succeeded, noReason)
}

// wantTaints ignores the NoSchedule taints with which Kubernetes follows a node's conditions.
func (s *scene) wantTaints(want ...string) {
	s.t.Helper()
	var got []string
	for _, taint := range s.GetNode(s.node).Spec.Taints {
		if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") || taint.Effect == corev1.TaintEffectNoExecute {
			got = append(got, taint.ToString())
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.t.Errorf("want taints %q, got %q", want, got)
	}
}

func TestTaintsAreAddedUpsertedAndRemoved(t *testing.T) {
	s := newScene(t)

	s.taint("a=1:NoSchedule", "a=1:PreferNoSchedule", "b:NoSchedule", "b:PreferNoSchedule")
	s.taint("a=2:NoSchedule")
	s.wantTaints("a=2:NoSchedule", "a=1:PreferNoSchedule", "b:NoSchedule", "b:PreferNoSchedule")
	s.taint("a:PreferNoSchedule-", "b-")
	s.wantTaints("a=2:NoSchedule")
	if status := s.taint("a-"); status.GetSafeToPowerOff() {
		t.Error("a taint made the node safe to power off")
	}
	s.wantTaints()
}

func TestAnEffectInAnotherLetterCaseIsAccepted(t *testing.T) {
	s := newScene(t)

	s.run(harness.Taint(s.node, &v1.TaintNode{Add: []*v1.Taint{{Key: "a", Effect: "NOSCHEDULE"}}}), succeeded, noReason)

	s.wantTaints("a:NoSchedule")
}

func TestASwapIsOneGuardedWriteAndNoChangeIsNone(t *testing.T) {
	s := newScene(t)
	s.patchNode(s.node, `{"spec":{"taints":[{"key":"old","effect":"NoSchedule"}]}}`)

	s.taint("new:NoSchedule", "old-")
	s.taint("new:NoSchedule", "old-")

	s.wantTaints("new:NoSchedule")
	if writes := s.requests().Writes().WithoutConflicts(); len(writes) != 1 || !strings.Contains(string(writes[0].Body), "resourceVersion") {
		t.Errorf("want one write under a resourceVersion; got:\n%s", writes)
	}
}

func TestNoExecuteGetsATimeThatARepeatKeeps(t *testing.T) {
	s := newScene(t)

	s.taint("a:NoExecute")
	s.taint("a:NoExecute")

	if taint := s.GetNode(s.node).Spec.Taints[0]; taint.TimeAdded == nil || len(s.requests().Writes().WithoutConflicts()) != 1 {
		t.Errorf("got %v after:\n%s", taint, s.requests().Writes())
	}
	s.taint("a-")
	s.wantPristine()
}

func TestAKeyThatKubernetesManagesDrawsAWarning(t *testing.T) {
	s := newScene(t)

	s.wantWarning(s.taint("node.kubernetes.io/disk-pressure:NoSchedule"), "may revert")
	if warnings := s.taint("a:NoSchedule").GetWarnings(); len(warnings) > 0 {
		t.Errorf("got %q", warnings)
	}
}

func TestIfReadyStatus(t *testing.T) {
	s := newScene(t)
	action := taints(t, s.node, "a:NoSchedule")
	action.GetTaintNode().IfReadyStatus = []string{"False", "unknown"}

	s.run(action, skipped, v1.Reason_REASON_CONDITION_NOT_MET)
	s.wantNoWrites()

	s.SetNodeReady(s.node, corev1.ConditionUnknown)
	s.run(action, succeeded, noReason)
	s.wantTaints("a:NoSchedule")
}

func TestIfReadyStatusHoldsForTheNodeAsItIsWritten(t *testing.T) {
	s, set := newProxiedScene(t)
	s.SetNodeReady(s.node, corev1.ConditionUnknown)
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodPatch {
			if err := s.Cluster.SetNodeReady(t.Context(), s.node, corev1.ConditionTrue); err != nil {
				t.Error(err)
			}
		}
		return false
	})
	action := taints(t, s.node, "a:NoExecute")
	action.GetTaintNode().IfReadyStatus = []string{"Unknown"}

	s.run(action, skipped, v1.Reason_REASON_CONDITION_NOT_MET)

	s.wantTaints()
}

func TestNoTaintOfAnotherControllerIsLostOrRevived(t *testing.T) {
	s, set := newProxiedScene(t)
	// More conflicts than client-go's usual five retries: the rival swaps its taint just before each write.
	const conflicts = 7
	var round atomic.Int32
	set(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.Method == http.MethodPatch && round.Load() < conflicts {
			patch := fmt.Sprintf(`{"spec":{"taints":[{"key":"rival-%d","effect":"NoSchedule"}]}}`, round.Add(1))
			if _, err := s.client.CoreV1().Nodes().Patch(t.Context(), s.node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
				t.Error(err)
			}
		}
		return false
	})

	s.taint("ours:NoSchedule")

	s.wantTaints("ours:NoSchedule", fmt.Sprintf("rival-%d:NoSchedule", conflicts))
}
