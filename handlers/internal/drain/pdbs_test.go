package drain

import (
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/test/harness"
)

// subscribed returns the shared watch, with one reader, on a namespace whose PDB allows two disruptions.
func subscribed(t *testing.T) (*sharedPDBs, *harness.Fixture, wake.Signal) {
	t.Helper()
	cluster := harness.SharedCluster(t)
	f := harness.NewFixture(t, cluster)
	f.Deployment("web", f.Node("a"), 4)
	f.Budget("web", "web", harness.MinAvailable("2"))
	api, err := kube.New(cluster.Config)
	harness.Check(t, err)
	pdbs, reader := newSharedPDBs(api), wake.New()
	harness.Check(t, pdbs.subscribe(t.Context(), api, reader))
	t.Cleanup(func() { pdbs.unsubscribe(reader) })
	harness.Eventually(t, "the PDB's status", func() bool { return pdbs.in(f.Namespace)[0].Allowed == 2 })
	return pdbs, f, reader
}

// claimAll has many drains claim at once, until the PDB has no disruption left, and counts the claims.
func claimAll(pdbs *sharedPDBs, namespace string) int32 {
	var (
		claimed atomic.Int32
		drains  sync.WaitGroup
	)
	for range 32 {
		drains.Go(func() {
			for pdb := pdbs.in(namespace)[0]; pdb.Taken < pdb.Allowed; pdb = pdbs.in(namespace)[0] {
				if release, ok := pdbs.claim(&pdb); ok {
					claimed.Add(1)
					release(true)
				}
			}
		})
	}
	drains.Wait()
	return claimed.Load()
}

func TestConcurrentDrainsUseEachDisruptionOnce(t *testing.T) {
	pdbs, f, _ := subscribed(t)

	release, ok := pdbs.claim(&model.PDB{Namespace: f.Namespace, Name: "web"})
	if !ok {
		t.Fatal("the first claim failed")
	}
	release(false) // A refused eviction has used nothing.
	if got := claimAll(pdbs, f.Namespace); got != 2 {
		t.Fatalf("%d claims on two disruptions", got)
	}

	_, err := harness.SharedCluster(t).Client.PolicyV1().PodDisruptionBudgets(f.Namespace).Patch(t.Context(), "web",
		types.MergePatchType, []byte(`{"spec":{"minAvailable":3}}`), metav1.PatchOptions{})
	harness.Check(t, err)
	harness.Eventually(t, "the PDB's new status", func() bool { return pdbs.in(f.Namespace)[0].Allowed == 1 })
	if got := claimAll(pdbs, f.Namespace); got != 1 {
		t.Errorf("%d claims on the one disruption of its next version", got)
	}
}

func TestTheWatchOnPDBsLastsExactlyAsLongAsItHasReaders(t *testing.T) {
	pdbs, f, first := subscribed(t)
	pdbs.unsubscribe(first)

	var drains sync.WaitGroup
	for range 16 {
		drains.Go(func() {
			for range 10 {
				reader := wake.New()
				if err := pdbs.subscribe(t.Context(), pdbs.api, reader); err != nil || len(pdbs.in(f.Namespace)) != 1 {
					t.Errorf("a reader does not see the PDB: %v", err)
				}
				pdbs.unsubscribe(reader)
			}
		})
	}
	drains.Wait()

	if pdbs.watch() != nil {
		t.Error("the watch has outlived its last reader")
	}
}
