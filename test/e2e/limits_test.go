package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// alone has a cluster of its own, for limits that count every node.
func alone(t *testing.T, policy string) *scene {
	t.Helper()
	t.Parallel()
	return sceneOn(t, harness.StartStack(t, harness.NewCluster(t), harness.AgentOptions{Policy: policy}))
}

func isOut(node *corev1.Node) bool {
	return node.Spec.Unschedulable || node.Status.Conditions[0].Status != corev1.ConditionTrue
}

// watchNodes follows every change to the nodes. The function that it returns gives the most that have been
// out at once.
func (s *scene) watchNodes() (mostOut func() int) {
	s.t.Helper()
	list, err := s.client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{})
	harness.Check(s.t, err)
	out := map[string]bool{}
	for _, node := range slices.DeleteFunc(list.Items, func(n corev1.Node) bool { return !isOut(&n) }) {
		out[node.Name] = true
	}
	watcher, err := s.client.CoreV1().Nodes().Watch(s.t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	harness.Check(s.t, err)
	const marker = "end-of-watch"
	result := make(chan int, 1)
	go func() {
		defer watcher.Stop()
		most := len(out)
		for event := range watcher.ResultChan() {
			node, ok := event.Object.(*corev1.Node)
			switch {
			case !ok:
				return
			case node.Labels[marker] != "":
				result <- most
				return
			case event.Type != watch.Deleted && isOut(node):
				out[node.Name] = true
			default:
				delete(out, node.Name)
			}
			most = max(most, len(out))
		}
	}()
	return func() int {
		s.Node(marker, harness.NodeLabel(marker, "true"))
		select {
		case most := <-result:
			return most
		case <-time.After(harness.Patience):
			s.t.Fatal("the watch on nodes broke off")
			return 0
		}
	}
}

func (s *scene) actionsIn(states ...v1.State) []*v1.Action {
	s.t.Helper()
	var actions []*v1.Action
	request := &v1.ListActionsRequest{Cluster: harness.DefaultCluster, States: states}
	for {
		page, err := s.Operator.Client.ListActions(s.t.Context(), request)
		harness.Check(s.t, err)
		actions = append(actions, page.GetActions()...)
		if request.PageToken = page.GetNextPageToken(); request.GetPageToken() == "" {
			return actions
		}
	}
}

func TestTwoHundredDrainsNeverTakeMoreThanMaxUnavailable(t *testing.T) {
	s := alone(t, "maxUnavailable: 3")
	const drains = 200
	s.SetNodeReady(s.spare, corev1.ConditionFalse)
	var nodes []string
	for i := range drains {
		nodes = append(nodes, s.Node(fmt.Sprint(i)))
	}
	mostOut := s.watchNodes()
	handled := map[string]bool{}
	// drained waits until all other drains wait for room, and returns the nodes of the two that got it.
	drained := func() (two []string) {
		harness.Eventually(t, "two more drains, and the rest to wait", func() bool {
			two = nil
			for _, action := range s.actionsIn(succeeded) {
				if node := action.GetSpec().GetNodeName(); !handled[node] {
					two = append(two, node)
				}
			}
			waiting := slices.DeleteFunc(s.actionsIn(v1.State_STATE_RUNNING), func(a *v1.Action) bool { return a.GetStatus().GetReason() != v1.Reason_REASON_NO_ROOM })
			return len(two) == 2 && len(waiting) == drains-len(handled)-2
		})
		handled[two[0]], handled[two[1]] = true, true
		return two
	}

	for _, node := range nodes {
		s.start(harness.Drain(node, &v1.DrainNode{}))
	}
	for range 3 {
		two := drained()
		s.run(harness.Delete(two[0], &v1.DeleteNode{}), succeeded, noReason)
		s.run(harness.Uncordon(two[1], &v1.UncordonNode{}), succeeded, noReason)
	}
	drained()

	// A node that is out already needs no room, and nothing else gets round the limit.
	s.run(harness.Drain(s.spare, &v1.DrainNode{}), succeeded, noReason)
	s.waitsAs(s.start(harness.Delete(s.node, &v1.DeleteNode{})), v1.Reason_REASON_NO_ROOM)
	s.waitsAs(s.start(taints(t, s.Node("tainted"), "go:NoExecute")), v1.Reason_REASON_NO_ROOM)
	s.run(harness.DrainPool(&v1.DrainPool{NodeSelector: s.NodeSelector, MaxUnavailable: "100%"}), skipped, v1.Reason_REASON_NO_ROOM)
	if most := mostOut(); most != 3 {
		t.Errorf("%d nodes were out at once", most)
	}
	full := s.Agent.Requests(t).Where(func(r localcluster.Request) bool { return r.Verb == "list" && !strings.Contains(r.URI, "Selector=") })
	for _, resource := range []string{"nodes", "poddisruptionbudgets", "volumeattachments"} {
		if lists := full.Of("list", resource); len(lists) != 1 {
			t.Errorf("want one list of all %s; got:\n%s", resource, lists)
		}
	}
}

