//go:build linux && realnodes

package nodes

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/test/harness"
)

// ScheduleOnlyOn cordons every other node.
func (s *Installation) ScheduleOnlyOn(t harness.TB, node string) {
	t.Helper()
	for _, n := range s.Nodes {
		s.SetCordon(t, n.Name, n.Name != node)
	}
}

// UncordonAll lets pods be scheduled on every node.
func (s *Installation) UncordonAll(t harness.TB) {
	t.Helper()
	for _, n := range s.Nodes {
		s.SetCordon(t, n.Name, false)
	}
}

// SetCordon returns once the node's taint has followed, since the scheduler heeds both.
func (s *Installation) SetCordon(t harness.TB, name string, cordoned bool) {
	t.Helper()
	nodes, patch := s.Client.CoreV1().Nodes(), fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, cordoned)
	_, err := nodes.Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	harness.Check(t, err)
	harness.Eventually(t, "the taint of "+name+" to follow its cordon", func() bool {
		node, err := nodes.Get(t.Context(), name, metav1.GetOptions{})
		return err == nil && HasTaint(node, corev1.TaintNodeUnschedulable) == cordoned
	})
}

// HasTaint reports whether the node has a taint with that key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// AwaitSluiceOn returns the server's pod and the two agents', once all are Ready on the node.
func (s *Installation) AwaitSluiceOn(t harness.TB, node string) []corev1.Pod {
	t.Helper()
	var pods []corev1.Pod
	harness.Await(t, func() error {
		list, err := s.Client.CoreV1().Pods(harness.AgentNamespace).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		pods = list.Items
		for _, pod := range pods {
			if pod.Spec.NodeName != node || !harness.PodReady(&pod) || pod.DeletionTimestamp != nil {
				return fmt.Errorf("pod %s, on %q, is not yet Ready on %s", pod.Name, pod.Spec.NodeName, node)
			}
		}
		if len(pods) != 3 {
			return fmt.Errorf("%d of Sluice's 3 pods exist", len(pods))
		}
		return nil
	})
	s.awaitServer(t)
	return pods
}

// AwayFromHome keeps pods off the node that has Sluice's.
func (s *Installation) AwayFromHome() harness.PodOption {
	return func(p *corev1.PodTemplateSpec) {
		if p.Spec.Affinity == nil {
			p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}}
		}
		p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpNotIn, Values: []string{s.Home}},
			}}},
		}
	}
}
