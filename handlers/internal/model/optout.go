package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// The keys by which pods opt out: Sluice's own, and those that users have already set for other tools.
//
//nolint:gosec // They are not credentials.
const (
	sluiceKey     = "sluice/drain"
	clusterAPIKey = "cluster.x-k8s.io/drain"
	karpenterKey  = "karpenter.sh/do-not-disrupt"
	autoscalerKey = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// OptOut is a pod's wish to be left, or to be waited for. The zero value is neither.
type OptOut struct {
	Key  string
	Skip bool
	// Until, if set, is when the wish to be waited for ends.
	Until time.Time
}

// Waits reports whether the pod still asks to be waited for.
func (o OptOut) Waits(now time.Time) bool {
	return o.Key != "" && !o.Skip && (o.Until.IsZero() || now.Before(o.Until))
}

// readOptOut takes the strongest wish. Each key counts as an annotation or as a label: the two are
// easily mixed up, and the pod's meaning is plain either way.
func (p *Pod) readOptOut(pod *corev1.Pod) {
	value := func(key string) string {
		text, set := pod.Annotations[key]
		if !set {
			text = pod.Labels[key]
		}
		return strings.ToLower(strings.TrimSpace(text))
	}
	// Cluster API's wish to be waited for is in use both as WaitCompleted and as wait-completed.
	own, clusterAPI := value(sluiceKey), strings.Replace(value(clusterAPIKey), "waitcompleted", "wait-completed", 1)
	switch {
	case own == "skip":
		p.OptOut = OptOut{Key: sluiceKey, Skip: true}
	case clusterAPI == "skip":
		p.OptOut = OptOut{Key: clusterAPIKey, Skip: true}
	case own == "wait":
		p.OptOut = OptOut{Key: sluiceKey}
	case clusterAPI == "wait-completed":
		p.OptOut = OptOut{Key: clusterAPIKey}
	case value(autoscalerKey) == "false", value(autoscalerKey) == "on-completion":
		p.OptOut = OptOut{Key: autoscalerKey}
	case value(karpenterKey) == "true":
		p.OptOut = OptOut{Key: karpenterKey}
	case value(karpenterKey) != "":
		if span, err := time.ParseDuration(value(karpenterKey)); err == nil && span > 0 {
			started := ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp)
			p.OptOut = OptOut{Key: karpenterKey, Until: started.Add(span)}
		}
	}
	if own != "" && own != "skip" && own != "wait" {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s: %.40q is neither skip nor wait, and is ignored", sluiceKey, own))
	}
	if clusterAPI != "" && clusterAPI != "skip" && clusterAPI != "wait-completed" {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s: %.40q is neither Skip nor WaitCompleted, and is ignored", clusterAPIKey, clusterAPI))
	}
}

// nodeOptOutKeys are Sluice's own key, and one that users have already set for another tool.
var nodeOptOutKeys = []string{"sluice/skip-drain", "kubermatic.io/skip-eviction"}

// IsNodeOptOutKey reports whether NodeOptOut reads this key.
func IsNodeOptOutKey(key string) bool { return slices.Contains(nodeOptOutKeys, key) }

// NodeOptOut returns the annotation or label by which a node asks not to be drained, or "".
func NodeOptOut(node *corev1.Node) string {
	for _, key := range nodeOptOutKeys {
		for _, marks := range []map[string]string{node.Annotations, node.Labels} {
			if value, set := marks[key]; set && !strings.EqualFold(value, "false") {
				return key
			}
		}
	}
	return ""
}
