package kube_test

import (
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/test/harness"
)

func step(node *corev1.Node) (string, bool) { return node.Labels["step"], true }

func setStep(t *testing.T, api *kube.Client, node *corev1.Node, value string) *corev1.Node {
	t.Helper()
	node, err := api.EditNode(t.Context(), node, func(node *corev1.Node) error {
		node.Labels["step"] = value
		return nil
	})
	harness.Check(t, err)
	return node
}

func TestWhatIsLearntShowsAtOnceAndOlderEventsDoNotUndoIt(t *testing.T) {
	api, f := setUp(t)
	config, catchUp := harness.LaggingWatches(harness.SharedCluster(t).Config)
	lagging, err := kube.New(config)
	harness.Check(t, err)
	node := f.GetNode(f.Node("a"))
	var (
		mu    sync.Mutex
		shown []string
		cache *kube.WatchCache[*corev1.Node, string]
	)
	cache = kube.NewWatchCache(lagging.Nodes(f.NodeSelector), step, func() {
		mu.Lock()
		defer mu.Unlock()
		shown = append(shown, cache.Get("", node.Name))
	})
	harness.Check(t, cache.List(t.Context(), api))
	cache.Follow(t.Context())

	first := setStep(t, api, node, "1")
	second := setStep(t, api, first, "2")
	cache.Learn(second)
	cache.Learn(first)
	setStep(t, api, second, "3")
	catchUp()
	harness.Eventually(t, "the last write", func() bool { return cache.Get("", node.Name) == "3" })
	cache.Learn(second)
	cache.Stop()

	if shown = slices.Compact(shown); !slices.Equal(shown, []string{"2", "3"}) {
		t.Errorf("the view went through steps %q", shown)
	}
}

func TestASharedWatchListsOnceWhileItIsHeld(t *testing.T) {
	api, f := setUp(t)
	config, _ := harness.LaggingWatches(harness.SharedCluster(t).Config)
	lagging, err := kube.New(config)
	harness.Check(t, err)
	node := setStep(t, api, f.GetNode(f.Node("a")), "1")
	shared := kube.NewSharedWatch(lagging.Nodes(f.NodeSelector), step)
	// With a watch that delivers nothing, only a list can change what the readers see.
	wantAllToSee := func(want string) {
		t.Helper()
		var readers sync.WaitGroup
		for range 16 {
			readers.Go(func() {
				defer shared.Hold()()
				if cache, err := shared.Open(t.Context(), api); err != nil || cache.Get("", node.Name) != want {
					t.Errorf("a reader does not see step %s: %v", want, err)
				}
			})
		}
		readers.Wait()
	}

	release := shared.Hold()
	wantAllToSee("1")
	node = setStep(t, api, node, "2")
	wantAllToSee("1")
	shared.Doubt()
	wantAllToSee("2")
	node = setStep(t, api, node, "3")
	wantAllToSee("2")
	release()
	wantAllToSee("3")
}
