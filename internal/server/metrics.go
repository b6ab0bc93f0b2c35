package server

import (
	"context"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/queue"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const scrapeTimeout = 5 * time.Second

// metrics count what this replica did.
type metrics struct {
	created   *prometheus.CounterVec
	finished  *prometheus.CounterVec
	duration  *prometheus.HistogramVec
	delivery  prometheus.Histogram
	lapsed    prometheus.Counter
	requests  *prometheus.CounterVec
	openCalls *prometheus.GaugeVec
	rollouts  rolloutMetrics
}

func newMetrics(registry prometheus.Registerer, store *sqlstore.Store) *metrics {
	registry.MustRegister(storeCollector{store})
	with := promauto.With(registry)
	m := &metrics{
		created: with.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_server_actions_created_total", Help: "Actions stored.",
		}, []string{"kind"}),
		finished: with.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_server_actions_total", Help: "Actions that reached a final state.",
		}, []string{"kind", "state", "reason"}),
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "sluice_server_action_duration_seconds", Help: "Time from an action's creation to its final state.",
			Buckets: []float64{0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 3600},
		}, []string{"kind"}),
		delivery: with.NewHistogram(prometheus.HistogramOpts{
			Name: "sluice_server_delivery_seconds", Help: "Time from an action's creation to its first delivery.",
			Buckets: []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 1, 5, 30, 300, 3600},
		}),
		lapsed: with.NewCounter(prometheus.CounterOpts{
			Name: "sluice_server_leases_lapsed_total", Help: "Leases that ran out, whether their agent or the server was at fault.",
		}),
		requests: with.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_server_requests_total", Help: "gRPC calls that have ended.",
		}, []string{"method", "code"}),
		openCalls: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "sluice_server_open_calls", Help: "gRPC calls under way, polls and streams included.",
		}, []string{"method"}),
		rollouts: newRolloutMetrics(with),
	}
	// increase() misses the first event of a series that does not start at zero.
	for _, kind := range spec.Kinds() {
		m.created.WithLabelValues(kind)
		m.duration.WithLabelValues(kind)
		m.finished.WithLabelValues(kind, "succeeded", "none")
		m.finished.WithLabelValues(kind, "failed", "agent_lost")
	}
	return m
}

func (m *metrics) observe(event queue.Event, action *sluicev1.Action) {
	created, status := action.GetCreateTime().AsTime(), action.GetStatus()
	switch event {
	case queue.Created:
		m.created.WithLabelValues(kindLabel(action)).Inc()
	case queue.Delivered:
		if action.GetAttempts() == 1 {
			m.delivery.Observe(max(time.Since(created), 0).Seconds())
		}
	case queue.Lapsed:
		m.lapsed.Inc()
	case queue.Finished:
		m.finished.WithLabelValues(kindLabel(action), spec.EnumName(status.GetState()), reasonLabel(status.GetReason())).Inc()
		m.duration.WithLabelValues(kindLabel(action)).Observe(action.GetFinishTime().AsTime().Sub(created).Seconds())
	}
}

func kindLabel(action *sluicev1.Action) string { return spec.Kind(action.GetSpec()) }

// reasonLabel folds the reasons that this release does not know, so that an agent cannot add series.
func reasonLabel(reason sluicev1.Reason) string {
	_, known := sluicev1.Reason_name[int32(reason)]
	switch {
	case !known:
		return "unknown"
	case reason == sluicev1.Reason_REASON_UNSPECIFIED:
		return "none"
	default:
		return spec.EnumName(reason)
	}
}

var (
	databaseUp     = prometheus.NewDesc("sluice_server_database_up", "Whether the database answered this scrape.", nil, nil)
	queueDepth     = prometheus.NewDesc("sluice_server_queue_depth", "Unfinished actions, over all clusters.", []string{"state"}, nil)
	queueAge       = prometheus.NewDesc("sluice_server_queue_oldest_age_seconds", "Age of the oldest unfinished action; 0 if none.", []string{"state"}, nil)
	stuckActions   = prometheus.NewDesc("sluice_server_stuck_actions", "Unfinished actions that are stuck, over all clusters.", nil, nil)
	pausedClusters = prometheus.NewDesc("sluice_server_paused_clusters", "Clusters in which the server lets no new change start.", nil, nil)
	agentSeen      = prometheus.NewDesc("sluice_server_agent_last_seen_timestamp_seconds",
		"When a cluster's agent last polled or acked, up to a minute behind.", []string{"cluster"}, nil)
)

// storeCollector reads the database at each scrape, so every replica reports the whole fleet.
type storeCollector struct{ store *sqlstore.Store }

func (storeCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{databaseUp, queueDepth, queueAge, stuckActions, pausedClusters, agentSeen, rolloutsUnfinished, rolloutsFailing} {
		out <- desc
	}
}

func (c storeCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	backlogs, err := c.store.Backlogs(ctx)
	var clusters []*sluicev1.Cluster
	if err == nil {
		clusters, err = c.store.Clusters(ctx, sqlstore.ClusterFilter{Limit: math.MaxInt32})
	}
	var rollouts map[sluicev1.RolloutState]sqlstore.RolloutCount
	if err == nil {
		rollouts, err = c.store.CountRollouts(ctx)
	}
	if err != nil {
		gauge(databaseUp, 0)
		return
	}
	gauge(databaseUp, 1)
	collectRollouts(rollouts, gauge)
	for _, state := range []sluicev1.State{sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING} {
		gauge(queueDepth, float64(backlogs[state].Count), spec.EnumName(state))
		gauge(queueAge, backlogs[state].Oldest.Seconds(), spec.EnumName(state))
	}
	gauge(stuckActions, float64(backlogs[sluicev1.State_STATE_PENDING].Stuck+backlogs[sluicev1.State_STATE_RUNNING].Stuck))
	paused := 0
	for _, cluster := range clusters {
		if cluster.GetPause() != nil {
			paused++
		}
		if seen := cluster.GetLastSeenTime(); seen != nil {
			gauge(agentSeen, float64(seen.GetSeconds()), cluster.GetName())
		}
	}
	gauge(pausedClusters, float64(paused))
}
