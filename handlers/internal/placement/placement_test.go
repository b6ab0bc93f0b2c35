package placement_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	st "github.com/sluice/sluice/handlers/internal/snapshot/snapshottest"
)

const host, zone = corev1.LabelHostname, corev1.LabelTopologyZone

type (
	objects = []runtime.Object
	edit    = func(*corev1.Pod)
)

// mover is the pod that each case moves off node a0.
func mover(edits ...edit) *corev1.Pod { return st.Pod("web-0", "a0", edits...) }

func port(number int32, ip string, protocol corev1.Protocol) edit {
	return func(p *corev1.Pod) {
		p.Spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: number, HostIP: ip, Protocol: protocol}}
	}
}

func joins(app, key string) edit {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: st.App(app), TopologyKey: key}},
		}}
	}
}

func initContainer(requests string, policy *corev1.ContainerRestartPolicy) edit {
	return func(p *corev1.Pod) {
		p.Spec.InitContainers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: st.Amounts(requests)}, RestartPolicy: policy}}
	}
}

func taint(effect corev1.TaintEffect) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "reserved", Effect: effect}} }
}

func mounts(claim string) edit {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}})
	}
}

func claim(name, volume string, mode corev1.PersistentVolumeAccessMode) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: st.Namespace, Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: volume, StorageClassName: new("class"), AccessModes: []corev1.PersistentVolumeAccessMode{mode}},
	}
}

func volume(name string, labels map[string]string, inZone string) *corev1.PersistentVolume {
	v := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	v.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disks"}
	if inZone != "" {
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: zone, Operator: corev1.NodeSelectorOpIn, Values: []string{inZone}}},
		}}}}
	}
	return v
}

func volumeLimit(node string, count int32) *storagev1.CSINode {
	return &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: storagev1.CSINodeSpec{
		Drivers: []storagev1.CSINodeDriver{{Name: "disks", Allocatable: &storagev1.VolumeNodeResources{Count: &count}}},
	}}
}

// move cordons a0, takes the mover off it, and makes another.
func move(t *testing.T, all objects) (outcome string, doubts []placement.Doubt) {
	t.Helper()
	index, err := placement.IndexOf(t.Context(), nil, snapshot.Of(slices.Values(append(all, st.Node("a0")))))
	if err != nil {
		t.Fatal(err)
	}
	c := placement.New(index, index.Details().Storage, placement.Chance{})
	c.Cordon("a0")
	pods := c.PodsOn("a0")
	old := pods[slices.IndexFunc(pods, func(p *placement.Pod) bool { return p.Name == "web-0" })]
	c.Remove(old)
	if refusal := c.AdmitToQuotas(old.Pod); refusal != "" {
		return refusal, nil
	}
	result := c.Schedule(old.Pod, "a0")
	if result.Pod == nil {
		obstacle, _ := c.Explain(old.Pod)
		return obstacle, nil
	}
	node, _ := c.NodeOf(result.Pod)
	outcome = "on " + node
	for _, victim := range result.Victims {
		outcome += " instead of " + victim.Name
	}
	return outcome + ".", c.Doubts(old.Pod)
}

