package main

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// largeSizes are in nodes: a usual large cluster, and the largest that Kubernetes supports.
var largeSizes = []int{500, 5000}

// large is one large cluster. Each measurement gets a new server and agent on it.
type large struct {
	cluster  *harness.Cluster
	nodes    int
	verdicts []verdict
}

// measureLarge returns a table with a column for each size. A target must be met at both.
func measureLarge(t harness.TB, sizes []int) string {
	heading := []string{"Measure"}
	var columns [][]verdict
	for _, nodes := range sizes {
		heading = append(heading, fmt.Sprintf("%d nodes, %d pods", nodes, nodes*(daemonsPerNode+replicasPerNode)))
		t.Logf("%s:", heading[len(heading)-1])
		harness.Scope(t, func(t harness.TB) {
			l := newLarge(t, nodes)
			// Only the last changes the cluster.
			for _, measure := range []func(harness.TB){l.dryRuns, l.plans, l.listing, l.waitingDrains, l.drains} {
				harness.Scope(t, measure)
			}
			columns = append(columns, l.verdicts)
		})
	}
	rows := table{append(heading, "Target", "")}
	for i, first := range columns[0] {
		row, met := []string{first.what}, true
		for _, column := range columns {
			row, met = append(row, column[i].measured), met && column[i].met
		}
		rows = append(rows, append(row, first.target, verdict{target: first.target, met: met}.outcome()))
	}
	return rows.String()
}

func newLarge(t harness.TB, nodes int) *large {
	local, err := localcluster.StartBare(t.Context())
	harness.Check(t, err)
	l := &large{cluster: harness.AdoptCluster(t, local), nodes: nodes}
	harness.Check(t, local.Seed(t.Context(), largeCluster(nodes)))
	awaitIdle(t, l.cluster)
	return l
}

func (l *large) add(t harness.TB, v verdict) {
	t.Logf("  %s: %s", v.what, v.measured)
	l.verdicts = append(l.verdicts, v)
}

func (l *large) addMemory(t harness.TB, what string, mebibytes, limit float64) {
	l.add(t, verdict{what, fmt.Sprintf("%.1f MiB", mebibytes), fmt.Sprintf("under %g MiB", limit), mebibytes < limit})
}

// start gives the agent the Go memory limit that it would take from the chart's default of 512Mi.
func (l *large) start(t harness.TB, policy string) (stack *harness.Stack, pid int) {
	stack = harness.StartStack(t, l.cluster, harness.AgentOptions{Policy: policy, Env: []string{"GOMEMLIMIT=460MiB"}})
	return stack, stack.Agent.Process().PID()
}

// createDrains creates a drain for each of the first nodes, all at once.
func createDrains(t harness.TB, s *harness.Stack, count int, dryRun bool) (ids []string) {
	ids = make([]string, count)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range ids {
		group.Go(func() error {
			drain := harness.Drain(nodeName(i), &sluicev1.DrainNode{})
			drain.DryRun = dryRun
			response, err := s.Operator.Client.CreateAction(t.Context(), &sluicev1.CreateActionRequest{Cluster: s.Operator.Cluster, Spec: drain})
			ids[i] = response.GetAction().GetId()
			return err
		})
	}
	harness.Check(t, group.Wait())
	return ids
}

func awaitSuccess(t harness.TB, s *harness.Stack, ids ...string) {
	for _, id := range ids {
		if status := s.Operator.Wait(t, id).GetStatus(); status.GetState() != sluicev1.State_STATE_SUCCEEDED {
			t.Fatalf("an action ended as %v", status)
		}
	}
}

