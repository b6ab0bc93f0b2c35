package handlers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/wake"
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

var errNameTaken = errors.New("a node of that name has registered again, and may take pods")

// finishDelete takes over once the Node's delete has been sent, when it is too late to cancel or restore.
// Pods are those that were on the node beforehand.
func (a *action) finishDelete(ctx context.Context, d *sluicev1.DeleteNode, pods []*plan.Pod) error {
	a.windUp = windUp{}
	if a.node != nil {
		a.wrote = true
		timeout := finalizerWait
		if machineManager(a.node) != "" {
			timeout = terminationWait
		}
		if err := a.awaitGone(ctx, spec.DurationOr(d.GetDrain().GetDeleteTimeout(), timeout)); err != nil {
			return err
		}
	}
	doubt := a.clearAway(ctx, d, pods)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.progress.SafeToPowerOff = doubt == nil
	a.progress.Message = fmt.Sprintf("deleted the node (%s)", plan.Tally(a.progress.GetCounts()))
	if doubt != nil {
		a.progress.Message += ", but it is not safe to power off: " + doubt.Error()
	}
	return nil
}

func (a *action) awaitGone(ctx context.Context, timeout time.Duration) error {
	changed := wake.New()
	mirror := kube.NewMirror(a.api.NodeNamed(a.node.Name), kube.Whole[*corev1.Node], changed.Raise)
	if err := mirror.List(ctx, a.api); err != nil {
		return err
	}
	defer mirror.Stop()
	for deadline := time.After(timeout); ; {
		node := mirror.Get("", a.node.Name)
		if kube.SameNode(a.node, node) != nil {
			return nil
		}
		held := "the node is being deleted, and is held by finalizer " + strings.Join(node.Finalizers, ", ")
		a.say(sluicev1.Reason_REASON_FINALIZER, fmt.Sprintf("%s; waiting up to %s", held, timeout))
		mirror.Follow(ctx)
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-deadline:
			return halt.Failed(sluicev1.Reason_REASON_FINALIZER, "after %s %s; Sluice never removes one", timeout, held)
		}
	}
}

// clearAway removes the deleted node's pods, which Kubernetes would take about a minute to do. It returns
// why the machine is not known to be safe to power off, or nil.
func (a *action) clearAway(ctx context.Context, d *sluicev1.DeleteNode, pods []*plan.Pod) error {
	// After a restart these pods were not checked before the delete, so they are checked here.
	kills := d.GetAllowRunningPods() && a.gate.Check(gate.Request{Kind: a.kind, Pods: pods, Kills: true}) == nil
	doomed := slices.DeleteFunc(a.gate.Deletable(pods), func(pod *plan.Pod) bool { return pod.Workload() && !kills })

	var volumes error
	if !d.GetDrain().GetSkipVolumeWait() {
		volumes = a.attachedVolumes(ctx, pods)
	}
	removed, err := a.remove(ctx, doomed)
	before := a.progress.GetCounts()
	a.account(pods, workloads(removed))
	a.meter.Removed(before, a.progress.GetCounts())
	if err != nil {
		return err
	}
	for giveUp := time.Now().Add(podFinalizerWait); ; {
		a.progress.VerifyTime = timestamppb.Now()
		if pods, err = a.pods(ctx); err != nil {
			return err
		}
		held := slices.ContainsFunc(workloads(pods), func(pod *plan.Pod) bool { return pod.Terminating() && len(pod.Finalizers) > 0 })
		if !held || time.Now().After(giveUp) || wake.Sleep(ctx, podFinalizerPoll) != nil {
			break
		}
	}
	if err := a.nameIsFree(ctx); err != nil {
		return err
	}
	if busy := workloads(pods); len(busy) > 0 {
		return fmt.Errorf("it still has %s", plan.Names(busy))
	}
	return volumes
}

// attachedVolumes names the volumes that are attached for other pods than those that may stay.
func (a *action) attachedVolumes(ctx context.Context, pods []*plan.Pod) error {
	volumes := drain.NewVolumes(a.api, a.spec.GetNodeName(), nil)
	if err := volumes.List(ctx, a.api); err != nil {
		return err
	}
	staying := slices.DeleteFunc(slices.Clone(pods), func(pod *plan.Pod) bool { return pod.Workload() || pod.Finished })
	attached, err := volumes.Attached(ctx, a.api, staying)
	if err == nil && len(attached) > 0 {
		slices.Sort(attached)
		return fmt.Errorf("a volume is still attached: %s", strings.Join(attached, ", "))
	}
	return err
}

// remove stops if the name comes back: that node's kubelet would be running these pods.
func (a *action) remove(ctx context.Context, pods []*plan.Pod) (removed []*plan.Pod, err error) {
	for batch := range slices.Chunk(pods, removalBatch) {
		if err := a.nameIsFree(ctx); err != nil {
			return removed, err
		}
		var group errgroup.Group
		for _, pod := range batch {
			group.Go(func() error { return a.api.Remove(ctx, pod) })
		}
		if err := group.Wait(); err != nil {
			return removed, err
		}
		for _, pod := range workloads(batch) {
			a.events.OnPod(ctx, pod, "ForceDeleted", "Deleted with zero grace, with its node "+pod.Node)
		}
		removed = append(removed, batch...)
	}
	return removed, nil
}

func (a *action) nameIsFree(ctx context.Context) error {
	node, err := a.api.Node(ctx, a.spec.GetNodeName())
	if err == nil && node != nil {
		return errNameTaken
	}
	return err
}

// account adds to the progress the pods that were on the node at the delete. Killed are the workload pods
// that go with it.
func (a *action) account(pods, killed []*plan.Pod) {
	counts := &sluicev1.PodCounts{}
	proto.Merge(counts, a.progress.GetCounts())
	present := map[string]bool{}
	for _, pod := range pods {
		present[string(pod.UID)] = true
	}
	reports := slices.DeleteFunc(slices.Clone(a.progress.GetPods()), func(r *sluicev1.PodReport) bool {
		return present[r.GetUid()] || r.GetOutcome() == sluicev1.Outcome_OUTCOME_LEFT
	})
	counts.Remaining, counts.Left = 0, 0
	for _, pod := range pods {
		report := &sluicev1.PodReport{Namespace: pod.Namespace, Name: pod.Name, Uid: string(pod.UID)}
		switch {
		case slices.Contains(killed, pod):
			report.Outcome, report.Message = sluicev1.Outcome_OUTCOME_FORCE_DELETED, "goes with the node, as allow_running_pods permits"
		case pod.Workload():
			report.Outcome, report.Reason, report.Message = sluicev1.Outcome_OUTCOME_BLOCKED, sluicev1.Reason_REASON_NODE_NOT_EMPTY, "is still on the node"
		default:
			report.Outcome, report.Reason = sluicev1.Outcome_OUTCOME_LEFT, pod.Harmless()
		}
		plan.Count(counts, report.GetOutcome())
		reports = append(reports, report)
	}
	a.progress.Counts, a.progress.Pods = counts, plan.Shortlist(reports)
	if len(killed) > 0 {
		a.warn("%s", plan.ForceWarning(len(killed)))
	}
}
