// Package report puts a drain's plan into words: the status that its sender sees.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// MaxReports caps Status.pods.
	MaxReports   = 250
	timedOutText = "timed out after "
	deadlineText = "reached its deadline with "

	waiting      = sluicev1.Outcome_OUTCOME_WAITING
	blocked      = sluicev1.Outcome_OUTCOME_BLOCKED
	evicted      = sluicev1.Outcome_OUTCOME_EVICTED
	lost         = sluicev1.Outcome_OUTCOME_LOST
	forceDeleted = sluicev1.Outcome_OUTCOME_FORCE_DELETED
	left         = sluicev1.Outcome_OUTCOME_LEFT
	vanished     = sluicev1.Outcome_OUTCOME_VANISHED
	noReason     = sluicev1.Reason_REASON_UNSPECIFIED
)

// byInterest is the order of a status's pods.
var byInterest = []sluicev1.Outcome{
	blocked, forceDeleted, sluicev1.Outcome_OUTCOME_DELETED, lost, waiting, sluicev1.Outcome_OUTCOME_TERMINATING, left, vanished, evicted,
}

// Status puts a plan into words: the reason, message, counts, pods and warnings, and for a Drained plan
// whether the node is safe to power off. It never is unless listedAt says when its pods were listed live.
func Status(d *plan.Drain, p plan.Plan, listedAt time.Time) *sluicev1.Status {
	status := &sluicev1.Status{Counts: &sluicev1.PodCounts{}}
	proto.Merge(status.GetCounts(), d.Earlier.GetCounts())
	status.Pods = slices.Clone(d.Earlier.GetPods())
	for _, t := range d.Gone {
		if t.Verdict.Outcome != left {
			report := gonePod(d, t)
			plan.CountGone(status.GetCounts(), report)
			status.Pods = append(status.Pods, report)
		}
	}
	var holding []*sluicev1.PodReport
	check := PowerOffCheck{Began: listedAt}
	for _, v := range p.Verdicts {
		report := remainingPod(d, v)
		// A pod that has not been told to stop by the deadline gets no grace at all.
		report.CutShort = report.GetCutShort() || d.HasDeadline() && p.Phase == plan.Failed && v.Outcome != left && v.Pod.StoppingSince.IsZero()
		plan.Count(status.GetCounts(), v.Outcome)
		status.Pods = append(status.Pods, report)
		if v.Outcome != left {
			holding = append(holding, report)
		}
		check.Pods = append(check.Pods, v.Pod.Pod)
	}
	status.Pods = Shortlist(status.GetPods())
	status.Warnings = warnings(d, p, status.GetCounts())
	status.Reason, status.Message = headline(d, p, holding, status.GetCounts())
	status.Unschedulable, status.Workloads = Unschedulable(d.Workloads), AppendWorkloads(nil, d.Workloads.Awaited)
	if p.Phase == plan.Drained {
		check.Apply(status)
	}
	return status
}

// Shortlist sorts reports, the most telling first, and cuts them to MaxReports.
func Shortlist(reports []*sluicev1.PodReport) []*sluicev1.PodReport {
	slices.SortFunc(reports, compareReports)
	return reports[:min(len(reports), MaxReports)]
}

func compareReports(a, b *sluicev1.PodReport) int {
	switch {
	case a.GetOutcome() != b.GetOutcome():
		return cmp.Compare(slices.Index(byInterest, a.GetOutcome()), slices.Index(byInterest, b.GetOutcome()))
	case a.GetCutShort() == b.GetCutShort():
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	case a.GetCutShort():
		return -1
	default:
		return 1
	}
}

func headline(d *plan.Drain, p plan.Plan, holding []*sluicev1.PodReport, counts *sluicev1.PodCounts) (sluicev1.Reason, string) {
	switch {
	case p.AfterPods == sluicev1.Reason_REASON_VOLUME_ATTACHED && p.Phase == plan.Failed:
		return p.AfterPods, fmt.Sprintf("the pods are gone, but after %s a volume is still attached: %s", d.VolumeTimeout(), attachedVolumes(d))
	case p.AfterPods == sluicev1.Reason_REASON_VOLUME_ATTACHED:
		return p.AfterPods, "waiting for volumes to detach: " + attachedVolumes(d)
	case p.AfterPods == sluicev1.Reason_REASON_LOAD_BALANCER_HOLD:
		return p.AfterPods, fmt.Sprintf("giving load balancers %s to let go of the node", d.Options.LoadBalancerHold)
	case p.AfterPods != noReason:
		return p.AfterPods, workloadsText(d, p)
	case p.Phase == plan.Drained:
		return noReason, fmt.Sprintf("drained (%s)%s", Tally(counts), graceText(d, counts))
	case len(holding) == 0:
		return noReason, "no pods remain"
	}
	// A pod that only waits its turn explains nothing while another has a cause of its own.
	chief := slices.MinFunc(holding, func(a, b *sluicev1.PodReport) int {
		return cmp.Or(cmp.Compare(causeRank(a), causeRank(b)), compareReports(a, b))
	})
	message := fmt.Sprintf("%s remaining: %s/%s %s", Pods(len(holding)), chief.GetNamespace(), chief.GetName(), chief.GetMessage())
	if others := otherBlockers(holding, chief); len(others) > 0 {
		message += "; also held by " + some(others)
	}
	switch {
	case p.Phase != plan.Failed:
		return chief.GetReason(), message
	case d.HasDeadline():
		return sluicev1.Reason_REASON_DEADLINE, deadlineText + message
	case d.InFallback():
		return chief.GetReason(), "the fallback ended with " + message
	default:
		// With no cause of its own, a pod is still there because no answer came in time.
		return cmp.Or(chief.GetReason(), sluicev1.Reason_REASON_KUBERNETES_ERROR),
			fmt.Sprintf(timedOutText+"%s with %s", d.Options.EvictionTimeout, message)
	}
}

