package kube_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/test/harness"
)

func setUp(t *testing.T) (*kube.Client, *harness.Fixture) {
	t.Helper()
	t.Parallel()
	cluster := harness.SharedCluster(t)
	api, err := kube.New(cluster.Config)
	harness.Check(t, err)
	return api, harness.NewFixture(t, cluster)
}

func TestConcurrentEditsOfOneNodeAreAllKept(t *testing.T) {
	api, f := setUp(t)
	read := f.GetNode(f.Node("a"))

	const editors = 20
	var running sync.WaitGroup
	for range editors {
		running.Go(func() {
			_, err := api.EditNode(t.Context(), read, func(node *corev1.Node) error {
				count, _ := strconv.Atoi(node.Labels["count"])
				node.Labels["count"] = strconv.Itoa(count + 1)
				return nil
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()

	if got := f.GetNode(read.Name).Labels["count"]; got != strconv.Itoa(editors) {
		t.Errorf("%s of %d edits were kept", got, editors)
	}
}

func TestOnlyOneOfConcurrentEditsOfAPodLands(t *testing.T) {
	api, f := setUp(t)
	read := f.Pod("app", f.Node("a"))

	results := make(chan error)
	for i := range 10 {
		go func() {
			edited := read.DeepCopy()
			edited.Labels["editor"] = strconv.Itoa(i)
			results <- api.EditPod(t.Context(), read, edited)
		}()
	}
	landed := 0
	for range 10 {
		if err := <-results; err == nil {
			landed++
		} else if failure, ok := errors.AsType[*kube.Error](err); !ok || !failure.Transient {
			t.Errorf("want a conflict, to be retried from a new read; got %v", err)
		}
	}

	if landed != 1 {
		t.Errorf("%d edits of the same version landed", landed)
	}
}

func TestAWatchCacheMissesNoChangeWhileItIsRelistedAndRead(t *testing.T) {
	api, f := setUp(t)
	node, changed := f.Node("a"), wake.New()
	cache := kube.NewWatchCache(api.PodsOn(node), model.NewPod, changed.Raise)
	defer cache.Stop()
	defer wake.Go(t.Context(), func(ctx context.Context) {
		for clock.Sleep(ctx, time.Millisecond) == nil {
			cache.In(f.Namespace)
		}
	})()

	const pods = 30
	for i := range pods {
		if i%5 == 0 {
			harness.Check(t, cache.List(t.Context(), api))
			if got := len(cache.Items()); got != i {
				t.Fatalf("a list shows %d of %d pods", got, i)
			}
		}
		f.Create(f.NewPod(fmt.Sprint("app-", i), node)) // Between the list and the watch.
		cache.Follow(t.Context())
	}
	harness.Check(t, harness.SharedCluster(t).Client.CoreV1().Pods(f.Namespace).Delete(t.Context(), "app-0", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))

	harness.Eventually(t, "every change", func() bool { return len(cache.Items()) == pods-1 && cache.Get(f.Namespace, "app-0") == nil })
	if len(changed) == 0 {
		t.Error("no change was announced")
	}
}

func TestACallEndsWithItsContextOrItsRetryTimeout(t *testing.T) {
	t.Parallel()
	api, err := kube.New(&rest.Config{Host: "http://" + harness.FreeAddr(t)}) // Nothing listens there.
	harness.Check(t, err)

	_, err = api.WithRetryTimeout(100*time.Millisecond).Node(t.Context(), "a")
	if failure, ok := errors.AsType[*kube.Error](err); !ok || failure.Kind != model.Unavailable || !failure.Retried || failure.Right.String() != "get nodes" {
		t.Errorf("at the retry timeout: %#v", err)
	}

	canceled := errors.New("canceled")
	ctx, cancel := context.WithTimeoutCause(t.Context(), 100*time.Millisecond, canceled)
	defer cancel()
	if _, err := api.WithRetryTimeout(time.Hour).Node(ctx, "a"); !errors.Is(err, canceled) {
		t.Errorf("at the context's end: %v", err)
	}
}

func TestWorkThatAWebhookRefusesIsNotRepeated(t *testing.T) {
	api, _ := setUp(t)
	tries := 0

	err := api.WithRetryTimeout(time.Second).Retry(t.Context(), func() error {
		tries++
		return &kube.Error{Kind: model.WebhookRefused, Transient: true, Err: errors.New("denied with 429")}
	})

	if !kube.Is(err, model.WebhookRefused) || tries != 1 {
		t.Errorf("after %d tries: %v", tries, err)
	}
}
