package snapshot_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	"github.com/sluice/sluice/test/harness"
)

type sharedRig struct {
	*harness.Fixture
	*snapshot.Shared
	api *kube.Client
}

func newSharedRig(t *testing.T) sharedRig {
	t.Helper()
	t.Parallel()
	cluster := harness.SharedCluster(t)
	api, err := kube.New(cluster.Config)
	harness.Check(t, err)
	return sharedRig{harness.NewFixture(t, cluster), snapshot.NewShared(), api}
}

func (r sharedRig) take(t *testing.T, since time.Time) (taken *snapshot.Cluster) {
	t.Helper()
	harness.Check(t, r.Use(t.Context(), r.api, since, func(c *snapshot.Cluster) error {
		taken = c
		return nil
	}))
	return taken
}

func TestABurstOfReadersSharesOneSnapshotAndFewWorkAtOnce(t *testing.T) {
	r := newSharedRig(t)
	var (
		readers sync.WaitGroup
		seen    sync.Map
		working atomic.Int32
	)
	since := time.Now()
	for range 64 {
		readers.Go(func() {
			if err := r.Use(t.Context(), r.api, since, func(c *snapshot.Cluster) error {
				defer working.Add(-1)
				if now := working.Add(1); now > 4 {
					t.Errorf("%d readers work at once", now)
				}
				seen.Store(c, true)
				runtime.Gosched()
				return nil
			}); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()

	snapshots := 0
	for range seen.Range {
		snapshots++
	}
	if snapshots != 1 {
		t.Errorf("they read the cluster %d times", snapshots)
	}
}

func TestAReaderSeesEveryWriteThatCameBeforeIt(t *testing.T) {
	r := newSharedRig(t)
	r.take(t, time.Now())
	gaveUp, giveUp := context.WithCancel(t.Context())
	giveUp()

	node := r.Node("new")
	since := time.Now()
	_ = r.Use(gaveUp, r.api, since, func(*snapshot.Cluster) error { return nil }) // Its failure is not the next reader's.

	if r.take(t, since).Node(node) == nil {
		t.Error("the snapshot lacks the node")
	}
}

func TestASnapshotIsDroppedWhenNobodyReadsIt(t *testing.T) {
	r := newSharedRig(t)
	taken := weak.Make(r.take(t, time.Now()))

	harness.Eventually(t, "the snapshot to be garbage", func() bool {
		runtime.GC()
		return taken.Value() == nil
	})
	runtime.KeepAlive(r.Shared)
}

func TestReplicasShareTheirNeedsAndTheirRequestsAreSummed(t *testing.T) {
	r := newSharedRig(t)
	name := r.Node("a")
	r.Deployment("web", name, 3, func(p *corev1.PodTemplateSpec) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m")}
	})

	node := r.take(t, time.Now()).Node(name)

	if len(node.Pods) != 3 || node.Pods[0].Needs != node.Pods[2].Needs {
		t.Errorf("the pods are %+v", node.Pods)
	}
	if cpu, pods := node.Requested.Of(corev1.ResourceCPU), node.Requested.Of(corev1.ResourcePods); cpu != 750 || pods != 3 {
		t.Errorf("%d pods request %dm", pods, cpu)
	}
}
