package model

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Disposition is what a drain does about a pod.
type Disposition int

// The dispositions.
const (
	// Remove is for every pod that no filter takes.
	Remove Disposition = iota
	// Ignore leaves a pod that switching the machine off does not hurt.
	Ignore
	// Skip leaves a workload pod, so that the machine is not safe to power off.
	Skip
	// Protect fails the drain, because something would be lost with the pod.
	Protect
)

// Filters are the options of a drain that decide which pods it removes. The zero value removes every workload pod.
type Filters struct {
	Selector                           labels.Selector
	ProtectUnmanaged, ProtectLocalData bool
}

// podFilters are in order: the first that applies to a pod decides.
var podFilters = []struct {
	disposition Disposition
	reason      sluicev1.Reason
	applies     func(Filters, *Pod) bool
}{
	{Ignore, sluicev1.Reason_REASON_MIRROR_POD, func(_ Filters, p *Pod) bool { return p.Mirror }},
	{Ignore, sluicev1.Reason_REASON_DAEMON_SET, func(_ Filters, p *Pod) bool { return p.OfDaemonSet() }},
	{Ignore, sluicev1.Reason_REASON_FINISHED, func(_ Filters, p *Pod) bool { return p.Finished }},
	{Skip, sluicev1.Reason_REASON_NOT_SELECTED, func(f Filters, p *Pod) bool { return f.Selector != nil && !f.Selector.Matches(p.OwnLabels()) }},
	{Skip, sluicev1.Reason_REASON_OPTED_OUT, func(_ Filters, p *Pod) bool { return p.OptOut.Skip }},
	{Protect, sluicev1.Reason_REASON_UNMANAGED, func(f Filters, p *Pod) bool { return f.ProtectUnmanaged && p.Unmanaged() }},
	{Protect, sluicev1.Reason_REASON_LOCAL_DATA, func(f Filters, p *Pod) bool { return f.ProtectLocalData && p.LocalData }},
}

// Classify says what a drain does about a pod, and why.
func (f Filters) Classify(pod *Pod) (Disposition, sluicev1.Reason) {
	for _, filter := range podFilters {
		if filter.applies(f, pod) {
			return filter.disposition, filter.reason
		}
	}
	return Remove, sluicev1.Reason_REASON_UNSPECIFIED
}

// Removes reports whether the pod would have to go for the drain to succeed.
func (f Filters) Removes(pod *Pod) bool {
	disposition, _ := f.Classify(pod)
	return disposition == Remove || disposition == Protect
}

// Workload reports whether switching the machine off would hurt the pod.
func (p *Pod) Workload() bool { return p.IgnoreReason() == sluicev1.Reason_REASON_UNSPECIFIED }

// IgnoreReason says why the pod is no workload, if it is not.
func (p *Pod) IgnoreReason() sluicev1.Reason { return p.firstReason(Ignore) }

// Loss says what does not come back once the pod is removed, if anything.
func (p *Pod) Loss() sluicev1.Reason { return p.firstReason(Protect) }

func (p *Pod) firstReason(disposition Disposition) sluicev1.Reason {
	for _, filter := range podFilters {
		if filter.disposition == disposition && filter.applies(Filters{ProtectUnmanaged: true, ProtectLocalData: true}, p) {
			return filter.reason
		}
	}
	return sluicev1.Reason_REASON_UNSPECIFIED
}

// Where returns the pods that match.
func Where(pods []*Pod, match func(*Pod) bool) []*Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *Pod) bool { return !match(pod) })
}

// Workloads returns the pods that switching the machine off would hurt.
func Workloads(pods []*Pod) []*Pod { return Where(pods, (*Pod).Workload) }
