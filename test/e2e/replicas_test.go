package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the test of ready replicas")
	seeds     = flag.Uint64("seeds", 4, "how many seeds it tries")
	rounds    = flag.Int("rounds", 10, "how many drains each seed makes")
)

const (
	drained, control = "drained", "control"
	markerPod        = "marker"
)

// twins are two Deployments to which the same things happen, except that only one has its nodes drained.
// Their pods turn Ready only when the test says so, which keeps the comparison free of timing.
type twins struct {
	*scene
	random *rand.Rand
	// budgeted twins have up to three replicas under maxUnavailable: 0. The others have one, and no budget.
	budgeted bool
	replicas int32
	revision int
	// rollingOut is set from a change of the template until the twins are whole again.
	rollingOut bool

	events <-chan watch.Event
	ready  map[types.UID]string // The Ready pods' Deployments, as of the last event that was read.
}

func TestReadyReplicasNeverFallBelowWhatTheSameEventsLeaveWithNoDrain(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newTwins(t, seed)
			compared := 0
			for round := range *rounds {
				story := w.drainAmidChanges()
				w.heal()
				fewest := w.fewestReady(round)
				t.Logf("%s: at least %d Ready, and %d with no drain", story, fewest[drained], fewest[control])
				if fewest[drained] < fewest[control] {
					t.Fatalf("the drain cost a Ready replica; the agent's writes:\n%s", w.requests().Writes())
				}
				compared += fewest[control]
			}
			if compared == 0 {
				t.Error("no round left a Ready replica to lose")
			}
			harness.Eventually(t, "no pod is detached", func() bool { return !slices.ContainsFunc(w.Pods(drained), isDetached) })
		})
	}
}

func newTwins(t *testing.T, seed uint64) *twins {
	t.Helper()
	t.Parallel()
	cluster, server := harness.SharedCluster(t), harness.StartServer(t, harness.ServerOptions{Args: []string{"--lease-duration=4s"}})
	agent := harness.StartAgent(t, cluster, harness.AgentOptions{Server: server.Addr})
	w := &twins{
		scene:  sceneOn(t, &harness.Stack{Cluster: cluster, Server: server, Agent: agent, Operator: server.Operator(t, harness.DefaultCluster)}),
		random: rand.New(rand.NewPCG(seed, 0)), budgeted: seed%2 == 1, replicas: 1, ready: map[types.UID]string{},
	}
	watcher, err := w.client.CoreV1().Pods(w.Namespace).Watch(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	events := make(chan watch.Event, 10_000) // The API server hangs up on a slow reader.
	go func() {
		defer close(events)
		for event := range watcher.ResultChan() {
			events <- event
		}
	}()
	w.events = events

	w.Pod(markerPod, w.spare)
	for _, app := range []string{drained, control} {
		for i := range 8 {
			w.Node(fmt.Sprint(app, "-", i), harness.NodeLabel("for", app))
		}
		w.create(app)
		if w.budgeted {
			w.Budget(app, app, harness.MaxUnavailable("0"))
		}
	}
	w.heal()
	w.fewestReady(-1)
	return w
}

// create puts each pod on a node of its own, so that a drain meets only the one that it replaces.
func (w *twins) create(app string) {
	w.Create(w.NewDeployment(app, "", w.replicas, harness.Unready(), harness.Label("revision", fmt.Sprint(w.revision)), func(p *corev1.PodTemplateSpec) {
		p.Spec.NodeSelector["for"] = app
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{LabelSelector: harness.Selector(app), TopologyKey: corev1.LabelHostname}},
		}}
	}))
}

func isDetached(pod corev1.Pod) bool { return pod.Annotations[detachedKey] != "" }

func isReady(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil && harness.PodReady(&pod) }

// drainAmidChanges runs one drain to its end, and tells what happened to it.
func (w *twins) drainAmidChanges() (story string) {
	pods := slices.DeleteFunc(w.Pods(drained), func(pod corev1.Pod) bool { return isDetached(pod) || !isReady(pod) })
	old := pods[w.random.IntN(int(w.replicas))]
	w.node = old.Spec.NodeName
	id := w.startDrain(&v1.DrainNode{ReplaceFirst: true, SettleTime: seconds(0.1)})
	harness.Eventually(w.t, "the detach", func() bool { return isDetached(*w.getPod(old.Name)) })

	events := []struct {
		name   string
		weight int
		cause  func()
	}{
		{"roll out", 6, w.rollOutBoth},
		{"scale", 3, w.scaleBoth},
		{"cancel", 2, func() { w.Operator.Cancel(w.t, id) }},
		{"pods turn Ready", 2, func() { w.makeReady(drained) }},
		{"delete", 1, w.recreateBoth},
		{"uncordon", 1, w.adminUncordons},
		{"kill the agent", 1, func() { w.Agent.Kill(); w.Agent.Start(w.t) }},
	}
	var deck []int
	for i, event := range events {
		deck = append(deck, slices.Repeat([]int{i}, event.weight)...)
	}
	happened := []string{fmt.Sprint(w.replicas, " replicas")}
	for range 1 + w.random.IntN(5) {
		time.Sleep(time.Duration(w.random.IntN(150)) * time.Millisecond)
		event := events[deck[w.random.IntN(len(deck))]]
		event.cause()
		happened = append(happened, event.name)
	}
	w.Operator.Cancel(w.t, id)
	return strings.Join(happened, ", ") + "; " + w.Operator.Wait(w.t, id).GetStatus().GetState().String()
}

