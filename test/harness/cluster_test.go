package harness_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/sluice/sluice/test/harness"
)

// These tests pin down what the other tests assume of the local cluster.

func setUp(t *testing.T) (*harness.Cluster, *harness.Fixture, string) {
	t.Helper()
	c := harness.SharedCluster(t)
	f := harness.NewFixture(t, c)
	return c, f, f.Node("a")
}

func evict(t *testing.T, client kubernetes.Interface, pod *corev1.Pod) error {
	t.Helper()
	return client.CoreV1().Pods(pod.Namespace).EvictV1(t.Context(), &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	})
}

func TestWorkloadsStartOnTheirNodeAndMoveToASpare(t *testing.T) {
	t.Parallel()
	c, f, node := setUp(t)
	spare := f.Node("spare")
	pods := append(f.Deployment("web", node, 3), f.StatefulSet("db", node, 2)...)
	f.DaemonSet("logs", node)

	_, err := c.Client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	harness.Check(t, err)
	harness.Eventually(t, "the cordon's taint", func() bool { return len(f.GetNode(node).Spec.Taints) == 1 })
	for _, pod := range pods {
		harness.Check(t, evict(t, c.Client, &pod))
	}
	f.AwaitPods("web", spare, 3)
	f.AwaitPods("db", spare, 2)
	harness.Eventually(t, "only the DaemonSet's pod is left", func() bool { return len(f.PodsOn(node)) == 1 })
}

func TestBudgetsRefuseAndTheAuditLogShowsIt(t *testing.T) {
	t.Parallel()
	c, f, node := setUp(t)
	pod := f.Deployment("web", node, 1)[0]
	f.Budget("web", "web", harness.MinAvailable("1"))
	id, other := c.AgentIdentity(t, true), c.AgentIdentity(t, true)

	if err := evict(t, kubernetes.NewForConfigOrDie(id.Config), &pod); !apierrors.IsTooManyRequests(err) {
		t.Fatalf("eviction: %v; want a refusal", err)
	}
	requests := c.Requests(t)
	writes := requests.By(id).Writes()
	if len(writes.Of("create", "pods/eviction")) != 1 || writes[0].Code != http.StatusTooManyRequests ||
		writes[0].Name != pod.Name || !strings.Contains(string(writes[0].Body), string(pod.UID)) {
		t.Errorf("the audit log has:\n%v", writes)
	}
	if got := requests.By(other).Writes(); len(got) != 0 {
		t.Errorf("another token of the same account is credited with:\n%v", got)
	}
}

func TestTheReplaceFirstRightCanBeWithheld(t *testing.T) {
	t.Parallel()
	c, f, node := setUp(t)
	f.Pod("p", node)
	for _, granted := range []bool{true, false} {
		pods := kubernetes.NewForConfigOrDie(c.AgentIdentity(t, granted).Config).CoreV1().Pods(f.Namespace)
		_, err := pods.Patch(t.Context(), "p", types.MergePatchType, []byte(`{}`), metav1.PatchOptions{})
		if apierrors.IsForbidden(err) == granted {
			t.Errorf("granted %t: %v", granted, err)
		}
	}
}

func TestADeadKubeletStopsNoPodAndVolumesStayAttached(t *testing.T) {
	t.Parallel()
	c, f, dead := setUp(t)
	unready := f.Node("unready")
	stuck, slow := f.Pod("stuck", dead), f.Pod("slow", unready, harness.StopsIn(time.Second))
	f.Create(&storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: dead},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: "sim", NodeName: dead, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("pv")}},
	})
	f.KillKubelet(dead)
	f.SetNodeReady(unready, corev1.ConditionFalse)

	start := time.Now()
	harness.Check(t, evict(t, c.Client, stuck))
	harness.Check(t, evict(t, c.Client, slow))
	harness.Eventually(t, "the slow pod is gone", func() bool { return len(f.PodsOn(unready)) == 0 })
	if took := time.Since(start); took < time.Second {
		t.Errorf("the slow pod went in %s", took)
	}
	if len(f.PodsOn(dead)) != 1 {
		t.Error("the pod of the dead kubelet is gone")
	}
	for node, want := range map[string]corev1.ConditionStatus{dead: corev1.ConditionUnknown, unready: corev1.ConditionFalse} {
		if got := f.GetNode(node).Status.Conditions[0].Status; got != want {
			t.Errorf("%s is %s; want %s", node, got, want)
		}
	}
	_, err := c.Client.StorageV1().VolumeAttachments().Get(t.Context(), dead, metav1.GetOptions{})
	harness.Check(t, err)
}

