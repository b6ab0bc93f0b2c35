//go:build curl

package curl

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

func drain(t *testing.T, env []string, cluster, node string) error {
	_, err := harness.Try(t, harness.Root(t), env, "python3", "examples/python/drain.py", cluster, node)
	return err
}

func refuses(t *testing.T, err error, text string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), text) {
		t.Errorf("got %v, want a failure with %q", err, text)
	}
}

// blockedDrain starts the script on a node whose PDB is named "db", and returns once that blocks the drain.
func (s *stack) blockedDrain(t *testing.T) (node, action string, exit <-chan error) {
	t.Helper()
	node = s.Node("blocked")
	s.Deployment("db", node, 1)
	s.Budget("db", "db", harness.MaxUnavailable("0"))
	exited := make(chan error, 1)
	go func() { exited <- drain(t, s.env, "prod", node) }()
	harness.Eventually(t, "the script's action", func() bool {
		list, err := s.operator.Client.ListActions(t.Context(), &sluicev1.ListActionsRequest{Cluster: "prod", NodeName: node})
		for _, found := range list.GetActions() {
			action = found.GetId()
		}
		return err == nil && action != ""
	})
	s.operator.WaitFor(t, action, "the PDB to block it", func(status *sluicev1.Status) bool {
		return status.GetReason() == sluicev1.Reason_REASON_DISRUPTION_BUDGET
	})
	return node, action, exited
}

func TestTheScriptWaitsThroughAKillOfTheServer(t *testing.T) {
	t.Parallel()
	s := start(t)
	node, _, exit := s.blockedDrain(t)
	s.server.Kill()
	s.server.Start(t)
	s.server.AwaitReady(t)
	if len(exit) > 0 {
		t.Fatalf("it ended while the pod was still there: %v", <-exit)
	}
	harness.Check(t, harness.SharedCluster(t).Client.PolicyV1().PodDisruptionBudgets(s.Namespace).Delete(t.Context(), "db", metav1.DeleteOptions{}))
	harness.Check(t, <-exit)
	if pods := s.PodsOn(node); len(pods) > 0 {
		t.Errorf("it exited 0 with %d pods on the node", len(pods))
	}
}

func TestTheScriptFailsUnlessTheNodeWasDrained(t *testing.T) {
	t.Parallel()
	s := start(t)
	_, action, exit := s.blockedDrain(t)
	s.operator.Cancel(t, action)
	refuses(t, <-exit, "NOT safe to power off: STATE_CANCELED")
	refuses(t, drain(t, s.env, "prod", "no-such-node"), "NOT safe to power off")
	refuses(t, drain(t, s.env, "staging", "n1"), "HTTP 403")
	refuses(t, drain(t, append(s.env, "SLUICE_TOKEN=wrong"), "prod", "n1"), "HTTP 401")
	refuses(t, drain(t, append(s.env, "SSL_CERT_FILE=/dev/null"), "prod", "n1"), "CERTIFICATE_VERIFY_FAILED")
}

// The real stack cannot be made to give these results on demand.
func TestTheScriptTrustsOnlyAFreshSafeResult(t *testing.T) {
	t.Parallel()
	for text, c := range map[string]struct {
		safe bool
		age  time.Duration
	}{
		"NOT safe to power off: STATE_SUCCEEDED": {safe: false},
		"too long ago":                           {safe: true, age: time.Hour},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"action": {"id": "a", "finishTime": %q, "status": {"state": "STATE_SUCCEEDED", "reason": "", "safeToPowerOff": %v}}}`,
				time.Now().Add(-c.age).UTC().Format(time.RFC3339Nano), c.safe)
		}))
		refuses(t, drain(t, []string{"SLUICE_URL=" + server.URL, "SLUICE_TOKEN=t", "no_proxy=*"}, "prod", "n1"), text)
		server.Close()
	}
}
