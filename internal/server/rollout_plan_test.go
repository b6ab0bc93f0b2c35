package server

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// predictions is what a pool's agent says to listings and plans. Node n1 has one pod, n2 two, and so on.
type predictions struct {
	allowance *sluicev1.Allowance
	// shortOf is how many new nodes the moved pods need.
	shortOf int
	// together and alone say why a node's drain would fail in a plan for many, and by itself.
	together, alone map[string]sluicev1.Reason
	pods            []*sluicev1.PodReport
}

func (p predictions) answer(nodes int, plans *atomic.Int32) func(*sluicev1.ActionSpec) *sluicev1.Status {
	return func(s *sluicev1.ActionSpec) *sluicev1.Status {
		status := &sluicev1.Status{State: sluicev1.State_STATE_SUCCEEDED}
		switch query := s.GetPlanRemoval(); {
		case s.GetInspectNodes() != nil:
			status.NodePage = &sluicev1.NodePage{Allowance: p.allowance}
			for i := range nodes {
				name := fmt.Sprint("n", i+1)
				status.NodePage.Nodes = append(status.NodePage.Nodes, &sluicev1.Node{
					Name: name, WorkloadPods: int32(i + 1), Removability: &sluicev1.Removability{Reason: p.alone[name]},
				})
			}
		case query != nil:
			plans.Add(1)
			status.Plan, status.Pods = &sluicev1.RemovalPlan{UnschedulableCount: int32(max(p.shortOf-len(query.GetAddNodes()), 0))}, p.pods
			for _, name := range query.GetNodes() {
				report := &sluicev1.NodeReport{Name: name, State: sluicev1.State_STATE_SUCCEEDED, Reason: p.together[name]}
				if report.GetReason() != 0 {
					report.State, report.Message = sluicev1.State_STATE_FAILED, "it would fail"
				}
				status.Nodes = append(status.Nodes, report)
			}
		default:
			return nil
		}
		return status
	}
}

