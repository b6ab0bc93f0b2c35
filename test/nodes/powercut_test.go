//go:build linux && realnodes

package nodes_test

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
	"github.com/sluice/sluice/test/nodes"
)

func TestAForcedDrainClearsANodeWhosePowerWasCut(t *testing.T) {
	s := newScene(t)
	s.ScheduleOnlyOn(t, s.node.Name)
	s.StatefulSet("db", s.node.Name, 1, nodecluster.Workload(), harness.Grace(1))
	s.Create(s.jobThatSurvivesDisruption("batch", nodecluster.Workload(), harness.Grace(1)))
	s.AwaitPods("batch", s.node.Name, 1)
	s.UncordonAll(t)

	s.node.PowerOff(t)
	harness.Eventually(t, "the node to be unreachable", func() bool {
		return nodes.HasTaint(s.GetNode(s.node.Name), corev1.TaintNodeUnreachable)
	})
	status := s.drain(s.node.Name, "--fallback", "force-delete", "--timeout", "2s", "--delete-timeout", "5s")

	if pods := s.PodsOn(s.node.Name); len(pods) > 0 || status.GetCounts().GetForceDeleted() != 2 {
		t.Errorf("want both pods force-deleted; %d remain: %v", len(pods), status)
	}
	s.awaitElsewhere("db", 1)
	s.awaitElsewhere("batch", 1)
}

// Such a Job replaces a pod only once it has Failed, which a dead kubelet never
// reports. Any failure that is not marked as a disruption ends the Job.
func (s *scene) jobThatSurvivesDisruption(name string, options ...harness.PodOption) *batchv1.Job {
	template := s.Template(name, "", options...)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{
		Template: template, BackoffLimit: new(int32(0)),
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}},
	}}
}
