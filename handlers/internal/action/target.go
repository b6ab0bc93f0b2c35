package action

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// clockSlack is how much younger than the action a node may look and still be the one that was meant.
const clockSlack = time.Minute

// Start makes the attempt's first request, which finds its node. If an earlier attempt had already failed,
// and was cut off while it restored the node, it returns that failure.
func (a *Attempt) Start(ctx, lease context.Context, api *kube.Client) error {
	if a.Resumed {
		ctx = lease // What a cancel means depends on how far the last attempt got.
	}
	if a.Target.Name == "" {
		if err := a.locate(ctx, api); err != nil {
			return err
		}
	}
	if a.supersedes && a.Resumed { // Confirm does this for an action that starts.
		a.holds = append(a.holds, a.Sweeper.Hold(a.ID, a.Target.Name))
	}
	err, failed := a.Find(ctx, api), a.Last.GetNextState()
	if !spec.Final(failed) || failed == sluicev1.State_STATE_SUCCEEDED || err != nil && !halt.IsSkip(err) {
		return err
	}
	a.Changed = true
	return &halt.Error{State: failed, Reason: a.Last.GetReason(), Message: a.Last.GetMessage()}
}

// Find reads the action's node, and makes sure that it is the one that the sender meant.
func (a *Attempt) Find(ctx context.Context, api *kube.Client) error {
	node, err := api.Node(ctx, a.Target.Name)
	switch {
	case err != nil:
		return err
	case a.Node != nil:
		err = model.SameNode(a.Node, node)
	case node == nil:
		err = halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "there is no node %s", a.Target.Name)
	default:
		err = a.identify(node)
	}
	if err != nil {
		return err
	}
	a.Gate.Saw(node)
	err = a.NotSuperseded(node)
	a.Node = node
	if record.OfNode(node).TooNew() {
		return &record.TooNewError{Key: record.NodeKey, Object: "node " + node.Name}
	}
	return err
}

func (a *Attempt) identify(node *corev1.Node) error {
	pinned := false
	for _, p := range []struct{ what, want, got string }{
		{"UID", a.Target.UID, string(node.UID)},
		{"UID", a.Last.GetNodeUid(), string(node.UID)},
		{"provider id", a.Target.ProviderID, node.Spec.ProviderID},
		{"provider id", a.Last.GetProviderId(), node.Spec.ProviderID},
	} {
		if p.want != "" && p.want != p.got {
			return halt.Skipped(sluicev1.Reason_REASON_NODE_REPLACED,
				"node %s is not the one that was meant: its %s is %q, not %q", node.Name, p.what, p.got, p.want)
		}
		pinned = pinned || p.want != ""
	}
	if later := node.CreationTimestamp.Sub(a.created); !pinned && later > clockSlack {
		return halt.Skipped(sluicev1.Reason_REASON_NODE_REPLACED,
			"node %s was created %s after the action, so it is not the one that was meant", node.Name, later.Round(time.Second))
	}
	return nil
}

// Created is when the action was created, on this clock.
func (a *Attempt) Created() time.Time { return a.created }

// NodeOrName is the node as last seen or, if it was gone before this attempt, only its name.
func (a *Attempt) NodeOrName() *corev1.Node {
	return cmp.Or(a.Node, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: a.Target.Name}})
}

// Stage is how far the action has got, by the record on its node.
func (a *Attempt) Stage() record.Stage { return record.OfNode(a.Node).StageOf(a.ID) }

// Pods lists the node's pods, live.
func (a *Attempt) Pods(ctx context.Context, api *kube.Client) ([]*model.Pod, error) {
	return kube.List(ctx, api, api.PodsOn(a.Target.Name), model.NewPod)
}

// Edit changes the node and its record in one write, guarded by the node's resourceVersion.
func (a *Attempt) Edit(lease context.Context, api *kube.Client, change func(*corev1.Node, *record.Node) error) (err error) {
	change, ended := a.accounted(change)
	defer func() { ended(err) }()
	node, err := api.EditNode(lease, a.Node, func(node *corev1.Node) error {
		superseded := a.NotSuperseded(node)
		a.Node = node.DeepCopy()
		if superseded != nil {
			return superseded
		}
		r := record.OfNode(node)
		if err := change(node, &r); err != nil {
			return err
		}
		if err := a.mayWrite(lease, a.Node, node); err != nil {
			return err
		}
		return r.WriteTo(node)
	})
	a.Gate.Saw(node)
	if kube.Is(err, model.Unavailable) || err != nil && lease.Err() != nil {
		a.Gate.Recount()
	}
	if err != nil {
		return err
	}
	a.Changed = a.Changed || node.ResourceVersion != a.Node.ResourceVersion
	a.Node = node
	return nil
}
