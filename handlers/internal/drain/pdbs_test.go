package drain

import (
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/test/harness"
)

// subscribed returns the shared watch on a namespace whose PDB allows two disruptions.
func subscribed(t *testing.T) (*sharedPDBs, *pdbCache, *harness.Fixture) {
	t.Helper()
	cluster := harness.SharedCluster(t)
	f := harness.NewFixture(t, cluster)
	f.Deployment("web", f.Node("a"), 4)
	f.Budget("web", "web", harness.MinAvailable("2"))
	api, err := kube.New(cluster.Config)
	harness.Check(t, err)
	pdbs := newSharedPDBs(api)
	t.Cleanup(pdbs.Hold())
	cache, err := pdbs.Open(t.Context(), api)
	harness.Check(t, err)
	harness.Eventually(t, "the PDB's status", func() bool { return pdbs.in(cache, f.Namespace)[0].Allowed == 2 })
	return pdbs, cache, f
}

// claimAll has many drains claim at once, until the PDB has no disruption left, and counts the claims.
func claimAll(pdbs *sharedPDBs, cache *pdbCache, namespace string) int32 {
	var (
		claimed atomic.Int32
		drains  sync.WaitGroup
	)
	for range 32 {
		drains.Go(func() {
			for pdb := pdbs.in(cache, namespace)[0]; pdb.Taken < pdb.Allowed; pdb = pdbs.in(cache, namespace)[0] {
				if release, ok := pdbs.claim(cache, &pdb); ok {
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
	pdbs, cache, f := subscribed(t)

	release, ok := pdbs.claim(cache, &model.PDB{Namespace: f.Namespace, Name: "web"})
	if !ok {
		t.Fatal("the first claim failed")
	}
	release(false) // A refused eviction has used nothing.
	if got := claimAll(pdbs, cache, f.Namespace); got != 2 {
		t.Fatalf("%d claims on two disruptions", got)
	}

	_, err := harness.SharedCluster(t).Client.PolicyV1().PodDisruptionBudgets(f.Namespace).Patch(t.Context(), "web",
		types.MergePatchType, []byte(`{"spec":{"minAvailable":3}}`), metav1.PatchOptions{})
	harness.Check(t, err)
	harness.Eventually(t, "the PDB's new status", func() bool { return pdbs.in(cache, f.Namespace)[0].Allowed == 1 })
	if got := claimAll(pdbs, cache, f.Namespace); got != 1 {
		t.Errorf("%d claims on the one disruption of its next version", got)
	}
}
