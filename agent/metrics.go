package agent

import (
	"cmp"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type metrics struct {
	actions    *prometheus.CounterVec
	durations  *prometheus.HistogramVec
	leasesLost prometheus.Counter
	gauges     []prometheus.Collector
}

func newMetrics(l *link, leases *activeLeases) *metrics {
	heldGauge := func(phase string, value func() int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "sluice_agent_actions_held",
			Help:        "Actions that the agent holds: running, or waiting for the policy's limit or for their node.",
			ConstLabels: prometheus.Labels{"phase": phase},
		}, func() float64 { return float64(value()) })
	}
	return &metrics{
		actions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_agent_actions_total",
			Help: "Actions whose result the backend recorded.",
		}, []string{"kind", "state", "reason"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "sluice_agent_action_duration_seconds",
			Help:    "Time from an action's last delivery to its result.",
			Buckets: []float64{0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 3600},
		}, []string{"kind"}),
		leasesLost: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "sluice_agent_leases_lost_total",
			Help: "Times that work stopped because a lease ran out or was withdrawn.",
		}),
		gauges: []prometheus.Collector{
			prometheus.NewGaugeFunc(prometheus.GaugeOpts{
				Name: "sluice_agent_link_up",
				Help: "1 while the backend answers this agent's polls. A standby does not poll.",
			}, func() float64 {
				if l.fault() != nil {
					return 0
				}
				return 1
			}),
			heldGauge("running", func() int { running, _ := leases.count(); return running }),
			heldGauge("waiting", func() int { _, waiting := leases.count(); return waiting }),
		},
	}
}

func (m *metrics) register(registry prometheus.Registerer) error {
	for _, collector := range append([]prometheus.Collector{m.actions, m.durations, m.leasesLost}, m.gauges...) {
		if err := registry.Register(collector); err != nil {
			return fmt.Errorf("agent: register metrics: %w", err)
		}
	}
	return nil
}

func (m *metrics) observe(action *sluicev1.ActionSpec, result *sluicev1.Status, took time.Duration) {
	m.actions.WithLabelValues(kindLabel(action), stateLabel(result), reasonLabel(result)).Inc()
	m.durations.WithLabelValues(kindLabel(action)).Observe(took.Seconds())
}

func kindLabel(action *sluicev1.ActionSpec) string {
	return cmp.Or(spec.Kind(action), "unknown")
}

func stateLabel(status *sluicev1.Status) string {
	return spec.EnumName(status.GetState())
}

func reasonLabel(status *sluicev1.Status) string {
	if status.GetReason() == sluicev1.Reason_REASON_UNSPECIFIED {
		return "none"
	}
	return spec.EnumName(status.GetReason())
}
