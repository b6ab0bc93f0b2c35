package main

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	policyv1 "k8s.io/api/policy/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/localcluster"
)

// measureBlocked counts the requests of a drain's first minute behind a PDB
// that never allows a disruption. Nothing is timed, so both contenders run at once.
func measureBlocked(t harness.TB, o options, r *results) {
	const pods = 20
	a := newArena(t, o, harness.AgentOptions{})
	block := func() string {
		f := harness.NewFixture(t, a.Cluster)
		node := f.Node("old")
		f.Deployment("app", node, pods)
		f.Budget("app", "app", harness.MaxUnavailable("0"))
		return node
	}
	ours, theirs := block(), block()

	start := time.Now()
	id := a.Operator.Create(t, harness.Drain(ours, &sluicev1.DrainNode{EvictionTimeout: durationpb.New(time.Minute)})).GetId()
	r.Blocked = &blockedResult{Pods: pods, Requests: map[string]int{}}
	if o.rivals {
		if err := a.kubectlDrain(theirs, "--timeout=1m"); err == nil || !strings.Contains(err.Error(), "disruption budget") {
			t.Fatalf("kubectl was not blocked by the PDB: %v", err)
		}
		r.Blocked.Requests[kubectl] = len(a.requests(kubectl, start))
	}
	if status := a.Operator.Wait(t, id).GetStatus(); status.GetReason() != sluicev1.Reason_REASON_DISRUPTION_BUDGET {
		t.Fatalf("the drain was not blocked by the PDB: %v", status)
	}
	r.Blocked.Requests[sluice] = len(a.requests(sluice, start))
}

// measureLatency times reactions from the arrival of their cause at the API
// server, so each figure includes that write and the watch that carries it.
func measureLatency(t harness.TB, o options, r *results) {
	o.rivals = false
	a := newArena(t, o, harness.AgentOptions{})
	// Long enough that the wait after the cordon is over when the last pod goes.
	w := workload{deployments: 1, replicas: 4, start: 300 * time.Millisecond, stop: 200 * time.Millisecond, budgeted: true}
	r.Latency = &latencyResult{}
	for range 3 * o.runs {
		f, node := w.deploy(a)
		d := a.drain(sluice, f, []string{node}, &runs{})
		all := a.Cluster.Requests(t).Since(d.start).Where(func(r localcluster.Request) bool { return r.Namespace == f.Namespace })
		cordons, removals := d.requests.Of("patch", "nodes"), all.Of("delete", "pods")
		if len(cordons) == 0 || len(removals) == 0 {
			t.Fatalf("the audit log lacks the cordon or the pods' removal:\n%v", all)
		}
		r.Latency.CreateToCordon.add(cordons[0].Time.Sub(d.start).Seconds())
		r.Latency.LastPodToResult.add(d.done[0] - removals[len(removals)-1].Time.Sub(d.start).Seconds())
		for _, delay := range budgetReactions(t, all) {
			r.Latency.BudgetToEviction.add(delay.Seconds())
		}
	}
}

// budgetReactions pairs each time that the one PDB allowed a disruption with the eviction that used it.
func budgetReactions(t harness.TB, requests localcluster.Requests) (delays []time.Duration) {
	var opened time.Time
	for _, r := range requests {
		switch {
		case r.Target() == "poddisruptionbudgets/status" && r.Code == http.StatusOK && opened.IsZero():
			var budget policyv1.PodDisruptionBudget
			harness.Check(t, json.Unmarshal(r.Body, &budget))
			if budget.Status.DisruptionsAllowed > 0 {
				opened = r.Time
			}
		case r.Target() == "pods/eviction" && r.Code == http.StatusCreated && !opened.IsZero():
			delays, opened = append(delays, r.Time.Sub(opened)), time.Time{}
		}
	}
	return delays
}
