package model_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/model"
)

func TestWhichNodesAreUnavailable(t *testing.T) {
	taint := func(key string, effect corev1.TaintEffect, record string) func(*corev1.Node) {
		return func(n *corev1.Node) {
			n.Spec.Taints, n.Annotations = []corev1.Taint{{Key: key, Effect: effect}}, map[string]string{"sluice/record": record}
		}
	}
	for name, c := range map[string]struct {
		edit func(*corev1.Node)
		want bool
	}{
		"Ready":                        {func(*corev1.Node) {}, false},
		"someone's own NoExecute":      {taint("gpu", corev1.TaintEffectNoExecute, ""), false},
		"Sluice's NoExecute":           {taint("gone", corev1.TaintEffectNoExecute, `{"v":1,"noExecute":["gone"]}`), true},
		"disrupted by Karpenter":       {taint("karpenter.sh/disrupted", corev1.TaintEffectNoSchedule, ""), true},
		"picked by Cluster Autoscaler": {taint("ToBeDeletedByClusterAutoscaler", corev1.TaintEffectNoSchedule, ""), true},
		"cordoned":                     {func(n *corev1.Node) { n.Spec.Unschedulable = true }, true},
		"being deleted":                {func(n *corev1.Node) { n.DeletionTimestamp = new(metav1.Now()) }, true},
		"not Ready":                    {func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse }, true},
		"never heard from":             {func(n *corev1.Node) { n.Status.Conditions = nil }, true},
	} {
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
		if c.edit(node); model.NodeUnavailable(node) != c.want {
			t.Errorf("%s: unavailable is %t", name, !c.want)
		}
	}
}
