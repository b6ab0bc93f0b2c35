package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// A Forecast is how a drain is expected to end.
type Forecast struct {
	// Last is its last plan. Waited has the verdict of each pod that had to wait for a PDB or an opt-out.
	Last   Plan
	Waited map[types.UID]Verdict
	// Moved lists the pods that the drain has to remove. Covered holds those of them whose workload a
	// PDB or a replacement keeps serving.
	Moved   []*model.Pod
	Covered map[types.UID]bool
}

// simulation is a cluster in which nothing happens but what the drain causes: webhooks agree, pods stop at
// once if the node is Ready, and those with a controller are healthy elsewhere before long, if they fit.
type simulation struct {
	*Drain
	ask          func(Step) (Answer, error)
	now          time.Time
	present      map[types.UID]*model.Pod
	source       PDBs
	pdbs         map[string][]model.PDB
	returns      []*model.PDB // Disruptions that are allowed again once replacements are healthy.
	replacements []*model.Pod // Detached pods whose replacements are on their way.
	waited       map[types.UID]Verdict
	covered      map[types.UID]bool
}

// Predict runs the drain against a simulation. Ask answers Replace and Disconnect, and Locate for any pod. It must not write.
func Predict(d *Drain, pods []*model.Pod, pdbs PDBs, ask func(Step) (Answer, error)) (Forecast, error) {
	m := simulation{
		Drain: d, ask: ask, now: d.start, source: pdbs,
		present: map[types.UID]*model.Pod{}, pdbs: map[string][]model.PDB{},
		waited: map[types.UID]Verdict{}, covered: map[types.UID]bool{},
	}
	for _, pod := range pods {
		overdue := m.now.After(pod.DueBy.Add(kubeletSlack)) || len(pod.Finalizers) > 0 && m.now.After(pod.DueBy)
		if !pod.Terminating() || overdue || d.Unreachable || !pod.Workload() {
			m.present[pod.UID] = pod
		}
		if pod.Detached != nil {
			if err := m.replace(pod, func() { m.replacements = append(m.replacements, pod) }); err != nil {
				return Forecast{}, err
			}
		}
	}
	d.Observe(pods, m.now)
	for {
		p := m.plan()
		switch {
		case p.Phase == Drained || p.Phase == Failed:
			return m.forecast(p, pods), nil
		case p.Phase == NeedsConfirmation:
			d.Allow(p.ToConfirm)
		case p.Phase == NeedsVolumes:
			d.ObserveVolumes(nil)
		case len(p.Steps) > 0:
			for _, step := range p.Steps {
				if err := m.carryOut(step); err != nil {
					return Forecast{}, err
				}
			}
		default:
			m.wait(p)
		}
	}
}

func (m *simulation) plan() Plan {
	m.Observe(slices.Collect(maps.Values(m.present)), m.now)
	p := m.Next(m.pdbsIn, m.now)
	m.Adopt(p, m.now)
	return p
}

func (m *simulation) pdbsIn(namespace string) []model.PDB {
	if _, known := m.pdbs[namespace]; !known {
		m.pdbs[namespace] = slices.Clone(m.source(namespace))
	}
	return m.pdbs[namespace]
}

func (m *simulation) carryOut(step Step) (err error) {
	pod, answer := step.Pod, Answer{Kind: model.Granted}
	switch step.Op {
	case Evict:
		answer, err = m.evict(step)
	case Delete:
		m.stop(step)
	case Force:
		if !pod.Terminating() || len(pod.Finalizers) == 0 {
			delete(m.present, pod.UID)
		}
	case Disconnect:
		if answer.Kind = m.pdbAnswer(pod); answer.Kind == model.Granted {
			answer, err = m.ask(step)
		}
	case Replace, Locate, Examine:
		answer, err = m.ask(step)
	case Reconnect:
		reconnected := *pod
		reconnected.Labels, reconnected.Detached = pod.OwnLabels(), &record.Detached{Hash: pod.Detached.Hash}
		m.present[pod.UID] = &reconnected
	case Release:
	}
	if answer.Detached && err == nil {
		detached := *pod
		detached.Detached = &record.Detached{Hash: pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]}
		m.present[pod.UID] = &detached
		err = m.replace(pod, func() { m.replacements = append(m.replacements, &detached) })
	}
	answer.Kind = cmp.Or(answer.Kind, model.Granted)
	m.Sent(step, m.now)
	m.Answered(step, answer, m.now)
	return err
}

