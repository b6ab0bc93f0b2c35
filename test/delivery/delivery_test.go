// Package delivery_test shows that an action survives what happens to the real
// agent, the real server and the link between them.
package delivery_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const (
	pending   = sluicev1.State_STATE_PENDING
	succeeded = sluicev1.State_STATE_SUCCEEDED

	// shortLease is soon waited out. With longLease, no test can pass by a lapse.
	shortLease = "--lease-duration=5s"
	longLease  = "--lease-duration=1h"
)

// A site is one test's nodes and server. The test brings the agents.
type site struct {
	*harness.Fixture
	t        *testing.T
	cluster  *harness.Cluster
	server   *harness.Server
	operator *harness.Operator
	// node is the one to drain. There is a spare.
	node string
}

func newSite(t *testing.T, serverArgs ...string) *site {
	t.Helper()
	t.Parallel()
	s := &site{t: t, cluster: harness.SharedCluster(t), server: harness.StartServer(t, harness.ServerOptions{Args: serverArgs})}
	s.Fixture, s.operator = harness.NewFixture(t, s.cluster), s.server.Operator(t, harness.DefaultCluster)
	s.node = s.Node("old")
	s.Node("spare")
	return s
}

// agent starts one, by default for the site's server, and waits until it is ready.
func (s *site) agent(o harness.AgentOptions) *harness.Agent {
	s.t.Helper()
	if o.Server == "" {
		o.Server = s.server.Addr
	}
	a := harness.StartAgent(s.t, s.cluster, o)
	a.AwaitReady(s.t)
	return a
}

// heldDrain starts a drain that cannot end before release is called, and returns once it has evicted.
func (s *site) heldDrain() (id string, release func()) {
	s.t.Helper()
	s.Pod("held", s.node, finalizer)
	id = s.operator.Create(s.t, harness.Drain(s.node, &sluicev1.DrainNode{})).GetId()
	s.operator.WaitFor(s.t, id, "the cordon", (*sluicev1.Status).GetCordoned)
	s.awaitTerminating("held")
	return id, func() { s.release("held") }
}

func finalizer(p *corev1.PodTemplateSpec) { p.Finalizers = []string{"sluice.test/hold"} }

func (s *site) release(pod string) {
	s.t.Helper()
	_, err := s.cluster.Client.CoreV1().Pods(s.Namespace).Patch(s.t.Context(), pod, types.MergePatchType,
		[]byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	harness.Check(s.t, err)
}

func (s *site) terminating(pod string) bool {
	s.t.Helper()
	got, err := s.cluster.Client.CoreV1().Pods(s.Namespace).Get(s.t.Context(), pod, metav1.GetOptions{})
	harness.Check(s.t, err)
	return got.DeletionTimestamp != nil
}

func (s *site) awaitTerminating(pod string) {
	s.t.Helper()
	harness.Eventually(s.t, pod+" is terminating", func() bool { return s.terminating(pod) })
}

// wantSafe waits for a drain to succeed, and returns it.
func (s *site) wantSafe(id string) *sluicev1.Action {
	s.t.Helper()
	action := s.operator.Wait(s.t, id)
	if !action.GetStatus().GetSafeToPowerOff() || len(s.PodsOn(s.node)) > 0 {
		s.t.Fatalf("the drain ended as {%v} with %d pods on the node", action, len(s.PodsOn(s.node)))
	}
	return action
}

// roundTrip shows that an action gets to an agent, and its result back.
func roundTrip(t *testing.T, operator *harness.Operator, node string) {
	t.Helper()
	taint := &sluicev1.TaintNode{Add: []*sluicev1.Taint{{Key: "reached", Effect: "PreferNoSchedule"}}}
	if got := operator.Run(t, harness.Taint(node, taint)).GetStatus(); got.GetState() != succeeded {
		t.Fatalf("a taint ended as {%v}", got)
	}
}

func exports(t *testing.T, p *harness.Program, sample string) bool {
	t.Helper()
	return strings.Contains(p.Metrics(t), "\n"+sample+"\n")
}

func awaitSample(t *testing.T, p *harness.Program, sample string) {
	t.Helper()
	harness.Eventually(t, sample, func() bool { return exports(t, p, sample) })
}
