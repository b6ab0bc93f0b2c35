package predictions

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/sluice/sluice/test/harness"
)

const (
	diskLabel, dedicated = "sim/disk", "sim/dedicated"
	// quietFor is how long a scene's pods must stay as they are to count as settled. It outlasts the scheduler's first backoff.
	quietFor = 1500 * time.Millisecond
)

// priorities are the PriorityClasses of all scenes.
var priorities = map[string]int32{"placeholder": -10, "high": 1000}

// scene is some nodes to drain, some that stay, and workloads that the real scheduler has placed on them.
type scene struct {
	*harness.Fixture
	*rand.Rand
	t      *testing.T
	client kubernetes.Interface

	leaving      []string
	replaceFirst bool
	// replicas is by workload. Placeholders are left out.
	replicas map[string]int32
	// story describes the scene, for a failure.
	story []string
}

func (s *scene) chance(percent int) bool { return s.IntN(100) < percent }

func pick[T any](s *scene, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *scene) tell(format string, args ...any) {
	s.story = append(s.story, fmt.Sprintf(format, args...))
}

func newScene(t *testing.T, cluster *harness.Cluster, prefix string, seed int) *scene {
	s := &scene{
		Fixture: harness.NamedFixture(t, cluster, prefix+strconv.Itoa(seed)), Rand: rand.New(rand.NewPCG(uint64(seed), 0)),
		t: t, client: cluster.Client, replicas: map[string]int32{},
	}
	t.Cleanup(s.clear)
	s.replaceFirst = s.chance(50)
	for i := range 1 + s.IntN(4) {
		s.leaving = append(s.leaving, s.node("old-"+strconv.Itoa(i)))
	}
	for i := range s.IntN(3) {
		s.node("stays-" + strconv.Itoa(i))
	}
	apps := make([]string, 2+s.IntN(4))
	for i := range apps {
		apps[i] = "app" + strconv.Itoa(i)
		s.workload(apps[i], apps[:i])
	}
	s.settle()
	// These join late, so that some scenes have spare capacity however full the first nodes are.
	for i := range 1 + s.IntN(len(s.leaving)+1) {
		s.node("spare-" + strconv.Itoa(i))
	}
	if s.chance(25) {
		replicas := int32(2 + s.IntN(5))
		s.Create(s.NewDeployment("placeholder", "", replicas, requests(1000, 256), priority("placeholder")))
		s.tell("placeholder: %d replicas", replicas)
	}
	s.settle()
	for _, app := range apps {
		s.pdb(app)
	}
	if s.chance(25) {
		s.quota()
	}
	return s
}

func (s *scene) node(name string) string {
	cpu, zone, ssd, tainted := pick(s, "2", "3", "4", "4", "6"), pick(s, "a", "b", "c"), s.chance(65), s.chance(12)
	s.tell("%s: %s CPUs, zone %s, ssd %t, tainted %t", name, cpu, zone, ssd, tainted)
	return s.Node(name, harness.NodeLabel(corev1.LabelTopologyZone, zone), func(n *corev1.Node) {
		n.Status.Allocatable[corev1.ResourceCPU], n.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse(cpu), resource.MustParse("6Gi")
		if ssd {
			n.Labels[diskLabel] = "ssd"
		}
		if tainted {
			n.Spec.Taints = []corev1.Taint{{Key: dedicated, Effect: corev1.TaintEffectNoSchedule}}
		}
	})
}

func requests(millicores, mebibytes int64) harness.PodOption {
	return func(p *corev1.PodTemplateSpec) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewMilliQuantity(millicores, resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(mebibytes<<20, resource.BinarySI),
		}
	}
}

func priority(class string) harness.PodOption {
	return func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = class }
}

func (s *scene) workload(app string, earlier []string) {
	replicas, cpu, memory := int32(1+s.IntN(4)), pick[int64](s, 250, 500, 500, 1000, 1000, 1500), pick[int64](s, 256, 512, 1024, 2048)
	template := s.Template(app, "", requests(cpu, memory))
	traits := s.constrain(&template.Spec, app, earlier)
	s.replicas[app] = replicas
	meta := metav1.ObjectMeta{Name: app}
	if s.chance(20) {
		traits = append(traits, "StatefulSet")
		s.Create(&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
			Replicas: &replicas, Selector: harness.Selector(app), Template: template, PodManagementPolicy: appsv1.ParallelPodManagement,
		}})
	} else {
		s.Create(&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: harness.Selector(app), Template: template}})
	}
	s.tell("%s: %d replicas of %dm and %dMi; %s", app, replicas, cpu, memory, strings.Join(traits, ", "))
}

