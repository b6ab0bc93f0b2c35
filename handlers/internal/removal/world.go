package removal

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// world plays the controllers and the scheduler for one run of a plan. It implements plan.World.
type world struct {
	*planning
	//nolint:containedctx // A run is one call, and package plan, which calls back, knows no contexts.
	ctx     context.Context
	cluster *placement.Cluster
	chance  placement.Chance

	forecasts []*plan.Forecast
	// residents are the pods on the nodes that leave.
	residents map[types.UID]*placement.Pod
	pdbs      map[*model.PDB]*model.PDB
	edits     int

	// moves has every replacement, and waiting those that have no node yet.
	moves, waiting []*move
	// departing pods have stopped, and give up their places when the world next settles.
	departing []*placement.Pod
	surges    []*surge
	// jobLosses counts each Job's pods that the drains so far have to evict.
	jobLosses map[types.UID]int
	outages   map[types.UID]*outage
	news      []plan.Change
	// changed is set when a drain has done something since the world last settled.
	changed bool
	// work estimates what the run has cost, in nodes looked at.
	work int
}

// move is a pod's replacement, from its creation until it has a node.
type move struct {
	old snapshot.Pod
	// cause is the node whose drain led to it. For a pod that was preempted, that is not the pod's own.
	cause     string
	preempted bool
	// pending is set if the pod itself was already waiting for a node.
	pending bool
	// ready says whether the new pod will turn Ready.
	ready bool

	admitted, tried bool
	triedAt         placement.Moment
	// to is the new pod's node. Obstacle is set by a quota's refusal, and otherwise with short by explain.
	to, obstacle string
	short        bool
	victims      []*placement.Pod
}

// outage is a controller that has lost its last Ready pod.
type outage struct {
	pod   *model.Pod
	cause string
}

func (p *planning) newWorld(ctx context.Context, chance placement.Chance) *world {
	w := &world{
		planning: p, ctx: ctx, cluster: placement.New(p.index, p.storage, chance), chance: chance,
		residents: map[types.UID]*placement.Pod{}, pdbs: map[*model.PDB]*model.PDB{}, outages: map[types.UID]*outage{}, jobLosses: map[types.UID]int{},
	}
	w.cluster.PDBs = w.PDBs
	var names []string
	for _, node := range p.leaving {
		d := plan.New(node.options, p.start, p.start, nil)
		d.Unreachable = model.Unreachable(node.Node.Node)
		w.forecasts, names = append(w.forecasts, plan.NewForecast(d, node.Name, node.pods)), append(names, node.Name)
		w.work += podWork * len(node.pods)
	}
	displaced := w.cluster.Cordon(names...)
	for _, pod := range slices.Concat(displaced, p.index.Stuck[:min(len(p.index.Stuck), maxStuck)]) {
		// The cordons alone may let a pod in whose spread no longer counts those nodes.
		freed := slices.ContainsFunc(pod.Needs.Spread, func(s snapshot.Spread) bool { return s.Required && s.HonorsTaints })
		w.waiting = append(w.waiting, &move{old: pod, pending: true, ready: true, admitted: true, tried: !freed, triedAt: w.cluster.Now()})
		w.changed = w.changed || freed
	}
	for _, m := range w.waiting[:len(displaced)] {
		w.recount(m.successor().Pod, -1) // Its PDBs were expecting it.
	}
	for _, name := range names {
		for _, pod := range w.cluster.PodsOn(name) {
			w.residents[pod.UID] = pod
			if pod.Detached != nil && !pod.Terminating() {
				w.resumeSurge(pod)
			}
		}
	}
	return w
}

func (w *world) PDBs(pod *model.Pod) []*model.PDB {
	pdbs := w.View.Covering(pod)
	for i, pdb := range pdbs {
		if w.pdbs[pdb] == nil {
			w.pdbs[pdb] = new(*pdb)
			if arriving := w.index.Arriving[pdb]; arriving > 0 {
				w.adjust(w.pdbs[pdb], arriving)
			}
		}
		pdbs[i] = w.pdbs[pdb]
	}
	return pdbs
}

