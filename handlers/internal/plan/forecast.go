package plan

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Survey lists the pods as a drain would first find them, having done nothing. If a protection covers any
// of them the drain must not start, and the status has that reason.
func Survey(options Options, pods []*Pod, now time.Time) (status *sluicev1.Status, protected bool) {
	d := New(options, now, now, nil)
	d.Observe(pods, now)
	p := d.Next(func(string) []Budget { return nil }, now)
	status = d.Status(p)
	// With no budgets in view, only protections block a pod that has not been told to go.
	status.Pods = slices.DeleteFunc(status.GetPods(), func(report *sluicev1.PodReport) bool {
		return report.GetOutcome() != blocked && report.GetOutcome() != left
	})
	if len(p.Blocked()) == 0 {
		status.Reason, status.Message = noReason, ""
		return status, false
	}
	first := status.GetPods()[0]
	var covered []*Pod
	for _, v := range p.verdicts {
		if v.Reason == first.GetReason() {
			covered = append(covered, v.pod.Pod)
		}
	}
	status.Reason = first.GetReason()
	status.Message = Names(covered) + ": " + first.GetMessage() + "; " + first.GetRemedy()
	return status, true
}

// A Forecast is how a drain is expected to end.
type Forecast struct {
	Status *sluicev1.Status
	Fails  bool
	// Moved lists the pods that the drain has to remove. Covered holds those of them whose workload a
	// budget or a replacement keeps serving.
	Moved   []*Pod
	Covered map[types.UID]bool
	// Staying lists the pods that go on running on the node.
	Staying []*Pod
}

// model is a cluster in which nothing happens but what the drain causes: webhooks agree, pods stop at
// once if the node is Ready, and those with a controller are healthy elsewhere before long, if they fit.
type model struct {
	*Drain
	ask      func(Step) (Answer, error)
	now      time.Time
	present  map[types.UID]*Pod
	source   Budgets
	budgets  map[string][]Budget
	returns  []*Budget // Room that comes back once replacements are healthy.
	standIns []*Pod    // Detached pods whose replacements are on their way.
	waited   map[types.UID]*sluicev1.PodReport
	covered  map[types.UID]bool
}

