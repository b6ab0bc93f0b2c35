package rollouts

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/cloud"
	"github.com/sluice/sluice/test/harness"
)

func nodeOf(r *v1.Rollout, name string) *v1.RolloutNode {
	return r.GetNodes()[slices.IndexFunc(r.GetNodes(), func(n *v1.RolloutNode) bool { return n.GetName() == name })]
}

func (s *stack) awaitStage(id, node string, stage v1.RolloutStage) {
	s.t.Helper()
	harness.Eventually(s.t, node+" to be at "+stage.String(), func() bool { return nodeOf(s.get(id), node).GetStage() == stage })
}

func TestOthersChangeThePoolInTheMiddleOfARollout(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	pool := cloud.NewPool(t, s.Cluster, 4, 0)
	first, deleted, drained, dead := pool.Old[0], pool.Old[1], pool.Old[2], pool.Old[3]
	pool.StatefulSet("db", dead, 1)
	id := s.start(pool, "--replace --max-surge 1 --max-unavailable 0 --timeout 1s --fallback force-delete --delete-timeout 1s")
	s.awaitStage(id, first, v1.RolloutStage_ROLLOUT_STAGE_ADDING)

	harness.Check(t, s.Cluster.Client.CoreV1().Nodes().Delete(t.Context(), deleted, metav1.DeleteOptions{}))
	s.sluice("drain " + drained)
	pool.KillKubelet(dead)
	if _, err := harness.Try(t, "", s.env, harness.Binary(t, "sluice"), "rollout", "start", "--reboot", "-l", pool.NodeSelector); err == nil || !strings.Contains(err.Error(), id[:8]) {
		t.Errorf("want a second rollout refused, naming the first; got %v", err)
	}
	s.serve(cloud.Hook(t, pool.Perform))

	r := s.await(id, v1.RolloutState_ROLLOUT_STATE_SUCCEEDED)
	if n := nodeOf(r, deleted); n.GetStage() != v1.RolloutStage_ROLLOUT_STAGE_VANISHED || len(n.GetWarnings()) == 0 || r.GetCounts().GetDone() != 3 {
		t.Errorf("want one node reported as vanished, and three done: %v", r)
	}
	if nodes := s.wantInService(pool); len(nodes) != 3 || len(pool.Record().Tasks) != 6 {
		t.Errorf("want three new nodes, from six tasks: %v, %+v", nodes, pool.Record())
	}
}

func TestAnAbortRestoresANodeInTheMiddleOfItsDrain(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	pool := cloud.NewPool(t, s.Cluster, 3, 0)
	pool.StatefulSet("db", pool.Old[0], 1)
	pool.Budget("db", "db", harness.MinAvailable("1"))
	id := s.start(pool, "--reboot")
	harness.Eventually(t, "the PDB to be named", func() bool { return strings.Contains(nodeOf(s.get(id), pool.Old[0]).GetMessage(), "PDB db") })

	s.sluice("rollout abort " + id)

	s.await(id, v1.RolloutState_ROLLOUT_STATE_ABORTED)
	s.wantInService(pool)
}
