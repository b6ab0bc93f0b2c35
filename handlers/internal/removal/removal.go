// Package removal predicts what draining some nodes at the same time would do. It runs each node's
// plan.Drain against one model of the cluster, so that each PDB's disruptions and each node's capacity are
// used once. It writes nothing, and sends no dry-run evictions: they spend nothing, so they cannot show a
// PDB running out.
package removal

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// A plan whose outcome may be up to chance is run again in other orders, as often as its effort pays for.
	minReruns, maxReruns = 2, 48
	// Effort is counted in nodes looked at, so that the same cluster always gives the same plan.
	fullEffort, podWork, searchWork, countWork = 40_000, 15, 100, 10
	// maxStuck is how many of the pods that are already unschedulable are tried again as others move.
	maxStuck = 100
)

// Planner makes plans on one snapshot. It is not safe for concurrent use.
type Planner struct {
	API  *kube.Client
	View *snapshot.Cluster
	// Precheck returns the options that a node would be drained with. If its drain would not start, it returns
	// the error, and any status, that it would end with.
	Precheck func(*corev1.Node, []*model.Pod) (plan.Options, *sluicev1.Status, error)
	// Deletes is set if each node is deleted once it has been drained.
	Deletes bool

	// onlyIfClean is set for a caller that gives up on nodes as soon as one run has gone wrong.
	onlyIfClean bool
	policies    *replace.NetworkPolicies
}

func (p *Planner) networkPolicies() *replace.NetworkPolicies {
	if p.policies == nil {
		p.policies = replace.NewNetworkPolicies(p.API)
	}
	return p.policies
}

// planning is what the runs of one plan share.
type planning struct {
	*Planner
	index     *placement.Index
	storage   *snapshot.Storage
	start     time.Time
	leaving   []leavingNode
	isLeaving map[string]bool
}

type leavingNode struct {
	*snapshot.Node
	pods    []*model.Pod
	options plan.Options
}

// Plan predicts the drains of these nodes, after the imagined ones have joined. A node whose drain would
// not start stays as it is, and may take the others' pods.
func (p *Planner) Plan(ctx context.Context, nodes []*snapshot.Node, imagined ...placement.Imagined) (*Plan, error) {
	return p.plan(ctx, nodes, imagined, fullEffort)
}

func (p *Planner) plan(ctx context.Context, nodes []*snapshot.Node, imagined []placement.Imagined, effort int) (_ *Plan, err error) {
	result := &Plan{Parts: map[string]*Part{}, readTime: p.View.Began}
	job := &planning{Planner: p, start: time.Now(), isLeaving: map[string]bool{}}
	var pods []snapshot.Pod
	// In order of name, so that the plan does not depend on how the nodes were asked for.
	for _, node := range slices.Compact(slices.SortedFunc(slices.Values(nodes), func(a, b *snapshot.Node) int { return strings.Compare(a.Name, b.Name) })) {
		leaving := leavingNode{Node: node, pods: make([]*model.Pod, len(node.Pods))}
		for i, pod := range node.Pods {
			leaving.pods[i] = pod.Pod
		}
		part := &Part{}
		if leaving.options, part.status, part.Err = p.Precheck(node.Node, leaving.pods); part.Err == nil {
			job.leaving, job.isLeaving[node.Name], pods = append(job.leaving, leaving), true, append(pods, node.Pods...)
			result.Drained = append(result.Drained, node)
		}
		result.Parts[node.Name] = part
	}
	if len(job.leaving) == 0 {
		return result, nil
	}
	if job.index, err = placement.IndexOf(ctx, p.API, p.View, imagined...); err != nil {
		return nil, err
	}
	if job.storage, err = p.View.StorageFor(ctx, p.API, pods); err != nil {
		return nil, err
	}
	likeliest, endings, err := job.explore(ctx, effort)
	if err != nil {
		return nil, err
	}
	likeliest.describe(result, endings)
	return result, nil
}

// ending is what matters of how one node's drain went in one run.
type ending struct {
	failed bool
	// stranded counts the pods that are left without a node, and of names their controllers.
	stranded int
	of       string
	// staying and deleted count the pods that stay on the node, and those that the fallback removes.
	staying, deleted int
}

