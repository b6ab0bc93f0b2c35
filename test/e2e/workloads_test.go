package e2e

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	notReady      = v1.Reason_REASON_WORKLOAD_NOT_READY
	unschedulable = v1.Reason_REASON_UNSCHEDULABLE
)

// closeSpare leaves replacements with no node to go to.
func (s *scene) closeSpare() { s.patchNode(s.spare, `{"spec":{"unschedulable":true}}`) }
func (s *scene) openSpare()  { s.patchNode(s.spare, `{"spec":{"unschedulable":null}}`) }

func (s *scene) wantReady(app string, count int) {
	s.t.Helper()
	ready := 0
	for _, pod := range s.Pods(app) {
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			ready++
		}
	}
	if ready != count {
		s.t.Errorf("%d pods of %s run; want %d", ready, app, count)
	}
}

func TestWaitForWorkloadsOutlastsARestartAndNamesWhatIsUnschedulable(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.Deployment("web", s.node, 2)
	s.StatefulSet("db", s.node, 1)
	s.Pod("bare", s.node)
	s.closeSpare()

	id := s.startDrain(&v1.DrainNode{WaitForWorkloads: true})
	status := s.Operator.WaitFor(t, id, "three unschedulable pods", func(status *v1.Status) bool {
		return status.GetReason() == unschedulable && status.GetUnschedulable().GetCount() == 3
	}).GetStatus()
	s.wantText(status.GetMessage(), "the node is empty", "Deployment "+s.Namespace+"/web has 0 of 2 pods Ready", "nodes are available")
	s.Agent.Stop(t)
	s.Agent.Start(t)
	harness.Eventually(t, "the next agent to wait too", func() bool {
		return strings.Contains(s.Agent.Metrics(t), `sluice_agent_blocked_pods{reason="unschedulable"} 3`)
	})
	s.openSpare()

	if status := s.emptied(id, &v1.PodCounts{Evicted: 4}); status.GetUnschedulable() != nil {
		t.Errorf("the result still has {%v}", status.GetUnschedulable())
	}
	s.wantReady("web", 2)
	s.wantReady("db", 1)
}

func TestWaitForWorkloadsFailsAtItsTimeoutAndWaitsForNoMoreThanWereReady(t *testing.T) {
	s := newScene(t)
	s.Deployment("broken", s.node, 1, harness.Unready())
	s.drain(&v1.DrainNode{WaitForWorkloads: true}, succeeded, noReason)

	s.node, s.spare = s.Node("next"), s.node
	s.Deployment("slow", s.node, 1)
	_, err := s.client.AppsV1().Deployments(s.Namespace).Patch(t.Context(), "slow", types.MergePatchType, []byte(`{"spec":{"paused":true}}`), metav1.PatchOptions{})
	harness.Check(t, err)
	sets, err := s.client.AppsV1().ReplicaSets(s.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=slow"})
	harness.Check(t, err)
	_, err = s.client.AppsV1().ReplicaSets(s.Namespace).Patch(t.Context(), sets.Items[0].Name, types.MergePatchType,
		[]byte(`{"spec":{"template":{"metadata":{"annotations":{"sim/unready":"true"}}}}}`), metav1.PatchOptions{})
	harness.Check(t, err)

	status := s.drain(&v1.DrainNode{WaitForWorkloads: true, WorkloadTimeout: seconds(1)}, failed, notReady)

	s.wantText(status.GetMessage(), "after 1s Deployment "+s.Namespace+"/slow has 0 of 1 pods Ready", "stays cordoned")
}

func TestARecoveredWorkloadIsShortAgainIfAPodFailsButNotIfOneIsRemoved(t *testing.T) {
	s := newScene(t)
	for _, node := range []string{s.node, s.spare} {
		s.patchNode(node, `{"metadata":{"labels":{"web":"yes"}}}`)
	}
	s.Deployment("web", s.node, 1, func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector["web"] = "yes" })
	s.StatefulSet("db", s.node, 1, s.onlyFits(s.node))
	id := s.startDrain(&v1.DrainNode{WaitForWorkloads: true})
	webHas := func(ready int32) {
		s.Operator.WaitFor(t, id, "web's Ready pods to be counted", func(status *v1.Status) bool {
			return slices.ContainsFunc(status.GetWorkloads(), func(w *v1.Workload) bool { return w.GetName() == "web" && w.GetReady() == ready })
		})
	}
	webHas(1)
	moved := s.AwaitPods("web", s.spare, 1)[0].Name

	s.patchPod(moved, `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`, "status")
	webHas(0)
	s.patchPod(moved, `{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`, "status")
	webHas(1)
	s.closeSpare()
	s.stop(moved)

	s.onlyFits(s.Node("third"))
	s.result(id, succeeded, noReason)
}