// recount changes the number of healthy pods of a Ready pod's PDBs, as the disruption controller would.
func (w *world) recount(pod *model.Pod, by int) {
	if !pod.Ready || pod.Terminating() {
		return
	}
	for _, b := range w.PDBs(pod) {
		w.adjust(b, by)
	}
}

func (w *world) adjust(b *model.PDB, healthy int) {
	w.edits++
	b.Healthy, b.Version = b.Healthy+healthy, "'"+strconv.Itoa(w.edits)
	if b.Fault == "" && b.Expected > 0 {
		b.Allowed = max(b.Healthy-b.Desired, 0)
	}
}

func (w *world) Stop(stopped *model.Pod) {
	pod := w.residents[stopped.UID]
	if pod == nil || w.cluster.Stopping(pod) {
		return
	}
	w.changed = true
	w.cluster.Stop(pod)
	w.lose(pod, pod.Node)
	// A StatefulSet waits for the name to be free, and a detached pod has had its replacement.
	if pod.Owner.Kind != "StatefulSet" && pod.Detached == nil {
		w.replace(pod, pod.Node)
	}
}

func (w *world) Remove(gone *model.Pod) {
	pod := w.residents[gone.UID]
	if pod == nil {
		return
	}
	w.Stop(gone)
	delete(w.residents, gone.UID)
	w.changed, w.departing = true, append(w.departing, pod)
	if pod.Owner.Kind == "StatefulSet" {
		w.replace(pod, pod.Node)
	}
}

// lose is called once a pod no longer serves.
func (w *world) lose(pod *placement.Pod, cause string) {
	w.recount(pod.Pod.Pod, -1)
	owner := pod.Owner
	serves := pod.Ready && pod.Workload() && !pod.Unmanaged() && !pod.OfJob() && !placeholder(pod.Pod)
	if serves && w.outages[owner.UID] == nil && !w.serving(owner.UID) {
		w.outages[owner.UID] = &outage{pod.Pod.Pod, cause}
	}
}

// placeholder reports whether a pod is there only to hold spare capacity until something needs it.
func placeholder(pod snapshot.Pod) bool { return pod.Needs.Priority < 0 }

func (w *world) serving(owner types.UID) bool {
	for pod := range w.cluster.Replicas(owner) {
		if pod.Ready && !w.cluster.Stopping(pod) {
			return true
		}
	}
	return false
}

// replace has the pod's controller, if it has one, make another. That is as healthy as the old one.
func (w *world) replace(pod *placement.Pod, cause string) *move {
	m := &move{old: pod.Pod, cause: cause, ready: pod.Ready || pod.Pending}
	if !pod.Unmanaged() && pod.Workload() {
		w.moves, w.waiting = append(w.moves, m), append(w.waiting, m)
	}
	return m
}

func (w *world) Shuffle(forecasts []*plan.Forecast) { shuffle(w, forecasts) }

func shuffle[T any](w *world, items []T) {
	if r := w.chance.Rand; r != nil {
		r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	}
}

// Settle tries each replacement while the old pods are still stopping, as the scheduler does, and again once
// they have gone. A pod that stops quickly may be gone first, so that is left to chance.
func (w *world) Settle(now time.Time) (news []plan.Change, busy bool, err error) {
	if !w.changed {
		return nil, false, nil
	}
	if err := context.Cause(w.ctx); err != nil {
		return nil, false, err
	}
	if r := w.chance.Rand; r != nil {
		quick := r.Float64()
		w.depart(func(*placement.Pod) bool { return r.Float64() < quick })
	}
	w.scheduleWaiting()
	w.depart(func(*placement.Pod) bool { return true })
	for w.scheduleWaiting() {
		continue
	}
	w.followSurges(now)
	news, w.news, w.changed = w.news, nil, false
	return news, true, nil
}

