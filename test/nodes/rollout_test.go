//go:build linux && realnodes

package nodes_test

import (
	"sync"
	"testing"

	"github.com/sluice/sluice/test/cloud"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
	"github.com/sluice/sluice/test/nodes"
	"github.com/sluice/sluice/test/traffic"
)

// The server and both agents are on the nodes that it reboots.
func TestARebootRolloutPowerCyclesEveryNodeUnderTraffic(t *testing.T) {
	s := newScene(t)
	s.PrioritizeEndpoints(t)
	single, triple := s.serviceOf("single", 1), s.serviceOf("triple", 3)
	s.Budget("triple", "triple", harness.MaxUnavailable("1"))
	bootIDs := map[string]string{}
	for _, node := range s.Nodes {
		bootIDs[node.Name] = s.GetNode(node.Name).Status.NodeInfo.BootID
	}
	var power sync.Mutex
	hook := cloud.Hook(t, func(task cloud.Task) error {
		power.Lock()
		defer power.Unlock()
		if err := cloud.CheckEmpty(t.Context(), s.Cluster.Cluster, task.Node); err != nil {
			return err
		}
		node := s.Cluster.Node(t, task.Node)
		node.PowerOff(t)
		node.PowerOn(t)
		return nil
	})
	t.Cleanup(func() { s.bringSluiceHome(cleanupT{t}) })

	stopSingle, stopTriple := traffic.Send(t, s.Cluster, single), traffic.Send(t, s.Cluster, triple)
	s.Sluice(t, "rollout", "start", "--reboot", "-l", "kubernetes.io/hostname", "--hook", hook, "--replace-first", "--connection-drain", "2s", "--delete-emptydir-data")
	ofSingle, ofTriple := stopSingle(), stopTriple()

	if t.Logf("one replica: %s; three replicas: %s", ofSingle, ofTriple); ofSingle.Lost > 0 {
		t.Error("the service with one replica lost requests")
	}
	for name, before := range bootIDs {
		if node := s.GetNode(name); node.Status.NodeInfo.BootID == before || node.Spec.Unschedulable || nodes.HasTaint(node, "sluice/rollout") {
			t.Errorf("node %s was not rebooted and restored: %+v", name, node.Spec)
		}
	}
}

func (s *scene) serviceOf(app string, replicas int32) (url string) {
	s.t.Helper()
	s.Service(app)
	s.Deployment(app, "", replicas, nodecluster.WebServer())
	s.awaitReady(app)
	return traffic.URL(s.t, s.Installation, s.Namespace, app)
}

func (s *scene) awaitReady(app string) {
	s.t.Helper()
	s.Kubectl(s.t, "-n", s.Namespace, "rollout", "status", "deployment/"+app, "--timeout", harness.Patience.String())
}

// bringSluiceHome leaves Sluice's pods where the next test expects them.
func (s *scene) bringSluiceHome(t harness.TB) {
	s.ScheduleOnlyOn(t, s.Home)
	s.Kubectl(t, "-n", harness.AgentNamespace, "delete", "pods", "--field-selector", "spec.nodeName!="+s.Home)
	s.AwaitSluiceOn(t, s.Home)
}
