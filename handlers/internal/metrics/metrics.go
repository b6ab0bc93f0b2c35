// Package metrics holds the handlers' Prometheus metrics. None has a label per node or pod.
package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Metrics is shared by all actions.
type Metrics struct {
	removed   *prometheus.CounterVec
	evictions *prometheus.CounterVec
	blocked   *prometheus.GaugeVec
}

// New registers the metrics, unless registry is nil.
func New(registry prometheus.Registerer) (*Metrics, error) {
	m := &Metrics{
		removed: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_agent_pods_removed_total", Help: "Pods that have left a node under an action, by how they went.",
		}, []string{"how"}),
		evictions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_agent_evictions_total", Help: "Evictions granted, by the node's zone.",
		}, []string{"zone"}),
		blocked: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "sluice_agent_blocked_pods", Help: "Pods that hold up a running drain and do not go by themselves, by reason.",
		}, []string{"reason"}),
	}
	// A counter that first appears at one shows no increase, and the alert on force would miss it.
	m.Removed(nil, nil)
	m.Blocked(nil, map[sluicev1.Reason]int{sluicev1.Reason_REASON_DISRUPTION_BUDGET: 0})
	if registry == nil {
		return m, nil
	}
	return m, errors.Join(registry.Register(m.removed), registry.Register(m.evictions), registry.Register(m.blocked))
}

// Removed counts the pods that have gone between two snapshots of one action.
func (m *Metrics) Removed(before, after *sluicev1.PodCounts) {
	for how, n := range map[string]int32{
		"evicted":       after.GetEvicted() - before.GetEvicted(),
		"deleted":       after.GetDeleted() - before.GetDeleted(),
		"force_deleted": after.GetForceDeleted() - before.GetForceDeleted(),
		"vanished":      after.GetVanished() - before.GetVanished(),
	} {
		m.removed.WithLabelValues(how).Add(float64(max(n, 0)))
	}
}

// Evicted counts a granted eviction.
func (m *Metrics) Evicted(zone string) { m.evictions.WithLabelValues(zone).Inc() }

// Blocked replaces one drain's share of the blocked pods.
func (m *Metrics) Blocked(before, after map[sluicev1.Reason]int) {
	for reason, n := range after {
		m.blocked.WithLabelValues(spec.EnumName(reason)).Add(float64(n))
	}
	for reason, n := range before {
		m.blocked.WithLabelValues(spec.EnumName(reason)).Sub(float64(n))
	}
}
