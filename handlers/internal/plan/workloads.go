package plan

import (
	"time"

	"github.com/sluice/sluice/handlers/internal/model"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxStall is how long a replacement may fail to start before the pods that wait for it count as blocked. Many
// are unschedulable for a moment, until the old pod has made room.
const maxStall = 10 * time.Second

// A Stall is a controller's pods that cannot start: they find no node, or may not be created.
type Stall struct {
	Count int
	// Example names one of them, and Message is what Kubernetes says of it.
	Example, Message string
	Since            time.Time
}

// Workloads is what is known of the controllers whose pods a drain moves.
type Workloads struct {
	// Stalls has those with pods that cannot start.
	Stalls map[model.Controller]Stall
	// Awaited has those that wait_for_workloads waits for, or list_workloads lists, Ready or not.
	Awaited []*sluicev1.Workload
}

// Unready returns the awaited controllers that are short of Ready pods.
func (w Workloads) Unready() (unready []*sluicev1.Workload) {
	for _, workload := range w.Awaited {
		if workload.GetReady() < workload.GetReadyWanted() {
			unready = append(unready, workload)
		}
	}
	return unready
}

// ControllerOf returns the controller that a status names.
func ControllerOf(w *sluicev1.Workload) model.Controller {
	return model.Controller{Namespace: w.GetNamespace(), Kind: w.GetKind(), Name: w.GetName()}
}

// Controllers returns the controllers of the pods that have gone or have to, each with the time since which the
// drain has been waiting for one of its new pods. The time is zero if the drain is not waiting for one.
func (d *Drain) Controllers() map[model.Controller]time.Time {
	lastRemoved, waitsSince := map[model.Controller]time.Time{}, map[model.Controller]time.Time{}
	for _, pods := range [][]*TrackedPod{d.Gone, d.pods} {
		for _, t := range pods {
			if c := t.Controller(); c.Kind != "" && t.Verdict.Pod != nil && t.Verdict.Outcome != left {
				lastRemoved[c], waitsSince[c] = latest(lastRemoved[c], t.StoppingSince), time.Time{}
			}
		}
	}
	for _, t := range d.pods {
		if c := t.Controller(); t.Verdict.Reason == sluicev1.Reason_REASON_REPLACEMENT && t.Replacement.Available.IsZero() {
			waitsSince[c] = t.Since
		} else if t.Verdict.Reason == sluicev1.Reason_REASON_DISRUPTION_BUDGET && waitsSince[c].IsZero() {
			waitsSince[c] = lastRemoved[c]
		}
	}
	for _, workload := range d.Workloads.Unready() {
		if c := ControllerOf(workload); waitsSince[c].IsZero() {
			waitsSince[c] = d.clearSince
		}
	}
	return waitsSince
}

// judgeStall blocks a pod that waits for a replacement which cannot start.
func (p *pass) judgeStall(t *TrackedPod, verdict Verdict) Verdict {
	waits := verdict.Reason == sluicev1.Reason_REASON_DISRUPTION_BUDGET ||
		verdict.Reason == sluicev1.Reason_REASON_REPLACEMENT && t.Replacement.Available.IsZero()
	if stall, stalled := p.Workloads.Stalls[t.Controller()]; stalled && waits && verdict.Outcome == waiting {
		verdict.Stall = &stall
		if p.lasts(stall) {
			verdict.Outcome = blocked
		}
	}
	return verdict
}

func (p *pass) lasts(stall Stall) bool {
	return p.passed(stall.Since.Add(min(maxStall, p.Options.EvictionTimeout/4)))
}

// awaitWorkloads holds a drain whose node has been empty since then.
func (p *pass) awaitWorkloads(clearSince time.Time) {
	p.AfterPods = sluicev1.Reason_REASON_WORKLOAD_NOT_READY
	for _, workload := range p.Workloads.Unready() {
		if stall, stalled := p.Workloads.Stalls[ControllerOf(workload)]; stalled {
			p.AfterPods = sluicev1.Reason_REASON_UNSCHEDULABLE
			if p.lasts(stall) {
				p.unschedulable += stall.Count
			}
		}
	}
	if p.passed(clearSince.Add(p.Options.WorkloadTimeout)) {
		p.Phase = Failed
	}
}
