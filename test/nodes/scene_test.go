//go:build linux && realnodes

package nodes_test

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
	"github.com/sluice/sluice/test/nodes"
)

// The tests share one installation and its three nodes, so none is parallel.
var installation *nodes.Installation

func TestMain(m *testing.M) {
	os.Exit(harness.Main(func(t harness.TB) {
		installation = nodes.Install(t)
		signal.Reset() // The tests do not watch t's context, so let Ctrl-C end the process.
		if m.Run() != 0 {
			t.Errorf("some tests failed")
		}
	}))
}

// A scene is a namespace, and a node to drain that has none of Sluice's pods.
type scene struct {
	*nodes.Installation
	*harness.Fixture

	t    testing.TB
	node *nodecluster.Node
}

func newScene(t testing.TB) *scene {
	t.Helper()
	s := &scene{Installation: installation, Fixture: harness.NewFixture(t, installation.Cluster.Cluster), t: t, node: installation.Nodes[1]}
	s.AwaitSluiceOn(t, s.Home)
	s.UncordonAll(t)
	t.Cleanup(func() { s.restore(cleanupT{t}) })
	return s
}

// cleanupT has a context that still works when the test's has ended.
type cleanupT struct{ testing.TB }

func (t cleanupT) Context() context.Context { return context.WithoutCancel(t.TB.Context()) }

// restore leaves the nodes as the next test expects them.
func (s *scene) restore(t harness.TB) {
	if t.Failed() {
		s.Describe(t)
	}
	if !s.node.HasPower() {
		s.node.PowerOn(t)
	}
	// Deleting the namespace would take ten seconds.
	s.Kubectl(t, "delete", "deployments,statefulsets,daemonsets,jobs,services,poddisruptionbudgets", "--all", "--wait=false", "-n", s.Namespace)
	harness.Await(t, func() error {
		pods, err := s.Client.CoreV1().Pods(s.Namespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && len(pods.Items) > 0 {
			return fmt.Errorf("pod %s is still there", pods.Items[0].Name)
		}
		return err
	})
	s.Sluice(t, "uncordon", "--any-cordon", s.Nodes[0].Name, s.Nodes[1].Name, s.Nodes[2].Name)
}

// drain runs "sluice drain", which has to succeed.
func (s *scene) drain(node string, flags ...string) *sluicev1.Status {
	s.t.Helper()
	var action sluicev1.Action
	out := s.Sluice(s.t, append([]string{"drain", node, "-o", "json"}, flags...)...)
	harness.Check(s.t, protojson.Unmarshal([]byte(out), &action))
	s.checkSafe(action.GetStatus())
	return action.GetStatus()
}

func (s *scene) checkSafe(status *sluicev1.Status) {
	s.t.Helper()
	if status.GetState() != sluicev1.State_STATE_SUCCEEDED || !status.GetSafeToPowerOff() {
		s.t.Fatalf("want success, and safe to power off: %v", status)
	}
}

// awaitElsewhere waits until all of a workload's pods are Ready on other nodes.
func (s *scene) awaitElsewhere(app string, count int) {
	s.t.Helper()
	harness.Await(s.t, func() error {
		pods := s.Pods(app)
		for _, pod := range pods {
			if pod.Spec.NodeName == s.node.Name || !harness.PodReady(&pod) {
				return fmt.Errorf("pod %s is %s on %q", pod.Name, pod.Status.Phase, pod.Spec.NodeName)
			}
		}
		if len(pods) != count {
			return fmt.Errorf("%s has %d pods; want %d", app, len(pods), count)
		}
		return nil
	})
}

func (s *scene) containers(pods ...corev1.Pod) map[string]*nodecluster.Container {
	s.t.Helper()
	containers := map[string]*nodecluster.Container{}
	for _, pod := range pods {
		containers[pod.Name] = s.Container(s.t, &pod)
	}
	return containers
}

func (s *scene) checkEnded(containers map[string]*nodecluster.Container) {
	s.t.Helper()
	for pod, container := range containers {
		if container.Running() {
			s.t.Errorf("the drain has succeeded, and the container of %s still runs", pod)
		}
	}
}