func TestWhereAPodGoes(t *testing.T) {
	b1, c1, a1 := st.Node("b1"), st.Node("c1"), st.Node("a1")
	half, full := st.Pod("half-0", "b1", st.Requests("cpu=2")), st.Pod("full-0", "b1", st.Requests("cpu=4"))
	elsewhere := func(p *corev1.Pod) { p.Namespace = "other" }
	team := func(name string) func(*corev1.PodAffinityTerm) {
		return func(t *corev1.PodAffinityTerm) {
			t.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"team": name}}
		}
	}
	other := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other", Labels: map[string]string{"team": "red"}}}
	spread := func(change func(*corev1.TopologySpreadConstraint)) edit { return st.Spreads(zone, change) }
	honorsTaints := func(s *corev1.TopologySpreadConstraint) { s.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor) }
	inB := func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{zone: "b"} }
	disk := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: "pd"}}}}
	}
	scoped := func(scope corev1.ResourceQuotaScope) func(*corev1.ResourceQuota) {
		return func(q *corev1.ResourceQuota) { q.Spec.Scopes = []corev1.ResourceQuotaScope{scope} }
	}
	const rwo, rwop = corev1.ReadWriteOnce, corev1.ReadWriteOncePod

	for _, c := range []struct {
		name, want string
		objects    objects
	}{
		{"no other node", "there is none", objects{mover()}},
		{"cordoned", "1 node is cordoned", objects{mover(), st.Node("b1", func(n *corev1.Node) { n.Spec.Unschedulable = true })}},
		{"not Ready", "not Ready", objects{mover(), st.Node("b1", func(n *corev1.Node) { n.Status.Conditions = nil })}},
		{"tolerates the cordon", "on a0.", objects{mover(func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} })}},
		{"names its node", "on a0.", objects{b1, mover(func(p *corev1.Pod) {
			p.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}
		})}},
		{"taint", "tainted with reserved", objects{mover(), st.Node("b1", taint(corev1.TaintEffectNoExecute))}},
		{"node selector", "node selector", objects{mover(inB), c1}},

		{"exactly fits", "on b1.", objects{mover(st.Requests("cpu=2")), b1, half}},
		{"CPU", "short of free CPU", objects{mover(), b1, full}},
		{"a finished pod takes no room", "on b1.", objects{mover(), b1, st.Pod("done-0", "b1", st.Requests("cpu=4"), func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })}},
		{"pod count", "short of free pods", objects{mover(), half, st.Node("b1", func(n *corev1.Node) { n.Status.Allocatable = st.Amounts("cpu=4 pods=1") })}},
		{"a resource that no node has", "example.com/gpu", objects{mover(st.Requests("example.com/gpu=1")), b1}},
		{"an init container runs alone", "on b1.", objects{mover(initContainer("cpu=2", nil)), b1, half}},
		{"a sidecar does not", "CPU", objects{mover(initContainer("cpu=2", new(corev1.ContainerRestartPolicyAlways))), b1, half}},
		{"overhead", "CPU", objects{mover(func(p *corev1.Pod) { p.Spec.Overhead = st.Amounts("cpu=1500m") }), b1, half}},
		{"pod-level requests", "CPU", objects{mover(func(p *corev1.Pod) { p.Spec.Resources = &corev1.ResourceRequirements{Requests: st.Amounts("cpu=3")} }), b1, half}},

		{"a pending pod goes first", "CPU", objects{mover(), b1, st.Pod("early-0", "", st.Requests("cpu=4"))}},
		{"also one that the cordon turns away", "CPU", objects{mover(st.Requests("cpu=1500m")), b1, st.Pod("x-0", "b1", st.Requests("cpu=2")), st.Pod("early-0", "", st.Requests("cpu=1"))}},
		{"unless it is gated", "on b1.", objects{mover(), b1, st.Pod("early-0", "", st.Requests("cpu=4"), func(p *corev1.Pod) {
			p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "wait"}}
		})}},

		{"host port", "host port 80", objects{mover(port(80, "10.0.0.1", "")), b1, st.Pod("x-0", "b1", port(80, "0.0.0.0", "TCP"))}},
		{"another protocol", "on b1.", objects{mover(port(80, "", "UDP")), b1, st.Pod("x-0", "b1", port(80, "", "TCP"))}},
		{"another address", "on b1.", objects{mover(port(80, "10.0.0.1", "")), b1, st.Pod("x-0", "b1", port(80, "10.0.0.2", ""))}},
		{"inline disk", "disk pd", objects{mover(disk), b1, st.Pod("x-0", "b1", disk)}},

		{"anti-affinity reaches across a zone", "its pod anti-affinity", objects{mover(st.Shuns("db", zone)), a1, st.Pod("db-0", "a0")}},
		{"another pod's anti-affinity", "another pod's", objects{mover(), b1, st.Pod("db-0", "b1", st.Shuns("web", host))}},
		{"anti-affinity stays in its namespace", "on b1.", objects{mover(st.Shuns("db", host)), b1, st.Pod("db-0", "b1", elsewhere)}},
		{"a namespace selector that matches", "anti-affinity", objects{mover(st.Shuns("db", host, team("red"))), b1, other, st.Pod("db-0", "b1", elsewhere)}},
		{"one that does not", "on b1.", objects{mover(st.Shuns("db", host, team("blue"))), b1, other, st.Pod("db-0", "b1", elsewhere)}},
		{"affinity", "on c1.", objects{mover(joins("db", host)), b1, c1, st.Pod("db-0", "c1")}},
		{"affinity to a pod on the cordoned node", "its pod affinity", objects{mover(joins("db", host)), b1, st.Pod("db-0", "a0")}},
		{"the first of a group goes anywhere", "on b1.", objects{mover(joins("web", host)), b1}},

		{"spread counts the cordoned node's zone", "topology spread", objects{mover(st.Spreads(zone)), b1, st.Pod("web-1", "b1")}},
		{"unless it honors taints", "on b1.", objects{mover(spread(honorsTaints)), b1, st.Pod("web-1", "b1")}},
		{"or the node selector rules that out", "on b1.", objects{mover(st.Spreads(zone), inB), b1, st.Pod("web-1", "b1")}},
		{"which it can ignore", "topology spread", objects{b1, st.Pod("web-1", "b1"), mover(inB, spread(func(s *corev1.TopologySpreadConstraint) {
			s.NodeAffinityPolicy = new(corev1.NodeInclusionPolicyIgnore)
		}))}},
		{"minDomains", "topology spread", objects{b1, st.Pod("web-1", "b1"), mover(spread(func(s *corev1.TopologySpreadConstraint) {
			honorsTaints(s)
			s.MinDomains = new(int32(2))
		}))}},
		{"maxSkew", "on b1.", objects{b1, st.Pod("web-1", "b1"), mover(spread(func(s *corev1.TopologySpreadConstraint) { s.MaxSkew = 2 }))}},
		{"ScheduleAnyway", "on b1.", objects{b1, st.Pod("web-1", "b1"), mover(spread(func(s *corev1.TopologySpreadConstraint) { s.WhenUnsatisfiable = corev1.ScheduleAnyway }))}},
		{"matchLabelKeys", "on b1.", objects{
			b1, st.Pod("web-1", "b1", func(p *corev1.Pod) { p.Labels["pod-template-hash"] = "old" }),
			mover(spread(func(s *corev1.TopologySpreadConstraint) { s.MatchLabelKeys = []string{"pod-template-hash"} })),
		}},
		{"a node without the topology key", "topology spread", objects{mover(st.Spreads("rack")), b1}},

		{"a volume's node affinity", "on c1.", objects{mover(mounts("data")), b1, c1, claim("data", "pv", rwo), volume("pv", nil, "c")}},
		{"a volume's zone label", "out of reach", objects{mover(mounts("data")), b1, claim("data", "pv", rwo), volume("pv", map[string]string{corev1.LabelFailureDomainBetaZone: "a__c"}, "")}},
		{"a missing claim", "does not exist", objects{mover(mounts("data")), b1}},
		{"ReadWriteOncePod, freed", "on b1.", objects{mover(mounts("data")), b1, claim("data", "pv", rwop), volume("pv", nil, "")}},
		{"ReadWriteOncePod, held", "ReadWriteOncePod", objects{mover(mounts("data")), b1, st.Pod("x-0", "a0", mounts("data")), claim("data", "pv", rwop), volume("pv", nil, "")}},
		{"a StorageClass's topologies", "on c1.", objects{mover(mounts("data")), b1, c1, claim("data", "", rwo), &storagev1.StorageClass{
			ObjectMeta:        metav1.ObjectMeta{Name: "class"},
			AllowedTopologies: []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: zone, Values: []string{"c"}}}}},
		}}},
		{"CSI volume limit", "limit of attached volumes", objects{
			mover(mounts("data")), b1, volumeLimit("b1", 1), st.Pod("x-0", "b1", mounts("x")), claim("data", "pv", rwo), volume("pv", nil, ""), claim("x", "x", rwo), volume("x", nil, ""),
		}},
		{"a shared volume counts once", "on b1.", objects{
			mover(mounts("data")), b1, volumeLimit("b1", 1), st.Pod("x-0", "b1", mounts("data")), claim("data", "pv", corev1.ReadWriteMany), volume("pv", nil, ""),
		}},

		{"preempts no more than it needs, lowest first", "on b1 instead of low-0.", objects{
			mover(), b1, st.Pod("low-0", "b1", st.Requests("cpu=2"), st.Priority(-2)), st.Pod("mid-0", "b1", st.Requests("cpu=2"), st.Priority(-1)),
		}},
		{"preempts where no PDB minds", "on c1 instead of mid-0.", objects{
			mover(), b1, c1, st.PDB("low", 1, 1), st.Pod("low-0", "b1", st.Requests("cpu=4"), st.Priority(-2)), st.Pod("mid-0", "c1", st.Requests("cpu=4"), st.Priority(-1)),
		}},
		{"preempts for anti-affinity", "on b1 instead of db-0.", objects{mover(st.Priority(1), st.Shuns("db", host)), b1, half, st.Pod("db-0", "b1")}},
		{"preemptionPolicy: Never", "CPU", objects{mover(st.Priority(1), func(p *corev1.Pod) { p.Spec.PreemptionPolicy = new(corev1.PreemptNever) }), b1, full}},

		{"a full quota has the old pod's place", "on b1.", objects{mover(), b1, st.Quota("pods=1 cpu=1", "pods=1 cpu=1")}},
		{"an overdrawn one has not", "requests.cpu", objects{mover(), b1, st.Quota("cpu=1500m", "cpu=2")}},
		{"a quota of zero", "ResourceQuota quota", objects{mover(), b1, st.Quota("count/pods=0", "count/pods=1")}},
		{"a quota on what the pod leaves out", "sets no limits.memory", objects{mover(), b1, st.Quota("limits.memory=1Gi", "limits.memory=0")}},
		{"a quota of another scope", "on b1.", objects{mover(), b1, st.Quota("pods=0", "pods=1", scoped(corev1.ResourceQuotaScopeBestEffort))}},
		{"a quota of its scope", "ResourceQuota", objects{mover(), b1, st.Quota("pods=0", "pods=1", scoped(corev1.ResourceQuotaScopeNotTerminating))}},

		{"prefers the emptier node", "on c1.", objects{mover(), b1, c1, half}},
		{"prefers a node without its replicas", "on c1.", objects{mover(), b1, c1, st.Pod("web-1", "b1"), st.Pod("x-0", "c1")}},
		{"avoids PreferNoSchedule", "on b1.", objects{mover(), b1, half, st.Node("a1", taint(corev1.TaintEffectPreferNoSchedule))}},
	} {
		if got, _ := move(t, c.objects); !strings.Contains(got, c.want) {
			t.Errorf("%s: want %q, got %q", c.name, c.want, got)
		}
	}
}

func TestWhatIsLeftOutIsSaid(t *testing.T) {
	for want, all := range map[string]objects{
		"scheduler volcano": {mover(func(p *corev1.Pod) { p.Spec.SchedulerName = "volcano" })},
		"ResourceClaims":    {mover(func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} })},
		"new volumes":       {mover(mounts("data")), claim("data", "", corev1.ReadWriteOnce)},
		"ReadWriteOnce":     {mover(mounts("data")), st.Pod("x-0", "a0", mounts("data")), claim("data", "pv", corev1.ReadWriteOnce), volume("pv", nil, "")},
	} {
		if _, doubts := move(t, append(all, st.Node("b1"))); len(doubts) != 1 || !strings.Contains(doubts[0].What, want) {
			t.Errorf("want a doubt about %s, got %v", want, doubts)
		}
	}
	if _, doubts := move(t, objects{mover(), st.Node("b1")}); len(doubts) > 0 {
		t.Errorf("got %v for a plain pod", doubts)
	}
}