func TestWaitForWorkloadsDoesNotTakeAnotherDrainsReplacementForItsOwn(t *testing.T) {
	s := newScene(t)
	oneToANode := func(p *corev1.PodTemplateSpec) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: harness.Selector("web"), TopologyKey: corev1.LabelHostname}},
		}}
	}
	s.Deployment("web", "", 2, oneToANode)
	s.Budget("web", "web", harness.MaxUnavailable("1"))
	s.run(harness.Drain(s.spare, &v1.DrainNode{}), succeeded, noReason)
	id := s.startDrain(&v1.DrainNode{WaitForWorkloads: true})
	s.held(id, "web", v1.Reason_REASON_DISRUPTION_BUDGET)

	s.Node("first")
	s.waitsAs(id, unschedulable)
	s.Node("second")

	s.emptied(id, &v1.PodCounts{Evicted: 1})
	s.wantReady("web", 2)
}

func TestWaitForWorkloadsEndsWhenAWorkloadIsScaledDownOrDeleted(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 2)
	s.StatefulSet("db", s.node, 1)
	s.closeSpare()
	id := s.startDrain(&v1.DrainNode{WaitForWorkloads: true})
	s.waitsAs(id, unschedulable)

	harness.Check(t, s.client.AppsV1().Deployments(s.Namespace).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	_, err := s.client.AppsV1().StatefulSets(s.Namespace).Patch(t.Context(), "db", types.MergePatchType, []byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{})
	harness.Check(t, err)

	s.emptied(id, &v1.PodCounts{Evicted: 3})
}

func TestAPodWhoseReplacementFindsNoNodeIsBlockedWithTheSchedulersReason(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{})
	s.Deployment("web", s.node, 2)
	s.Budget("web", "web", harness.MaxUnavailable("1"))
	s.closeSpare()

	id := s.startDrain(&v1.DrainNode{})
	status := s.Operator.WaitFor(t, id, "a blocked pod", func(status *v1.Status) bool {
		return reportOf(status, "web").GetOutcome() == v1.Outcome_OUTCOME_BLOCKED
	}).GetStatus()

	s.wantText(status.GetMessage(), "PDB web", "1 replacement cannot start", "nodes are available")
	if u := status.GetUnschedulable(); u.GetCount() != 1 || !strings.HasPrefix(u.GetExample(), s.Namespace+"/web-") {
		t.Errorf("unschedulable is {%v}", u)
	}
	s.wantText(s.eventsOn(s.node, "DrainBlocked"), "1 replacement cannot start")
	s.wantText(s.Agent.Metrics(t), `sluice_agent_blocked_pods{reason="disruption_budget"} 1`)
	s.openSpare()
	s.emptied(id, &v1.PodCounts{Evicted: 2})
}

func TestAQuotaThatRefusesTheReplacementIsNamedWhileTheDrainRuns(t *testing.T) {
	s := newScene(t)
	s.blocker("web")
	one := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
	s.Create(&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "one-pod"}, Spec: corev1.ResourceQuotaSpec{Hard: one}})
	_, err := s.client.CoreV1().ResourceQuotas(s.Namespace).Patch(t.Context(), "one-pod", types.MergePatchType,
		[]byte(`{"status":{"hard":{"pods":"1"},"used":{"pods":"1"}}}`), metav1.PatchOptions{}, "status")
	harness.Check(t, err)

	id := s.startDrain(&v1.DrainNode{ReplaceFirst: true})
	status := s.Operator.WaitFor(t, id, "the quota", func(status *v1.Status) bool { return status.GetUnschedulable() != nil }).GetStatus()

	s.wantText(status.GetMessage(), "keeps serving", "exceeded quota: one-pod")
	s.cancel(id)
}

