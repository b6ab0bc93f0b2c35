package delivery_test

import (
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

func TestAStandbyThatTriesTheServerTakesNothingAndIsNotShown(t *testing.T) {
	s := newSite(t, longLease)
	const duration = "--leader-elect-lease-duration=6s"
	leader, standby := s.replica("first", duration), s.replica("second", duration)
	shown := func() string {
		list, err := sluicev1.NewAdminServiceClient(s.server.Dial(t)).ListClusters(t.Context(), &sluicev1.ListClustersRequest{})
		harness.Check(t, err)
		return list.GetClusters()[0].GetAgentId()
	}
	leader.link.BlackHole()
	harness.Eventually(t, "the standby has reached the server", func() bool { return s.lease().Annotations["sluice/standby"] == "connected" })
	agent, polled := shown(), strings.Contains(standby.Log(), "Connected to the backend")
	// Read last, since after the handover the standby rightly polls.
	if !strings.Contains(standby.Log(), "msg=Leading") && (polled || !strings.HasPrefix(agent, "first_")) {
		t.Errorf("the server shows %q; the standby has polled: %t", agent, polled)
	}
}
