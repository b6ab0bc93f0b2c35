package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// MaxReports caps Status.pods.
const MaxReports = 250

// byInterest is the order of a status's pods.
var byInterest = []sluicev1.Outcome{blocked, forceDeleted, deleted, lost, waiting, terminating, left, vanished, evicted}

// Status puts a plan into words: the reason, message, counts, pods and warnings, and for a Drained plan
// whether the node is safe to power off.
func (d *Drain) Status(p Plan) *sluicev1.Status {
	status := &sluicev1.Status{Counts: &sluicev1.PodCounts{}}
	proto.Merge(status.GetCounts(), d.earlier.GetCounts())
	status.Pods = slices.Clone(d.earlier.GetPods())
	for _, t := range d.gone {
		if t.verdict.Outcome != left {
			report := d.farewell(t)
			Count(status.GetCounts(), report.GetOutcome())
			status.Pods = append(status.Pods, report)
		}
	}
	var holding []*sluicev1.PodReport
	workloadLeft := 0
	for _, v := range p.verdicts {
		report := d.report(v)
		Count(status.GetCounts(), v.Outcome)
		status.Pods = append(status.Pods, report)
		if v.Outcome != left {
			holding = append(holding, report)
		} else if v.pod.Workload() {
			workloadLeft++
		}
	}
	status.Pods = Shortlist(status.GetPods())
	status.Warnings = d.warnings(p, status.GetCounts())
	status.SafeToPowerOff = p.Phase == Drained && workloadLeft == 0
	status.Reason, status.Message = d.headline(p, holding, status.GetCounts(), workloadLeft)
	return status
}

// Gone reports whether a pod with this outcome is no longer on its node.
func Gone(outcome sluicev1.Outcome) bool {
	return outcome != waiting && outcome != blocked && outcome != terminating && outcome != left
}

// Count adds one pod to the counts.
func Count(counts *sluicev1.PodCounts, outcome sluicev1.Outcome) {
	switch outcome {
	case evicted, lost:
		counts.Evicted++
	case deleted:
		counts.Deleted++
	case forceDeleted:
		counts.ForceDeleted++
	case vanished:
		counts.Vanished++
	case left:
		counts.Left++
	default:
		counts.Remaining++
	}
}

// Shortlist sorts reports, the most telling first, and cuts them to MaxReports.
func Shortlist(reports []*sluicev1.PodReport) []*sluicev1.PodReport {
	slices.SortFunc(reports, compareReports)
	return reports[:min(len(reports), MaxReports)]
}

func compareReports(a, b *sluicev1.PodReport) int {
	if a.GetOutcome() != b.GetOutcome() {
		return cmp.Compare(slices.Index(byInterest, a.GetOutcome()), slices.Index(byInterest, b.GetOutcome()))
	}
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

func (d *Drain) headline(p Plan, holding []*sluicev1.PodReport, counts *sluicev1.PodCounts, workloadLeft int) (sluicev1.Reason, string) {
	switch {
	case p.afterPods == sluicev1.Reason_REASON_VOLUME_ATTACHED && p.Phase == Failed:
		return p.afterPods, fmt.Sprintf("the pods are gone, but after %s a volume is still attached: %s", d.volumeTimeout(), d.attachedVolumes())
	case p.afterPods == sluicev1.Reason_REASON_VOLUME_ATTACHED:
		return p.afterPods, "waiting for volumes to detach: " + d.attachedVolumes()
	case p.afterPods == sluicev1.Reason_REASON_LOAD_BALANCER_HOLD:
		return p.afterPods, fmt.Sprintf("giving load balancers %s to let go of the node", d.Options.Hold)
	case p.Phase == Drained && workloadLeft > 0:
		return noReason, fmt.Sprintf("drained (%s), but not safe to power off: %s left", Tally(counts), Pods(workloadLeft))
	case p.Phase == Drained:
		return noReason, fmt.Sprintf("drained (%s)", Tally(counts))
	case len(holding) == 0:
		return noReason, "no pods remain"
	}
	// A pod that only waits its turn explains nothing while another has a cause of its own.
	chief := slices.MinFunc(holding, func(a, b *sluicev1.PodReport) int {
		return cmp.Or(cmp.Compare(derivative(a), derivative(b)), compareReports(a, b))
	})
	message := fmt.Sprintf("%s remaining: %s/%s %s", Pods(len(holding)), chief.GetNamespace(), chief.GetName(), chief.GetMessage())
	if others := otherBlockers(holding, chief); len(others) > 0 {
		message += "; also held by " + some(others)
	}
	switch {
	case p.Phase != Failed:
		return chief.GetReason(), message
	case d.inFallback():
		return chief.GetReason(), "the fallback ended with " + message
	default:
		// With no cause of its own, a pod is still there because no answer came in time.
		return cmp.Or(chief.GetReason(), sluicev1.Reason_REASON_KUBERNETES_ERROR),
			fmt.Sprintf("timed out after %s with %s", d.Options.EvictionTimeout, message)
	}
}

func (d *Drain) attachedVolumes() string {
	if !d.Unreachable {
		return some(d.volumes)
	}
	return some(d.volumes) + "; the node is unreachable, so Kubernetes waits 6 minutes for an unmount, or for ever if its forced detach is off; " +
		"once the machine is off, the taint " + corev1.TaintNodeOutOfService + " has volumes detached at once"
}

func derivative(report *sluicev1.PodReport) int {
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

// Blocked counts the pods that do not go by themselves, by reason.
func (p Plan) Blocked() map[sluicev1.Reason]int {
	counts := map[sluicev1.Reason]int{}
	for _, v := range p.verdicts {
		if v.Outcome == blocked {
			counts[v.Reason]++
		}
	}
	return counts
}

// Tally sums up counts, leaving out the zeros.
func Tally(counts *sluicev1.PodCounts) string {
	var parts []string
	for i, n := range []int32{counts.GetEvicted(), counts.GetDeleted(), counts.GetForceDeleted(), counts.GetVanished(), counts.GetLeft()} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, []string{"evicted", "deleted", "force-deleted", "vanished", "left"}[i]))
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
func Names(pods []*Pod) string {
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