func TestAPlanFindsBlockersSurgeAndWaits(t *testing.T) {
	t.Parallel()
	const pdb, returned = sluicev1.Reason_REASON_DISRUPTION_BUDGET, sluicev1.Reason_REASON_RETURNED
	type reasons = map[string]sluicev1.Reason
	stays := func(node string, reason sluicev1.Reason) *sluicev1.PodReport {
		return &sluicev1.PodReport{NodeName: node, Outcome: sluicev1.Outcome_OUTCOME_LEFT, Reason: reason}
	}
	closedNow := strings.ToLower(time.Now().UTC().AddDate(0, 0, 3).Weekday().String()[:3]) + " 01:00-02:00 UTC"
	r := start(t, "", Options{})
	for name, c := range map[string]struct {
		nodes       int
		spec        *sluicev1.RolloutSpec
		predictions predictions
		// want has the width, the surge needed and the blocked nodes.
		want     string
		warnings []string
	}{
		"roomy":  {3, &sluicev1.RolloutSpec{Mode: replace, MaxSurge: "5"}, predictions{}, "3 0 []", nil},
		"tight":  {20, &sluicev1.RolloutSpec{Mode: replace, MaxSurge: "4", MaxUnavailable: "12"}, predictions{shortOf: 7}, "16 7 []", []string{"the surge needed is 7, and max_surge is 4"}},
		"enough": {4, &sluicev1.RolloutSpec{Mode: replace, MaxSurge: "1"}, predictions{shortOf: 1}, "2 1 []", nil},
		"large":  {1500, &sluicev1.RolloutSpec{Mode: replace, MaxSurge: "159"}, predictions{shortOf: 33}, "160 40 []", []string{"40 new nodes are enough, and 30 are too few"}},
		"blocked": {4, &sluicev1.RolloutSpec{Mode: replace}, predictions{
			together: reasons{"n1": pdb}, alone: reasons{"n4": returned},
			pods: []*sluicev1.PodReport{stays("n2", sluicev1.Reason_REASON_DAEMON_SET), stays("n3", sluicev1.Reason_REASON_AGENT_POD)},
		}, "1 0 [n1 REASON_DISRUPTION_BUDGET n3 REASON_AGENT_POD n4 REASON_RETURNED]", nil},
		"pinned": {
			3, &sluicev1.RolloutSpec{Mode: reboot}, predictions{shortOf: 9, together: reasons{"n2": pdb, "n3": pdb}, alone: reasons{"n3": pdb}},
			"1 none [n3 REASON_DISRUPTION_BUDGET]", []string{"would find no other node"},
		},
		"paused": {1, &sluicev1.RolloutSpec{Mode: reboot, Window: closedNow}, predictions{allowance: &sluicev1.Allowance{Paused: true}}, "1 0 []", []string{"window opens", "policy is paused"}},
		"frozen": {1, &sluicev1.RolloutSpec{Mode: reboot}, predictions{allowance: &sluicev1.Allowance{Closure: &sluicev1.Closure{Rule: "freezes"}}}, "1 0 []", []string{"policy's freezes"}},
		"limit":  {3, &sluicev1.RolloutSpec{Mode: reboot, MaxUnavailable: "2"}, predictions{allowance: &sluicev1.Allowance{NodesLeft: new(int32(1))}}, "2 0 []", []string{"maxUnavailable lets 1 more"}},
	} {
		check(t, errorOf(r.CreateCluster(r.root(), &sluicev1.CreateClusterRequest{Name: name})))
		p, plans := newPool(t, name, c.nodes), &atomic.Int32{}
		p.answer = c.predictions.answer(c.nodes, plans)
		p.connect(r)
		c.spec.Clusters, c.spec.NodeSelector = []string{name}, "all"
		plan, surge, blocked := r.plan(c.spec), "none", []string{}
		if plan.SurgeNeeded != nil {
			surge = fmt.Sprint(plan.GetSurgeNeeded())
		}
		for _, n := range plan.GetNodes() {
			if equal(t, name+": a node's pods", fmt.Sprint("n", n.GetWorkloadPods()), n.GetName()); n.GetBlocker() != "" {
				blocked = append(blocked, n.GetName(), n.GetReason().String())
			}
		}
		equal(t, name, fmt.Sprintf("%d %s %v", plan.GetWidth(), surge, blocked), c.want)
		if !slices.EqualFunc(plan.GetWarnings(), c.warnings, strings.Contains) || plans.Load() > int32(7+c.nodes/1000) {
			t.Errorf("%s: %d plans gave the warnings %q, want %q", name, plans.Load(), plan.GetWarnings(), c.warnings)
		}
		_, actions, _ := p.counts()
		equal(t, name+": actions", actions, "map[]")
	}
}

func (r *rig) plan(spec *sluicev1.RolloutSpec) *sluicev1.RolloutPlan {
	r.t.Helper()
	response, err := r.PlanRollout(r.with(read, spec.GetClusters()...), &sluicev1.PlanRolloutRequest{Spec: spec})
	check(r.t, err)
	return response.GetPlans()[0]
}

func TestAPlanWarnsOfNodesThatAreHeldOrUnavailable(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := newPool(t, "a", 1)
		p.join("z2")
		p.answer = predictions{}.answer(2, &atomic.Int32{})
		p.connect(r)
		id := r.roll(rolloutOf(reboot, "z2", "a"))
		r.takeTask(id)
		plan := r.plan(rolloutOf(reboot, "all", "a"))
		equal(t, "the first node", plan.GetNodes()[0].GetName(), "n2")
		if want := []string{"n2 belongs to rollout " + id, "use it up (1, such as n2)"}; !slices.EqualFunc(plan.GetWarnings(), want, strings.Contains) {
			t.Errorf("got the warnings %q, want %q", plan.GetWarnings(), want)
		}
	})
}

func TestAPlanWarnsThatItsClusterIsPaused(t *testing.T) {
	t.Parallel()
	r, p := start(t, "", Options{}), newPool(t, "a", 1)
	p.answer = predictions{}.answer(1, new(atomic.Int32))
	p.connect(r)
	check(t, r.server.store.Pause(t.Context(), nil, "dana", "incident"))
	planned, err := r.PlanRollout(r.root(), &sluicev1.PlanRolloutRequest{Spec: rolloutOf(reboot, "all", "a")})
	check(t, err)
	equal(t, "warnings", fmt.Sprint(planned.GetPlans()[0].GetWarnings()), "[it would wait, because the cluster was paused by dana: incident]")
}