// Predict runs the drain against a model. Ask answers Replace and Disconnect, and Locate for any pod. It must not write.
func Predict(d *Drain, pods []*Pod, budgets Budgets, ask func(Step) (Answer, error)) (Forecast, error) {
	m := model{
		Drain: d, ask: ask, now: d.start, source: budgets,
		present: map[types.UID]*Pod{}, budgets: map[string][]Budget{},
		waited: map[types.UID]*sluicev1.PodReport{}, covered: map[types.UID]bool{},
	}
	for _, pod := range pods {
		overdue := m.now.After(pod.DueBy.Add(kubeletSlack)) || len(pod.Finalizers) > 0 && m.now.After(pod.DueBy)
		if !pod.Terminating() || overdue || d.Unreachable || !pod.Workload() {
			m.present[pod.UID] = pod
		}
		if pod.Detached != nil {
			if err := m.replace(pod, func() { m.standIns = append(m.standIns, pod) }); err != nil {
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
		case p.Phase == NeedsLeave:
			d.Allow(p.Leave)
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

func (m *model) plan() Plan {
	pods := make([]*Pod, 0, len(m.present))
	for _, pod := range m.present {
		pods = append(pods, pod)
	}
	m.Observe(pods, m.now)
	p := m.Next(m.budgetsIn, m.now)
	m.Adopt(p, m.now)
	return p
}

func (m *model) budgetsIn(namespace string) []Budget {
	if _, known := m.budgets[namespace]; !known {
		m.budgets[namespace] = slices.Clone(m.source(namespace))
	}
	return m.budgets[namespace]
}

func (m *model) carryOut(step Step) (err error) {
	pod, answer := step.Pod, Answer{Kind: Granted}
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
		if answer.Kind = m.admit(pod); answer.Kind == Granted {
			answer, err = m.ask(step)
		}
	case Replace, Locate:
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
		err = m.replace(pod, func() { m.standIns = append(m.standIns, &detached) })
	}
	m.Sent(step, m.now)
	m.Answered(step, answer, m.now)
	return err
}

// replace calls comes if a pod made in this one's place would find a node.
func (m *model) replace(pod *Pod, comes func()) error {
	answer, err := m.ask(Step{Op: Locate, Pod: pod})
	if err == nil && answer.Obstacle == "" {
		comes()
	}
	return err
}

// admit is the budgets' answer to an eviction.
func (m *model) admit(pod *Pod) AnswerKind {
	budgets := covering(m.budgetsIn(pod.Namespace), pod)
	if len(budgets) == 0 || len(budgets) == 1 && (budgets[0].waives(pod) || budgets[0].Allowed > 0) {
		return Granted
	}
	return BudgetRefused
}

func (m *model) evict(step Step) (answer Answer, err error) {
	pod := step.Pod
	if m.admit(pod) != Granted {
		return Answer{Kind: BudgetRefused}, nil
	}
	if budgets := covering(m.budgetsIn(pod.Namespace), pod); len(budgets) == 1 && !budgets[0].waives(pod) {
		b := budgets[0]
		b.adjust(-1)
		m.covered[pod.UID] = m.covered[pod.UID] || b.Desired > 0
		if pod.Detached == nil {
			err = m.replace(pod, func() { m.returns = append(m.returns, b) })
		}
	}
	m.stop(step)
	return Answer{Kind: Granted}, err
}

// adjust changes the number of the budget's pods that are healthy.
func (b *Budget) adjust(by int) {
	b.Healthy += by
	b.Allowed = max(b.Healthy-b.Desired, 0)
	b.Version += "'"
}

func (m *model) stop(step Step) {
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
func (m *model) wait(p Plan) {
	for _, v := range p.verdicts {
		held := v.Reason == sluicev1.Reason_REASON_DISRUPTION_BUDGET || v.Reason == sluicev1.Reason_REASON_OPTED_OUT
		if v.Outcome == waiting && held && m.waited[v.pod.UID] == nil {
			m.waited[v.pod.UID] = m.report(v)
		}
	}
	if len(m.returns)+len(m.standIns) == 0 {
		m.now = m.nextChange(p)
		return
	}
	for _, pod := range m.standIns {
		m.ObserveStandIn(pod, StandIn{Available: m.now})
		m.covered[pod.UID] = true
		m.returns = append(m.returns, covering(m.budgetsIn(pod.Namespace), pod)...)
	}
	for _, b := range m.returns {
		b.adjust(+1)
	}
	m.returns, m.standIns = nil, nil
}

// nextChange skips the retries before the timeout, which the model would only refuse again.
func (m *model) nextChange(p Plan) time.Time {
	if m.inFallback() || p.remaining == 0 {
		return p.Wake
	}
	next, o := m.Deadline(), m.Options
	if p.holdsCriticalPods && m.givesWayAt(m.now).Before(next) {
		next = m.givesWayAt(m.now)
	}
	for _, t := range m.pods {
		for _, moment := range []time.Time{
			t.OptOut.Until, t.DueBy.Add(o.SkipOverdue), t.standIn.Available.Add(o.SettleTime), t.disconnectedAt.Add(o.ConnectionDrain),
		} {
			if moment.After(m.now) && moment.Before(next) {
				next = moment
			}
		}
	}
	return next
}

func (m *model) forecast(p Plan, pods []*Pod) Forecast {
	f := Forecast{Status: m.Status(p), Fails: p.Phase == Failed, Covered: m.covered, Staying: p.Staying()}
	f.Status.SafeToPowerOff = false
	for i, report := range f.Status.GetPods() {
		// That a pod goes only after a wait is what the reader of a dry run wants to know.
		if waited := m.waited[types.UID(report.GetUid())]; waited != nil && report.GetOutcome() == evicted {
			waited.NextOutcome = evicted
			f.Status.Pods[i] = waited
		}
		f.Status.Pods[i].Since = nil
	}
	f.Status.Pods = Shortlist(f.Status.GetPods())
	for _, pod := range pods {
		t := m.byUID[pod.UID]
		if m.Options.Removes(pod) && t.stranded == "" {
			f.Moved = append(f.Moved, pod)
			f.Covered[pod.UID] = f.Covered[pod.UID] || t.removal == 0
		}
	}
	return f
}
