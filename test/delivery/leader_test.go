package delivery_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

func TestAStoppingLeaderHandsOverWithoutWaitingForAnyTimer(t *testing.T) {
	s := newSite(t, longLease)
	// Under this Lease the next retry is eight minutes away.
	options := harness.AgentOptions{LeaderElectNamespace: s.Namespace, Args: []string{"--leader-elect-lease-duration=1h"}}
	leader, standby := s.agent(options), s.agent(options)
	id, release := s.heldDrain()
	if writes := standby.Requests(t).Writes(); len(writes) > 0 || !exports(t, standby.Program, "sluice_agent_link_up 0") {
		t.Errorf("the standby polls, or wrote:\n%s", writes)
	}

	signaled := time.Now()
	leader.Stop(t)
	harness.Eventually(t, "the redelivery", func() bool { return s.operator.Get(t, id).GetAttempts() == 2 })
	resumed := time.Since(signaled)
	release()
	s.wantSafe(id)

	claim := standby.Requests(t).Of("update", "leases")[0]
	t.Logf("After SIGTERM the standby led in %s and had the action in %s.", claim.Done.Sub(signaled), resumed)
	if late := leader.Requests(t).Writes().Since(claim.Time); len(late) > 0 {
		t.Errorf("the old leader wrote after the handover:\n%s", late)
	}
}

func TestLimitsHoldAcrossARestartAndAChangeOfLeader(t *testing.T) {
	for _, limit := range []string{"maxConcurrentDrains: 2", "maxUnavailable: 2"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			limitHolds(t, limit)
		})
	}
}

func limitHolds(t *testing.T, policy string) {
	const nodes, room = 6, 2
	s := &site{t: t, cluster: harness.NewCluster(t)} // Limits count the whole cluster.
	s.Fixture, s.server = harness.NewFixture(t, s.cluster), harness.StartServer(t, harness.ServerOptions{Args: []string{shortLease}})
	s.operator = s.server.Operator(t, harness.DefaultCluster)
	options := harness.AgentOptions{Policy: policy, LeaderElectNamespace: s.Namespace, Args: []string{"--leader-elect-lease-duration=6s"}}
	agents := []*harness.Agent{s.agent(options), s.agent(options)}

	var ids []string
	for i := range nodes {
		s.Pod(fmt.Sprint("held-", i), s.Node(fmt.Sprint(i)), finalizer)
	}
	for i := range nodes {
		ids = append(ids, s.operator.Create(t, harness.Drain(fmt.Sprint(s.Namespace, "-", i), &sluicev1.DrainNode{})).GetId())
	}
	leader := func() (found *harness.Agent) {
		harness.Eventually(t, "a leader has sorted every action", func() bool {
			for _, found = range agents {
				if exports(t, found.Program, fmt.Sprintf(`sluice_agent_actions_held{phase="waiting"} %d`, nodes-room)) &&
					exports(t, found.Program, fmt.Sprintf(`sluice_agent_actions_held{phase="running"} %d`, room)) {
					return len(s.cordoned()) >= room
				}
			}
			return false
		})
		return found
	}
	for _, end := range []func(*harness.Agent){
		func(a *harness.Agent) { a.Stop(t) },
		func(a *harness.Agent) { a.Kill() },
		func(*harness.Agent) { agents[0].Stop(t); agents[1].Stop(t) },
	} {
		end(leader())
		for _, a := range agents {
			if !a.Process().Running() {
				a.Start(t)
			}
		}
	}
	leader()

	cordons := s.cluster.Requests(t).Of("patch", "nodes").Where(func(r localcluster.Request) bool {
		return r.Code == 200 && strings.Contains(string(r.Body), "unschedulable")
	})
	touched := map[string]bool{}
	for _, r := range cordons {
		touched[r.Name] = true
	}
	if len(touched) != room || len(s.cordoned()) != room {
		t.Fatalf("%d nodes are cordoned, want %d, after:\n%s", len(s.cordoned()), room, cordons)
	}

	// The room is not lost either: once it is given back, the next drain gets it.
	for _, id := range ids {
		if s.operator.Get(t, id).GetStartTime() != nil {
			s.operator.Cancel(t, id)
		}
	}
	harness.Eventually(t, "other nodes take their turn", func() bool {
		cordoned := s.cordoned()
		return len(cordoned) == room && !touched[cordoned[0].Name] && !touched[cordoned[1].Name]
	})
}

func (s *site) cordoned() []corev1.Node {
	s.t.Helper()
	nodes, err := s.cluster.Client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=true"})
	harness.Check(s.t, err)
	return nodes.Items
}
