package replace

import (
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/test/harness"
)

func TestTheSweeperGivesBackPodsThatNoActionHasHeldForTwoMinutes(t *testing.T) {
	cluster := harness.NewCluster(t)
	f := harness.NewFixture(t, cluster)
	node := f.Node("old")
	api, err := kube.New(cluster.AgentIdentity(t, true).Config)
	harness.Check(t, err)
	for _, app := range []string{"kept", "deleted"} {
		pod, _ := plan.NewPod(&f.Deployment(app, node, 1)[0])
		detachment, obstacle, err := Study(t.Context(), api, plan.Step{Pod: pod})
		if detachment == nil {
			t.Fatalf("not detached: %s, %v", obstacle, err)
		}
		detachment.Action = "abandoned"
		answer, err := Detach(t.Context(), api, pod, *detachment)
		if !answer.Detached {
			t.Fatalf("not detached: %+v, %v", answer, err)
		}
		f.AwaitPods(app, node, 2)
	}
	harness.Check(t, cluster.Client.AppsV1().Deployments(f.Namespace).Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	f.AwaitPods("deleted", node, 1)

	sweeper, now := NewSweeper(api, logrus.New()), time.Now()
	unheld := sweeper.sweep(t.Context(), nil, now)
	after := func(d time.Duration, want int) {
		t.Helper()
		now = now.Add(d)
		unheld = sweeper.sweep(t.Context(), unheld, now)
		if pods, err := DetachedOn(t.Context(), api, node); err != nil || len(pods) != want {
			t.Fatalf("want %d detached pods, got %v, %v", want, pods, err)
		}
	}
	for _, h := range []hold{{action: "abandoned"}, {action: "successor", node: node}} {
		release := sweeper.Hold(h.action, h.node)
		after(time.Hour, 2)
		release()
		after(time.Hour, 2) // The two minutes start over.
	}
	after(orphanAfter-time.Second, 2)
	after(time.Second, 0)

	f.AwaitPods("kept", node, 1)
	f.AwaitPods("deleted", node, 0)
}
