// Package snapshottest makes the objects of a snapshot for tests that need no cluster.
package snapshottest

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Namespace is that of every object, unless an edit changes it.
const Namespace = "ns"

// Amounts reads a list such as "cpu=1 memory=1Gi".
func Amounts(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for field := range strings.FieldsSeq(text) {
		name, amount, _ := strings.Cut(field, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

// Node is Ready, and has 4 CPUs. Its zone is the first letter of its name.
func Node(name string, edits ...func(*corev1.Node)) *corev1.Node {
	return edited(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelTopologyZone: name[:1]}},
		Status: corev1.NodeStatus{
			Allocatable: Amounts("cpu=4 memory=16Gi pods=110"),
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, edits)
}

// Pod is Ready and requests 1 CPU. Its app, and its ReplicaSet, is its name up to the last hyphen. With no
// node it is pending.
func Pod(name, node string, edits ...func(*corev1.Pod)) *corev1.Pod {
	app := name[:max(strings.LastIndex(name, "-"), 0)]
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespace, Name: name, UID: types.UID(name), Labels: map[string]string{"app": app, appsv1.DefaultDeploymentUniqueLabelKey: "h"},
			OwnerReferences: owner("ReplicaSet", app),
		},
		Spec:   corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: Amounts("cpu=1")}}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	if node == "" {
		pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	}
	return edited(pod, edits)
}

// Requests replaces a pod's.
func Requests(amounts string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests = Amounts(amounts) }
}

// Priority sets a pod's.
func Priority(priority int32) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Spec.Priority = &priority }
}

// App selects the pods of one app.
func App(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

// Shuns gives a pod a required anti-affinity.
func Shuns(app, topologyKey string, edits ...func(*corev1.PodAffinityTerm)) func(*corev1.Pod) {
	term := edited(&corev1.PodAffinityTerm{LabelSelector: App(app), TopologyKey: topologyKey}, edits)
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{*term}}}
	}
}

// Spreads gives a pod a required topology spread constraint over its app, with a maxSkew of 1.
func Spreads(topologyKey string, edits ...func(*corev1.TopologySpreadConstraint)) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Spec.TopologySpreadConstraints = append(p.Spec.TopologySpreadConstraints, *edited(&corev1.TopologySpreadConstraint{
			LabelSelector: App(p.Labels["app"]), TopologyKey: topologyKey, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule,
		}, edits))
	}
}

// PDB covers an app whose replicas are all healthy.
func PDB(app string, replicas, required int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: app}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: App(app)},
		Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: replicas, CurrentHealthy: replicas, DesiredHealthy: required, DisruptionsAllowed: replicas - required},
	}
}

// Quota is named "quota".
func Quota(hard, used string, edits ...func(*corev1.ResourceQuota)) *corev1.ResourceQuota {
	return edited(&corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "quota"}, Status: corev1.ResourceQuotaStatus{Hard: Amounts(hard), Used: Amounts(used)},
	}, edits)
}

// Deployment owns the app's ReplicaSet.
func Deployment(app string, replicas int32, edits ...func(*appsv1.Deployment)) *appsv1.Deployment {
	return edited(&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: app, UID: types.UID("Deployment " + app)}, Spec: appsv1.DeploymentSpec{Replicas: &replicas},
	}, edits)
}

// ReplicaSet owns the app's pods.
func ReplicaSet(app string, edits ...func(*appsv1.ReplicaSet)) *appsv1.ReplicaSet {
	return edited(&appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: app, UID: types.UID("ReplicaSet " + app), OwnerReferences: owner("Deployment", app)},
		Spec:       appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app, appsv1.DefaultDeploymentUniqueLabelKey: "h"}}},
	}, edits)
}

func owner(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{Kind: kind, Name: name, UID: types.UID(kind + " " + name), Controller: new(true)}}
}

func edited[T any](object *T, edits []func(*T)) *T {
	for _, edit := range edits {
		edit(object)
	}
	return object
}
