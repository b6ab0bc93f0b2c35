package rollouts

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/internal/base/clock"
	v1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/cloud"
	"github.com/sluice/sluice/test/harness"
)

var (
	seed   = flag.Uint64("seed", 1, "picks the faults, and when they come")
	size   = flag.Int("nodes", 3, "how many nodes each of the three pools has")
	faults = flag.Int("faults", 6, "the most processes to kill")
)

// Three rollouts share a server, an agent and a runner, which are killed in turn for as long as any of them runs.
func TestRolloutsSurviveKills(t *testing.T) {
	t.Parallel()
	const lease = 4 * time.Second
	s := newStack(t, "--lease-duration", lease.String())
	plans := []*plan{
		{flags: "--replace --max-surge 2 --max-unavailable 0", tasks: []string{"add", "remove"}, surge: 2},
		{flags: "--replace --max-unavailable 2", tasks: []string{"add", "remove"}, unavailable: 2},
		{flags: "--reboot --max-unavailable 2", tasks: []string{"reboot"}, unavailable: 2},
	}
	for _, p := range plans {
		p.prepare(t, s)
	}
	runner := s.serve(cloud.Hook(t, func(task cloud.Task) error {
		return plans[slices.IndexFunc(plans, func(p *plan) bool { return slices.Contains(p.Old, task.Node) })].Perform(task)
	}))
	for _, p := range plans {
		p.id = s.start(p.Pool, p.flags)
	}

	go s.releaseCutOffEvictions(t.Context())

	random, killed := rand.New(rand.NewPCG(*seed, 0)), map[string]int{}
	victims := map[string]*harness.Program{"server": s.Server.Program, "agent": s.Agent.Program, "runner": runner}
	var round []string
	for i := 0; i < *faults && slices.ContainsFunc(plans, func(p *plan) bool { return s.get(p.id).GetFinishTime() == nil }); i++ {
		if i%3 == 0 {
			round = []string{"server", "agent", "runner"}
			random.Shuffle(3, func(a, b int) { round[a], round[b] = round[b], round[a] })
			// Otherwise an action could lose its agent five times in a row, and rightly fail.
			s.awaitProgress(plans)
		}
		time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
		victim := victims[round[i%3]]
		t.Log(time.Now().Format(time.TimeOnly), "kill -9 the", round[i%3])
		victim.Kill()
		killed[round[i%3]]++
		time.Sleep(time.Duration(random.Int64N(int64(lease / 2))))
		s.launch(victim)
	}

	for _, p := range plans {
		s.await(p.id, v1.RolloutState_ROLLOUT_STATE_SUCCEEDED)
		p.judge(t, s)
	}
	if t.Logf("killed %v", killed); len(killed) < len(victims) {
		t.Errorf("the rollouts ended before each process had been killed")
	}
}

// awaitProgress returns once some node has moved on a stage, or all have ended.
func (s *stack) awaitProgress(plans []*plan) {
	stages := func() (all []v1.RolloutStage) {
		for _, p := range plans {
			for _, node := range s.get(p.id).GetNodes() {
				all = append(all, node.GetStage())
			}
		}
		return all
	}
	before := stages()
	harness.Eventually(s.t, "a rollout to get on", func() bool {
		now := stages()
		return !slices.Equal(now, before) || slices.Min(now) >= v1.RolloutStage_ROLLOUT_STAGE_DONE
	})
}

// releaseCutOffEvictions does after three seconds what Kubernetes does after two minutes. An eviction whose sender
// is killed can use up its PDB's disruption, and still not delete its pod.
func (s *stack) releaseCutOffEvictions(ctx context.Context) {
	for clock.Sleep(ctx, time.Second) == nil {
		pdbs, err := s.Cluster.Client.PolicyV1().PodDisruptionBudgets("").List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		for _, pdb := range pdbs.Items {
			before := len(pdb.Status.DisruptedPods)
			maps.DeleteFunc(pdb.Status.DisruptedPods, func(_ string, at metav1.Time) bool { return time.Since(at.Time) > 3*time.Second })
			if len(pdb.Status.DisruptedPods) < before {
				_, _ = s.Cluster.Client.PolicyV1().PodDisruptionBudgets(pdb.Namespace).UpdateStatus(ctx, &pdb, metav1.UpdateOptions{}) // The next round tries again.
			}
		}
	}
}

// A plan is one rollout, and what it may do.
type plan struct {
	*cloud.Pool
	flags              string
	tasks              []string
	surge, unavailable int

	id                      string
	fewestNodes, fewestPods func() int
}

const replicas = 4

func (p *plan) prepare(t *testing.T, s *stack) {
	t.Helper()
	p.Pool = cloud.NewPool(t, s.Cluster, *size, time.Second)
	for i := range max(*size/3, 1) {
		app := fmt.Sprint("web", i)
		p.Deployment(app, "", replicas, harness.StopsIn(200*time.Millisecond))
		p.Budget(app, app, harness.MaxUnavailable("1"))
	}
	p.fewestNodes, p.fewestPods = p.FewestNodes(), p.FewestPods()
}

func (p *plan) judge(t *testing.T, s *stack) {
	t.Helper()
	record := p.Record()
	t.Logf("%s: %d tasks, %d delivered again; at least %d nodes served, of at most %d machines", p.flags, len(record.Tasks), record.Repeats, p.fewestNodes(), record.MostMachines)
	for _, node := range p.Old {
		for _, kind := range p.tasks {
			if n := record.Tasks[kind+" "+node]; n != 1 {
				t.Errorf("%s: %d tasks to %s %s", p.flags, n, kind, node)
			}
		}
	}
	if len(record.Tasks) != *size*len(p.tasks) || record.MostMachines > *size+p.surge || p.fewestNodes() < *size-p.unavailable || p.fewestPods() < replicas-1 {
		t.Errorf("%s passed a limit, or a PDB, with %d Ready pods: %+v", p.flags, p.fewestPods(), record)
	}
	nodes := s.wantInService(p.Pool)
	if old := slices.ContainsFunc(nodes, func(name string) bool { return slices.Contains(p.Old, name) }); len(nodes) != *size || old == strings.Contains(p.flags, "--replace") {
		t.Errorf("%s left the nodes %v", p.flags, nodes)
	}
}
