package deletenode

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/handlers/internal/wake"
	"github.com/sluice/sluice/internal/base/clock"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// finalizerWait is how long a Node's finalizers get, unless the drain has a delete_timeout.
	finalizerWait = time.Minute
	// terminationWait takes its place where a finalizer stays until the cloud has terminated the machine.
	terminationWait = 20 * time.Minute
	// podFinalizerWait is how long controllers, such as a Job's, get to let go of the removed pods.
	podFinalizerWait = 10 * time.Second
	podFinalizerPoll = 250 * time.Millisecond
	// removalBatch is how many pods are removed between two looks at the node's name.
	removalBatch = 16
)

// finish takes over once the Node's delete has been sent, when it is too late to cancel or restore. Pods are
// those that were on the node beforehand.
func (h handler) finish(lease context.Context, a *action.Attempt, pods []*model.Pod) error {
	a.Changed = true
	if a.Node != nil {
		timeout := finalizerWait
		if model.MachineManager(a.Node) != "" {
			timeout = terminationWait
		}
		if err := awaitGone(lease, a, spec.DurationOr(h.GetDrain().GetDeleteTimeout(), timeout)); err != nil {
			return err
		}
	}
	check := h.clearAway(lease, a, pods)
	if lease.Err() != nil {
		return context.Cause(lease)
	}
	a.Progress.Message = fmt.Sprintf("deleted the node (%s)", report.Tally(a.Progress.GetCounts()))
	check.Apply(a.Progress)
	return a.KeepVerified(lease, a.API)
}

func awaitGone(ctx context.Context, a *action.Attempt, timeout time.Duration) error {
	changed := wake.New()
	cache := kube.NewWatchCache(a.API.NodeNamed(a.Node.Name), kube.Whole[*corev1.Node], changed.Raise)
	if err := cache.List(ctx, a.API); err != nil {
		return err
	}
	defer cache.Stop()
	for deadline := time.After(timeout); ; {
		node := cache.Get("", a.Node.Name)
		if model.SameNode(a.Node, node) != nil {
			return nil
		}
		held := "the node is being deleted, and is held by finalizer " + strings.Join(node.Finalizers, ", ")
		a.Say(sluicev1.Reason_REASON_FINALIZER, fmt.Sprintf("%s; waiting up to %s", held, timeout))
		cache.Follow(ctx)
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-deadline:
			return halt.Failed(sluicev1.Reason_REASON_FINALIZER, "after %s %s; Sluice never removes one", timeout, held)
		}
	}
}

// clearAway removes the deleted node's pods, which Kubernetes would take about a minute to do, and looks
// at what is left.
func (h handler) clearAway(ctx context.Context, a *action.Attempt, pods []*model.Pod) (check report.PowerOffCheck) {
	// After a restart these pods were not checked before the delete, so they are checked here.
	kills := h.GetAllowRunningPods() && a.Gate.Check(gate.Request{Kind: a.Kind, Node: a.Node, Pods: pods, Kills: true}) == nil
	doomed := model.Where(a.Gate.Deletable(pods), func(pod *model.Pod) bool { return kills || !pod.Workload() })

	var volumesErr error
	if !h.GetDrain().GetSkipVolumeWait() {
		check.Volumes, volumesErr = attachedVolumes(ctx, a, pods)
	}
	removed, taken, err := remove(ctx, a, doomed)
	before := a.Progress.GetCounts()
	account(a, pods, model.Workloads(removed))
	a.Metrics.Removed(before, a.Progress.GetCounts())
	for giveUp := time.Now().Add(podFinalizerWait); err == nil; {
		check.Began = time.Now()
		check.Pods, err = a.Pods(ctx, a.API)
		held := slices.ContainsFunc(model.Workloads(check.Pods), func(pod *model.Pod) bool { return pod.Terminating() && len(pod.Finalizers) > 0 })
		if !held || time.Now().After(giveUp) {
			break
		}
		err = clock.Sleep(ctx, podFinalizerPoll)
	}
	check.NameTaken = taken
	if err == nil && !taken {
		check.NameTaken, err = nameTaken(ctx, a)
	}
	check.Err = cmp.Or(err, volumesErr)
	return check
}

// attachedVolumes names the volumes that are attached for other pods than those that may stay.
func attachedVolumes(ctx context.Context, a *action.Attempt, pods []*model.Pod) ([]string, error) {
	volumes := a.Drainer.Volumes(a.NodeOrName(), a.Resumed)
	defer volumes.Close()
	volumes.NotePods(pods)
	if err := volumes.Open(ctx, a.API, wake.New()); err != nil {
		return nil, err
	}
	return volumes.Attached(ctx, a.API, model.Where(pods, func(pod *model.Pod) bool { return !pod.Workload() && !pod.Finished }))
}

// remove deletes the pods with zero grace. It stops if a node of the same name registers again, because its
// kubelet would be running them.
func remove(ctx context.Context, a *action.Attempt, pods []*model.Pod) (removed []*model.Pod, taken bool, err error) {
	for batch := range slices.Chunk(pods, removalBatch) {
		if taken, err := nameTaken(ctx, a); taken || err != nil {
			return removed, taken, err
		}
		var group errgroup.Group
		for _, pod := range batch {
			group.Go(func() error { return a.API.Remove(ctx, pod) })
		}
		if err := group.Wait(); err != nil {
			return removed, false, err
		}
		for _, pod := range model.Workloads(batch) {
			a.Events.OnPod(ctx, pod, "ForceDeleted", "Deleted with zero grace, with its node "+pod.Node)
		}
		removed = append(removed, batch...)
	}
	return removed, false, nil
}

func nameTaken(ctx context.Context, a *action.Attempt) (bool, error) {
	node, err := a.API.Node(ctx, a.Target.Name)
	return node != nil, err
}

// account adds to the progress the pods that were on the node at the delete. Killed are the workload pods
// that go with it.
func account(a *action.Attempt, pods, killed []*model.Pod) {
	counts := &sluicev1.PodCounts{}
	proto.Merge(counts, a.Progress.GetCounts())
	present := map[string]bool{}
	for _, pod := range pods {
		present[string(pod.UID)] = true
	}
	reports := slices.DeleteFunc(slices.Clone(a.Progress.GetPods()), func(r *sluicev1.PodReport) bool {
		return present[r.GetUid()] || r.GetOutcome() == sluicev1.Outcome_OUTCOME_LEFT
	})
	counts.Remaining, counts.Left = 0, 0
	for _, pod := range pods {
		entry := &sluicev1.PodReport{Namespace: pod.Namespace, Name: pod.Name, Uid: string(pod.UID)}
		switch {
		case slices.Contains(killed, pod):
			entry.Outcome, entry.Message = sluicev1.Outcome_OUTCOME_FORCE_DELETED, "goes with the node, as allow_running_pods permits"
		case pod.Workload():
			entry.Outcome, entry.Reason, entry.Message = sluicev1.Outcome_OUTCOME_BLOCKED, sluicev1.Reason_REASON_NODE_NOT_EMPTY, "is still on the node"
		default:
			entry.Outcome, entry.Reason = sluicev1.Outcome_OUTCOME_LEFT, pod.IgnoreReason()
		}
		plan.Count(counts, entry.GetOutcome())
		reports = append(reports, entry)
	}
	a.Progress.Counts, a.Progress.Pods = counts, report.Shortlist(reports)
	if len(killed) > 0 {
		a.Warn("%s", report.ForceWarning(len(killed)))
	}
}
