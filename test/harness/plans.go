package harness

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Plan returns the spec of a plan.
func Plan(options *sluicev1.PlanRemoval) *sluicev1.ActionSpec {
	return &sluicev1.ActionSpec{Kind: &sluicev1.ActionSpec_PlanRemoval{PlanRemoval: options}}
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
