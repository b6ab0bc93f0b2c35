package workload

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/spec"
)

// maxMessage is enough for the scheduler's reasons, and leaves out most of what it says about preemption.
const maxMessage = 300

// Unscheduled is the one watch, for all drains, on the pods that the scheduler has found no node for.
type Unscheduled = kube.SharedWatch[*corev1.Pod, pendingPod]

type pendingPod struct {
	name, message string
	// gated is set if a scheduling gate keeps the scheduler from trying it.
	gated bool
}

// NewUnscheduled makes no request.
func NewUnscheduled(api *kube.Client) *Unscheduled {
	return kube.NewSharedWatch(api.UnscheduledPods(), func(pod *corev1.Pod) (pendingPod, bool) {
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && pod.DeletionTimestamp == nil {
				return pendingPod{pod.Namespace + "/" + pod.Name, spec.Clip(c.Message, maxMessage), c.Reason == corev1.PodReasonSchedulingGated}, true
			}
		}
		return pendingPod{}, false
	})
}

// CountUnschedulable counts the pods that the scheduler has tried in vain to place.
func CountUnschedulable(ctx context.Context, api *kube.Client, watch *Unscheduled) (int, error) {
	defer watch.Hold()()
	cache, err := watch.OpenCurrent(ctx, api)
	if err != nil {
		return 0, err
	}
	return len(cache.Where(func(pod pendingPod) bool { return !pod.gated })), nil
}

// followUnscheduled opens the watch in the background, since no eviction has to wait for it.
func (t *Tracker) followUnscheduled(ctx context.Context) {
	if t.following {
		return
	}
	t.following = true
	t.stops = append(t.stops, t.unscheduled.Listen(t.changed), wake.Go(ctx, func(ctx context.Context) { t.openUnscheduled(ctx, t.api) }))
}

func (t *Tracker) openUnscheduled(ctx context.Context, api *kube.Client) {
	// A failure here is one of listing pods, which the action itself reports.
	if cache, err := t.unscheduled.Open(ctx, api); err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.pending = cache
		t.changed.Raise()
	}
}

// stallOf needs t.mu.
func (t *Tracker) stallOf(c model.Controller) (stall plan.Stall) {
	if s := t.states[c]; s.failure != "" {
		stall = plan.Stall{Count: max(s.missing, 1), Example: c.String(), Message: spec.Clip(s.failure, maxMessage)}
	}
	if t.pending == nil {
		return stall
	}
	if pods := t.pending.In(c.String()); len(pods) > 0 {
		first := slices.MinFunc(pods, func(a, b pendingPod) int { return cmp.Compare(a.name, b.name) })
		stall = plan.Stall{Count: stall.Count + len(pods), Example: first.name, Message: first.message}
	}
	return stall
}