func TestOnlyReadyPodsAreReadyEndpoints(t *testing.T) {
	t.Parallel()
	c, f, node := setUp(t)
	f.Deployment("web", node, 1)
	f.Pod("sick", node, harness.Label(harness.AppLabel, "web"), harness.Unready())
	f.Service("web")
	harness.Eventually(t, "one ready and one unready endpoint", func() bool {
		list, err := c.Client.DiscoveryV1().EndpointSlices(f.Namespace).List(t.Context(), metav1.ListOptions{})
		harness.Check(t, err)
		var ready []bool
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				ready = append(ready, *endpoint.Conditions.Ready)
			}
		}
		return slices.Contains(ready, true) && slices.Contains(ready, false)
	})
}

func TestJobsGarbageAndNamespacesAreCleanedUp(t *testing.T) {
	t.Parallel()
	c, f, node := setUp(t)
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{
		Template: f.Template("job", node), BackoffLimit: new(int32(0)), PodReplacementPolicy: new(batchv1.Failed),
	}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	f.Create(job)
	f.Deployment("web", node, 1)

	harness.Check(t, evict(t, c.Client, &f.AwaitPods("job", node, 1)[0]))
	harness.Check(t, c.Client.AppsV1().Deployments(f.Namespace).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	harness.Eventually(t, "the pods are gone", func() bool { return len(f.PodsOn(node)) == 0 })

	harness.Check(t, c.Client.CoreV1().Namespaces().Delete(t.Context(), f.Namespace, metav1.DeleteOptions{}))
	harness.Eventually(t, "the namespace is gone", func() bool {
		_, err := c.Client.CoreV1().Namespaces().Get(t.Context(), f.Namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func TestAWebhookOnLoopbackIsCalled(t *testing.T) {
	t.Parallel()
	c, f, node := setUp(t)
	pod := f.Pod("p", node)
	f.EvictionWebhook(pod.Name, func() *admissionv1.AdmissionResponse {
		return &admissionv1.AdmissionResponse{Result: &metav1.Status{Message: "not today"}}
	})
	if err := evict(t, c.Client, pod); err == nil || !strings.Contains(err.Error(), "not today") {
		t.Errorf("eviction: %v; want the webhook's refusal", err)
	}
}

// It is not parallel, so it has the shared cluster to itself; and the parallel
// tests, which run afterwards, show that every controller has come back.
func TestTheAPIServerComesBackWithItsState(t *testing.T) {
	c, f, node := setUp(t)
	f.Pod("p", node)
	client := kubernetes.NewForConfigOrDie(c.AgentIdentity(t, true).Config)

	c.KillAPIServer()
	if _, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); err == nil {
		t.Fatal("the API server still answers")
	}
	harness.Check(t, c.StartAPIServer(t.Context()))
	pods, err := client.CoreV1().Pods(f.Namespace).List(t.Context(), metav1.ListOptions{})
	if err != nil || len(pods.Items) != 1 {
		t.Fatalf("after the restart: %v, %v", pods, err)
	}

	// Each of the controller manager's watches reconnects in its own time. If a later test evicted a pod before
	// the watch of pods had seen it, the pod's ReplicaSet would wait five minutes for it, and create no other.
	f.Deployment("web", node, 1)
	harness.Eventually(t, "the controller manager sees the new pod", func() bool {
		web, err := c.Client.AppsV1().Deployments(f.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
		return err == nil && web.Status.ReadyReplicas == 1
	})
}
