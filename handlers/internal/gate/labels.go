package gate

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/policy"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// reservedDomains, with their subdomains, hold the labels that say what a node is and where: its zone, its role,
// its node group, whether it is in load balancers, and whether an autoscaler may remove it.
var reservedDomains = []string{
	"sluice", "kubernetes.io", "k8s.io", "x-k8s.io", "karpenter.sh",
	"k8s.aws", "eks.amazonaws.com", "cloud.google.com", "gke.io", "kubernetes.azure.com", "karpenter.azure.com",
}

func checkLabels(p policy.Policy, r Request) error {
	for _, key := range r.Labels {
		if why := neverWritable(p, key); why != "" {
			return forbidden("writableLabelPrefixes", "the label %s is never writable, because %s", key, why)
		}
		// Without the test for a slash, "team" would also cover the domain teamwork.io.
		if !slices.ContainsFunc(p.WritableLabelPrefixes, func(prefix string) bool {
			return prefix != "" && strings.HasPrefix(key, prefix) && strings.Contains(key, "/") == strings.Contains(prefix, "/")
		}) {
			return forbidden("writableLabelPrefixes", "the label %s starts with none of %q", key, p.WritableLabelPrefixes)
		}
	}
	if len(r.Deselected) == 0 {
		return nil
	}
	const what = "a change of labels that a DaemonSet selects on"
	return cmp.Or(checkFallback(p, sluicev1.Fallback_FALLBACK_DELETE, what), checkVictims(p, r.Deselected, what))
}

// neverWritable goes by the key alone. A write that changes no verdict today could be the first of two that do.
func neverWritable(p policy.Policy, key string) (why string) {
	for _, selector := range p.ProtectedNodes {
		requirements, _ := selector.Requirements()
		if slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == key }) {
			return "protectedNodes selects on it"
		}
	}
	if slices.Contains(limitKeys(p), key) {
		return "limits selects on it"
	}
	domain, _, hasDomain := strings.Cut(key, "/")
	switch {
	case model.IsNodeOptOutKey(key):
		return "it opts a node out of drains"
	case !hasDomain:
		return ""
	case slices.ContainsFunc(reservedDomains, func(reserved string) bool { return strings.HasSuffix("."+domain, "."+reserved) }):
		return "Kubernetes, Sluice, an autoscaler or a cloud provider relies on the labels of " + domain
	case strings.HasPrefix(domain, "topology."), strings.Contains("."+domain, ".csi."):
		return "a storage driver may rely on it to tell where volumes can attach"
	}
	return ""
}
