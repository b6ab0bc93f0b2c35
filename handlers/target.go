package handlers

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// clockSlack is how much younger than the action a node may look and still be the one that was meant.
const clockSlack = time.Minute

// find reads the action's node, and makes sure that it is the one that the sender meant.
func (a *action) find(ctx context.Context) error {
	if a.resumed {
		ctx = halt.Uncancelable(ctx) // What a cancel means depends on how far the last attempt got.
	}
	name := a.spec.GetNodeName()
	node, err := a.api.Node(ctx, name)
	switch {
	case err != nil:
		return err
	case a.node != nil:
		err = kube.SameNode(a.node, node)
	case node == nil:
		err = halt.Skipped(sluicev1.Reason_REASON_NODE_NOT_FOUND, "there is no node %s", name)
	default:
		err = a.identify(node)
	}
	if err != nil {
		return err
	}
	a.node = node
	if record.OfNode(node).TooNew() {
		return halt.Failed(sluicev1.Reason_REASON_UNSUPPORTED,
			"a later release of Sluice wrote the %s annotation on node %s; upgrade this agent", record.NodeKey, name)
	}
	return nil
}

func (a *action) identify(node *corev1.Node) error {
	last := a.lease.GetLastStatus()
	pinned := false
	for _, p := range []struct{ what, want, got string }{
		{"UID", a.spec.GetNodeUid(), string(node.UID)},
		{"UID", last.GetNodeUid(), string(node.UID)},
		{"provider id", a.spec.GetProviderId(), node.Spec.ProviderID},
		{"provider id", last.GetProviderId(), node.Spec.ProviderID},
	} {
		if p.want != "" && p.want != p.got {
			return halt.Skipped(sluicev1.Reason_REASON_NODE_REPLACED,
				"node %s is not the one that was meant: its %s is %q, not %q", node.Name, p.what, p.got, p.want)
		}
		pinned = pinned || p.want != ""
	}
	sent := a.began.Add(-a.lease.GetAge().AsDuration())
	if later := node.CreationTimestamp.Sub(sent); !pinned && later > clockSlack {
		return halt.Skipped(sluicev1.Reason_REASON_NODE_REPLACED,
			"node %s was created %s after the action, so it is not the one that was meant", node.Name, later.Round(time.Second))
	}
	return nil
}

// pods lists the node's pods, live.
func (a *action) pods(ctx context.Context) ([]*plan.Pod, error) {
	return kube.List(ctx, a.api, a.api.PodsOn(a.spec.GetNodeName()), plan.NewPod)
}

// edit changes the node and its record in one guarded write, which a cancel does not interrupt.
func (a *action) edit(ctx context.Context, change func(*corev1.Node, *record.Node) error) error {
	node, err := a.api.EditNode(halt.Uncancelable(ctx), a.node, func(node *corev1.Node) error {
		a.node = node.DeepCopy()
		r := record.OfNode(node)
		if err := change(node, &r); err != nil {
			return err
		}
		return r.WriteTo(node)
	})
	if err != nil {
		return err
	}
	a.wrote = a.wrote || node.ResourceVersion != a.node.ResourceVersion
	a.node = node
	return nil
}
