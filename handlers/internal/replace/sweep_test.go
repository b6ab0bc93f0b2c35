package replace

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// abandoned is a node whose drain has detached web's pod, and a sweeper whose clock the test moves.
type abandoned struct {
	*harness.Fixture
	t        *testing.T
	cluster  *harness.Cluster
	node     string
	old      corev1.Pod
	identity localcluster.Identity
	sweeper  *Sweeper
	logs     *logtest.Hook
	// after sweeps once that much later.
	after func(time.Duration)
}

// abandon has a cluster of its own, because a sweeper looks at every namespace.
func abandon(t *testing.T, mayPatch bool) *abandoned {
	t.Helper()
	cluster := harness.NewCluster(t)
	a := &abandoned{Fixture: harness.NewFixture(t, cluster), t: t, cluster: cluster, identity: cluster.AgentIdentity(t, mayPatch)}
	a.node = a.Node("old")
	spare := a.Node("spare")
	a.old = a.Deployment("web", a.node, 1)[0]
	a.setRecord(`"draining":true,"heartbeat":"2026-01-01T00:00:00Z"`)
	harness.Eventually(t, "the cordon's taint", func() bool { return len(a.GetNode(a.node).Spec.Taints) > 0 })

	admin, err := kube.New(cluster.Config)
	harness.Check(t, err)
	pod, _ := model.NewPod(&a.old)
	detachment, obstacle, err := Evaluate(t.Context(), admin, plan.Step{Pod: pod})
	if detachment == nil {
		t.Fatalf("not detached: %s, %v", obstacle, err)
	}
	detachment.Action = "abandoned"
	if answer, err := Detach(t.Context(), admin, pod, *detachment); !answer.Detached {
		t.Fatalf("not detached: %+v, %v", answer, err)
	}
	a.AwaitPods("web", spare, 1)

	api, err := kube.New(a.identity.Config)
	harness.Check(t, err)
	var log *logrus.Logger
	log, a.logs = logtest.NewNullLogger()
	a.sweeper = NewSweeper(api, log)
	now := time.Now()
	seen := a.sweeper.sweep(t.Context(), nil, now)
	a.after = func(d time.Duration) {
		now = now.Add(d)
		seen = a.sweeper.sweep(t.Context(), seen, now)
	}
	return a
}

// setRecord cordons the node as the abandoned action did.
func (a *abandoned) setRecord(fields string) {
	a.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"sluice/record":%q}},"spec":{"unschedulable":true}}`, `{"v":1,"action":"abandoned",`+fields+`}`)
	_, err := a.cluster.Client.CoreV1().Nodes().Patch(a.t.Context(), a.node, types.MergePatchType, patch, metav1.PatchOptions{})
	harness.Check(a.t, err)
}

func (a *abandoned) wantDetached(want bool) {
	a.t.Helper()
	pods := a.PodsOn(a.node)
	if got := len(pods) == 1 && pods[0].Labels[hashLabel] == ""; got != want {
		a.t.Fatalf("detached is %t, want %t", got, want)
	}
}

func (a *abandoned) evictions() localcluster.Requests {
	return a.cluster.Requests(a.t).By(a.identity).Of("create", "pods/eviction")
}

func TestTheSweeperGivesBackAPodOnlyAfterTwoMinutesWithNoSignOfItsDrain(t *testing.T) {
	a := abandon(t, true)

	t.Log("An action of this agent holds the pod.")
	for _, h := range []hold{{action: "abandoned"}, {action: "successor", node: a.node}} {
		release := a.sweeper.Hold(h.action, h.node)
		a.after(time.Hour)
		release()
		a.after(time.Hour) // The two minutes start over.
		a.wantDetached(true)
	}
	t.Log("A drain in another process renews the node's record.")
	for minute := range 5 {
		a.setRecord(fmt.Sprintf(`"draining":true,"heartbeat":"2026-01-01T01:0%d:00Z"`, minute))
		a.after(time.Minute)
		a.wantDetached(true)
	}
	t.Log("A drain of the first release renews nothing, and gets an hour.")
	a.setRecord(`"draining":true`)
	a.after(time.Second)
	a.after(59 * time.Minute)
	a.wantDetached(true)

	a.setRecord(`"draining":true,"heartbeat":"2026-01-01T02:00:00Z"`)
	a.after(time.Second)
	a.after(orphanAfter - time.Second)
	a.wantDetached(true)
	a.after(time.Second)
	a.wantDetached(false)
	a.AwaitPods("web", "", 1)
	if evictions := a.evictions(); len(evictions) != 1 || evictions[0].Name == a.old.Name {
		t.Errorf("want the replacement evicted; got:\n%s", evictions)
	}
}

func TestASweeperThatMayNotPatchPodsEvictsNothingAndWarnsOnce(t *testing.T) {
	a := abandon(t, false)

	for range 2 {
		a.after(orphanAfter)
	}

	a.wantDetached(true)
	if evictions := a.evictions(); len(evictions) > 0 {
		t.Errorf("it evicted:\n%s", evictions)
	}
	if logs := a.logs.AllEntries(); len(logs) != 1 || logs[0].Level != logrus.WarnLevel || !strings.Contains(fmt.Sprint(logs[0].Data), "rbac.replaceFirst") {
		t.Errorf("want one warning that names the right; got %d, the last %+v", len(logs), a.logs.LastEntry())
	}
}

func TestAPodThatTheFirstReleaseDetachedIsGivenBackOrCollected(t *testing.T) {
	a := abandon(t, true)
	detached := map[string]corev1.Pod{}
	for _, app := range []string{"kept", "deleted"} {
		pod := a.Deployment(app, "", 1, harness.StartsIn(time.Second))[0]
		owner, hash := pod.OwnerReferences[0], pod.Labels[hashLabel]
		text := fmt.Sprintf(`{"v":1,"action":"old","hash":%q,"replicaSet":%q,"replicaSetUID":%q,"selector":"app=%s,pod-template-hash","want":1}`, hash, owner.Name, owner.UID, app)
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"pod-template-hash":null,"sluice/detached":"true"},"annotations":{"sluice/detached-from":%q}}}`, text)
		_, err := a.cluster.Client.CoreV1().Pods(a.Namespace).Patch(t.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		harness.Check(t, err)
		a.AwaitPods(app, "", 2)
		detached[app] = pod
	}
	harness.Check(t, a.cluster.Client.AppsV1().Deployments(a.Namespace).Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	a.AwaitPods("deleted", "", 1)

	a.after(time.Second)
	a.after(orphanAfter)

	if pod := a.AwaitPods("kept", "", 1)[0]; pod.Labels[hashLabel] != detached["kept"].Labels[hashLabel] {
		t.Errorf("the pod that is left has the labels %v", pod.Labels)
	}
	a.AwaitPods("deleted", "", 0)
}
