package drainpool

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// reportUndrained adds, as skipped, those of the pool's unavailable nodes that still have pods to move. Left out,
// a node that an earlier round failed on would make the pool look finished.
func (r *round) reportUndrained(ctx context.Context, unavailable []*corev1.Node, options plan.Options) error {
	a, remaining := r.attempt, make([]int, len(unavailable))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(rechecksAtOnce)
	for i, node := range unavailable {
		if a.Gate.Check(gate.Request{Kind: a.Kind, Node: node}) != nil || model.NodeOptOut(node) != "" {
			continue // No round would ever drain it.
		}
		group.Go(func() error {
			pods, err := kube.List(ctx, a.API, a.API.PodsOn(node.Name), model.NewPod)
			remaining[i] = len(model.Where(pods, options.Removes))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, node := range unavailable {
		if remaining[i] > 0 {
			r.members = append(r.members, &member{round: r, node: node, status: &sluicev1.Status{
				State: sluicev1.State_STATE_SKIPPED, Reason: sluicev1.Reason_REASON_CONDITION_NOT_MET,
				Message:  fmt.Sprintf("it is %s, and still has %s to move; include_unavailable drains it", whyUnavailable(node), report.Pods(remaining[i])),
				Cordoned: node.Spec.Unschedulable, Counts: &sluicev1.PodCounts{Remaining: int32(remaining[i])},
			}})
		}
	}
	return nil
}

func whyUnavailable(node *corev1.Node) string {
	switch {
	case model.ReadyStatus(node) != corev1.ConditionTrue:
		return "not Ready"
	case node.Spec.Unschedulable:
		return "already cordoned"
	default:
		return "already tainted NoExecute"
	}
}

// undrainedWarning keeps a round that drains other nodes from hiding those of reportUndrained.
func undrainedWarning(entries []*sluicev1.NodeReport) string {
	var names []string
	for _, entry := range entries {
		if entry.GetState() == sluicev1.State_STATE_SKIPPED && entry.GetReason() == sluicev1.Reason_REASON_CONDITION_NOT_MET {
			names = append(names, entry.GetName())
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return "these nodes were already cordoned or not Ready, and still have pods to move: " + spec.Clip(strings.Join(names, ", "), 512)
}

func nothingToDrain(selector string, emptied int) error {
	if emptied > 0 {
		return halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND,
			"no Ready, schedulable node matches %q, and no pod may be moved from the %d that are cordoned or not Ready", selector, emptied)
	}
	return halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "no Ready, schedulable node matches %q, other than any that is being removed", selector)
}
