package harness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/localcluster"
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

// AgentIdentityWithout is AgentIdentity, with the replace-first rights, less the right to list these resources.
func (c *Cluster) AgentIdentityWithout(t TB, name string, unlisted ...string) localcluster.Identity {
	t.Helper()
	c.ensure(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: AgentNamespace}})
	id, err := c.ServiceAccount(t.Context(), AgentNamespace, name)
	Check(t, err)
	narrowed := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, object := range append(agentManifests(t, "agent.yaml"), agentManifests(t, "replace-first.yaml")...) {
		role, ok := object.(*rbacv1.ClusterRole)
		if !ok {
			continue
		}
		for _, rule := range role.Rules {
			if slices.Equal(rule.Verbs, []string{"list"}) {
				rule.Resources = slices.DeleteFunc(rule.Resources, func(resource string) bool { return slices.Contains(unlisted, resource) })
			}
			if len(rule.Resources) > 0 {
				narrowed.Rules = append(narrowed.Rules, rule)
			}
		}
	}
	c.Grant(t, id, narrowed)
	return id
}