func TestANoExecuteTaintTakesRoomUntilItIsRemovedAndRoomFromOutsideIsNoticed(t *testing.T) {
	s := alone(t, "maxUnavailable: 1")
	s.taint("go:NoExecute")
	id := s.start(harness.Drain(s.spare, &v1.DrainNode{}))
	s.wantText(s.waitsAs(id, v1.Reason_REASON_NO_ROOM).GetMessage(), "maxUnavailable is 1")

	s.patchNode(s.node, `{"spec":{"taints":null}}`)

	s.result(id, succeeded, noReason)
}

func nodesIn(status *v1.Status, state v1.State, reason v1.Reason) (names []string) {
	for _, node := range status.GetNodes() {
		if node.GetState() == state && node.GetReason() == reason {
			names = append(names, node.GetName())
		}
	}
	return slices.Sorted(slices.Values(names))
}

func (s *scene) wantNodes(status *v1.Status, state v1.State, reason v1.Reason, want ...string) {
	s.t.Helper()
	if got := nodesIn(status, state, reason); !slices.Equal(got, want) {
		s.t.Errorf("want %v %s, %s; got %v in %v", want, state, reason, got, status)
	}
}

// The pool's scenarios share one cluster, one after another, since each counts all its nodes.
func TestAPool(t *testing.T) {
	s := alone(t, "maxConcurrentDrains: 2")
	scenario := func(name string, run func(s *scene, pool func(string, *v1.DrainNode) *v1.ActionSpec)) {
		t.Run(name, func(t *testing.T) {
			f := harness.NewFixture(t, s.Cluster)
			s := &scene{Fixture: f, Stack: s.Stack, t: t, client: s.client, spare: f.Node("spare")}
			run(s, func(limit string, d *v1.DrainNode) *v1.ActionSpec {
				return harness.DrainPool(&v1.DrainPool{NodeSelector: s.NodeSelector + "," + corev1.LabelTopologyZone, MaxUnavailable: limit, Drain: d})
			})
		})
	}

	scenario("spreads over zones, and sent twice drains once", func(s *scene, pool func(string, *v1.DrainNode) *v1.ActionSpec) {
		a1, a2, a3 := s.Node("a1", zone("a")), s.Node("a2", zone("a")), s.Node("a3", zone("a"))
		b1, b2 := s.Node("b1", zone("b")), s.Node("b2", zone("b"))
		c1, c2 := s.Node("c1", zone("c")), s.Node("c2", zone("c"))
		protected := s.Node("a0", zone("d"), harness.NodeLabel("node-role.kubernetes.io/control-plane", ""))
		s.SetNodeReady(c1, corev1.ConditionFalse)
		s.Pod("app", a1)
		mostOut := s.watchNodes()

		forecast := s.run(dry(pool("4", nil)), succeeded, noReason)
		s.wantNoWrites()
		first, second := s.start(pool("4", nil)), s.start(pool("4", nil))
		status := s.result(first, succeeded, noReason)

		for _, status := range []*v1.Status{forecast, status} {
			s.wantNodes(status, succeeded, noReason, a1, a2, b1)
			s.wantNodes(status, skipped, v1.Reason_REASON_NO_ROOM, a3, b2, c2)
			s.wantNodes(status, skipped, v1.Reason_REASON_POLICY, protected)
			s.wantCounts(status, &v1.PodCounts{Evicted: 1})
		}
		if node := status.GetNodes()[0]; !node.GetSafeToPowerOff() || node.GetUid() != string(s.GetNode(node.GetName()).UID) || status.GetSafeToPowerOff() {
			s.t.Errorf("got %v", status)
		}
		s.wantNodes(s.result(second, skipped, v1.Reason_REASON_NO_ROOM), skipped, v1.Reason_REASON_NO_ROOM, a3, b2, c2)
		if most := mostOut(); most != 4 {
			s.t.Errorf("%d nodes were out at once", most)
		}
	})

	scenario("holds its nodes' locks, and on cancel restores those not yet drained", func(s *scene, pool func(string, *v1.DrainNode) *v1.ActionSpec) {
		s.node = s.Node("busy", zone("a"))
		empty := s.Node("empty", zone("a"))
		s.blocker("db")
		id := s.start(pool("2", nil))
		s.Operator.WaitFor(s.t, id, "one node drained and one blocked", func(st *v1.Status) bool {
			return len(nodesIn(st, succeeded, noReason)) == 1 && len(nodesIn(st, v1.State_STATE_RUNNING, v1.Reason_REASON_DISRUPTION_BUDGET)) == 1
		})
		taint := s.start(taints(s.t, s.node, "a:PreferNoSchedule"))

		status := s.cancel(id)

		s.wantNodes(status, canceled, noReason, s.node)
		s.wantNodes(status, succeeded, noReason, empty)
		s.result(taint, succeeded, noReason)
		s.wantPristine()
		if writes := about(s.requests().Writes(), s.node); !strings.Contains(string(writes[len(writes)-1].Body), "PreferNoSchedule") {
			s.t.Errorf("the taint did not wait for the pool:\n%s", writes)
		}
	})

	scenario("resumes with the same nodes, and checks the early ones again at its end", func(s *scene, pool func(string, *v1.DrainNode) *v1.ActionSpec) {
		s.node = s.Node("a", zone("a"))
		early, later := s.Node("b", zone("a")), s.Node("c", zone("a"))
		s.blocker("db")
		id := s.start(pool("2", nil))
		s.Operator.WaitFor(s.t, id, "one node drained", func(st *v1.Status) bool { return len(nodesIn(st, succeeded, noReason)) == 1 })
		s.Agent.Stop(s.t)
		s.patchNode(early, `{"spec":{"unschedulable":null}}`)
		s.deleteBudget("db")
		s.Agent.Start(t)

		status := s.result(id, failed, v1.Reason_REASON_UNCORDONED)

		s.wantNodes(status, succeeded, noReason, s.node)
		s.wantNodes(status, failed, v1.Reason_REASON_UNCORDONED, early)
		s.wantNodes(status, skipped, v1.Reason_REASON_NO_ROOM, later)
	})

	scenario("skips a node whose room has gone by the time that it gets a slot", func(s *scene, pool func(string, *v1.DrainNode) *v1.ActionSpec) {
		for _, name := range []string{"a", "b", "c"} {
			s.Pod(name, s.Node(name, zone("a")), harness.Annotation("sluice/drain", "wait"))
		}
		mostOut := s.watchNodes()
		id := s.start(pool("3", nil))
		s.Operator.WaitFor(s.t, id, "two drains", func(st *v1.Status) bool {
			return len(nodesIn(st, v1.State_STATE_RUNNING, v1.Reason_REASON_OPTED_OUT)) == 2
		})

		s.SetNodeReady(s.spare, corev1.ConditionFalse)
		for _, name := range []string{"a", "b", "c"} {
			s.finish(name)
		}

		status := s.result(id, succeeded, noReason)
		if most := mostOut(); most != 3 || len(nodesIn(status, skipped, v1.Reason_REASON_NO_ROOM)) != 1 {
			s.t.Errorf("%d nodes were out at once: %v", most, status)
		}
	})

	scenario("does not call a node safe that was deleted with a pod, or replaced, since its drain", func(s *scene, pool func(string, *v1.DrainNode) *v1.ActionSpec) {
		s.node = s.Node("old", zone("a"))
		deleted, slow := s.Node("deleted", zone("a")), s.Node("slow", zone("a"))
		s.Pod("job", slow, harness.Annotation("sluice/drain", "wait"))
		id := s.start(pool("3", nil))
		s.Operator.WaitFor(s.t, id, "two nodes drained", func(st *v1.Status) bool { return len(nodesIn(st, succeeded, noReason)) == 2 })

		s.replaceNode()
		s.Pod("late", deleted, finalizer("example.com/keep"))
		harness.Check(s.t, s.client.CoreV1().Nodes().Delete(s.t.Context(), deleted, metav1.DeleteOptions{}))
		s.finish("job")

		for _, node := range s.result(id, succeeded, noReason).GetNodes() {
			if node.GetState() != succeeded || node.GetSafeToPowerOff() != (node.GetName() == slow) {
				s.t.Errorf("got %v", node)
			}
		}
	})

	scenario("that matches nothing is skipped", func(s *scene, pool func(string, *v1.DrainNode) *v1.ActionSpec) {
		s.run(pool("1", nil), skipped, v1.Reason_REASON_NODE_NOT_FOUND)
	})
}
