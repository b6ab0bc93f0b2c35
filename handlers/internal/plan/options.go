package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// unreachableVolumeTimeout outlasts the 6 minutes for which Kubernetes waits for an unreachable node to
// unmount a volume before it detaches it all the same.
const unreachableVolumeTimeout = 6*time.Minute + spec.DefaultVolumeTimeout

// Options is a DrainNode with its defaults filled in. A zero duration means that the option is off.
type Options struct {
	model.Filters
	EvictionTimeout time.Duration
	Fallback        sluicev1.Fallback
	DeleteTimeout   time.Duration
	SkipEviction    bool
	MaxGrace        time.Duration
	ReplaceFirst    bool
	SettleTime      time.Duration
	ConnectionDrain time.Duration
	VolumeTimeout   time.Duration
	// UnreachableVolumeTimeout takes VolumeTimeout's place on an unreachable node, if it is longer.
	UnreachableVolumeTimeout time.Duration
	LoadBalancerHold         time.Duration
	// SkipOverdue is skip_wait_for_delete_timeout.
	SkipOverdue     time.Duration
	WorkloadTimeout time.Duration
	// ListWorkloads is set if the moved pods' controllers are counted, whether or not they are waited for.
	ListWorkloads bool

	// Deadline is when the machine goes, or zero.
	Deadline time.Time
	// MeetsDeadline is set while the policy lets pods be deleted, and their grace cut short, to meet it.
	MeetsDeadline bool

	// Agent is the agent's own pod, which goes last.
	Agent types.NamespacedName
	// EvictOnly lists the namespaces whose pods the policy allows only to be evicted, with their own grace period.
	EvictOnly []string
	// MinEviction is for how long the policy has eviction tried before any fallback.
	MinEviction time.Duration
}

// NewOptions reads a valid DrainNode, which may be nil, of an action that was created at the given time.
func NewOptions(d *sluicev1.DrainNode, created time.Time) (Options, error) {
	selector, err := labels.Parse(d.GetPodSelector())
	if err != nil {
		return Options{}, fmt.Errorf("pod_selector: %w", err)
	}
	o := Options{
		EvictionTimeout:  EvictionTimeout(d),
		Fallback:         max(d.GetFallback(), sluicev1.Fallback_FALLBACK_NONE),
		DeleteTimeout:    spec.DurationOr(d.GetDeleteTimeout(), spec.DefaultDeleteTimeout),
		SkipEviction:     d.GetSkipEviction(),
		MaxGrace:         d.GetMaxGracePeriod().AsDuration().Truncate(time.Second),
		Filters:          model.Filters{Selector: selector, ProtectUnmanaged: d.GetProtectUnmanaged(), ProtectLocalData: d.GetProtectLocalData()},
		ReplaceFirst:     spec.ReplacesFirst(d),
		SettleTime:       spec.DurationOr(d.GetSettleTime(), spec.DefaultSettleTime),
		ConnectionDrain:  d.GetConnectionDrain().AsDuration(),
		VolumeTimeout:    spec.DurationOr(d.GetVolumeTimeout(), spec.DefaultVolumeTimeout),
		LoadBalancerHold: d.GetLoadBalancerHold().AsDuration(),
		SkipOverdue:      d.GetSkipWaitForDeleteTimeout().AsDuration(),
	}
	o.UnreachableVolumeTimeout = spec.DurationOr(d.GetVolumeTimeout(), unreachableVolumeTimeout)
	o.ListWorkloads = d.GetListWorkloads() || d.GetWaitForWorkloads()
	if d.GetWaitForWorkloads() {
		o.WorkloadTimeout = spec.DurationOr(d.GetWorkloadTimeout(), spec.DefaultWorkloadTimeout)
	}
	if d.GetDeadline() != nil {
		o.Deadline, o.MeetsDeadline = created.Add(d.GetDeadline().AsDuration()), true
	}
	if d.GetSkipVolumeWait() {
		o.VolumeTimeout = 0
	}
	return o, nil
}

// EvictionTimeout is how long a drain evicts for.
func EvictionTimeout(d *sluicev1.DrainNode) time.Duration {
	if d.GetSkipEviction() {
		return 0
	}
	if d.GetDeadline() != nil && d.GetFallback() < sluicev1.Fallback_FALLBACK_DELETE {
		return d.GetDeadline().AsDuration()
	}
	return spec.DurationOr(cmp.Or(d.GetEvictionTimeout(), d.GetDeadline()), spec.DefaultEvictionTimeout)
}

// Stops reports whether a drain would have to tell this pod to stop.
func (o Options) Stops(pod *model.Pod) bool { return o.Removes(pod) && !pod.Terminating() }

// Hurries reports whether MaxGrace is less than the pod asks for.
func (o Options) Hurries(pod *model.Pod) bool { return o.MaxGrace > 0 && o.MaxGrace < pod.Grace }

func (o Options) evictOnly(pod *model.Pod) bool { return slices.Contains(o.EvictOnly, pod.Namespace) }

// cappedGrace is the pod's grace period under MaxGrace.
func (o Options) cappedGrace(pod *model.Pod) time.Duration {
	if o.Hurries(pod) && !o.evictOnly(pod) {
		return o.MaxGrace
	}
	return pod.Grace
}
