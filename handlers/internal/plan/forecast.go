package plan

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A World stands in for the rest of the cluster while drains are simulated. Webhooks agree in it, and
// nothing happens but what the drains cause.
type World interface {
	// Ask answers Replace, Disconnect, Locate and Examine. A pod that it detaches is owed a replacement.
	Ask(Step) (Answer, error)
	// PDBs returns those whose selectors match a pod. The World keeps them up to date.
	PDBs(*model.Pod) []*model.PDB
	// Stop says that a pod has been told to go, and Remove that it has gone.
	Stop(*model.Pod)
	Remove(*model.Pod)
	// Settle lets controllers and the scheduler catch up. It reports whether they had anything to do, and
	// what of that the drains would see.
	Settle(now time.Time) (changes []Change, busy bool, err error)
	// Attached names the volumes that would not detach from a node.
	Attached(*Forecast) []string
	// End says that a drain is over.
	End(*Forecast)
	// Shuffle may change the order in which the drains take their next turns.
	Shuffle([]*Forecast)
}

// Change is news of one pod of a node that is being drained.
type Change struct {
	Pod *model.Pod
	// Replacement is set for news of a detached pod's replacement. Otherwise the pod has come, or is Gone.
	Replacement *Replacement
	Gone        bool
}

// A Forecast is one node's drain in a simulation.
type Forecast struct {
	*Drain
	Node string
	// Last is its last plan. Waited has the verdict of each pod that had to wait for a PDB or an opt-out.
	Last   Plan
	Waited map[types.UID]Verdict

	present map[types.UID]*model.Pod
	// pdbs are those of its pods, by namespace.
	pdbs map[string][]*model.PDB
	// It has to plan again once it has news, at wakeAt, or when one of held's PDBs would grant an eviction.
	news   bool
	wakeAt time.Time
	held   []heldPod
}

type heldPod struct {
	pod *model.Pod
	pdb *model.PDB
}

// NewForecast prepares to simulate a drain of these pods. Those that are stopping go at once, unless they are overdue.
func NewForecast(d *Drain, node string, pods []*model.Pod) *Forecast {
	f := &Forecast{Drain: d, Node: node, Waited: map[types.UID]Verdict{}, present: map[types.UID]*model.Pod{}, pdbs: map[string][]*model.PDB{}, news: true}
	for _, pod := range pods {
		overdue := d.start.After(pod.DueBy.Add(kubeletSlack)) || len(pod.Finalizers) > 0 && d.start.After(pod.DueBy)
		if !pod.Terminating() || overdue || d.Unreachable || !pod.Workload() {
			f.present[pod.UID] = pod
		}
	}
	d.Observe(pods, d.start)
	return f
}

// simulation has a clock that stands still for as long as anything can happen without it.
type simulation struct {
	World
	now    time.Time
	active []*Forecast
	byNode map[string]*Forecast
}

// Simulate runs drains that started at the same time to their ends.
func Simulate(world World, forecasts ...*Forecast) error {
	s := simulation{World: world, active: slices.Clone(forecasts), byNode: map[string]*Forecast{}}
	for _, f := range forecasts {
		s.now, s.byNode[f.Node] = f.start, f
		for _, t := range f.pods {
			s.follow(f, t.Pod)
		}
	}
	for len(s.active) > 0 {
		s.Shuffle(s.active)
		for _, f := range s.active {
			if err := s.takeTurn(f); err != nil {
				return err
			}
		}
		changes, busy, err := s.Settle(s.now)
		if err != nil {
			return err
		}
		for _, change := range changes {
			s.tell(change)
		}
		if busy || slices.ContainsFunc(s.active, s.due) || s.endSome() {
			continue
		}
		next := slices.MinFunc(s.active, func(a, b *Forecast) int { return a.wakeAt.Compare(b.wakeAt) }).wakeAt
		if !next.After(s.now) {
			return errors.New("a simulated drain waits for nothing")
		}
		s.now = next
	}
	return nil
}

func (s *simulation) follow(f *Forecast, pod *model.Pod) {
	for _, pdb := range s.PDBs(pod) {
		if !slices.Contains(f.pdbs[pod.Namespace], pdb) {
			f.pdbs[pod.Namespace] = append(f.pdbs[pod.Namespace], pdb)
		}
	}
}

func (f *Forecast) pdbsIn(namespace string) []model.PDB {
	pdbs := make([]model.PDB, len(f.pdbs[namespace]))
	for i, pdb := range f.pdbs[namespace] {
		pdbs[i] = *pdb
	}
	return pdbs
}

func (f *Forecast) over() bool { return f.Last.Phase == Drained || f.Last.Phase == Failed }

// due reports whether a drain has a reason to plan again. Without it, a hundred drains that queue for one PDB
// would all plan again on every eviction.
func (s *simulation) due(f *Forecast) bool {
	return f.news || !f.over() && (!s.now.Before(f.wakeAt) && !f.wakeAt.IsZero() ||
		slices.ContainsFunc(f.held, func(h heldPod) bool { return h.pdb.Allowed > 0 || h.pdb.Waives(h.pod) }))
}

