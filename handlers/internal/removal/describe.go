package removal

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// neverModeled holds for every plan.
	neverModeled = "admission webhooks, how long pods take to start and stop, changes to the scheduler's configuration, " +
		"how new pods differ from the old ones, and nodes that an autoscaler would add"

	uncertainText = "the outcome is uncertain: "
	chanceText    = uncertainText + "it depends on the order in which pods move, or on which node the scheduler picks"
	doubtText     = uncertainText + "the plan leaves out "
)

// describe puts a run into words, node by node.
func (w *world) describe(result *Plan, endings map[string][]ending) {
	moves, outages := map[string][]*move{}, map[string][]*outage{}
	for _, m := range w.moves {
		moves[m.cause] = append(moves[m.cause], m)
	}
	for _, owner := range slices.Sorted(maps.Keys(w.outages)) {
		o := w.outages[owner]
		outages[o.cause] = append(outages[o.cause], o)
	}
	for i, f := range w.forecasts {
		d := description{world: w, Part: result.Parts[f.Node], node: w.leaving[i], groups: map[string][]string{}}
		d.status, d.Staying = report.Forecast(f), f.Last.Staying()
		if f.Last.Phase == plan.Failed {
			d.Err = halt.Failed(d.status.GetReason(), "%s", d.status.GetMessage())
		} else if m := w.awaitedInVain(f); m != nil {
			d.Err = halt.Failed(sluicev1.Reason_REASON_UNSCHEDULABLE, "the node would be emptied, but %s %s would not be as ready as before: %s: %s",
				m.old.Owner.Kind, m.old.Owner.Name, m.old, w.explain(m))
		}
		for _, m := range moves[f.Node] {
			// Explaining a pod takes a look at every node, and a verdict names only the first.
			if !w.onlyIfClean || d.stranded == nil {
				d.addMove(m)
			}
		}
		for _, o := range outages[f.Node] {
			d.addOutage(o, f)
		}
		d.addDoubts(moves[f.Node], f)
		volumes := w.volumeWarnings(d.node)
		if len(volumes) > 0 {
			d.hinder(sluicev1.Reason_REASON_VOLUME_ATTACHED, volumes[0], remedies[sluicev1.Reason_REASON_VOLUME_ATTACHED])
		}
		d.status.Warnings = slices.Concat(d.chanceWarning(endings[f.Node]), report.Group(d.groups), volumes, d.status.GetWarnings())
	}
}

// description is one node's Part in the making.
type description struct {
	*world
	*Part
	node leavingNode
	// groups has each warning's pods.
	groups map[string][]string
}

func (d *description) warn(pod fmt.Stringer, text string) {
	d.groups[text] = append(d.groups[text], pod.String())
}

func (d *description) addMove(m *move) {
	entry := &sluicev1.Move{Namespace: m.old.Namespace, Name: m.old.Name, FromNode: m.old.Node, ToNode: m.to}
	if m.to == "" && !m.expendable() {
		entry.Obstacle = d.explain(m)
	}
	for _, victim := range m.victims {
		entry.Preempts = append(entry.Preempts, victim.String())
		d.addVictim(victim)
	}
	if !m.preempted {
		d.moveList = append(d.moveList, entry)
	}
	if m.to != "" || m.expendable() {
		return
	}
	text, remedy := m.obstacle, addCapacity
	switch {
	case !m.admitted:
		remedy = "raise the ResourceQuota, or free some of it"
	case m.short:
		d.missing = d.missing.Plus(m.old.Needs.Requests)
	default:
		remedy = "add a node that meets its constraints, or relax them"
	}
	if m.preempted {
		text = "once it has been preempted, " + text
	}
	d.warn(m.old, text)
	if d.stranded == nil {
		d.stranded = &sluicev1.Removability{Reason: sluicev1.Reason_REASON_UNSCHEDULABLE, Blocker: m.old.String() + ": " + text, Remedy: remedy}
	}
}

// addVictim warns of a pod that would be preempted. The node is not removable if more goes with the pod than its place.
func (d *description) addVictim(victim *placement.Pod) {
	var (
		reason sluicev1.Reason
		harm   string
	)
	switch {
	case victim.Node == "": // It has not started.
	case victim.Unmanaged() && !placeholder(victim.Pod):
		reason, harm = sluicev1.Reason_REASON_UNMANAGED, "has no controller, so nothing recreates it"
	case victim.LocalData:
		reason, harm = sluicev1.Reason_REASON_LOCAL_DATA, "lose the data in its emptyDir volume"
	case victim.RunsOnce:
		reason, harm = sluicev1.Reason_REASON_JOB_WOULD_FAIL, "lose the work that it has done"
	case !victim.Workload():
		reason, harm = victim.IgnoreReason(), "can run on no other node"
	case slices.ContainsFunc(d.View.Covering(victim.Pod.Pod), func(b *model.PDB) bool { return b.Allowed <= 0 }):
		reason, harm = sluicev1.Reason_REASON_DISRUPTION_BUDGET, "its PDB allows no disruption"
	}
	if harm == "" {
		d.warn(victim, "would be preempted, to make room for this node's pods")
		return
	}
	d.warn(victim, "would be preempted, and "+harm)
	d.hinder(reason, victim.String()+" would be preempted, and "+harm, addCapacity)
}

func (d *description) addOutage(o *outage, f *plan.Forecast) {
	owner, lasting := o.pod.Owner, !d.serving(o.pod.Owner.UID)
	d.outageList = append(d.outageList, &sluicev1.Outage{Namespace: o.pod.Namespace, Kind: owner.Kind, Name: owner.Name, Lasting: lasting})
	text := fmt.Sprintf("%s %s would have no ready replica for a while", owner.Kind, owner.Name)
	if lasting {
		text = fmt.Sprintf("%s %s would have no ready replica until its pods find a node", owner.Kind, owner.Name)
	}
	d.warn(o.pod, text)
	for _, t := range f.Gone {
		if t.Owner == owner && t.Ready {
			d.warn(t, text)
		}
	}
}

// chanceWarning says how the runs differed, if they did.
func (d *description) chanceWarning(endings []ending) []string {
	if !slices.ContainsFunc(endings, func(e ending) bool { return e != endings[0] }) {
		return nil
	}
	failed, fewest, most := 0, endings[0].stranded, 0
	for _, e := range endings {
		fewest, most = min(fewest, e.stranded), max(most, e.stranded)
		if e.failed {
			failed++
		}
	}
	detail := "which pods stay, or find no node, varies"
	switch {
	case failed > 0 && failed < len(endings):
		detail = fmt.Sprintf("the drain fails in %d", failed)
	case fewest < most:
		detail = fmt.Sprintf("between %d and %s find no node", fewest, report.Pods(most))
	}
	warning := fmt.Sprintf("%s; of %d simulated runs, %s", chanceText, len(endings), detail)
	d.hinder(sluicev1.Reason_REASON_UNSCHEDULABLE, warning, addCapacity)
	return []string{warning}
}
