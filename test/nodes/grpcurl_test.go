//go:build linux && realnodes

package nodes_test

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/nodecluster"
	"github.com/sluice/sluice/test/nodes"
)

func TestGrpcurlDrainsTaintsAndDeletesANode(t *testing.T) {
	s := newScene(t)
	web := s.containers(s.Deployment("web", s.node.Name, 2, nodecluster.WebServer())...)
	s.Budget("web", "web", harness.MaxUnavailable("1"))
	daemon := s.Container(t, s.DaemonSet("daemon", s.node.Name, nodecluster.Workload()))

	drained := s.grpcurl(`"drainNode": {}`)
	s.checkSafe(drained)
	s.checkEnded(web)
	if counts := drained.GetCounts(); counts.GetEvicted() != 2 || counts.GetLeft() != 1 || !daemon.Running() {
		t.Errorf("want two pods evicted, and the DaemonSet's still running (it is: %t): %v", daemon.Running(), drained)
	}
	s.awaitElsewhere("web", 2)

	tainted := s.grpcurl(`"taintNode": {"add": [{"key": "retired", "effect": "NoExecute"}]}`)
	if tainted.GetState() != sluicev1.State_STATE_SUCCEEDED || !nodes.HasTaint(s.GetNode(s.node.Name), "retired") {
		t.Fatalf("the node was not tainted: %v", tainted)
	}
	daemon.AwaitEnd(t) // It does not tolerate the taint.

	defer s.node.PowerOff(t) // The next boot registers the Node again.
	deleted := s.grpcurl(`"deleteNode": {"drain": {}}`)
	s.checkSafe(deleted)
	if _, err := s.Client.CoreV1().Nodes().Get(t.Context(), s.node.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the Node is still there (%v): %v", err, deleted)
	}
}

// grpcurl creates an action on the scene's node, and returns its final status.
func (s *scene) grpcurl(kind string) *sluicev1.Status {
	s.t.Helper()
	var created sluicev1.CreateActionResponse
	request := fmt.Sprintf(`{"cluster": %q, "spec": {"nodeName": %q, %s}}`, nodes.ClusterName, s.node.Name, kind)
	harness.Check(s.t, protojson.Unmarshal([]byte(s.Grpcurl(s.t, "CreateAction", request)), &created))
	var got sluicev1.GetActionResponse
	harness.Await(s.t, func() error {
		harness.Check(s.t, protojson.Unmarshal([]byte(s.Grpcurl(s.t, "GetAction", fmt.Sprintf(`{"id": %q}`, created.GetAction().GetId()))), &got))
		if !spec.Final(got.GetAction().GetStatus().GetState()) {
			return fmt.Errorf("the action has not ended: %v", got.GetAction())
		}
		return nil
	})
	return got.GetAction().GetStatus()
}
