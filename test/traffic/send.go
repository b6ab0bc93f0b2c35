//go:build linux && realnodes

package traffic

import (
	"fmt"
	"net"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
	"github.com/sluice/sluice/test/nodes"
)

// URL leads to port 80 of a Service.
func URL(t harness.TB, s *nodes.Installation, namespace, name string) string {
	t.Helper()
	service, err := s.Client.CoreV1().Services(namespace).Get(t.Context(), name, metav1.GetOptions{})
	harness.Check(t, err)
	return "http://" + net.JoinHostPort(service.Spec.ClusterIP, "80")
}

// Tally counts a load's requests.
type Tally struct{ Sent, Lost int }

func (t Tally) String() string { return fmt.Sprintf("%d of %d requests lost", t.Lost, t.Sent) }

// Send starts a load once the URL answers. Stop ends it when it has been answering steadily again.
func Send(t harness.TB, c *nodecluster.Cluster, url string) (stop func() Tally) {
	t.Helper()
	harness.Await(t, func() error { return send(t.Context(), newClient(c), url).Err })
	l := startLoad(t.Context(), c, url)
	t.Cleanup(func() { l.stop() })
	return func() (tally Tally) {
		l.awaitAnswered(t, requestsPerSecond)
		for _, request := range l.stop() {
			if tally.Sent++; request.Err != nil {
				tally.Lost++
			}
		}
		return tally
	}
}
