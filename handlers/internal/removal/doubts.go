package removal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// doubt says what the plan leaves out that could change the outcome for a pod. Its node is then not removable.
func (d *description) doubt(pod fmt.Stringer, reason sluicev1.Reason, what, remedy string) {
	d.notModeled = append(d.notModeled, what)
	d.warn(pod, doubtText+what)
	d.hinder(reason, pod.String()+": "+doubtText+what, remedy)
}

func (d *description) addDoubts(moves []*move, f *plan.Forecast) {
	for _, m := range moves {
		d.doubtMove(m)
	}
	for _, t := range f.Gone {
		d.doubtRemoval(t, f)
	}
	if unread := d.index.Details().AttachmentsUnread; unread != "" && d.node.options.VolumeTimeout > 0 {
		d.notModeled = append(d.notModeled, placement.Unread("attached volumes", unread))
		d.Err = cmp.Or(d.Err, halt.Failed(sluicev1.Reason_REASON_FORBIDDEN, "the wait for volumes would fail, because the agent may not %s", unread))
	}
}

// doubtMove adds the doubts about a pod's replacement.
func (d *description) doubtMove(m *move) {
	for _, doubt := range d.cluster.Doubts(m.old) {
		if doubt.Minor {
			d.notModeled = append(d.notModeled, doubt.What)
		} else {
			d.doubt(m.old, sluicev1.Reason_REASON_UNSCHEDULABLE, doubt.What, "check that another node can run it")
		}
	}
	if unread := d.index.Details().QuotasUnread; unread != "" {
		d.notModeled = append(d.notModeled, placement.Unread("ResourceQuotas", unread))
	}
	switch {
	case m.to == "":
	case m.old.RunsOnce && !m.old.OfJob():
		d.doubt(m.old, sluicev1.Reason_REASON_UNMANAGED, "whether a controller other than a Job runs a one-off pod again", "let the pod finish")
	case m.ready && !m.old.Ready && len(d.View.Covering(m.old.Pod)) > 0:
		d.doubt(m.old, sluicev1.Reason_REASON_WORKLOAD_NOT_READY, "whether the replacement of a pod that is not Ready turns Ready", "repair the pod first")
	case m.old.Owner.Kind == "StatefulSet" && d.followsUnreadyMember(m.old):
		d.doubt(m.old, sluicev1.Reason_REASON_WORKLOAD_NOT_READY, "whether a StatefulSet waits for an earlier pod that is not Ready", "repair the StatefulSet's other pods first")
	}
}

// followsUnreadyMember reports whether a pod of the same StatefulSet, with a lower ordinal, ends the run not Ready.
// Under podManagementPolicy OrderedReady, no later pod is then created.
func (d *description) followsUnreadyMember(pod snapshot.Pod) bool {
	// Members' names differ only in their ordinals.
	earlier := func(other *model.Pod) bool {
		return other.Owner == pod.Owner && cmp.Or(cmp.Compare(len(other.Name), len(pod.Name)), cmp.Compare(other.Name, pod.Name)) < 0
	}
	for member := range d.cluster.Replicas(pod.Owner.UID) {
		if !member.Ready && earlier(member.Pod.Pod) {
			return true
		}
	}
	return slices.ContainsFunc(d.waiting, func(m *move) bool { return earlier(m.old.Pod) })
}

// doubtRemoval adds the doubts about removing the pod itself.
func (d *description) doubtRemoval(t *plan.TrackedPod, f *plan.Forecast) {
	// A quota that is merely full stops only a surge: any other replacement takes the old pod's place in it.
	if unread := d.index.Details().QuotasUnread; t.WasDetached() && unread != "" {
		d.doubt(t, sluicev1.Reason_REASON_UNSCHEDULABLE, placement.Unread("ResourceQuotas", unread), "let the agent "+unread)
	}
	if t.RemovedAs == 0 {
		return
	}
	if finalizers := slices.DeleteFunc(slices.Clone(t.Finalizers), func(name string) bool { return name == batchv1.JobTrackingFinalizer }); len(finalizers) > 0 {
		d.doubt(t, sluicev1.Reason_REASON_FINALIZER, "whether finalizer "+strings.Join(finalizers, ", ")+" is removed in time", "check the finalizer's controller")
	}
	if _, unknown := f.JobFailure(t); unknown != "" {
		d.hinder(sluicev1.Reason_REASON_JOB_WOULD_FAIL, t.String()+": its Job could not be read: "+unknown, "let the Job finish, or let the agent get jobs")
	}
}
