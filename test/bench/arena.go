package main

import (
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
	"github.com/sluice/sluice/test/toolchain"
)

// The contenders.
const (
	sluice  = "sluice"
	library = "library"
	kubectl = "kubectl"
)

// An arena is a cluster on which the contenders take turns.
type arena struct {
	*harness.Stack

	t          harness.TB
	contenders []string
	// rival is a ServiceAccount like the agent's, so that the API server gives
	// every contender the same priority.
	rival             localcluster.Identity
	kubectl, libdrain string
	home              string
}

func newArena(t harness.TB, o options, agent harness.AgentOptions) *arena {
	a := &arena{t: t, contenders: []string{sluice}, Stack: harness.StartStack(t, harness.NewCluster(t), agent)}
	if !o.rivals {
		return a
	}
	a.contenders = append(a.contenders, library, kubectl)
	var err error
	a.rival, err = a.Cluster.ServiceAccount(t.Context(), harness.AgentNamespace, "rival")
	harness.Check(t, err)
	everything := []string{"*"}
	a.Cluster.Grant(t, a.rival, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: "rival"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: everything, Resources: everything, Verbs: everything}},
	})

	root := harness.Root(t)
	a.home, a.kubectl, a.libdrain = t.TempDir(), harness.Tool(t, toolchain.Kubectl), filepath.Join(root, "bin", "test", "libdrain")
	harness.Run(t, filepath.Join(root, "test", "bench", "libdrain"), []string{"CGO_ENABLED=0"}, "go", "build", "-trimpath", "-buildvcs=false", "-o", a.libdrain)
	harness.Check(t, a.runKubectl("get", "nodes")) // Fills its discovery cache.
	return a
}

func (a *arena) runKubectl(args ...string) error {
	_, err := harness.Try(a.t, "", []string{"HOME=" + a.home, "KUBECONFIG=" + a.rival.Kubeconfig}, a.kubectl, args...)
	return err
}

func (a *arena) kubectlDrain(node string, flags ...string) error {
	return a.runKubectl(append([]string{"drain", node, "--ignore-daemonsets", "--force"}, flags...)...)
}

// A drained is one timed drain of one or more nodes.
type drained struct {
	start time.Time
	// done holds each node's time.
	done     samples
	requests localcluster.Requests
}

// drain has the contender drain all the nodes at once, checks that they really
// are empty, and adds the measurements to into.
func (a *arena) drain(contender string, f *harness.Fixture, nodes []string, into *runs) drained {
	awaitIdle(a.t, a.Cluster)
	agent := a.Agent.Process().PID()
	clusterCPU, agentCPU := cpuSeconds(a.t, a.Cluster.PIDs()...), cpuSeconds(a.t, agent)

	d := drained{start: time.Now(), done: make(samples, len(nodes))}
	var group errgroup.Group
	for i, node := range nodes {
		group.Go(func() error {
			took, err := a.drainNode(contender, node)
			d.done[i] = took.Seconds()
			return err
		})
	}
	harness.Check(a.t, group.Wait())

	into.Seconds.add(d.done.max())
	into.ClusterCPU.add(cpuSeconds(a.t, a.Cluster.PIDs()...) - clusterCPU)
	if contender == sluice {
		into.AgentCPU.add(cpuSeconds(a.t, agent) - agentCPU)
	}
	for _, node := range nodes {
		if left := f.PodsOn(node); len(left) > 0 {
			a.t.Fatalf("%s reported success with %d pods on %s", contender, len(left), node)
		}
	}
	d.requests = a.requests(contender, d.start)
	into.Requests.add(float64(len(d.requests)))
	a.t.Logf("  %-8s %6.2f s %6d requests", contender, d.done.max(), len(d.requests))
	return d
}

func (a *arena) drainNode(contender, node string) (time.Duration, error) {
	start := time.Now()
	switch contender {
	case kubectl:
		err := a.kubectlDrain(node)
		return time.Since(start), err
	case library:
		out, err := harness.Try(a.t, "", nil, a.libdrain, a.rival.Kubeconfig, node)
		if err != nil {
			return 0, err
		}
		nanoseconds, err := strconv.ParseInt(strings.TrimSpace(out), 10, 64)
		return time.Duration(nanoseconds), err
	default:
		if status := a.Operator.Run(a.t, harness.Drain(node, &sluicev1.DrainNode{})).GetStatus(); !status.GetSafeToPowerOff() {
			a.t.Fatalf("the drain of %s ended as %v", node, status)
		}
		return time.Since(start), nil
	}
}

// requests returns what the contender has asked of the API server, Events aside.
func (a *arena) requests(contender string, since time.Time) localcluster.Requests {
	id := a.rival
	if contender == sluice {
		id = a.Agent.Identity
	}
	return a.Cluster.Requests(a.t).By(id).Since(since).Where(func(r localcluster.Request) bool { return r.Resource != "events" })
}

func grantedEvictions(requests localcluster.Requests) localcluster.Requests {
	return requests.Of("create", "pods/eviction").Where(func(r localcluster.Request) bool { return r.Code == http.StatusCreated })
}

// awaitIdle waits until the control plane is nearly idle, so that no drain pays for
// its set-up or for the one before.
func awaitIdle(t harness.TB, c *harness.Cluster) {
	const window, idleShare = 500 * time.Millisecond, 0.1
	harness.Eventually(t, "an idle control plane", func() bool {
		before := cpuSeconds(t, c.PIDs()...)
		time.Sleep(window)
		return cpuSeconds(t, c.PIDs()...)-before < idleShare*window.Seconds()
	})
}