func (l *large) dryRuns(t harness.TB) {
	const burst = 64
	s, pid := l.start(t, "maxUnavailable: 10%")
	cost := func(count int) float64 {
		before := cpuSeconds(t, pid)
		awaitSuccess(t, s, createDrains(t, s, count, true)...)
		return cpuSeconds(t, pid) - before
	}
	l.addMemory(t, "Agent's memory when it has just started", residentMiB(t, pid), 40)
	one, many := cost(1), cost(burst)
	l.add(t, verdict{"Agent's CPU for one dry run", fmt.Sprintf("%.2f s", one), "", true})
	l.add(t, verdict{fmt.Sprint("For ", burst, " at once, against one"), fmt.Sprintf("%.1f×", many/one), "at most 3×", many <= 3*one})
	l.addMemory(t, "Agent's peak memory in them", peakMiB(t, pid), 256)

	pool, began := harness.DrainPool(&sluicev1.DrainPool{NodeSelector: "pool=pool-0", MaxUnavailable: "2%"}), time.Now()
	pool.DryRun = true
	awaitSuccess(t, s, s.Operator.Create(t, pool).GetId())
	l.addLists(t, "Full lists of any resource, in a pool's dry run of 2% of the nodes", s.Agent.Requests(t).Since(began), 3)

	time.Sleep(15 * time.Second)
	l.addMemory(t, "Agent's memory when it has been idle for 15 s after that", residentMiB(t, pid), 40)
}

func (l *large) waitingDrains(t harness.TB) {
	taken := largeNode(2 * l.nodes)
	taken.Spec.Unschedulable = true
	harness.Check(t, l.cluster.Seed(t.Context(), []localcluster.Object{taken}))
	s, pid := l.start(t, "maxUnavailable: 1")
	for _, id := range createDrains(t, s, l.nodes, false) {
		s.Operator.WaitFor(t, id, "a wait", func(s *sluicev1.Status) bool { return s.GetReason() == sluicev1.Reason_REASON_NO_ROOM })
	}
	const window = 15 * time.Second
	before := cpuSeconds(t, pid)
	time.Sleep(window)
	l.addMemory(t, "Agent's peak memory with a drain waiting for every node", peakMiB(t, pid), 150)
	l.add(t, verdict{"Its CPU while they wait", fmt.Sprintf("%.0f%% of a core", 100*(cpuSeconds(t, pid)-before)/window.Seconds()), "", true})
	s.Agent.Kill()
	harness.Check(t, l.cluster.Client.CoreV1().Nodes().Delete(t.Context(), taken.Name, metav1.DeleteOptions{}))
}

// drains leaves places under the limit for all drains but one, which then waits until ten nodes have joined.
func (l *large) drains(t harness.TB) {
	count, nodes := l.nodes*3/100, l.cluster.Client.CoreV1().Nodes()
	for i := range l.nodes/10 - count {
		_, err := nodes.Patch(t.Context(), nodeName(l.nodes-1-i), types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
		harness.Check(t, err)
	}
	s, _ := l.start(t, "maxUnavailable: 10%")
	ids := createDrains(t, s, count+1, false)
	harness.Eventually(t, "all drains but one", func() bool {
		ids = slices.DeleteFunc(ids, func(id string) bool { return s.Operator.Get(t, id).GetStatus().GetSafeToPowerOff() })
		return len(ids) <= 1
	})
	if len(ids) == 0 || s.Operator.Get(t, ids[0]).GetStatus().GetReason() != sluicev1.Reason_REASON_NO_ROOM {
		t.Fatalf("more nodes were drained than maxUnavailable allows")
	}
	l.addLists(t, "Full lists of any resource, in draining 3% of the nodes under `maxUnavailable: 10%`", s.Agent.Requests(t), 3)

	joined := time.Now()
	for i := range 10 {
		node := largeNode(l.nodes + i)
		node.ManagedFields = nil
		_, err := nodes.Create(t.Context(), node, metav1.CreateOptions{})
		harness.Check(t, err)
	}
	awaitSuccess(t, s, ids...)
	l.addLists(t, "Full lists when ten nodes join, and so let a waiting drain start", s.Agent.Requests(t).Since(joined), 0)
}

// addLists counts the lists of the resource that has the most. A list is full if it has no selector, and its pages count as one.
func (l *large) addLists(t harness.TB, what string, requests localcluster.Requests, limit int) {
	lists := map[string]int{"": 0}
	for _, r := range requests {
		_, text, _ := strings.Cut(r.URI, "?")
		query, err := url.ParseQuery(text)
		harness.Check(t, err)
		if r.Verb == "list" && !query.Has("continue") && !query.Has("fieldSelector") && !query.Has("labelSelector") {
			lists[r.Resource]++
		}
	}
	most := slices.Max(slices.Collect(maps.Values(lists)))
	l.add(t, verdict{what, fmt.Sprint(most), fmt.Sprint("at most ", limit), most <= limit})
}