// patchBoth waits for the controller, which might otherwise skip a change in one twin and not in the other.
func (w *twins) patchBoth(patch string) {
	for _, app := range []string{drained, control} {
		w.patchDeployment(app, patch)
	}
	for _, app := range []string{drained, control} {
		harness.Eventually(w.t, "the controller to see the change", func() bool {
			d := w.deployment(app)
			return d.Status.ObservedGeneration == d.Generation
		})
	}
}

func (w *twins) deployment(app string) *appsv1.Deployment {
	d, err := w.client.AppsV1().Deployments(w.Namespace).Get(w.t.Context(), app, metav1.GetOptions{})
	harness.Check(w.t, err)
	return d
}

func (w *twins) rollOutBoth() {
	w.revision++
	w.rollingOut = true
	w.patchBoth(fmt.Sprintf(`{"spec":{"template":{"metadata":{"labels":{"revision":"%d"}}}}}`, w.revision))
}

// scaleBoth waits for the control's surplus to go: a ReplicaSet may never act on a size that is soon undone.
func (w *twins) scaleBoth() {
	replicas := w.random.Int32N(4)
	if w.rollingOut && replicas > 0 {
		// Kubernetes spreads a scale-down over a rollout's ReplicaSets with no regard to which has the Ready
		// pods, and breaks ties by their age in seconds, so the twins would differ with no drain at all.
		replicas = max(replicas, w.replicas)
	}
	w.scaleTo(replicas)
	harness.Eventually(w.t, "the control to shrink", func() bool {
		return len(slices.DeleteFunc(w.Pods(control), func(pod corev1.Pod) bool { return !isReady(pod) })) <= int(w.replicas)
	})
}

func (w *twins) scaleTo(replicas int32) {
	w.replicas = replicas
	w.patchBoth(fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
}

func (w *twins) recreateBoth() {
	for _, app := range []string{drained, control} {
		harness.Check(w.t, w.client.AppsV1().Deployments(w.Namespace).Delete(w.t.Context(), app, metav1.DeleteOptions{}))
	}
	harness.Eventually(w.t, "the control's pods to go", func() bool { return len(w.Pods(control)) == 0 })
	w.create(drained)
	w.create(control)
}

func (w *twins) makeReady(app string) {
	for _, pod := range w.Pods(app) {
		if pod.Status.Phase == corev1.PodRunning && !isReady(pod) {
			// A pod that has gone meanwhile needs nothing, and any other is met again.
			_, _ = w.client.CoreV1().Pods(w.Namespace).Patch(w.t.Context(), pod.Name, types.StrategicMergePatchType,
				[]byte(readyPatch(corev1.ConditionTrue)), metav1.PatchOptions{}, "status")
		}
	}
}

func (w *twins) finishRollouts() {
	for _, app := range []string{drained, control} {
		harness.Eventually(w.t, app+" to be whole", func() bool {
			w.makeReady(app)
			d := w.deployment(app)
			return d.Status.ObservedGeneration == d.Generation &&
				d.Status.Replicas == w.replicas && d.Status.UpdatedReplicas == w.replicas && d.Status.AvailableReplicas == w.replicas
		})
	}
	w.rollingOut = false
}

// heal lets both twins become whole, at a size that the next drain will replace first.
func (w *twins) heal() {
	w.finishRollouts()
	if !w.budgeted || w.replicas == 0 {
		w.scaleTo(1)
		w.finishRollouts()
	}
	// This also gives back a pod that had to stay detached, sooner than the agent would by itself.
	w.uncordon(false, succeeded, noReason)
	for _, app := range []string{drained, control} {
		w.AwaitPods(app, "", w.replicas)
		if w.budgeted {
			w.awaitDisruptionsAllowed(app, 0)
		}
	}
	// A pod that goes back to an old ReplicaSet makes its Deployment look, for a moment, as if it were rolling out.
	w.finishRollouts()
}

// fewestReady goes through every change to the pods since its last call.
func (w *twins) fewestReady(round int) map[string]int {
	mark := fmt.Sprint(round)
	w.patchPod(markerPod, `{"metadata":{"annotations":{"round":"`+mark+`"}}}`)
	count := func() map[string]int {
		counts := map[string]int{drained: 0, control: 0}
		for _, app := range w.ready {
			counts[app]++
		}
		return counts
	}
	fewest := count()
	for event := range w.events {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok {
			w.t.Fatalf("the watch failed: %v", event.Object)
		}
		if pod.Annotations["round"] == mark {
			return fewest
		}
		if delete(w.ready, pod.UID); isReady(*pod) && event.Type != watch.Deleted {
			w.ready[pod.UID] = pod.Labels[harness.AppLabel]
		}
		for app, n := range count() {
			fewest[app] = min(fewest[app], n)
		}
	}
	w.t.Fatal("the watch ended")
	return nil
}