func (s *scene) constrain(spec *corev1.PodSpec, app string, earlier []string) (traits []string) {
	has := func(percent int, trait string) bool {
		chosen := s.chance(percent)
		if chosen {
			traits = append(traits, trait)
		}
		return chosen
	}
	term := func(app, key string) []corev1.PodAffinityTerm {
		return []corev1.PodAffinityTerm{{LabelSelector: harness.Selector(app), TopologyKey: key}}
	}
	key := func() string { return pick(s, corev1.LabelHostname, corev1.LabelHostname, corev1.LabelTopologyZone) }
	spec.Affinity = &corev1.Affinity{}
	if port := pick[int32](s, 80, 443); has(12, fmt.Sprint("host port ", port)) {
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: port, HostPort: port}}
	}
	if has(15, "needs ssd") {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: diskLabel, Operator: corev1.NodeSelectorOpExists}}}},
		}}
	}
	if has(35, "tolerates") {
		spec.Tolerations = []corev1.Toleration{{Key: dedicated, Operator: corev1.TolerationOpExists}}
	}
	if has(20, "high priority") {
		spec.PriorityClassName = "high"
	}
	if other, key := pick(s, append([]string{app, app}, earlier...)...), key(); has(20, "shuns "+other+" by "+key) {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term(other, key)}
	} else if other := pick(s, append([]string{app}, earlier...)...); has(12, "joins "+other+" by "+key) {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term(other, key)}
	}
	key2, skew, taints := key(), pick[int32](s, 1, 1, 2), pick(s, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
	if has(20, fmt.Sprintf("spreads by %s, skew %d, %s taints", key2, skew, taints)) {
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			LabelSelector: harness.Selector(app), TopologyKey: key2, MaxSkew: skew, WhenUnsatisfiable: corev1.DoNotSchedule, NodeTaintsPolicy: &taints,
		}}
	}
	return traits
}

func (s *scene) pdb(app string) {
	switch replicas := int(s.replicas[app]); {
	case s.chance(35):
		s.Budget(app, app, harness.MaxUnavailable("1"))
		s.tell("%s: maxUnavailable 1", app)
	case s.chance(20):
		required := max(replicas-pick(s, 0, 1, 1, 2), 1)
		s.Budget(app, app, harness.MinAvailable(strconv.Itoa(required)))
		s.tell("%s: minAvailable %d", app, required)
	}
}

// quota is over, at or a little under its limit.
func (s *scene) quota() {
	pods := s.pods()
	name, used, step := corev1.ResourcePods, int64(1000*len(pods)), int64(1000)
	if s.chance(50) {
		name, used, step = corev1.ResourceRequestsCPU, 0, 750
		for _, pod := range pods {
			used += pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue()
		}
	}
	hard := resource.NewMilliQuantity(max(used+step*pick[int64](s, -1, 0, 0, 0, 1, 2), step), resource.DecimalSI)
	s.Quota("quota", corev1.ResourceList{name: *hard})
	s.tell("quota: %s is %s, with %dm used", name, hard, used)
}

func (s *scene) pods() []corev1.Pod {
	pods, err := s.client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	harness.Check(s.t, err)
	return pods.Items
}

// settle waits until every pod runs or has been found unschedulable, and stays so. It returns how many
// replicas do not run.
func (s *scene) settle() (missing int32) {
	var (
		seen  string
		since time.Time
	)
	harness.Await(s.t, func() error {
		state, busy := "", ""
		missing = 0
		for _, replicas := range s.replicas {
			missing += replicas
		}
		for _, pod := range s.pods() {
			state += pod.Name + " " + string(pod.UID) + " " + pod.Spec.NodeName + "\n"
			switch _, counted := s.replicas[pod.Labels[harness.AppLabel]]; {
			case underWay(&pod):
				busy = pod.Name
			case pod.Status.Phase == corev1.PodRunning && counted:
				missing--
			}
		}
		if state != seen || busy != "" || state == "" {
			seen, since = state, time.Now()
		}
		if time.Since(since) < quietFor {
			time.Sleep(quietFor / 5) // Sixteen scenes would otherwise keep the API server busy with lists.
			return fmt.Errorf("the pods have not settled (%s):\n%s", busy, state)
		}
		return nil
	})
	return missing
}

// underWay reports whether a pod waits for the control plane: to be scheduled, started or stopped.
func underWay(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodRunning && (pod.Spec.NodeName != "" || len(pod.Status.Conditions) == 0)
}

// placements says where each pod is, and whether any is under way.
func (s *scene) placements() (_ string, busy bool) {
	pods, err := s.client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{})
	if err != nil {
		return err.Error(), true
	}
	var lines []string
	for _, pod := range pods.Items {
		busy = busy || underWay(&pod)
		lines = append(lines, fmt.Sprintf("%s is %s on %s", pod.Name, pod.Status.Phase, pod.Spec.NodeName))
	}
	return strings.Join(lines, "\n"), busy
}

// movesAt returns a function that says, once the deadline has come, whether any pod was changing just before it.
func (s *scene) movesAt(deadline time.Time) func() bool {
	moved := make(chan bool, 1)
	timer := time.AfterFunc(time.Until(deadline)-2*quietFor, func() {
		before, _ := s.placements()
		time.Sleep(time.Until(deadline) - quietFor/5) // A drain that has timed out gives pods back.
		after, busy := s.placements()
		moved <- busy || after != before
	})
	s.t.Cleanup(func() { timer.Stop() })
	return sync.OnceValue(func() bool { return <-moved })
}

// clear keeps finished scenes from costing the scheduler, and the later plans, anything.
func (s *scene) clear() {
	ctx, now, all := context.WithoutCancel(s.t.Context()), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}
	apps := s.client.AppsV1()
	for _, remove := range []func(context.Context, metav1.DeleteOptions, metav1.ListOptions) error{
		s.client.PolicyV1().PodDisruptionBudgets(s.Namespace).DeleteCollection, apps.Deployments(s.Namespace).DeleteCollection,
		apps.ReplicaSets(s.Namespace).DeleteCollection, apps.StatefulSets(s.Namespace).DeleteCollection, s.client.CoreV1().Pods(s.Namespace).DeleteCollection,
	} {
		harness.Check(s.t, remove(ctx, now, all))
	}
}
