package e2e

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func TestSkipEvictionGoesStraightToTheFallback(t *testing.T) {
	s := newScene(t)
	s.blocker("db")

	s.emptied(s.startDrain(&v1.DrainNode{SkipEviction: true, Fallback: v1.Fallback_FALLBACK_DELETE}), &v1.PodCounts{Deleted: 1})

	s.wantNone("evictions", s.evictions(""))
}

func TestTheDeleteFallbackNeverUsesZeroGrace(t *testing.T) {
	s := newScene(t)
	s.blocker("db", harness.StopsIn(forever))
	s.Pod("dns", s.node, harness.Annotation("sluice/drain-order", "1"))

	status := s.drain(&v1.DrainNode{EvictionTimeout: seconds(1), DeleteTimeout: seconds(1), Fallback: v1.Fallback_FALLBACK_DELETE},
		failed, v1.Reason_REASON_TERMINATING)

	if deletes := s.deletes("db"); len(deletes) != 1 || s.optionsOf(deletes[0]).GracePeriodSeconds != nil {
		t.Errorf("want one delete with the pod's own grace; got:\n%s", deletes)
	}
	s.wantPod(status, "dns", v1.Outcome_OUTCOME_WAITING, v1.Reason_REASON_EARLIER_WAVE)
	s.wantNone("writes to a later wave", about(s.requests().Writes(), "dns"))
}

func TestADeadKubelet(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 2)
	s.KillKubelet(s.node)

	status := s.drain(&v1.DrainNode{EvictionTimeout: seconds(4)}, failed, v1.Reason_REASON_NODE_UNREACHABLE)
	s.wantText(reportOf(status, "web").GetRemedy(), "FALLBACK_FORCE_DELETE")
	s.wantNone("deletes", s.deletes(""))

	id := s.startDrain(&v1.DrainNode{EvictionTimeout: seconds(0.5), DeleteTimeout: seconds(0.5), Fallback: v1.Fallback_FALLBACK_FORCE_DELETE})
	s.wantWarning(s.emptied(id, &v1.PodCounts{ForceDeleted: 2}), "containers may still run")
}

// As in a graceful node shutdown: a kubelet that says that it is not Ready still stops pods.
func TestANodeThatIsNotReadyIsNotTakenForUnreachable(t *testing.T) {
	s := newScene(t)
	s.Pod("slow", s.node, harness.StopsIn(forever))
	s.SetNodeReady(s.node, corev1.ConditionFalse)

	s.run(dry(harness.Drain(s.node, &v1.DrainNode{})), succeeded, noReason)
	status := s.drain(&v1.DrainNode{EvictionTimeout: seconds(3)}, failed, v1.Reason_REASON_TERMINATING)

	s.wantPod(status, "slow", v1.Outcome_OUTCOME_TERMINATING, v1.Reason_REASON_TERMINATING)
}

func TestAPodsFinalizerIsNamedAndNeverStripped(t *testing.T) {
	s := newScene(t)
	s.Pod("held", s.node, finalizer("example.com/backup"))

	status := s.drain(&v1.DrainNode{EvictionTimeout: seconds(1), DeleteTimeout: seconds(1), Fallback: v1.Fallback_FALLBACK_FORCE_DELETE},
		failed, v1.Reason_REASON_FINALIZER)

	s.wantPod(status, "held", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_FINALIZER, "example.com/backup")
	s.wantText(status.GetMessage(), "example.com/backup")
	if pods := s.PodsOn(s.node); len(pods) != 1 || len(pods[0].Finalizers) != 1 {
		t.Errorf("the finalizer is gone: %v", pods)
	}
}

// job runs a Job with no retries left, which only a disruption gets another pod. Its node becomes the scene's.
func (s *scene) job() corev1.Pod {
	s.t.Helper()
	template := s.Template("batch", s.node)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	s.Create(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "batch"}, Spec: batchv1.JobSpec{
		Template: template, BackoffLimit: new(int32(0)),
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}},
	}})
	pod := s.AwaitPods("batch", "", 1)[0]
	s.node = pod.Spec.NodeName
	return pod
}

func TestAJobGetsANewPodWhenItsPodIsForcedOffADeadNode(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]func(node string) *v1.ActionSpec{
		"by the fallback": func(node string) *v1.ActionSpec {
			return harness.Drain(node, &v1.DrainNode{EvictionTimeout: seconds(1), DeleteTimeout: seconds(10), Fallback: forceFallback})
		},
		"with the node": func(node string) *v1.ActionSpec { return harness.Delete(node, &v1.DeleteNode{AllowRunningPods: true}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			old := s.job()
			s.KillKubelet(s.node)

			s.emptied(s.start(spec(s.node)), &v1.PodCounts{ForceDeleted: 1})

			if next := s.AwaitPods("batch", "", 1)[0]; next.UID == old.UID {
				t.Errorf("the old pod still runs")
			}
		})
	}
}

func TestAJobSeesADisruptionAndNotACrash(t *testing.T) {
	s := newScene(t)
	pod := s.job()
	s.Budget("batch", "batch", harness.MinAvailable("1"))

	s.emptied(s.startDrain(&v1.DrainNode{EvictionTimeout: seconds(1), Fallback: v1.Fallback_FALLBACK_DELETE}), &v1.PodCounts{Deleted: 1})

	marks := s.requests().Of("patch", "pods/status")
	if len(marks) != 1 || !marks[0].Time.Before(s.deletes(pod.Name)[0].Time) {
		t.Fatalf("the condition was not set before the delete:\n%s", s.requests().Writes())
	}
	s.wantText(string(marks[0].Body), "DisruptionTarget")
	harness.Eventually(t, "the Job's next pod", func() bool { return len(s.Pods("batch")) > 0 })
}
