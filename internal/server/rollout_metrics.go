package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/sirupsen/logrus"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/server/driver"
	"github.com/sluice/sluice/internal/server/rollout"
	"github.com/sluice/sluice/internal/server/sqlstore"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

var (
	rolloutsUnfinished = prometheus.NewDesc("sluice_server_rollouts", "Unfinished rollouts, over all clusters.", []string{"state"}, nil)
	rolloutsFailing    = prometheus.NewDesc("sluice_server_rollouts_paused_with_failures", "Paused rollouts that have a failed node.", nil, nil)
)

func collectRollouts(counts map[sluicev1.RolloutState]sqlstore.RolloutCount, gauge func(*prometheus.Desc, float64, ...string)) {
	for state := sluicev1.RolloutState_ROLLOUT_STATE_RUNNING; !rollout.Final(state); state++ {
		gauge(rolloutsUnfinished, float64(counts[state].All), spec.EnumName(state))
	}
	gauge(rolloutsFailing, float64(counts[sluicev1.RolloutState_ROLLOUT_STATE_PAUSED].WithFailures))
}

// rolloutMetrics count the changes that this replica stored, so their sum over all replicas counts each once.
type rolloutMetrics struct {
	created                prometheus.Counter
	finished, nodes, tasks *prometheus.CounterVec
}

func newRolloutMetrics(with promauto.Factory) rolloutMetrics {
	m := rolloutMetrics{
		created: with.NewCounter(prometheus.CounterOpts{Name: "sluice_server_rollouts_created_total", Help: "Rollouts stored."}),
		finished: with.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_server_rollouts_finished_total", Help: "Rollouts that reached a final state.",
		}, []string{"state"}),
		nodes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_server_rollout_nodes_total", Help: "Nodes that a rollout finished with, or failed on.",
		}, []string{"result"}),
		tasks: with.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_server_rollout_tasks_total", Help: "Deliveries of tasks that have ended.",
		}, []string{"kind", "result"}),
	}
	for _, state := range []string{"succeeded", "failed", "aborted"} {
		m.finished.WithLabelValues(state)
	}
	for _, result := range []string{"done", "failed", "vanished", "abandoned"} {
		m.nodes.WithLabelValues(result)
	}
	for _, kind := range []string{"add", "remove", "reboot"} {
		for _, result := range []string{"succeeded", "failed", "lost"} {
			m.tasks.WithLabelValues(kind, result)
		}
	}
	return m
}

// observeRollout logs no message or failure, since those may quote what a hook has printed.
func (s *Server) observeRollout(was, next *sluicev1.Rollout) {
	m, log := s.metrics.rollouts, s.log.WithFields(logrus.Fields{"cluster": next.GetCluster(), "rollout": next.GetId()})
	for _, n := range driver.ChangedNodes(was, next) {
		before := was.GetNodes()[n.GetPosition()]
		if result := taskResult(before.GetTask(), n.GetTask()); result != "" {
			m.tasks.WithLabelValues(spec.EnumName(before.GetTask().GetKind()), result).Inc()
		}
		switch stage := spec.EnumName(n.GetStage()); {
		case n.GetFailure() != "" && before.GetFailure() == "":
			m.nodes.WithLabelValues("failed").Inc()
			log.WithFields(logrus.Fields{"node": n.GetName(), "stage": stage}).Warn("Rollout failed on a node")
		case n.GetFailure() == "" && n.GetStage() >= sluicev1.RolloutStage_ROLLOUT_STAGE_DONE && before.GetStage() != n.GetStage():
			m.nodes.WithLabelValues(stage).Inc()
		}
	}
	switch state := spec.EnumName(next.GetState()); {
	case next.GetState() == was.GetState():
	case rollout.Final(next.GetState()):
		m.finished.WithLabelValues(state).Inc()
		log.WithField("state", state).Info("Rollout finished")
	default:
		log.WithField("state", state).Info("Rollout changed state")
	}
}

// taskResult says how a delivery has ended with this change, if one has. One that is lost has timed out, or has gone unreported.
func taskResult(was, next *sluicev1.TaskProgress) string {
	switch {
	case was.GetLeaseExpireTime() == nil:
		return ""
	case next.GetReported() && next.GetFailure() == "":
		return "succeeded"
	case next.GetReported():
		return "failed"
	case next.GetLeaseExpireTime() == nil || next.GetAttempts() != was.GetAttempts():
		return "lost"
	default:
		return ""
	}
}