func (w *world) depart(goes func(*placement.Pod) bool) {
	w.departing = slices.DeleteFunc(w.departing, func(pod *placement.Pod) bool {
		if !goes(pod) {
			return false
		}
		w.cluster.Remove(pod)
		return true
	})
}

// scheduleWaiting reports whether any pod found a node.
func (w *world) scheduleWaiting() (placed bool) {
	queue := w.waiting
	shuffle(w, queue)
	// The scheduler's queue goes by priority, but it may well have dealt with one pod before the next exists.
	if r := w.chance.Rand; r == nil || r.IntN(2) == 0 {
		slices.SortStableFunc(queue, func(a, b *move) int { return cmp.Compare(b.old.Needs.Priority, a.old.Needs.Priority) })
	}
	w.waiting = nil
	for _, m := range queue {
		if w.schedule(m) {
			placed = true
		} else {
			w.waiting = append(w.waiting, m)
		}
	}
	return placed
}

// successor is the pod that a move makes.
func (m *move) successor() snapshot.Pod {
	pod := *m.old.Pod
	pod.Labels, pod.Ready = pod.OwnLabels(), m.ready
	pod.Detached, pod.Pending, pod.DueBy, pod.Finalizers, pod.Removal = nil, false, time.Time{}, nil, 0
	return snapshot.Pod{Pod: &pod, Needs: m.old.Needs}
}

func (w *world) schedule(m *move) (placed bool) {
	if m.tried && !w.cluster.MayFit(m.old, m.triedAt) {
		m.triedAt = w.cluster.Now()
		return false
	}
	pod := m.successor()
	if !m.admitted {
		if m.obstacle = w.cluster.AdmitToQuotas(pod); m.obstacle != "" {
			return false
		}
		m.admitted = true
	}
	result := w.cluster.Schedule(pod, m.old.Node)
	m.tried, m.triedAt, m.victims = true, w.cluster.Now(), result.Victims
	w.work += podWork + min(len(w.View.Nodes), searchWork) + len(w.View.Nodes)/countWork
	if result.Pod == nil {
		w.work += len(w.View.Nodes)
		return false
	}
	m.to, _ = w.cluster.NodeOf(result.Pod)
	pod.Node, m.obstacle = m.to, ""
	for _, victim := range m.victims {
		w.preempted(victim, m.cause)
	}
	w.recount(pod.Pod, +1)
	if w.isLeaving[m.to] {
		pod.UID += "'"
		w.residents[pod.UID], w.news = result.Pod, append(w.news, plan.Change{Pod: pod.Pod})
	}
	return true
}

// explain says why a replacement is still waiting.
func (w *world) explain(m *move) string {
	if m.admitted && m.obstacle == "" {
		m.obstacle, m.short = w.cluster.Explain(m.successor())
	}
	return m.obstacle
}

func (w *world) preempted(victim *placement.Pod, cause string) {
	if w.cluster.Stopping(victim) {
		return
	}
	w.lose(victim, cause)
	if w.residents[victim.UID] == victim {
		delete(w.residents, victim.UID)
		w.news = append(w.news, plan.Change{Pod: victim.Pod.Pod, Gone: true})
	}
	// A replacement that is preempted in turn is still the same move.
	for _, m := range w.moves {
		if m.to != "" && m.to == victim.Node && m.old.UID == victim.UID {
			m.to, m.admitted, m.tried = "", false, false
			w.waiting = append(w.waiting, m)
			return
		}
	}
	if victim.Node != "" && victim.Detached == nil {
		w.replace(victim, cause).preempted = true
	}
}

func (w *world) End(f *plan.Forecast) {
	if w.Deletes && !w.fails(f) && len(model.Workloads(f.Last.Staying())) == 0 {
		w.cluster.DeleteNode(f.Node)
		w.changed = true
	}
}
