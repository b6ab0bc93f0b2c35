package harness

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sluice/sluice/test/localcluster"
)

// AppLabel is on every pod of a fixture, with its workload's name as the value.
const AppLabel = "app"

// PodOption edits a workload's pods. Their labels and annotations are never nil.
type PodOption = func(*corev1.PodTemplateSpec)

// Label sets a label.
func Label(key, value string) PodOption {
	return func(p *corev1.PodTemplateSpec) { p.Labels[key] = value }
}

// Annotation sets an annotation.
func Annotation(key, value string) PodOption {
	return func(p *corev1.PodTemplateSpec) { p.Annotations[key] = value }
}

// StartsIn makes pods take that long to turn Ready, the first ones included.
func StartsIn(d time.Duration) PodOption { return Annotation(localcluster.StartAnnotation, d.String()) }

// StopsIn makes pods take that long to go, whatever their grace period.
func StopsIn(d time.Duration) PodOption { return Annotation(localcluster.StopAnnotation, d.String()) }

// Unready makes pods run without turning Ready.
func Unready() PodOption { return Annotation(localcluster.UnreadyAnnotation, "true") }

// Grace sets the termination grace period.
func Grace(seconds int64) PodOption {
	return func(p *corev1.PodTemplateSpec) { p.Spec.TerminationGracePeriodSeconds = &seconds }
}

// Template returns pods that run on the node for as long as it can take them,
// and otherwise on the fixture's other nodes. With no node, they run on any of those.
func (f *Fixture) Template(app, node string, options ...PodOption) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{AppLabel: app}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			Containers:   []corev1.Container{{Name: "main", Image: "never-pulled"}},
			NodeSelector: map[string]string{PoolLabel: f.Namespace},
		},
	}
	if node != "" {
		template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
				Weight: 100,
				Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
					{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
				}},
			}},
		}}
	}
	for _, option := range options {
		option(&template)
	}
	return template
}

// NewPod returns a pod with no controller, bound to the node, for the caller to Create.
func (f *Fixture) NewPod(name, node string, options ...PodOption) *corev1.Pod {
	template := f.Template(name, "", options...)
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Spec.NodeName = name, node
	return pod
}

// Pod creates a NewPod and returns it once it runs.
func (f *Fixture) Pod(name, node string, options ...PodOption) *corev1.Pod {
	f.t.Helper()
	pod := f.NewPod(name, node, options...)
	f.Create(pod)
	Await(f.t, func() (err error) {
		pod, err = f.cluster.Client.CoreV1().Pods(f.Namespace).Get(f.t.Context(), name, metav1.GetOptions{})
		if err == nil && pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("pod %s is %s", name, pod.Status.Phase)
		}
		return err
	})
	return pod
}

// NewDeployment returns a Deployment for the caller to edit, Create and await with AwaitPods.
func (f *Fixture) NewDeployment(app, node string, replicas int32, options ...PodOption) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: Selector(app), Template: f.Template(app, node, options...)},
	}
}

// Deployment creates a Deployment and returns its pods once they run on the node.
func (f *Fixture) Deployment(app, node string, replicas int32, options ...PodOption) []corev1.Pod {
	f.t.Helper()
	f.Create(f.NewDeployment(app, node, replicas, options...))
	return f.awaitPlaced(app, node, replicas)
}

// StatefulSet creates a StatefulSet and returns its pods once they run on the node.
func (f *Fixture) StatefulSet(app, node string, replicas int32, options ...PodOption) []corev1.Pod {
	f.t.Helper()
	f.Create(&appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec: appsv1.StatefulSetSpec{
			Replicas: &replicas, Selector: Selector(app), Template: f.Template(app, node, options...),
			PodManagementPolicy: appsv1.ParallelPodManagement,
		},
	})
	return f.awaitPlaced(app, node, replicas)
}

// DaemonSet creates a DaemonSet for all of the fixture's nodes, and returns its
// pod on the given one once that runs.
func (f *Fixture) DaemonSet(app, node string, options ...PodOption) *corev1.Pod {
	f.t.Helper()
	f.Create(&appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       appsv1.DaemonSetSpec{Selector: Selector(app), Template: f.Template(app, "", options...)},
	})
	return &f.AwaitPods(app, node, 1)[0]
}

