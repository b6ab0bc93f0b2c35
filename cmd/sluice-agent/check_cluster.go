package main

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/handlers/policy"
	"github.com/sluice/sluice/internal/kubeclient"
)

// The chart's values that grant rights.
const (
	baseRights         = "rbac.create"
	replaceFirstRights = "rbac.replaceFirst"
)

// checkCluster also returns the cluster's UID, if it could be read.
func checkCluster(ctx context.Context, o *options) (uid string, findings []finding) {
	unreachable := func(err error, remedy string) []finding {
		return []finding{failed("kubernetes", err.Error(), remedy), skipped("rbac", "needs Kubernetes")}
	}
	config, lease, err := o.kubernetes()
	var api *kubeclient.Clientset
	if err == nil {
		api, err = kubeclient.New(config)
	}
	if err != nil {
		return "", unreachable(err, "Pass a kubeconfig that kubectl can use as --kubeconfig.")
	}
	uid, err = clusterUID(ctx, api)
	switch {
	case apierrors.IsUnauthorized(err):
		return "", unreachable(err, "The API server does not know these credentials: renew them.")
	case err != nil && !apierrors.IsForbidden(err): // A missing right is listed with the others.
		return "", unreachable(err, "Check the API server's address; if HTTPS_PROXY is set, list it in NO_PROXY.")
	}
	rights := append(neededRights(o.leaderElect, lease), countsRights(o.policyFile, lease)...)
	return uid, append([]finding{passed("kubernetes", config.Host+" answers")}, checkRights(ctx, config, rights)...)
}

// A right is something that the agent must be allowed, and the chart value that allows it.
type right struct {
	authorizationv1.ResourceAttributes
	chartValue string
	// optional marks a right whose absence is a note, and not a fault.
	optional bool
}

func (r right) String() string {
	text := r.Verb + " " + strings.TrimSuffix(r.Resource+"."+r.Group, ".")
	if r.Subresource != "" {
		text += "/" + r.Subresource
	}
	if r.Name != "" {
		text += " " + r.Name
	}
	if r.Namespace != "" {
		text += " in namespace " + r.Namespace
	}
	return text
}

func neededRights(leaderElect bool, lease types.NamespacedName) []right {
	rights := []right{{authorizationv1.ResourceAttributes{Verb: "get", Resource: "namespaces", Name: metav1.NamespaceSystem}, baseRights, false}}
	for _, r := range handlers.Rights() {
		rights = append(rights, right{authorizationv1.ResourceAttributes{Verb: r.Verb, Group: r.Group, Resource: r.Resource, Subresource: r.Subresource}, r.Value, r.Optional})
	}
	if !leaderElect {
		return rights
	}
	for _, verb := range []string{"create", "get", "watch", "update"} {
		r := right{authorizationv1.ResourceAttributes{Verb: verb, Group: "coordination.k8s.io", Resource: "leases", Namespace: lease.Namespace}, baseRights, false}
		if verb != "create" { // RBAC cannot tie a create to a name.
			r.Name = lease.Name
		}
		rights = append(rights, r)
	}
	return rights
}

// countsRights is empty unless the policy has an hourly limit. A file that cannot be read has its own finding.
func countsRights(policyFile string, lease types.NamespacedName) (rights []right) {
	if p, err := policy.Load(policyFile); err != nil || p.MaxNodesPerHour+p.DeadlineDrainsPerHour == 0 {
		return nil
	}
	counts := countsConfigMap(lease)
	for _, r := range handlers.CountsRights() {
		rights = append(rights, right{authorizationv1.ResourceAttributes{Verb: r.Verb, Resource: r.Resource, Namespace: counts.Namespace, Name: counts.Name}, r.Value, false})
	}
	return rights
}

func checkRights(ctx context.Context, config *rest.Config, rights []right) []finding {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	config = rest.CopyConfig(config)
	config.QPS = -1 // The default of five a second would make this take seconds.
	unanswered := func(err error) []finding {
		return []finding{failed("rbac", "cannot review the agent's rights: "+err.Error(), "Allow it to create selfsubjectaccessreviews, as Kubernetes does by default.")}
	}
	client, err := kubeclient.New(config)
	if err != nil {
		return unanswered(err)
	}
	var findings []finding
	for _, r := range rights {
		review, err := client.Authorization.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &r.ResourceAttributes},
		}, metav1.CreateOptions{})
		remedy := "Set the chart's " + r.chartValue + "=true, or grant it yourself."
		switch {
		case err != nil:
			return append(findings, unanswered(err)...)
		case review.Status.Allowed:
		case r.chartValue == replaceFirstRights:
			findings = append(findings, noted("rbac", "may not "+r.String()+", which only --replace-first needs", remedy))
		case r.optional:
			findings = append(findings, noted("rbac", "may not "+r.String()+", which only predictions need", remedy))
		default:
			findings = append(findings, failed("rbac", "may not "+r.String(), remedy))
		}
	}
	if len(findings) == 0 {
		return []finding{passed("rbac", fmt.Sprintf("all %d rights are granted", len(rights)))}
	}
	return findings
}