func graceText(d *plan.Drain, counts *sluicev1.PodCounts) string {
	switch {
	case counts.GetCutShort() > 0:
		return fmt.Sprintf(", with the grace period of %s cut short", Pods(int(counts.GetCutShort())))
	case d.HasDeadline():
		return ", with no grace period cut short"
	default:
		return ""
	}
}

func attachedVolumes(d *plan.Drain) string {
	if !d.Unreachable {
		return some(d.Volumes)
	}
	return some(d.Volumes) + "; the node is unreachable, so Kubernetes waits 6 minutes for an unmount, or for ever if its forced detach is off; " +
		"once the machine is off, the taint " + corev1.TaintNodeOutOfService + " has volumes detached at once"
}

// causeRank is lowest for a pod with a cause of its own, and highest for one that only waits for an earlier wave.
func causeRank(report *sluicev1.PodReport) int {
	return 1 + slices.Index([]sluicev1.Reason{noReason, sluicev1.Reason_REASON_EARLIER_WAVE}, report.GetReason())
}

func otherBlockers(holding []*sluicev1.PodReport, chief *sluicev1.PodReport) []string {
	var others []string
	for _, report := range holding {
		for _, name := range report.GetBlockedBy() {
			if !slices.Contains(chief.GetBlockedBy(), name) {
				others = append(others, name)
			}
		}
	}
	slices.Sort(others)
	return slices.Compact(others)
}

// Tally sums up counts, leaving out the zeros.
func Tally(counts *sluicev1.PodCounts) string {
	var parts []string
	for i, n := range []int32{counts.GetEvicted(), counts.GetDeleted(), counts.GetForceDeleted(), counts.GetVanished(), counts.GetLeft()} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, []string{"evicted", "deleted", "force-deleted", "vanished", "left on the node"}[i]))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no pods")
}

// Pods is "1 pod" or "2 pods".
func Pods(n int) string {
	if n == 1 {
		return "1 pod"
	}
	return fmt.Sprintf("%d pods", n)
}

// Names lists the first few pods.
func Names(pods []*model.Pod) string {
	list := make([]string, len(pods))
	for i, pod := range pods {
		list[i] = pod.String()
	}
	slices.Sort(list)
	return some(list)
}

func some(names []string) string { return someOf(names, len(names)) }

func someOf(names []string, total int) string {
	shown := names[:min(len(names), 5)]
	if total == len(shown) {
		return strings.Join(shown, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), total-len(shown))
}

// Survey lists the pods as a drain would first find them, having done nothing. If a protection covers any
// of them the drain must not start, and the status has that reason.
func Survey(options plan.Options, pods []*model.Pod, now time.Time) (status *sluicev1.Status, protected bool) {
	d := plan.New(options, now, now, nil)
	d.Observe(pods, now)
	p := d.Next(func(string) []model.PDB { return nil }, now)
	status = Status(d, p, time.Time{})
	// With no PDBs in view, only protections block a pod that has not been told to go.
	status.Pods = slices.DeleteFunc(status.GetPods(), func(report *sluicev1.PodReport) bool {
		return report.GetOutcome() != blocked && report.GetOutcome() != left
	})
	if len(p.Blocked()) == 0 {
		status.Reason, status.Message = noReason, ""
		return status, false
	}
	first := status.GetPods()[0]
	var covered []*model.Pod
	for _, v := range p.Verdicts {
		if v.Reason == first.GetReason() {
			covered = append(covered, v.Pod.Pod)
		}
	}
	status.Reason = first.GetReason()
	status.Message = Names(covered) + ": " + first.GetMessage() + "; " + first.GetRemedy()
	return status, true
}

// AddCounts adds one node's counts to a sum.
func AddCounts(sum, more *sluicev1.PodCounts) {
	sum.Remaining += more.GetRemaining()
	sum.Evicted += more.GetEvicted()
	sum.Deleted += more.GetDeleted()
	sum.ForceDeleted += more.GetForceDeleted()
	sum.Left += more.GetLeft()
	sum.Vanished += more.GetVanished()
	sum.CutShort += more.GetCutShort()
}
