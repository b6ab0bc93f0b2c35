// Package policy reads the file in which a cluster's owner limits what the
// control plane may do, and keeps it current while the agent runs.
// Package handlers enforces it.
package policy

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice/sluice/internal/base/spec"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Limit is a number of nodes: a count, or a percentage of the cluster.
type Limit = spec.Limit

// ParseLimit reads a count such as "3" or a percentage such as "10%".
func ParseLimit(text string) (Limit, error) { return spec.ParseLimit(text) }

// Policy is what the cluster's owner allows. The zero value allows no action;
// start from [Default] or [Parse].
type Policy struct {
	// Actions lists the allowed kinds, such as drain and drainPool. [Default] has them all.
	Actions []string
	// ProtectedNodes forbids every action on a node that any of them matches.
	ProtectedNodes []labels.Selector
	// ProtectedNamespaces hold pods that are only ever evicted, never deleted.
	ProtectedNamespaces []string
	// MaxFallback is the strongest fallback that an action may ask for.
	MaxFallback v1.Fallback
	// MinEvictionTimeout is the shortest eviction timeout that an action may ask for.
	MinEvictionTimeout time.Duration
	// MaxConcurrentDrains limits the nodes that are being drained at once.
	MaxConcurrentDrains Limit
	// MaxUnavailable limits the nodes that are cordoned, not Ready or being
	// removed, whoever caused it. Nil means no limit.
	MaxUnavailable *Limit
	// NoExecutePerZonePerMinute paces new NoExecute taints. Zero forbids them.
	NoExecutePerZonePerMinute int
	// AllowOutOfServiceTaint permits node.kubernetes.io/out-of-service, which
	// detaches volumes without unmounting them.
	AllowOutOfServiceTaint bool
	// WritableLabelPrefixes are the starts of the label keys that an action may set or remove. One
	// without a slash covers only keys without one. Some labels are never writable, whatever is listed.
	WritableLabelPrefixes []string
	// Paused makes new actions wait.
	Paused bool
}

// Default returns the policy that an empty file stands for.
func Default() Policy {
	return Policy{
		Actions:                   spec.Kinds(),
		ProtectedNodes:            []labels.Selector{must(labels.Parse("node-role.kubernetes.io/control-plane"))},
		MaxFallback:               v1.Fallback_FALLBACK_FORCE_DELETE,
		MaxConcurrentDrains:       must(ParseLimit("10")),
		NoExecutePerZonePerMinute: 6,
	}
}

func must[T any](constant T, err error) T {
	if err != nil {
		panic(err)
	}
	return constant
}

// within reports whether p certainly allows nothing that outer forbids.
func (p Policy) within(outer Policy) bool {
	return subset(p.Actions, outer.Actions) &&
		subset(selectorTexts(outer.ProtectedNodes), selectorTexts(p.ProtectedNodes)) &&
		subset(outer.ProtectedNamespaces, p.ProtectedNamespaces) &&
		p.MaxFallback <= outer.MaxFallback &&
		p.MinEvictionTimeout >= outer.MinEvictionTimeout &&
		limitWithin(&p.MaxConcurrentDrains, &outer.MaxConcurrentDrains) &&
		limitWithin(p.MaxUnavailable, outer.MaxUnavailable) &&
		p.NoExecutePerZonePerMinute <= outer.NoExecutePerZonePerMinute &&
		(!p.AllowOutOfServiceTaint || outer.AllowOutOfServiceTaint) &&
		subset(p.WritableLabelPrefixes, outer.WritableLabelPrefixes) &&
		(p.Paused || !outer.Paused)
}

func limitWithin(inner, outer *Limit) bool {
	if inner == nil || outer == nil {
		return outer == nil
	}
	// A count and a percentage compare differently in small and large clusters, so try both.
	const small, large = 1, 1_000_000
	return inner.Of(small) <= outer.Of(small) && inner.Of(large) <= outer.Of(large)
}

func subset(part, whole []string) bool {
	return sets.New(whole...).HasAll(part...)
}

func selectorTexts(selectors []labels.Selector) []string {
	texts := make([]string, len(selectors))
	for i, selector := range selectors {
		texts[i] = selector.String()
	}
	return texts
}
