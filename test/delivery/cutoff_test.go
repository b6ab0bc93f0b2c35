package delivery_test

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/handlers"
	"github.com/sluice/sluice/internal/base/transport"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/faultlink"
	"github.com/sluice/sluice/test/harness"
)

// A replica is one of several agents, with a link of its own to the server.
type replica struct {
	*harness.Agent
	link *faultlink.Link
}

func (s *site) replica(name string, args ...string) replica {
	s.t.Helper()
	link := faultlink.Start(s.t, s.server.Addr)
	return replica{link: link, Agent: s.agent(harness.AgentOptions{
		Server: link.Addr, LeaderElectNamespace: s.Namespace, Args: append(args, "--pod-name", name, "--pod-namespace", s.Namespace),
	})}
}

func (s *site) lease() *coordinationv1.Lease {
	s.t.Helper()
	lease, err := s.cluster.Client.CoordinationV1().Leases(s.Namespace).Get(s.t.Context(), "sluice-agent", metav1.GetOptions{})
	harness.Check(s.t, err)
	return lease
}

func TestALeaderThatLosesTheServerStepsAsideWithinAMinute(t *testing.T) {
	s := newSite(t, shortLease)
	leader, standby := s.replica("first"), s.replica("second")
	leader.link.BlackHole()
	cut := time.Now()
	awaitSample(t, standby.Program, "sluice_agent_leader 1")
	took := time.Since(cut)
	if t.Logf("The standby led after %s.", took); took > time.Minute {
		t.Error("that is over a minute")
	}
	roundTrip(t, s.operator, s.node)
}

func TestAgentsThatAreBothCutOffKeepTheirRolesUntilTheStandbyGetsThrough(t *testing.T) {
	s := newSite(t, shortLease)
	const duration = "--leader-elect-lease-duration=6s"
	leader, standby := s.replica("first", duration), s.replica("second", duration)
	before := s.lease().Spec
	standby.link.BlackHole()
	leader.link.BlackHole()
	// Each try is a new connection, and eight take longer than the leader would wait for a standby that says nothing.
	harness.Eventually(t, "the standby has tried again and again", func() bool { return standby.link.Connections() >= 8 })
	if after := s.lease().Spec; !after.AcquireTime.Equal(before.AcquireTime) {
		t.Fatalf("the Lease went from %v to %v", &before, &after)
	}

	standby.link.Heal()
	awaitSample(t, standby.Program, "sluice_agent_leader 1")
	roundTrip(t, s.operator, s.node)
}

func TestAProbeTakesNoActionAndIsNotShownAsTheClustersAgent(t *testing.T) {
	t.Parallel()
	server := harness.StartServer(t, harness.ServerOptions{})
	operator := server.Operator(t, harness.DefaultCluster)
	id := operator.Create(t, harness.Drain("n1", &sluicev1.DrainNode{})).GetId()
	dial, err := transport.NewDialer(transport.ClientOptions{Server: server.Addr, Plaintext: true})
	harness.Check(t, err)
	standby, err := agent.New(agent.Options{Dial: dial, Handler: &handlers.Handlers{}, Cluster: harness.DefaultCluster, ID: "standby"})
	harness.Check(t, err)

	harness.Check(t, standby.Probe(t.Context()))
	list, err := sluicev1.NewAdminServiceClient(server.Dial(t)).ListClusters(t.Context(), &sluicev1.ListClustersRequest{})
	harness.Check(t, err)
	if shown, attempts := list.GetClusters()[0], operator.Get(t, id).GetAttempts(); shown.GetLastSeenTime() != nil || attempts > 0 {
		t.Errorf("after a probe the server shows {%v}, and has made %d deliveries", shown, attempts)
	}
	server.Stop(t)
	if standby.Probe(t.Context()) == nil {
		t.Error("a probe of a stopped server succeeded")
	}
}
