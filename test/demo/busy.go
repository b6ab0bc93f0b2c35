package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sluice/sluice/test/harness"
)

// keepBusy gives the console something to show: drains that stay stuck, and a slow rollout. They have nodes of
// their own, so n1 to n3 are left for the user.
func keepBusy(t harness.TB, p playground) {
	shop := harness.NamedFixture(t, p.cluster, "shop")
	addNodes(shop, "db", 4)
	shop.StatefulSet("ledger", "db-1", 1, requests("3", "20Gi"))
	shop.Budget("ledger", "ledger", harness.MinAvailable("1"))
	shop.Deployment("cart", "db-1", 2, requests("500m", "1Gi"))
	shop.Deployment("export", "db-2", 1, requests("2", "4Gi"), harness.Annotation("karpenter.sh/do-not-disrupt", "true"))

	search := harness.NamedFixture(t, p.cluster, "search")
	addNodes(search, "green", 12)
	search.Deployment("query", "", 18, requests("2", "6Gi"), harness.StartsIn(time.Second))
	search.Budget("query", "query", harness.MaxUnavailable("2"))

	env := []string{"KUBECONFIG=" + p.cluster.Admin.Kubeconfig, "SLUICE_SERVER=" + p.server, "SLUICE_PLAINTEXT=true", "XDG_CONFIG_HOME=" + t.TempDir()}
	sluice := harness.Binary(t, "sluice")
	for _, args := range [][]string{
		{"drain", "db-1", "--timeout", "24h", "--note", "Failing disk"},
		{"drain", "db-2", "--timeout", "24h", "--note", "Scale down"},
		{"rollout", "start", "-l", "pool=green", "--reboot", "--max-unavailable", "2", "--canary", "0", "--soak", "3m", "--note", "Kernel update"},
	} {
		harness.Run(t, "", env, sluice, append(args, "--no-wait")...)
	}
	// It takes the tasks of any rollout, so one that is started in the console runs too.
	harness.NewProgram(t, sluice, []string{"rollout", "serve", "--hook", harness.Build(t, "./examples/hook")}, env).Launch(t)
}

// addNodes adds POOL-1 and so on, over three zones.
func addNodes(f *harness.Fixture, pool string, count int) {
	for i := range count {
		f.Node("", func(n *corev1.Node) {
			n.Name = fmt.Sprintf("%s-%d", pool, i+1)
			n.Labels[corev1.LabelHostname], n.Labels["pool"] = n.Name, pool
			n.Labels[corev1.LabelTopologyZone] = fmt.Sprintf("zone-%c", 'a'+i%3)
			n.Status.Allocatable[corev1.ResourceCPU], n.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("8"), resource.MustParse("32Gi")
		})
	}
}

func requests(cpu, memory string) harness.PodOption {
	return func(p *corev1.PodTemplateSpec) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory),
		}
	}
}
