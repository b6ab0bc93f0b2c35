package snapshot

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// Needs is what a pod asks of the scheduler. Pods that ask the same share one.
type Needs struct {
	// Requests include one of the resource "pods".
	Requests     Resources
	Nodes        nodeaffinity.RequiredNodeAffinity
	Tolerations  []corev1.Toleration
	AntiAffinity []corev1.PodAffinityTerm
}

// schedulingSpec copies the parts of a pod's spec that Needs are made from.
func schedulingSpec(pod *corev1.Pod, daemon bool) corev1.PodSpec {
	from := &pod.Spec
	spec := corev1.PodSpec{
		Containers: schedulingContainers(from.Containers), InitContainers: schedulingContainers(from.InitContainers),
		Resources: from.Resources, Overhead: from.Overhead,
		NodeSelector: from.NodeSelector, Affinity: from.Affinity, Tolerations: from.Tolerations,
	}
	if daemon && spec.Affinity != nil {
		// Each pod of a DaemonSet names its own node here, and none of them moves.
		spec.Affinity = &corev1.Affinity{PodAffinity: spec.Affinity.PodAffinity, PodAntiAffinity: spec.Affinity.PodAntiAffinity}
	}
	return spec
}

func schedulingContainers(containers []corev1.Container) []corev1.Container {
	trimmed := make([]corev1.Container, len(containers))
	for i := range containers {
		trimmed[i] = corev1.Container{Resources: containers[i].Resources, RestartPolicy: containers[i].RestartPolicy}
	}
	return trimmed
}

func newNeeds(spec corev1.PodSpec) *Needs {
	pod := &corev1.Pod{Spec: spec}
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	needs := &Needs{Requests: NewResources(requests), Nodes: nodeaffinity.GetRequiredNodeAffinity(pod), Tolerations: spec.Tolerations}
	if spec.Affinity != nil && spec.Affinity.PodAntiAffinity != nil {
		needs.AntiAffinity = spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return needs
}
