// Package labelnode carries out LabelNode, in one write.
package labelnode

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/gate"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/report"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

type handler struct{ *sluicev1.LabelNode }

// New returns the handler for a change of labels.
func New(s *sluicev1.ActionSpec) action.Handler { return handler{s.GetLabelNode()} }

func (h handler) Run(ctx, lease context.Context, a *action.Attempt) *sluicev1.Status {
	err := a.Start(ctx, lease, a.API)
	if err == nil {
		err = h.label(ctx, lease, a)
	}
	return a.Result(lease, err)
}

func (h handler) label(ctx, lease context.Context, a *action.Attempt) error {
	const unchanged = "the labels are as asked already"
	if a.Resumed && len(h.apply(a.Node.DeepCopy())) == 0 {
		a.Progress.Message = unchanged
		return nil // The earlier attempt's write has landed, and a result beats a cancel.
	}
	keys := slices.Concat(slices.Sorted(maps.Keys(h.GetSet())), h.GetRemove())
	_, err := a.Admit(ctx, a.API, action.Intent{
		Request:    func() gate.Request { return gate.Request{Labels: keys} },
		Deselected: func() ([]*model.Pod, error) { return h.deselected(ctx, a) },
	})
	if err != nil {
		return err
	}
	changes := h.apply(a.Node.DeepCopy())
	if len(changes) == 0 {
		a.Progress.Message = unchanged
		return nil
	}
	a.Progress.Message = strings.Join(changes, ", ")
	if a.DryRun {
		return nil
	}
	return a.Edit(lease, a.API, func(node *corev1.Node, _ *record.Node) error {
		// After a conflict the node has other labels, which may make it a protected one.
		if err := a.Gate.Check(gate.Request{Kind: a.Kind, Node: node, Labels: keys}); err != nil {
			return err
		}
		h.apply(node)
		return nil
	})
}

// apply changes the node's labels, and says what it changed.
func (h handler) apply(node *corev1.Node) (changes []string) {
	for _, key := range slices.Sorted(maps.Keys(h.GetSet())) {
		value := h.GetSet()[key]
		if old, had := node.Labels[key]; !had || old != value {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
			changes = append(changes, "set "+key+"="+value)
		}
	}
	for _, key := range h.GetRemove() {
		if _, had := node.Labels[key]; had {
			delete(node.Labels, key)
			changes = append(changes, "removed "+key)
		}
	}
	return changes
}

// deselected looks for pods that select the node by a label that changes. The DaemonSet controller deletes its
// pods for that, without an eviction, so a label could otherwise get round the policy.
func (h handler) deselected(ctx context.Context, a *action.Attempt) ([]*model.Pod, error) {
	after := a.Node.DeepCopy()
	if len(h.apply(after)) == 0 {
		return nil, nil
	}
	deselected, err := kube.List(ctx, a.API, a.API.PodsOn(a.Node.Name), func(pod *corev1.Pod) (*model.Pod, bool) {
		// A DaemonSet's affinity is replaced in its pods by one that names the node, so only its nodeSelector shows.
		required := nodeaffinity.GetRequiredNodeAffinity(pod)
		matched, _ := required.Match(a.Node) // The API server has validated the pod's terms.
		matches, _ := required.Match(after)
		digest, keep := model.NewPod(pod)
		return digest, keep && matched && !matches && !digest.Finished
	})
	if err != nil {
		return nil, err
	}
	daemons := model.Where(deselected, (*model.Pod).OfDaemonSet)
	if err := a.Gate.Check(gate.Request{Kind: a.Kind, Node: a.Node, Deselected: daemons}); err != nil {
		return nil, err
	}
	if len(daemons) > 0 {
		a.Warn("their DaemonSets no longer select the node, and delete these pods: %s", report.Names(daemons))
	}
	if others := model.Where(deselected, func(pod *model.Pod) bool { return !pod.OfDaemonSet() }); len(others) > 0 {
		a.Warn("these pods no longer select the node, and a kubelet that restarts may stop them: %s", report.Names(others))
	}
	return daemons, nil
}
