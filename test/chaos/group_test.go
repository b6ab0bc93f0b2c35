package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

const daemonApp = "daemon"

// workloads are the Deployments of every group. minAvailable is zero for those with no budget.
var workloads = []struct {
	app                    string
	replicas, minAvailable int32
	starts, stops          time.Duration
}{
	{"quorum", 3, 2, 200 * time.Millisecond, 100 * time.Millisecond},
	{"single", 1, 1, 700 * time.Millisecond, 100 * time.Millisecond}, // Only replace-first or a fallback moves it.
	{"slow", 3, 0, 0, 1200 * time.Millisecond},
}

// A group is three nodes whose pods stay among them, and the actor that sends their actions.
type group struct {
	*harness.Fixture
	world  *world
	random *rand.Rand
	// rough groups get actions with a fallback. In the others no budget may ever be broken.
	rough bool
	// nodes are as they were made, for making them again.
	nodes []*corev1.Node

	cordoned []string           // at the last inspection
	results  []*sluicev1.Action // in the order in which they ended
	// schedulable are the nodes that were found taking pods after they were called safe.
	schedulable []sighting
}

func newGroup(t *testing.T, w *world, index int) *group {
	t.Helper()
	g := &group{Fixture: harness.NamedFixture(t, w.cluster, fmt.Sprint("group", index)), world: w, random: random(index), rough: index%3 == 2}
	for _, name := range []string{"a", "b", "c"} {
		g.Node(name, func(n *corev1.Node) { g.nodes = append(g.nodes, n.DeepCopy()) })
	}
	for _, load := range workloads {
		g.Create(g.NewDeployment(load.app, "", load.replicas, harness.StartsIn(load.starts), harness.StopsIn(load.stops)))
	}
	return g
}

func (g *group) awaitWorkloads() {
	g.DaemonSet(daemonApp, g.nodes[0].Name)
	for _, load := range workloads {
		g.AwaitPods(load.app, "", load.replicas)
		g.Service(load.app)
		if load.minAvailable == 0 {
			continue
		}
		g.Budget(load.app, load.app, harness.MinAvailable(fmt.Sprint(load.minAvailable)))
		if !g.rough {
			g.world.pods.guard(g.Namespace, load.app, int(load.minAvailable))
		}
	}
}

// episode sends a few actions that overlap, cancels some, may uncordon a node from
// outside, and when all have ended holds their results against the nodes.
func (g *group) episode(t *testing.T) {
	ledger := g.world.ledger
	var ids []string
	for _, node := range g.cordoned {
		ids = append(ids, ledger.create(t, harness.Uncordon(node, &sluicev1.UncordonNode{})))
	}
	for range 2 + g.random.IntN(3) {
		id := ledger.create(t, g.nextAction())
		ids = append(ids, id)
		if chance(g.random, 20) {
			time.Sleep(between(g.random, 0, 900*time.Millisecond))
			ledger.cancel(t, id)
		}
	}
	if chance(g.random, 30) {
		time.Sleep(between(g.random, 0, 1500*time.Millisecond))
		g.uncordonFromOutside(t)
	}
	for _, id := range ids {
		g.results = append(g.results, ledger.await(t, id))
	}
	slices.SortStableFunc(g.results, func(a, b *sluicev1.Action) int {
		return a.GetFinishTime().AsTime().Compare(b.GetFinishTime().AsTime())
	})

	client := g.world.cluster.Client.CoreV1()
	nodes := persist(t, func(ctx context.Context) (*corev1.NodeList, error) {
		return client.Nodes().List(ctx, metav1.ListOptions{LabelSelector: g.NodeSelector})
	}).Items
	g.checkCordonsAreOwnedUpTo(t, nodes)
	g.checkDetachedPodsAreOwnedUpTo(t, persist(t, func(ctx context.Context) (*corev1.PodList, error) {
		return client.Pods(g.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "!pod-template-hash"})
	}).Items)

	g.cordoned = nil
	for _, made := range g.nodes {
		switch i := slices.IndexFunc(nodes, func(n corev1.Node) bool { return n.Name == made.Name }); {
		case i < 0:
			g.replace(t, made)
		case nodes[i].Spec.Unschedulable:
			g.cordoned = append(g.cordoned, made.Name)
		}
	}
}

func (g *group) uncordonFromOutside(t *testing.T) {
	choice := g.random.IntN(6)
	cordoned := persist(t, func(ctx context.Context) (*corev1.NodeList, error) {
		return g.world.cluster.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: g.NodeSelector, FieldSelector: "spec.unschedulable=true"})
	}).Items
	if len(cordoned) > 0 {
		g.world.outsider.uncordon(t, cordoned[choice%len(cordoned)].Name)
	}
}

// replace brings a deleted node back under its name, as a fleet manager would.
func (g *group) replace(t *testing.T, node *corev1.Node) {
	persist(t, func(ctx context.Context) (*corev1.Node, error) {
		made, err := g.world.cluster.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			err = nil // An earlier try got through.
		}
		return made, err
	})
}

func (g *group) nextAction() *sluicev1.ActionSpec {
	r := g.random
	node := g.nodes[r.IntN(len(g.nodes))].Name
	var action *sluicev1.ActionSpec
	switch n := r.IntN(100); {
	case n < 55:
		action = harness.Drain(node, g.nextDrain())
	case n < 63:
		action = harness.Delete(node, &sluicev1.DeleteNode{Drain: g.nextDrain()})
	case n < 68:
		action = harness.Delete(node, &sluicev1.DeleteNode{})
	case n < 76:
		action = harness.DrainPool(&sluicev1.DrainPool{NodeSelector: g.NodeSelector, MaxUnavailable: "60%", Drain: g.nextDrain()})
	case n < 86:
		action = harness.Uncordon(node, &sluicev1.UncordonNode{})
	case n < 93:
		action = harness.Taint(node, &sluicev1.TaintNode{Add: []*sluicev1.Taint{{Key: "chaos", Effect: "PreferNoSchedule"}}})
	default:
		action = harness.Taint(node, &sluicev1.TaintNode{Remove: []*sluicev1.Taint{{Key: "chaos"}}})
	}
	action.DryRun = chance(r, 5)
	return action
}

func (g *group) nextDrain() *sluicev1.DrainNode {
	r := g.random
	drain := &sluicev1.DrainNode{
		EvictionTimeout:  durationpb.New(between(r, time.Second, 3*time.Second)),
		ReplaceFirst:     chance(r, 60),
		RestoreOnFailure: chance(r, 30),
	}
	if drain.GetReplaceFirst() {
		drain.SettleTime = durationpb.New(between(r, time.Millisecond, 300*time.Millisecond))
		if chance(r, 40) {
			drain.ConnectionDrain = durationpb.New(between(r, 100*time.Millisecond, time.Second))
		}
	}
	if g.rough && chance(r, 70) {
		drain.Fallback, drain.DeleteTimeout = sluicev1.Fallback_FALLBACK_DELETE, durationpb.New(time.Second)
		if chance(r, 50) {
			drain.Fallback = sluicev1.Fallback_FALLBACK_FORCE_DELETE
		}
	}
	return drain
}
