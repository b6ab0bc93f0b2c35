// Package policy reads the file in which a cluster's owner limits what the
// control plane may do, and keeps it current while the agent runs.
// Package handlers enforces it.
package policy

import (
	"slices"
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

// GroupLimit limits the unavailable nodes among those that a selector matches.
type GroupLimit struct {
	Nodes labels.Selector
	// MaxUnavailable, as a percentage, is of the matching nodes.
	MaxUnavailable Limit
}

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
	// Windows, if there are any, are the only times at which a disruptive action may start.
	Windows []Window
	// Freezes are days on which none may start, even inside a window.
	Freezes []Freeze
	// MaxNodesPerHour limits the nodes that are disrupted in any hour, deleted ones included. Zero means no limit.
	MaxNodesPerHour int
	// Limits all apply, beside MaxUnavailable.
	Limits []GroupLimit
	// MaxPendingPods keeps drains from starting while more pods than this are unschedulable. Nil means no limit.
	MaxPendingPods *int
	// DeadlineDrainsPerHour is how many nodes in any hour may be drained to a deadline past the windows,
	// freezes and limits, MinEvictionTimeout and MaxFallback.
	DeadlineDrainsPerHour int
	// DeadNodeAfter is how long a node's Ready condition must have been Unknown before MaxFallback and
	// MinEvictionTimeout stop applying to its drain or delete. Zero means never.
	DeadNodeAfter time.Duration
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
		(p.Paused || !outer.Paused) &&
		p.withinOverTime(outer)
}

func (p Policy) withinOverTime(outer Policy) bool {
	return (len(outer.Windows) == 0 || len(p.Windows) > 0 && subset(texts(p.Windows, writeWindow), texts(outer.Windows, writeWindow))) &&
		subset(texts(outer.Freezes, writeFreeze), texts(p.Freezes, writeFreeze)) &&
		(outer.MaxNodesPerHour == 0 || p.MaxNodesPerHour > 0 && p.MaxNodesPerHour <= outer.MaxNodesPerHour) &&
		!slices.ContainsFunc(outer.Limits, p.lacks) &&
		(outer.MaxPendingPods == nil || p.MaxPendingPods != nil && *p.MaxPendingPods <= *outer.MaxPendingPods) &&
		p.DeadlineDrainsPerHour <= outer.DeadlineDrainsPerHour &&
		(p.DeadNodeAfter == 0 || outer.DeadNodeAfter > 0 && p.DeadNodeAfter >= outer.DeadNodeAfter)
}

// lacks reports whether p has no limit on the same nodes that is at least as tight.
func (p Policy) lacks(limit GroupLimit) bool {
	return !slices.ContainsFunc(p.Limits, func(own GroupLimit) bool {
		return own.Nodes.String() == limit.Nodes.String() && limitWithin(&own.MaxUnavailable, &limit.MaxUnavailable)
	})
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
	return texts(selectors, labels.Selector.String)
}

func texts[T any](items []T, write func(T) string) []string {
	written := make([]string, len(items))
	for i, item := range items {
		written[i] = write(item)
	}
	return written
}
