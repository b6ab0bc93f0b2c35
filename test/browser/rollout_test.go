//go:build browser

package browser

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/cloud"
	"github.com/sluice/sluice/test/harness"
)

func newPool(t *testing.T, size int) *cloud.Pool { return cloud.NewPool(t, stack.cluster, size, 0) }

func rebootOf(pool *cloud.Pool) *v1.RolloutSpec {
	return &v1.RolloutSpec{
		Clusters: []string{prod}, NodeSelector: pool.NodeSelector, Mode: v1.RolloutMode_ROLLOUT_MODE_REBOOT,
		Drain: &v1.DrainNode{EvictionTimeout: durationpb.New(time.Second)},
	}
}

// startRollout uses the API. With no runner, the rollout stays at its first task.
func startRollout(t *testing.T, pool *cloud.Pool) string {
	t.Helper()
	response, err := stack.rollouts.CreateRollout(asAdmin(t), &v1.CreateRolloutRequest{Spec: rebootOf(pool)})
	harness.Check(t, err)
	return response.GetRollout().GetId()
}

func getRollout(t *testing.T, id string) *v1.Rollout {
	t.Helper()
	response, err := stack.rollouts.GetRollout(asAdmin(t), &v1.GetRolloutRequest{Id: id})
	harness.Check(t, err)
	return response.GetRollout()
}

func TestARolloutIsPlannedStartedPausedAndResumed(t *testing.T) {
	t.Parallel()
	pool := newPool(t, 1)
	tab := visit(t, v1.Role_ROLE_WRITE, "/rollouts")
	tab.Follow("a[href^='/rollouts/new']")
	tab.Type("[name=clusters]", prod)
	tab.Type("[name=selector]", pool.NodeSelector)
	tab.Submit()
	tab.Await("#plan", "Reboot 1 node", "sluice rollout serve")
	wantFit(t, tab)

	late := pool.Node("late", harness.NodeLabel(corev1.LabelTopologyZone, "zone-b"))
	harness.Eventually(t, "the agent's watch to show the new node", func() bool {
		response, err := stack.rollouts.PlanRollout(asAdmin(t), &v1.PlanRolloutRequest{Spec: rebootOf(pool)})
		harness.Check(t, err)
		return len(response.GetPlans()[0].GetNodes()) == 2
	})
	tab.Type("#confirm [name=note]", markup)
	equal(t, "the status once another node matches", tab.Follow("#confirm button"), http.StatusConflict)
	tab.Await("main", "started nothing", "Reboot 2 nodes", late)

	first := tab.Eval(resend)
	tab.Follow("#confirm button")
	equal(t, "the page after a second click", tab.Eval("location.href"), first)
	id := path.Base(first)
	wantText(t, tab, "#note")
	tab.Await("#runner", "sluice rollout serve "+id[:8])
	tab.Await("#grid", "zone-b", late, pool.Old[0])
	wantFit(t, tab)

	tab.Follow("#pause button")
	equal(t, "the state", getRollout(t, id).GetState(), v1.RolloutState_ROLLOUT_STATE_PAUSED)
	tab.Open("/")
	tab.Follow("#paused-rollouts #rollout-" + id + " a")
	tab.Follow("#resume button")

	harness.NewProgram(t, harness.Binary(t, "sluice"), []string{"rollout", "serve", id, "--hook", cloud.Hook(t, pool.Perform)}, []string{
		"SLUICE_SERVER=" + stack.server.Addr, "SLUICE_PLAINTEXT=true", "SLUICE_TOKEN=" + stack.adminToken, "XDG_CONFIG_HOME=" + t.TempDir(),
	}).Launch(t)
	tab.Await("h1", "Succeeded")
	tab.Await("#timeline", "Paused", "Resumed", "Ended")
	equal(t, "reboots", fmt.Sprint(pool.Record().Tasks), fmt.Sprint(map[string]int{"reboot " + late: 1, "reboot " + pool.Old[0]: 1}))

	tab.Follow("#grid a[aria-label^='zone-b, Done']")
	equal(t, "nodes in that cell", tab.Count("#nodes tbody tr"), 1)
	tab.Open("/rollouts?state=succeeded")
	tab.Await("#rollout-"+id, "2/2")
	wantFit(t, tab)
}

func TestAnAbortRestoresTheNode(t *testing.T) {
	t.Parallel()
	pool := newPool(t, 1)
	tab := visit(t, v1.Role_ROLE_WRITE, "/rollouts/"+startRollout(t, pool))
	tab.Await("#runner")
	equal(t, "cordoned", pool.GetNode(pool.Old[0]).Spec.Unschedulable, true)
	tab.Click("#abort summary")
	tab.Follow("#abort button")
	tab.Await("h1", "Aborted")
	equal(t, "cordoned", pool.GetNode(pool.Old[0]).Spec.Unschedulable, false)
}

func TestAFailedNodeIsTriedAgainAndThenSkipped(t *testing.T) {
	t.Parallel()
	pool := newPool(t, 1)
	pool.Deployment("web", pool.Old[0], 1)
	pool.Budget("guard", "web", harness.MinAvailable("1"))
	id := startRollout(t, pool)
	tab := visit(t, v1.Role_ROLE_WRITE, "/rollouts/"+id)
	tab.Await("#nodes", "Failed while draining", "guard")

	tab.Click("#retry summary")
	tab.Follow("#retry button.primary")
	harness.Eventually(t, "a second drain to fail", func() bool {
		node := getRollout(t, id).GetNodes()[0]
		return len(node.GetDrainIds()) == 2 && node.GetFailure() != ""
	})

	tab.Open("/rollouts/" + id)
	tab.Click("#retry summary")
	tab.Follow("#retry [name=skip_failed]")
	tab.Await("h1", "Failed")
	equal(t, "pods on the node", len(pool.PodsOn(pool.Old[0])), 1)
	// Kubernetes removes the taint that goes with a cordon in its own time.
	taints := slices.DeleteFunc(pool.GetNode(pool.Old[0]).Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeUnschedulable })
	equal(t, "taints", len(taints), 0)
}
