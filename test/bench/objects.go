package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// The shape of a large cluster. Each node also has a VolumeAttachment, on average.
const (
	daemonsPerNode, replicasPerNode = 2, 8
	replicasPerApp                  = 10
	appsPerPDB                      = 4
	namespaces                      = 50
)

func nodeName(i int) string { return fmt.Sprintf("ip-10-0-%04d.eu-west-1.compute.internal", i) }

// largeCluster returns objects of the size and variety that a cloud's cluster has.
func largeCluster(nodes int) []localcluster.Object {
	var objects []localcluster.Object
	for i := range namespaces {
		objects = append(objects, &corev1.Namespace{ObjectMeta: objectMeta("", fmt.Sprint("team-", i), 0), Status: corev1.NamespaceStatus{Phase: corev1.NamespaceActive}})
	}
	for i := range nodes {
		// No controller would detach them, so they are on the half of the nodes that is not drained.
		objects = append(objects, largeNode(i), attachment(i, nodeName(nodes/2+i/2)))
		for daemon := range daemonsPerNode {
			objects = append(objects, daemonPod(daemon, i))
		}
	}
	apps := nodes * replicasPerNode / replicasPerApp
	for i := range nodes * replicasPerNode {
		objects = append(objects, replicaPod(i%apps, i/apps, i/replicasPerNode))
	}
	for app := 0; app < apps; app += appsPerPDB {
		objects = append(objects, largePDB(app))
	}
	return objects
}

func uid(name string) types.UID { return types.UID(uuid.NewSHA1(uuid.Nil, []byte(name)).String()) }

// objectMeta has about that many bytes of managed fields.
func objectMeta(namespace, name string, managedBytes int) metav1.ObjectMeta {
	var fields []string
	for i := range managedBytes / 20 {
		fields = append(fields, fmt.Sprintf(`"f:field-%07d":{}`, i))
	}
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name, UID: uid(name), CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour)), Generation: 1,
		ManagedFields: []metav1.ManagedFieldsEntry{{
			Manager: "kubelet", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", FieldsType: "FieldsV1",
			FieldsV1: metav1.NewFieldsV1(`{"f:status":{` + strings.Join(fields, ",") + `}}`),
		}},
	}
}

func resources(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func largeNode(i int) *corev1.Node {
	capacity := resources("16", "64Gi")
	capacity[corev1.ResourcePods], capacity[corev1.ResourceEphemeralStorage] = resource.MustParse("110"), resource.MustParse("100Gi")
	node := &corev1.Node{
		ObjectMeta: objectMeta("", nodeName(i), 3000),
		Spec:       corev1.NodeSpec{ProviderID: fmt.Sprintf("aws:///eu-west-1a/i-%017x", i)},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			NodeInfo: corev1.NodeSystemInfo{BootID: string(uid(fmt.Sprint("boot", i))), KubeletVersion: "v1.34.3", OSImage: "Linux"},
		},
	}
	node.Labels = map[string]string{
		corev1.LabelHostname: node.Name, corev1.LabelOSStable: "linux", corev1.LabelTopologyRegion: "eu-west-1",
		corev1.LabelTopologyZone: fmt.Sprintf("eu-west-1%c", 'a'+i%3), "pool": fmt.Sprint("pool-", i%5),
	}
	for label := range 20 {
		node.Labels[fmt.Sprint("cloud.example.com/property-", label)] = fmt.Sprint("value-", i%(label+1))
	}
	node.Annotations = map[string]string{"csi.volume.kubernetes.io/nodeid": fmt.Sprintf(`{"ebs.csi.aws.com":"i-%017x"}`, i)}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: kind, Status: corev1.ConditionFalse, Message: "kubelet has no pressure"})
	}
	node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue})
	for image := range 40 {
		name := fmt.Sprint("registry.example.com/team/image-", image)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("%s@sha256:%064x", name, image), name + ":v1.2.3"}, SizeBytes: 1e8})
	}
	return node
}

func attachment(i int, node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: objectMeta("", fmt.Sprintf("csi-%064x", i), 500),
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "ebs.csi.aws.com", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(fmt.Sprint("pvc-", i))},
		},
	}
}

func appName(app int) string      { return fmt.Sprint("service-", app) }
func appNamespace(app int) string { return fmt.Sprint("team-", app%namespaces) }

func daemonPod(daemon, node int) *corev1.Pod {
	pod := largePod(metav1.NamespaceSystem, "DaemonSet", fmt.Sprint("daemon-", daemon), node, node)
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{pod.Spec.NodeName}},
		}}},
	}}}
	return pod
}

// replicaPod gives a third of the apps an anti-affinity, and another third a topology spread constraint.
func replicaPod(app, replica, node int) *corev1.Pod {
	pod := largePod(appNamespace(app), "ReplicaSet", appName(app), replica, node)
	pod.Labels["pod-template-hash"] = "5d8f7c9b6"
	pod.Spec.Containers[0].Resources.Requests = resources(fmt.Sprintf("%dm", 100+app%900), fmt.Sprintf("%dMi", 256+app%1024))
	switch own := harness.Selector(appName(app)); app % 3 {
	case 0:
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: own}},
		}}
	case 1:
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 2, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own},
		}
	}
	return pod
}

// largePod has no grace period, so that it goes without a kubelet.
func largePod(namespace, kind, owner string, serial, node int) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: objectMeta(namespace, fmt.Sprintf("%s-5d8f7c9b6-%05d", owner, serial), 3000),
		Spec:       corev1.PodSpec{NodeName: nodeName(node), TerminationGracePeriodSeconds: new(int64(0))},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.128.0.1"},
	}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: owner, UID: uid(owner), Controller: new(true)}}
	pod.Labels = map[string]string{harness.AppLabel: owner, "app.kubernetes.io/name": owner, "app.kubernetes.io/version": "1.2.3", "team": namespace}
	pod.Annotations = map[string]string{"checksum/config": fmt.Sprintf("%064x", len(owner)), "prometheus.io/scrape": "true"}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations,
			corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))})
	}
	pod.Spec.Volumes = []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: owner}}}}
	for _, name := range []string{"main", "proxy"} {
		container := corev1.Container{
			Name: name, Image: "registry.example.com/team/" + name + ":v1.2.3",
			Resources:    corev1.ResourceRequirements{Requests: resources("100m", "128Mi"), Limits: resources("2", "2Gi")},
			VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/etc/config"}},
		}
		for i := range 15 {
			container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SOME_SETTING_", i), Value: "https://" + owner + ".example.com/path"})
		}
		pod.Spec.Containers = append(pod.Spec.Containers, container)
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: name, Ready: true, Image: container.Image, ImageID: fmt.Sprintf("%s@sha256:%064x", name, serial), ContainerID: fmt.Sprintf("containerd://%064x", serial),
		})
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: pod.CreationTimestamp})
	}
	return pod
}

func largePDB(app int) *policyv1.PodDisruptionBudget {
	const allowed = replicasPerApp / 2
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: objectMeta(appNamespace(app), appName(app)+"-pdb", 500),
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: harness.Selector(appName(app)), MaxUnavailable: new(intstr.FromInt32(allowed))},
		Status: policyv1.PodDisruptionBudgetStatus{
			ObservedGeneration: 1, DisruptionsAllowed: allowed, CurrentHealthy: replicasPerApp, DesiredHealthy: replicasPerApp - allowed, ExpectedPods: replicasPerApp,
		},
	}
}
