package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func alwaysAllow(spec *policyv1.PodDisruptionBudgetSpec) {
	spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
}

func TestANodeThatOptsOutIsSkipped(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1)
	for _, key := range []string{"sluice/skip-drain", "kubermatic.io/skip-eviction"} {
		s.patchNode(s.node, `{"metadata":{"annotations":{"`+key+`":"true"}}}`)
		s.wantText(s.drain(&v1.DrainNode{}, skipped, v1.Reason_REASON_OPTED_OUT).GetMessage(), key)
		s.run(harness.Delete(s.node, &v1.DeleteNode{Drain: &v1.DrainNode{}}), skipped, v1.Reason_REASON_OPTED_OUT)
		s.patchNode(s.node, `{"metadata":{"annotations":null}}`)
	}
	s.wantNoWrites()
}

func TestPodsThatAskToBeLeftAreNeverTouched(t *testing.T) {
	s := newScene(t)
	s.Pod("ours", s.node, harness.Annotation("sluice/drain", "skip"))
	s.Pod("theirs", s.node, harness.Label("cluster.x-k8s.io/drain", "skip"))
	s.Pod("other", s.node)

	status := s.drain(&v1.DrainNode{SkipEviction: true, Fallback: v1.Fallback_FALLBACK_FORCE_DELETE}, succeeded, noReason)

	s.wantCounts(status, &v1.PodCounts{Deleted: 1, Left: 2})
	s.wantPod(status, "theirs", v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_OPTED_OUT, "cluster.x-k8s.io/drain")
	if status.GetSafeToPowerOff() || len(s.PodsOn(s.node)) != 2 {
		t.Errorf("want two pods left, and the node not safe to power off: %v", status)
	}
}

func TestPodsThatAskToBeWaitedFor(t *testing.T) {
	s := newScene(t)
	s.Pod("finishes", s.node, harness.Label("cluster.x-k8s.io/drain", "wait-completed"))
	s.Pod("relents", s.node, harness.Annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"))
	s.Pod("expires", s.node, harness.Annotation("karpenter.sh/do-not-disrupt", "3s"))
	id := s.startDrain(&v1.DrainNode{})
	s.wantPod(s.held(id, "relents", v1.Reason_REASON_OPTED_OUT), "relents",
		v1.Outcome_OUTCOME_WAITING, v1.Reason_REASON_OPTED_OUT, "cluster-autoscaler.kubernetes.io/safe-to-evict")
	s.wantNone("evictions", append(s.evictions("finishes"), s.evictions("relents")...))

	s.finish("finishes")
	s.patchPod("relents", `{"metadata":{"annotations":null}}`)

	s.emptied(id, &v1.PodCounts{Evicted: 2, Left: 1})
}

func TestAPodIsWaitedForOnlyUntilTheTimeout(t *testing.T) {
	s := newScene(t)
	s.Pod("job", s.node, harness.Annotation("sluice/drain", "wait"))

	s.drain(&v1.DrainNode{EvictionTimeout: seconds(1)}, failed, v1.Reason_REASON_OPTED_OUT)
	s.wantNone("writes to the pod", about(s.requests().Writes(), "job"))

	s.emptied(s.startDrain(&v1.DrainNode{EvictionTimeout: seconds(1), Fallback: v1.Fallback_FALLBACK_DELETE}), &v1.PodCounts{Deleted: 1})
}

func TestPodSelectorLeavesOtherPods(t *testing.T) {
	s := newScene(t)
	s.Deployment("web", s.node, 1)
	s.Pod("other", s.node)

	status := s.drain(&v1.DrainNode{PodSelector: "app in (web)", ProtectUnmanaged: true}, succeeded, noReason)

	s.wantCounts(status, &v1.PodCounts{Evicted: 1, Left: 1})
	s.wantPod(status, "other", v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_NOT_SELECTED)
	if status.GetSafeToPowerOff() {
		t.Error("safe to power off with a workload pod left")
	}
}

func TestMaxGracePeriodOnlyEverShortens(t *testing.T) {
	s := newScene(t)
	s.Pod("long", s.node, harness.Grace(600))
	s.Pod("short", s.node, harness.Grace(2))

	s.emptied(s.startDrain(&v1.DrainNode{MaxGracePeriod: seconds(5.9)}), &v1.PodCounts{Evicted: 2})

	long, short := s.optionsOf(s.evictions("long")[0]).GracePeriodSeconds, s.optionsOf(s.evictions("short")[0]).GracePeriodSeconds
	if long == nil || *long != 5 || short != nil {
		t.Errorf("want 5 and the pod's own; got:\n%s\n%s", s.evictions("long")[0].Body, s.evictions("short")[0].Body)
	}
}

func TestTheProtectionsFailBeforeTheCordon(t *testing.T) {
	s := newScene(t)
	s.Pod("bare", s.node)
	s.Deployment("cache", s.node, 1, emptyDir)

	s.wantText(s.drain(&v1.DrainNode{ProtectUnmanaged: true}, failed, v1.Reason_REASON_UNMANAGED).GetMessage(), "/bare", "protect_unmanaged")
	s.wantText(s.drain(&v1.DrainNode{ProtectLocalData: true}, failed, v1.Reason_REASON_LOCAL_DATA).GetMessage(), "/cache-", "protect_local_data")
	s.wantNoWrites()

	status := s.emptied(s.startDrain(&v1.DrainNode{}), &v1.PodCounts{Evicted: 2})
	s.wantPod(status, "bare", v1.Outcome_OUTCOME_LOST, v1.Reason_REASON_UNMANAGED)
	s.wantWarning(status, "/bare", "no controller")
	s.wantWarning(status, "/cache-", "emptyDir")
}

func TestAnOverduePodCanBeGivenUpOnButIsNotCalledSafe(t *testing.T) {
	s := newScene(t)
	s.Pod("hung", s.node, harness.StopsIn(forever), harness.Grace(1))

	status := s.drain(&v1.DrainNode{SkipWaitForDeleteTimeout: seconds(1)}, succeeded, noReason)

	s.wantPod(status, "hung", v1.Outcome_OUTCOME_LEFT, v1.Reason_REASON_TERMINATING)
	if status.GetSafeToPowerOff() {
		t.Error("safe to power off with a pod that has not stopped")
	}
}

// volume makes a bound claim, and returns its volume's name and the option that mounts it.
func (s *scene) volume(name string, edits ...func(*corev1.PersistentVolumeSpec)) (string, harness.PodOption) {
	s.t.Helper()
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace + "-" + name}, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		ClaimRef:               &corev1.ObjectReference{Namespace: s.Namespace, Name: name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: s.Namespace + name}},
	}}
	for _, edit := range edits {
		edit(&volume.Spec)
	}
	s.Create(volume)
	s.Create(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: volume.Spec.AccessModes, VolumeName: volume.Name, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}})
	harness.Eventually(s.t, "the claim to be bound", func() bool {
		claim, err := s.client.CoreV1().PersistentVolumeClaims(s.Namespace).Get(s.t.Context(), name, metav1.GetOptions{})
		return err == nil && claim.Status.Phase == corev1.ClaimBound
	})
	return volume.Name, func(p *corev1.PodTemplateSpec) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{
			Name: name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}},
		})
	}
}

