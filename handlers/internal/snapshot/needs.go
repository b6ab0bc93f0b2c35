package snapshot

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// Needs is what a pod asks of the scheduler and of its namespace's quotas. Pods that ask the same share one.
type Needs struct {
	// Requests include one of the resource "pods". Scored has the scheduler's defaults for those that are not set.
	Requests, Scored Resources
	Priority         int32
	NeverPreempts    bool
	Nodes            *NodeRules
	// Prefers is the preferred node affinity, or nil.
	Prefers *nodeaffinity.PreferredSchedulingTerms
	// Exclusive are the host ports and inline disks that no two pods of a node may share.
	Exclusive []Exclusive

	Affinity, AntiAffinity []*Term
	// PreferredPods is the preferred pod affinity and, with negative weights, anti-affinity.
	PreferredPods []WeightedTerm
	Spread        []Spread

	// Scheduler is empty for the default one.
	Scheduler string
	// Gated is set while the pod has scheduling gates, and Devices if it has resource claims.
	Gated, Devices bool
	Quota          QuotaUse
}

// NodeRules are the needs that a node's own labels and taints decide. Many workloads share them.
type NodeRules struct {
	Affinity    nodeaffinity.RequiredNodeAffinity
	Tolerations []corev1.Toleration
}

// Exclusive is a host port, or a disk that is named in the pod itself.
type Exclusive struct {
	Port int32
	// Protocol and IP belong to a port. An empty IP is all of the node's.
	Protocol corev1.Protocol
	IP       string
	Disk     string
	ReadOnly bool
}

// Conflicts reports whether two pods that ask for these cannot share a node.
func (e Exclusive) Conflicts(other Exclusive) bool {
	return e.Port == other.Port && e.Protocol == other.Protocol && e.Disk == other.Disk &&
		(e.IP == other.IP || e.IP == "" || other.IP == "") && (!e.ReadOnly || !other.ReadOnly)
}

// scoredDefaults are what the scheduler's scoring takes a container to request when it does not say.
var scoredDefaults = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("200Mi")}

// schedulingPod copies the parts of a pod that Needs are made from.
func schedulingPod(pod *corev1.Pod, daemon bool) *corev1.Pod {
	from := &pod.Spec
	trimmed := &corev1.Pod{Spec: corev1.PodSpec{
		Containers: schedulingContainers(from.Containers), InitContainers: schedulingContainers(from.InitContainers),
		Resources: from.Resources, Overhead: from.Overhead,
		NodeSelector: from.NodeSelector, Affinity: from.Affinity, Tolerations: from.Tolerations, TopologySpreadConstraints: from.TopologySpreadConstraints,
		Priority: from.Priority, PriorityClassName: from.PriorityClassName, PreemptionPolicy: from.PreemptionPolicy,
		SchedulerName: from.SchedulerName, SchedulingGates: from.SchedulingGates, ResourceClaims: from.ResourceClaims,
		ActiveDeadlineSeconds: from.ActiveDeadlineSeconds,
	}}
	spec := &trimmed.Spec
	if daemon && from.NodeName != "" && spec.Affinity != nil {
		// Each pod of a DaemonSet names its own node here, and none of them moves.
		spec.Affinity = &corev1.Affinity{PodAffinity: spec.Affinity.PodAffinity, PodAntiAffinity: spec.Affinity.PodAntiAffinity}
	}
	for i := range from.Volumes {
		if disk(&from.Volumes[i]).Disk != "" {
			spec.Volumes = append(spec.Volumes, from.Volumes[i])
		}
	}
	if a := spec.Affinity; a != nil && (a.PodAffinity != nil || a.PodAntiAffinity != nil) || len(spec.TopologySpreadConstraints) > 0 {
		trimmed.Namespace, trimmed.Labels = pod.Namespace, map[string]string{}
	}
	for _, constraint := range spec.TopologySpreadConstraints {
		for _, key := range constraint.MatchLabelKeys {
			if value, set := pod.Labels[key]; set {
				trimmed.Labels[key] = value
			}
		}
	}
	return trimmed
}

func schedulingContainers(containers []corev1.Container) []corev1.Container {
	trimmed := make([]corev1.Container, len(containers))
	for i := range containers {
		trimmed[i] = corev1.Container{Resources: containers[i].Resources, RestartPolicy: containers[i].RestartPolicy}
		for _, port := range containers[i].Ports {
			if port.HostPort > 0 {
				trimmed[i].Ports = append(trimmed[i].Ports, port)
			}
		}
	}
	return trimmed
}

func (c *compactor) newNeeds(pod *corev1.Pod) *Needs {
	spec := &pod.Spec
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	needs := &Needs{
		Requests: newResources(requests), Quota: c.quotaUse(pod, requests),
		Scored:   newResources(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{NonMissingContainerRequests: scoredDefaults})),
		Priority: scheduling.PodPriority(pod), NeverPreempts: ptr.Deref(spec.PreemptionPolicy, "") == corev1.PreemptNever,
		Nodes: c.nodeRules(spec), Exclusive: exclusives(spec),
		Gated: len(spec.SchedulingGates) > 0, Devices: len(spec.ResourceClaims) > 0,
	}
	if spec.SchedulerName != corev1.DefaultSchedulerName {
		needs.Scheduler = spec.SchedulerName
	}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
		// Terms that cannot be read are left out: they only rank the nodes.
		needs.Prefers, _ = nodeaffinity.NewPreferredSchedulingTerms(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	c.readTerms(pod, needs)
	return needs
}

func (c *compactor) nodeRules(spec *corev1.PodSpec) *NodeRules {
	rules := corev1.PodSpec{NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil {
		rules.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
		}}
	}
	return first(c.rules, encoded(&rules), func() *NodeRules {
		return &NodeRules{nodeaffinity.NewRequiredNodeAffinity(rules.NodeSelector, rules.Affinity), rules.Tolerations}
	})
}

func exclusives(spec *corev1.PodSpec) []Exclusive {
	var all []Exclusive
	// Of the init containers, only sidecars hold their ports while the pod runs.
	sidecars := slices.DeleteFunc(slices.Clone(spec.InitContainers), func(c corev1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") != corev1.ContainerRestartPolicyAlways
	})
	for _, container := range slices.Concat(spec.Containers, sidecars) {
		for _, port := range container.Ports {
			e := Exclusive{Port: port.HostPort, Protocol: cmp.Or(port.Protocol, corev1.ProtocolTCP), IP: port.HostIP}
			if e.IP == "0.0.0.0" {
				e.IP = ""
			}
			all = append(all, e)
		}
	}
	for i := range spec.Volumes {
		all = append(all, disk(&spec.Volumes[i]))
	}
	return all
}

func disk(v *corev1.Volume) Exclusive {
	switch {
	case v.GCEPersistentDisk != nil:
		return Exclusive{Disk: v.GCEPersistentDisk.PDName, ReadOnly: v.GCEPersistentDisk.ReadOnly}
	case v.AWSElasticBlockStore != nil:
		return Exclusive{Disk: v.AWSElasticBlockStore.VolumeID}
	case v.ISCSI != nil:
		return Exclusive{Disk: v.ISCSI.IQN, ReadOnly: v.ISCSI.ReadOnly}
	case v.RBD != nil:
		return Exclusive{Disk: strings.Join([]string{v.RBD.RBDPool, v.RBD.RBDImage}, "/"), ReadOnly: v.RBD.ReadOnly}
	default:
		return Exclusive{}
	}
}