func TestAPDBThatCannotCountItsPodsBlocksThem(t *testing.T) {
	s := newScene(t)
	for _, name := range []string{"bare-a", "bare-b"} {
		s.Pod(name, s.node, harness.Label(harness.AppLabel, "bare"))
	}
	s.Budget("bare", "bare", harness.MaxUnavailable("1"))

	for _, dryRun := range []bool{true, false} {
		drain := harness.Drain(s.node, &v1.DrainNode{EvictionTimeout: seconds(1)})
		drain.DryRun = dryRun
		status := s.run(drain, failed, v1.Reason_REASON_DISRUPTION_BUDGET)
		report := s.wantPod(status, "bare-a", v1.Outcome_OUTCOME_BLOCKED, v1.Reason_REASON_DISRUPTION_BUDGET, "bare")
		s.wantText(report.GetMessage()+report.GetRemedy(), "need pods that have a controller", "minAvailable")
	}
}

func TestReplaceFirstIsAdvisedOnlyWhereItWouldWork(t *testing.T) {
	s := newSceneWith(t, harness.AgentOptions{}) // A shared watch on PDBs could be behind, and the advice is decided at the first look.
	s.blocker("rolling")
	recreate := s.NewDeployment("recreate", s.node, 1)
	recreate.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	s.Create(recreate)
	s.AwaitPods("recreate", s.node, 1)
	s.Budget("recreate", "recreate", harness.MinAvailable("1"))

	for _, dryRun := range []bool{true, false} {
		id := s.start(&v1.ActionSpec{NodeName: s.node, DryRun: dryRun, Kind: &v1.ActionSpec_DrainNode{DrainNode: &v1.DrainNode{}}})
		s.held(id, "rolling", v1.Reason_REASON_DISRUPTION_BUDGET)
		status := s.held(id, "recreate", v1.Reason_REASON_DISRUPTION_BUDGET)

		s.wantText(reportOf(status, "rolling").GetRemedy(), "replace_first")
		if report := reportOf(status, "recreate"); strings.Contains(report.GetRemedy(), "replace_first") || !strings.Contains(report.GetMessage(), "Recreate") {
			t.Errorf("the advice is {%v}", report)
		}
		s.Operator.Cancel(t, id)
	}
}

func TestAJobThatAnEvictionFailsForGoodIsWarnedOf(t *testing.T) {
	s := newScene(t)
	for name, limit := range map[string]int32{"once": 0, "again": 1} {
		template := s.Template(name, s.node)
		template.Spec.RestartPolicy = corev1.RestartPolicyNever
		s.Create(&batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{BackoffLimit: &limit, Template: template}})
		s.AwaitPods(name, s.node, 1)
	}

	for _, dryRun := range []bool{true, false} {
		drain := harness.Drain(s.node, &v1.DrainNode{})
		drain.DryRun = dryRun
		status := s.run(drain, succeeded, noReason)

		s.wantWarning(status, "Job once fail for good", "backoffLimit is 0")
		s.wantPod(status, "once", v1.Outcome_OUTCOME_LOST, v1.Reason_REASON_JOB_WOULD_FAIL)
		s.wantPod(status, "again", v1.Outcome_OUTCOME_EVICTED, noReason)
	}
	harness.Eventually(t, "the warning to come true", func() bool {
		job, err := s.client.BatchV1().Jobs(s.Namespace).Get(t.Context(), "once", metav1.GetOptions{})
		return err == nil && len(job.Status.Conditions) > 0 && job.Status.Conditions[0].Reason == batchv1.JobReasonBackoffLimitExceeded
	})
}