// attach makes a VolumeAttachment named after the volume, which stays until the test deletes it.
func (s *scene) attach(volume, node string) {
	s.t.Helper()
	s.Create(&storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: volume}, Spec: storagev1.VolumeAttachmentSpec{
		Attacher: "disk.example.com", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume},
	}})
}

func (s *scene) detach(volume string) {
	s.t.Helper()
	harness.Check(s.t, s.client.StorageV1().VolumeAttachments().Delete(s.t.Context(), volume, metav1.DeleteOptions{}))
}

func TestAVolumeOnADeadNodePointsAtTheOutOfServiceTaint(t *testing.T) {
	s := newScene(t)
	s.attach(s.Namespace+"-data", s.node)
	s.KillKubelet(s.node)

	id := s.startDrain(&v1.DrainNode{})
	s.wantText(s.waitsAs(id, v1.Reason_REASON_VOLUME_ATTACHED).GetMessage(), corev1.TaintNodeOutOfService, "6 minutes")
	s.cancel(id)

	status := s.drain(&v1.DrainNode{VolumeTimeout: seconds(1)}, failed, v1.Reason_REASON_VOLUME_ATTACHED)
	s.wantText(status.GetMessage(), corev1.TaintNodeOutOfService)
}

func TestALingeringVolumeIsWaitedFor(t *testing.T) {
	s := newScene(t)
	data, mountsData := s.volume("data")
	logs, mountsLogs := s.volume("logs")
	s.Pod("db", s.node, mountsData)
	s.DaemonSet("daemon", s.node, mountsLogs)
	s.attach(data, s.node)
	s.attach(logs, s.node)
	s.attach(s.Namespace+"-elsewhere", s.spare)

	status := s.drain(&v1.DrainNode{VolumeTimeout: seconds(1)}, failed, v1.Reason_REASON_VOLUME_ATTACHED)
	s.wantText(status.GetMessage(), "attached: "+data+";")
	s.emptied(s.startDrain(&v1.DrainNode{SkipVolumeWait: true}), &v1.PodCounts{Left: 1})

	id := s.startDrain(&v1.DrainNode{})
	s.waitsAs(id, v1.Reason_REASON_VOLUME_ATTACHED)
	s.detach(data)
	s.emptied(id, &v1.PodCounts{Left: 1})
}

func (s *scene) wantExcluded(want bool) {
	s.t.Helper()
	if _, got := s.GetNode(s.node).Labels[corev1.LabelNodeExcludeBalancers]; got != want {
		s.t.Errorf("excluded from load balancers is %t, want %t", got, want)
	}
}

func TestTheLoadBalancerHold(t *testing.T) {
	s := newScene(t)
	s.drain(&v1.DrainNode{}, succeeded, noReason)
	s.wantExcluded(false)
	before := len(s.requests().Writes())

	// The hold is not cut short by the eviction timeout.
	action := s.Operator.Run(t, harness.Drain(s.node, &v1.DrainNode{LoadBalancerHold: seconds(2), EvictionTimeout: seconds(1)}))

	s.wantExcluded(true)
	if held := action.GetFinishTime().AsTime().Sub(s.requests().Writes()[before].Time); held < seconds(2).AsDuration() || !action.GetStatus().GetSafeToPowerOff() {
		t.Errorf("after %s: %v", held, action.GetStatus())
	}
}

func TestAPodThatLandsAfterTheTimeoutDuringTheVolumeWaitIsStillEvicted(t *testing.T) {
	s := newScene(t)
	s.attach(s.Namespace+"-data", s.node)
	const timeout = 5
	id := s.startDrain(&v1.DrainNode{EvictionTimeout: seconds(timeout)})
	s.waitsAs(id, v1.Reason_REASON_VOLUME_ATTACHED)
	time.Sleep(timeout * time.Second) // Nothing shows when a timeout passes that no pod is subject to.

	s.Create(s.NewPod("late", s.node))
	s.detach(s.Namespace + "-data")

	s.emptied(id, &v1.PodCounts{Evicted: 1})
}
