// Package taintnode carries out TaintNode, in one write, so that a swap never shows both taints or neither.
package taintnode

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// managedTaints are set and removed by Kubernetes itself, to match the node's conditions.
var managedTaints = []string{
	corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
	corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
	corev1.TaintNodeNetworkUnavailable, model.UninitializedTaint, "node.cloudprovider.kubernetes.io/shutdown",
}

var (
	// errUnchanged keeps a write from happening just to tidy the record.
	errUnchanged = errors.New("nothing to change")
	// errNotAdmitted sends a taint back through the gate: the node has changed, and with it the effect.
	errNotAdmitted = errors.New("the change is no longer the one that was admitted")
)

type handler struct{ *sluicev1.TaintNode }

// New returns the handler for a change of taints.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetTaintNode()} }

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	for _, taint := range slices.Concat(h.GetAdd(), h.GetRemove()) {
		if slices.Contains(managedTaints, taint.GetKey()) {
			a.Warn("Kubernetes manages the taint %s itself, and may revert this", taint.GetKey())
		}
	}
	for {
		err := a.Start(ctx, lease, a.API)
		if err == nil {
			err = try(ctx, lease, a, h.TaintNode)
		}
		if !errors.Is(err, errNotAdmitted) {
			return a.Result(lease, err)
		}
	}
}

func try(ctx, lease context.Context, a *action.Attempt, t *sluicev1.TaintNode) error {
	admitted := newTaintChange(a.Node.Spec.Taints, t)
	a.Progress.Message = admitted.String()
	if a.Resumed && admitted.empty() {
		return nil // The earlier attempt's write has landed, and a result beats a cancel.
	}
	_, err := a.Admit(ctx, a.API, action.Intent{
		Request: func() gate.Request {
			admitted = newTaintChange(a.Node.Spec.Taints, t)
			return admitted.request()
		},
		Vet: func([]*model.Pod) error { return checkReady(a.Node, t.GetIfReadyStatus()) },
	})
	a.Progress.Message = admitted.String()
	if err != nil || a.DryRun {
		return err
	}
	err = a.Edit(lease, a.API, func(node *corev1.Node, r *record.Node) error {
		change := newTaintChange(node.Spec.Taints, t)
		switch {
		case change.empty():
			return errUnchanged
		case !change.within(admitted):
			return errNotAdmitted
		}
		change.apply(node, r)
		return checkReady(node, t.GetIfReadyStatus())
	})
	if errors.Is(err, errUnchanged) {
		err = nil
	}
	// A write that failed may have landed all the same.
	if err == nil || halt.From(err).Reason == sluicev1.Reason_REASON_KUBERNETES_ERROR {
		a.Ticket.Tainted()
	}
	return err
}

func checkReady(node *corev1.Node, wanted []string) error {
	status := string(model.ReadyStatus(node))
	if len(wanted) == 0 || slices.Contains(wanted, status) {
		return nil
	}
	return halt.Skipped(sluicev1.Reason_REASON_CONDITION_NOT_MET,
		"the Ready condition of node %s is %s, not %s", node.Name, status, strings.Join(wanted, " or "))
}

// taintChange is what a TaintNode does to a given list of taints.
type taintChange struct{ kept, added, removed []corev1.Taint }

func newTaintChange(current []corev1.Taint, t *sluicev1.TaintNode) taintChange {
	var c taintChange
	for _, add := range t.GetAdd() {
		c.added = append(c.added, corev1.Taint{Key: add.GetKey(), Value: add.GetValue(), Effect: corev1.TaintEffect(add.GetEffect())})
	}
	for _, taint := range current {
		upsert := slices.IndexFunc(c.added, func(add corev1.Taint) bool { return add.MatchTaint(&taint) })
		remove := slices.ContainsFunc(t.GetRemove(), func(r *sluicev1.Taint) bool {
			return r.GetKey() == taint.Key && (r.GetEffect() == "" || r.GetEffect() == string(taint.Effect))
		})
		switch {
		case upsert >= 0 && c.added[upsert].Value == taint.Value:
			c.added = slices.Delete(c.added, upsert, upsert+1)
			c.kept = append(c.kept, taint)
		case upsert >= 0 || remove:
			c.removed = append(c.removed, taint)
		default:
			c.kept = append(c.kept, taint)
		}
	}
	return c
}

func (c taintChange) empty() bool { return len(c.added)+len(c.removed) == 0 }

func (c taintChange) request() gate.Request {
	return gate.Request{
		Taints: c.added, Swap: c.swaps(),
		Uncordons: slices.ContainsFunc(c.removed, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnschedulable }),
	}
}

// within reports whether a policy that has admitted the other change also admits this one.
func (c taintChange) within(other taintChange) bool {
	return !slices.ContainsFunc(c.added, func(t corev1.Taint) bool { return !slices.Contains(other.added, t) }) &&
		(c.swaps() || !other.swaps()) && (other.request().Uncordons || !c.request().Uncordons)
}

// swaps reports whether the only new NoExecute taint trades not-ready for unreachable, or the reverse.
func (c taintChange) swaps() bool {
	added, removed := noExecuteKeys(c.added), noExecuteKeys(c.removed)
	opposite := map[string]string{corev1.TaintNodeNotReady: corev1.TaintNodeUnreachable, corev1.TaintNodeUnreachable: corev1.TaintNodeNotReady}
	return len(added) == 1 && slices.Contains(removed, opposite[added[0]])
}

func noExecuteKeys(taints []corev1.Taint) []string {
	var keys []string
	for _, taint := range taints {
		if taint.Effect == corev1.TaintEffectNoExecute {
			keys = append(keys, taint.Key)
		}
	}
	return keys
}

func (c taintChange) apply(node *corev1.Node, r *record.Node) {
	node.Spec.Taints = c.kept
	for _, taint := range c.added {
		if taint.Effect == corev1.TaintEffectNoExecute {
			taint.TimeAdded = new(metav1.Now())
		}
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
	// A NoExecute taint in the record counts against the policy's limits for as long as it is on the node. A swap
	// records its new taint only if the one that it replaces was recorded.
	claims, removed := len(r.NoExecute), noExecuteKeys(c.removed)
	r.NoExecute = slices.DeleteFunc(r.NoExecute, func(key string) bool { return slices.Contains(removed, key) })
	if !c.swaps() || len(r.NoExecute) < claims {
		r.NoExecute = append(r.NoExecute, noExecuteKeys(c.added)...)
	}
}

func (c taintChange) String() string {
	var parts []string
	for _, taint := range c.added {
		parts = append(parts, "added "+taint.ToString())
	}
	for _, taint := range c.removed {
		parts = append(parts, "removed "+taint.ToString())
	}
	if c.empty() {
		return "the taints are as asked already"
	}
	return strings.Join(parts, ", ")
}
