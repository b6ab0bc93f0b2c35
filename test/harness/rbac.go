package harness

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/sluice/sluice/test/localcluster"
)

// Where the plain manifests put the agent.
const (
	AgentNamespace      = "sluice-system"
	AgentServiceAccount = "sluice-agent"
)

// AgentIdentity returns a new token for the chart's ServiceAccount, with the
// cluster roles of the plain manifests. Since a cluster's tests share that
// account, the one without the replace-first right goes by another name.
func (c *Cluster) AgentIdentity(t TB, replaceFirst bool) localcluster.Identity {
	t.Helper()
	account, files := AgentServiceAccount+"-basic", []string{"agent.yaml"}
	if replaceFirst {
		account, files = AgentServiceAccount, []string{"agent.yaml", "replace-first.yaml"}
	}
	c.ensure(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: AgentNamespace}})
	id, err := c.ServiceAccount(t.Context(), AgentNamespace, account)
	Check(t, err)
	for _, file := range files {
		for _, object := range agentManifests(t, file) {
			if role, ok := object.(*rbacv1.ClusterRole); ok {
				c.Grant(t, id, role)
			}
		}
	}
	return id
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

// Grant creates the role, unless it exists, and binds it to the identity.
func (c *Cluster) Grant(t TB, id localcluster.Identity, role *rbacv1.ClusterRole) {
	t.Helper()
	c.ensure(t, role)
	c.ensure(t, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name + ":" + id.User},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: id.User}},
	})
	c.awaitAllowed(t, id, "", role.Rules[0])
}

// grantLease copies the manifests' Role for leader election into a namespace.
func (c *Cluster) grantLease(t TB, id localcluster.Identity, namespace string) {
	t.Helper()
	for _, object := range agentManifests(t, "agent.yaml") {
		role, ok := object.(*rbacv1.Role)
		if !ok {
			continue
		}
		role.Namespace = namespace
		c.ensure(t, role)
		c.ensure(t, &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: role.Name + ":" + id.User},
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: id.User}},
		})
		c.awaitAllowed(t, id, namespace, role.Rules[0])
	}
}

// awaitAllowed waits for the authorizer's cache to catch up with a new binding.
func (c *Cluster) awaitAllowed(t TB, id localcluster.Identity, namespace string, rule rbacv1.PolicyRule) {
	t.Helper()
	want := &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
	want.Resource, want.Subresource, _ = strings.Cut(rule.Resources[0], "/")
	if len(rule.ResourceNames) > 0 {
		want.Name = rule.ResourceNames[0]
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: id.User, ResourceAttributes: want}}
	Eventually(t, id.User+" has its rights", func() bool {
		answer, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed
	})
}

func (c *Cluster) ensure(t TB, object runtime.Object) {
	t.Helper()
	if err := c.create(t, "", object); !apierrors.IsAlreadyExists(err) {
		Check(t, err)
	}
}

func agentManifests(t TB, file string) []runtime.Object {
	t.Helper()
	manifests, err := os.ReadFile(filepath.Join(Root(t), "deploy", "agent", file))
	Check(t, err)
	return Decode(t, manifests)
}