// explore runs the plan, and again in other orders and with other choices of node if those could matter. It
// returns a run with the outcome that came up most, and how each node ended in every run.
//
// The runs do not vote on which drain fails. That is often a toss-up, and dry runs of the same nodes that
// get different snapshots could then each say that it is the other's.
func (p *planning) explore(ctx context.Context, effort int) (likeliest *world, endings map[string][]ending, err error) {
	var (
		first [outcomes]*world
		votes [outcomes]int
	)
	endings = map[string][]ending{}
	for run, runs := 0, 1; run < runs; run++ {
		var chance placement.Chance
		if run > 0 {
			chance = placement.Chance{Rand: rand.New(rand.NewPCG(uint64(run), 0)), AnyNode: run%3 == 2}
		}
		w := p.newWorld(ctx, chance)
		if err := w.run(); err != nil {
			return nil, nil, err
		}
		worst := succeeds
		for i, e := range w.endings() {
			name := p.leaving[i].Name
			endings[name], worst = append(endings[name], e), max(worst, e.outcome())
		}
		if p.onlyIfClean && run == 0 && worst != succeeds {
			return w, endings, nil
		}
		if run == 0 && (w.cluster.Contested || worst == fails && len(p.leaving) > 1) {
			runs += min(max(effort/max(w.work, 1), minReruns), maxReruns)
		}
		// A run on any nodes shows what may happen, but not what is likely to.
		if !chance.AnyNode {
			first[worst] = cmp.Or(first[worst], w)
			votes[worst]++
		}
	}
	switch {
	case votes[fails] >= votes[strands]+votes[succeeds]:
		return first[fails], endings, nil
	case votes[strands] >= votes[succeeds]:
		return first[strands], endings, nil
	default:
		return first[succeeds], endings, nil
	}
}

// outcome is how drains end, from the best to the worst.
type outcome int

const (
	succeeds outcome = iota
	strands
	fails
	outcomes
)

func (e ending) outcome() outcome {
	switch {
	case e.failed:
		return fails
	case e.stranded > 0:
		return strands
	default:
		return succeeds
	}
}

func (w *world) run() error {
	if err := plan.Simulate(w, w.forecasts...); err != nil {
		return err
	}
	_, _, err := w.Settle(w.start) // After the last delete.
	return err
}

// endings is in the order of the nodes.
func (w *world) endings() []ending {
	stranded := map[string][]string{}
	for _, m := range w.waiting {
		if !m.pending && !placeholder(m.old) {
			stranded[m.cause] = append(stranded[m.cause], string(m.old.Owner.UID))
		}
	}
	endings := make([]ending, len(w.forecasts))
	for i, f := range w.forecasts {
		owners := stranded[f.Node]
		slices.Sort(owners)
		endings[i] = ending{failed: w.fails(f), stranded: len(owners), of: strings.Join(owners, " "), staying: len(f.Last.Staying())}
		for _, t := range f.Gone {
			if t.RemovedAs == sluicev1.Outcome_OUTCOME_DELETED || t.RemovedAs == sluicev1.Outcome_OUTCOME_FORCE_DELETED {
				endings[i].deleted++
			}
		}
	}
	return endings
}

func (w *world) fails(f *plan.Forecast) bool {
	return f.Last.Phase == plan.Failed || w.awaitedInVain(f) != nil
}

// awaitedInVain returns a replacement that wait_for_workloads would wait for, and that would never run.
func (w *world) awaitedInVain(f *plan.Forecast) *move {
	if f.Options.WorkloadTimeout == 0 {
		return nil
	}
	for _, m := range w.waiting {
		if m.old.Ready && !m.old.RunsOnce && slices.ContainsFunc(f.Gone, func(t *plan.TrackedPod) bool { return t.Owner == m.old.Owner }) {
			return m
		}
	}
	return nil
}

// expendable reports whether the move is that of a placeholder which has made way, as it was meant to.
func (m *move) expendable() bool { return m.preempted && placeholder(m.old) }