// awaitPlaced also sends back any pod that the scheduler put elsewhere because
// it had not yet heard of the node.
func (f *Fixture) awaitPlaced(app, node string, count int32) []corev1.Pod {
	f.t.Helper()
	return f.awaitPods(app, node, count, func(pod corev1.Pod) {
		if node != "" && pod.Spec.NodeName != "" && pod.Spec.NodeName != node {
			// A failure shows in the next round.
			_ = f.cluster.Client.CoreV1().Pods(f.Namespace).Delete(f.t.Context(), pod.Name, metav1.DeleteOptions{
				GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID},
			})
		}
	})
}

// AwaitPods waits until exactly that many of a workload's pods run on the node
// (or anywhere, given no node) and are not terminating, and returns them.
func (f *Fixture) AwaitPods(app, node string, count int32) []corev1.Pod {
	f.t.Helper()
	return f.awaitPods(app, node, count, func(corev1.Pod) {})
}

func (f *Fixture) awaitPods(app, node string, count int32, visit func(corev1.Pod)) []corev1.Pod {
	f.t.Helper()
	var running []corev1.Pod
	Await(f.t, func() error {
		running = nil
		all := f.Pods(app)
		for _, pod := range all {
			visit(pod)
			if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil && (node == "" || pod.Spec.NodeName == node) {
				running = append(running, pod)
			}
		}
		if len(running) != int(count) {
			return fmt.Errorf("%d of the %d pods of %s run on node %q; want %d", len(running), len(all), app, node, count)
		}
		return nil
	})
	return running
}

// Selector matches a workload's pods.
func Selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: app}}
}

// BudgetOption edits a PodDisruptionBudget (PDB).
type BudgetOption = func(*policyv1.PodDisruptionBudgetSpec)

// MinAvailable takes "1" or "100%".
func MinAvailable(value string) BudgetOption {
	return func(s *policyv1.PodDisruptionBudgetSpec) { s.MinAvailable = new(intstr.Parse(value)) }
}

// MaxUnavailable takes "1" or "25%".
func MaxUnavailable(value string) BudgetOption {
	return func(s *policyv1.PodDisruptionBudgetSpec) { s.MaxUnavailable = new(intstr.Parse(value)) }
}

// Budget creates a PDB over a workload, and waits until its
// status counts the pods that are Ready.
func (f *Fixture) Budget(name, app string, options ...BudgetOption) *policyv1.PodDisruptionBudget {
	f.t.Helper()
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: Selector(app)},
	}
	for _, option := range options {
		option(&budget.Spec)
	}
	f.Create(budget)
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	Check(f.t, err)
	Await(f.t, func() error {
		if budget, err = f.cluster.Client.PolicyV1().PodDisruptionBudgets(f.Namespace).Get(f.t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		// The controller gives up counting when it cannot tell how many pods there should be.
		gaveUp := len(budget.Status.Conditions) > 0 && budget.Status.Conditions[0].Reason == policyv1.SyncFailedReason
		counted := budget.Status.ObservedGeneration == budget.Generation && int(budget.Status.CurrentHealthy) == f.countReady(selector)
		if !counted && !gaveUp {
			return fmt.Errorf("budget %s has not caught up: %+v", name, budget.Status)
		}
		return nil
	})
	return budget
}

func (f *Fixture) countReady(selector labels.Selector) (count int) {
	for _, pod := range f.listPods(metav1.ListOptions{LabelSelector: selector.String()}) {
		if PodReady(&pod) && pod.DeletionTimestamp == nil && selector.Matches(labels.Set(pod.Labels)) {
			count++
		}
	}
	return count
}

// PodReady reports whether the pod's Ready condition is true.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Service creates a Service in front of a workload, under the same name.
func (f *Fixture) Service(app string) {
	f.t.Helper()
	f.Create(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       corev1.ServiceSpec{Selector: Selector(app).MatchLabels, Ports: []corev1.ServicePort{{Port: 80}}},
	})
}

// Quota creates a ResourceQuota, and waits until its status has counted the namespace's pods.
func (f *Fixture) Quota(name string, hard corev1.ResourceList) {
	f.t.Helper()
	f.Create(&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ResourceQuotaSpec{Hard: hard}})
	Eventually(f.t, "quota "+name+" has a status", func() bool {
		quota, err := f.cluster.Client.CoreV1().ResourceQuotas(f.Namespace).Get(f.t.Context(), name, metav1.GetOptions{})
		return err == nil && len(quota.Status.Used) == len(hard)
	})
}