// replace calls comes if a pod made in this one's place would find a node.
func (m *simulation) replace(pod *model.Pod, comes func()) error {
	answer, err := m.ask(Step{Op: Locate, Pod: pod})
	if err == nil && answer.Obstacle == "" {
		comes()
	}
	return err
}

// pdbAnswer is the PDBs' answer to an eviction.
func (m *simulation) pdbAnswer(pod *model.Pod) model.AnswerKind {
	pdbs := model.Covering(m.pdbsIn(pod.Namespace), pod)
	if len(pdbs) == 0 || len(pdbs) == 1 && (pdbs[0].Waives(pod) || pdbs[0].Allowed > 0) {
		return model.Granted
	}
	return model.PDBRefused
}

func (m *simulation) evict(step Step) (answer Answer, err error) {
	pod := step.Pod
	if m.pdbAnswer(pod) != model.Granted {
		return Answer{Kind: model.PDBRefused}, nil
	}
	if pdbs := model.Covering(m.pdbsIn(pod.Namespace), pod); len(pdbs) == 1 && !pdbs[0].Waives(pod) {
		b := pdbs[0]
		adjust(b, -1)
		m.covered[pod.UID] = m.covered[pod.UID] || b.Desired > 0
		if pod.Detached == nil {
			err = m.replace(pod, func() { m.returns = append(m.returns, b) })
		}
	}
	m.stop(step)
	return Answer{Kind: model.Granted}, err
}

// adjust changes the number of the PDB's pods that are healthy.
func adjust(b *model.PDB, by int) {
	b.Healthy += by
	b.Allowed = max(b.Healthy-b.Desired, 0)
	b.Version += "'"
}

func (m *simulation) stop(step Step) {
	if !m.Unreachable {
		delete(m.present, step.Pod.UID)
		return
	}
	stopping := *step.Pod
	if step.Grace != nil {
		stopping.Grace = time.Duration(*step.Grace) * time.Second
	}
	stopping.DueBy = m.now.Add(stopping.Grace)
	m.present[stopping.UID] = &stopping
}

// wait lets replacements become healthy or, with none on their way, lets time pass.
func (m *simulation) wait(p Plan) {
	for _, v := range p.Verdicts {
		held := v.Reason == sluicev1.Reason_REASON_DISRUPTION_BUDGET || v.Reason == sluicev1.Reason_REASON_OPTED_OUT
		if _, known := m.waited[v.Pod.UID]; v.Outcome == waiting && held && !known {
			m.waited[v.Pod.UID] = v
		}
	}
	if len(m.returns)+len(m.replacements) == 0 {
		m.now = m.nextChange(p)
		return
	}
	for _, pod := range m.replacements {
		m.ObserveReplacement(pod, Replacement{Available: m.now})
		m.covered[pod.UID] = true
		m.returns = append(m.returns, model.Covering(m.pdbsIn(pod.Namespace), pod)...)
	}
	for _, b := range m.returns {
		adjust(b, +1)
	}
	m.returns, m.replacements = nil, nil
}

// nextChange skips the retries before the timeout, which the simulation would only refuse again.
func (m *simulation) nextChange(p Plan) time.Time {
	if m.InFallback() || p.remaining == 0 {
		return p.Wake
	}
	next, o := m.Deadline(), m.Options
	if p.holdsCriticalPods && m.givesWayAt(m.now).Before(next) {
		next = m.givesWayAt(m.now)
	}
	for _, t := range m.pods {
		for _, moment := range []time.Time{
			t.OptOut.Until, t.DueBy.Add(o.SkipOverdue), t.Replacement.Available.Add(o.SettleTime), t.DisconnectedAt.Add(o.ConnectionDrain),
		} {
			if moment.After(m.now) && moment.Before(next) {
				next = moment
			}
		}
	}
	return next
}

func (m *simulation) forecast(p Plan, pods []*model.Pod) Forecast {
	f := Forecast{Last: p, Waited: m.waited, Covered: m.covered}
	for _, pod := range pods {
		t := m.byUID[pod.UID]
		if m.Options.Stops(pod) && t.Stranded == "" {
			f.Moved = append(f.Moved, pod)
			f.Covered[pod.UID] = f.Covered[pod.UID] || t.RemovedAs == 0
		}
	}
	return f
}
