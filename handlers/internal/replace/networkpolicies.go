package replace

import (
	"context"
	"slices"
	"sync"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

const (
	// policiesFreshFor lets pods that leave their Services together share one list.
	policiesFreshFor = time.Second
	// policiesTimeout is short because a missing right costs only the connection drain.
	policiesTimeout = 5 * time.Second
)

// NetworkPolicies knows which pod labels the cluster's NetworkPolicies select on. It is safe for
// concurrent use.
type NetworkPolicies struct {
	api *kube.Client

	mu        sync.Mutex
	selectors []policySelector
	err       error
	readAt    time.Time
}

// policySelector is one of a NetworkPolicy's pod selectors: its own, or a peer's.
type policySelector struct {
	labels.Selector
	namespace, policy string
	// anyNamespace is set for a peer with a namespaceSelector. Namespaces' labels are not read here,
	// so that is taken to match them all.
	anyNamespace bool
}

// NewNetworkPolicies makes no request.
func NewNetworkPolicies(api *kube.Client) *NetworkPolicies {
	return &NetworkPolicies{api: api.WithRetryTimeout(policiesTimeout)}
}

// affectedBy names a NetworkPolicy that would treat a pod differently after a change to its labels, or "".
func (n *NetworkPolicies) affectedBy(ctx context.Context, namespace string, before, after labels.Set) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if time.Since(n.readAt) > policiesFreshFor && !kube.Is(n.err, model.Forbidden) {
		var selectors [][]policySelector
		selectors, n.err = kube.List(ctx, n.api, n.api.NetworkPolicies(), selectorsOf)
		n.selectors, n.readAt = slices.Concat(selectors...), time.Now()
	}
	for _, s := range n.selectors {
		if (s.anyNamespace || s.namespace == namespace) && s.Matches(before) != s.Matches(after) {
			return s.namespace + "/" + s.policy, n.err
		}
	}
	return "", n.err
}

func selectorsOf(policy *networkingv1.NetworkPolicy) (selectors []policySelector, keep bool) {
	peers := []networkingv1.NetworkPolicyPeer{{PodSelector: &policy.Spec.PodSelector}}
	for _, rule := range policy.Spec.Ingress {
		peers = append(peers, rule.From...)
	}
	for _, rule := range policy.Spec.Egress {
		peers = append(peers, rule.To...)
	}
	for _, peer := range peers {
		// The API server validates these selectors. A nil one matches nothing, before and after.
		if selector, err := metav1.LabelSelectorAsSelector(peer.PodSelector); err == nil {
			selectors = append(selectors, policySelector{selector, policy.Namespace, policy.Name, peer.NamespaceSelector != nil})
		}
	}
	return selectors, true
}