// takeTurn carries out a drain's plans until it has to wait.
func (s *simulation) takeTurn(f *Forecast) error {
	if !s.due(f) {
		return nil
	}
	f.news = false
	for {
		f.Observe(slices.Collect(maps.Values(f.present)), s.now)
		f.Last = f.Next(f.pdbsIn, s.now)
		f.Adopt(f.Last, s.now)
		switch p := f.Last; {
		case f.over():
			return nil
		case p.Phase == NeedsConfirmation:
			f.Allow(p.ToConfirm)
		case p.Phase == NeedsVolumes:
			f.ObserveVolumes(s.Attached(f))
		case len(p.Steps) == 0:
			s.wait(f)
			return nil
		}
		for _, step := range f.Last.Steps {
			if err := s.carryOut(f, step); err != nil {
				return err
			}
		}
	}
}

func (s *simulation) tell(change Change) {
	f := s.byNode[change.Pod.Node]
	if f == nil {
		return
	}
	f.news = true
	switch {
	case change.Replacement != nil:
		f.ObserveReplacement(change.Pod, *change.Replacement)
	case change.Gone:
		delete(f.present, change.Pod.UID)
	default:
		f.present[change.Pod.UID] = change.Pod
		s.follow(f, change.Pod)
	}
}

// endSome ends the drains that are over, and reports whether there were any. It is called only once the world has
// settled, since a replacement may yet land on a drained node.
func (s *simulation) endSome() bool {
	before := len(s.active)
	s.active = slices.DeleteFunc(s.active, func(f *Forecast) bool {
		if f.over() {
			delete(s.byNode, f.Node)
			s.End(f)
		}
		return f.over()
	})
	return len(s.active) < before
}

func (s *simulation) carryOut(f *Forecast, step Step) (err error) {
	pod, answer := step.Pod, Answer{Kind: model.Granted}
	switch step.Op {
	case Evict:
		if answer.Kind = f.pdbAnswer(pod); answer.Kind == model.Granted {
			s.stop(f, step)
		}
	case Delete:
		s.stop(f, step)
	case Force:
		if !pod.Terminating() || len(pod.Finalizers) == 0 {
			delete(f.present, pod.UID)
			s.Remove(pod)
		}
	case Disconnect:
		if answer.Kind = f.pdbAnswer(pod); answer.Kind == model.Granted {
			answer, err = s.Ask(step)
		}
	case Replace, Locate, Examine:
		answer, err = s.Ask(step)
	case Reconnect:
		reconnected := *pod
		reconnected.Labels, reconnected.Detached = pod.OwnLabels(), &record.Detached{Hash: pod.Detached.Hash}
		f.present[pod.UID] = &reconnected
		s.follow(f, &reconnected)
	case Release:
	}
	if answer.Detached {
		detached := *pod
		detached.Detached = &record.Detached{Hash: pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]}
		f.present[pod.UID] = &detached
	}
	answer.Kind = cmp.Or(answer.Kind, model.Granted)
	f.Sent(step, s.now)
	f.Answered(step, answer, s.now)
	return err
}

// pdbAnswer is the PDBs' answer to an eviction.
func (f *Forecast) pdbAnswer(pod *model.Pod) model.AnswerKind {
	pdbs := model.Covering(f.pdbsIn(pod.Namespace), pod)
	if len(pdbs) == 0 || len(pdbs) == 1 && (pdbs[0].Waives(pod) || pdbs[0].Allowed > 0) {
		return model.Granted
	}
	return model.PDBRefused
}

// stop has a pod go at once, unless no kubelet is there to say so.
func (s *simulation) stop(f *Forecast, step Step) {
	s.Stop(step.Pod)
	if !f.Unreachable {
		delete(f.present, step.Pod.UID)
		s.Remove(step.Pod)
		return
	}
	stopping := *step.Pod
	stopping.Grace = step.gracePeriod()
	stopping.DueBy = s.now.Add(stopping.Grace)
	f.present[stopping.UID] = &stopping
}

// wait notes what the drain waits for.
func (s *simulation) wait(f *Forecast) {
	f.held, f.wakeAt = f.held[:0], s.nextChange(f)
	for _, v := range f.Last.Verdicts {
		byPDB := v.Reason == sluicev1.Reason_REASON_DISRUPTION_BUDGET
		if _, known := f.Waited[v.Pod.UID]; v.Outcome == waiting && !known && (byPDB || v.Reason == sluicev1.Reason_REASON_OPTED_OUT) {
			f.Waited[v.Pod.UID] = v
		}
		for _, pdb := range f.pdbs[v.Pod.Namespace] {
			if byPDB && len(v.PDBs) == 1 && pdb.Name == v.PDBs[0].Name && pdb.Allowed <= 0 && !pdb.Waives(v.Pod.Pod) {
				f.held = append(f.held, heldPod{v.Pod.Pod, pdb})
			}
		}
	}
}

// nextChange skips the retries before the timeout, which the simulation would only refuse again.
func (s *simulation) nextChange(f *Forecast) time.Time {
	p := f.Last
	if f.InFallback() || p.remaining == 0 {
		return p.Wake
	}
	next, o := f.TimesOutAt(), f.Options
	if p.holdsCriticalPods && f.givesWayAt(s.now).Before(next) {
		next = f.givesWayAt(s.now)
	}
	moments := slices.Clone(p.turns)
	for _, t := range f.pods {
		moments = append(moments, t.OptOut.Until, t.DueBy.Add(o.SkipOverdue), t.Replacement.Available.Add(o.SettleTime), t.DisconnectedAt.Add(o.ConnectionDrain))
	}
	for _, moment := range moments {
		if moment.After(s.now) && moment.Before(next) {
			next = moment
		}
	}
	return next
}
