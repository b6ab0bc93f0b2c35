//go:build linux && realnodes

// Package traffic counts the requests that a one-replica web server loses while
// its node is drained, on real kubelets and kube-proxy, and traces each of them.
package traffic

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
	"github.com/sluice/sluice/test/nodes"
)

const (
	app = "web"

	// A move is measured from this many requests before the drain, until this
	// many in a row have been answered after it.
	margin = 2 * requestsPerSecond
	// controlRequests is about as many as are sent during a drain.
	controlRequests = 6 * requestsPerSecond
)

// Method is a way to drain the web server's node.
type Method struct {
	Name string
	// Command is "sluice" or "kubectl", and its arguments up to the node's name.
	Command []string
}

// The methods that are compared.
var (
	Control         = Method{Name: "control"}
	ConnectionDrain = Method{"connection-drain", []string{"sluice", "drain", "--replace-first", "--connection-drain", "2s"}}
	ReplaceFirst    = Method{"replace-first", []string{"sluice", "drain", "--replace-first"}}
	Kubectl         = Method{"kubectl", []string{"kubectl", "drain"}}
)

// WebServer is a Deployment of one pod, with no preStop hook, behind a Service.
type WebServer struct {
	sluice  *nodes.Installation
	fixture *harness.Fixture
	url     string
}

// Deploy creates the web server, which moves between the nodes that Sluice is not on.
func Deploy(t harness.TB, s *nodes.Installation, f *harness.Fixture) *WebServer {
	t.Helper()
	f.Service(app)
	f.Deployment(app, "", 1, nodecluster.WebServer(), s.AwayFromHome())
	return &WebServer{sluice: s, fixture: f, url: URL(t, s, f.Namespace, app)}
}

// Move drains the web server's node under load, and then uncordons it.
func (w *WebServer) Move(t harness.TB, method Method) Move {
	t.Helper()
	old := w.awaitServing(t)
	node, container := old.Spec.NodeName, w.sluice.Container(t, old)
	timeline := w.watch(t, old)
	load := startLoad(t.Context(), w.sluice.Cluster, w.url)
	defer load.stop()
	load.awaitSent(t, margin)

	move := Move{Method: method, Start: time.Now()}
	if method.Command == nil {
		load.awaitSent(t, margin+controlRequests)
	} else {
		w.drain(t, method, node)
		timeline.add(time.Now(), "the drain returned")
		timeline.add(container.AwaitEnd(t), "the old container ended")
		load.awaitAnswered(t, margin)
	}
	move.Requests, move.Events = load.stop(), timeline.stop()

	if method.Command != nil {
		w.sluice.Sluice(t, "uncordon", node, "--any-cordon")
		w.sluice.UncordonAll(t)
	}
	return move
}

func (w *WebServer) drain(t harness.TB, method Method, node string) {
	t.Helper()
	run := w.sluice.Sluice
	if method.Command[0] == "kubectl" {
		run = w.sluice.Kubectl
	}
	run(t, slices.Concat(method.Command[1:], []string{node})...)
}

// awaitServing returns the only pod, once the Service leads to it.
func (w *WebServer) awaitServing(t harness.TB) (pod *corev1.Pod) {
	t.Helper()
	harness.Await(t, func() error {
		pods := w.fixture.Pods(app)
		if len(pods) != 1 || !harness.PodReady(&pods[0]) {
			return fmt.Errorf("want one Ready pod; have %v", pods)
		}
		pod = &pods[0]
		if r := send(t.Context(), newClient(w.sluice.Cluster), w.url); r.Pod != pod.Name {
			return fmt.Errorf("want an answer from %s; got %+v", pod.Name, r)
		}
		return nil
	})
	return pod
}
