package handlers

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// verifiedFor is how old the list behind safe_to_power_off may be when an action returns it. An outage can
// hold up any later request for minutes, while the backend goes on renewing the lease. The bound doubles
// with each new check, so that an API server that is merely slow does not keep an action for ever.
const verifiedFor = 2 * time.Second

func stale(status *sluicev1.Status, bound time.Duration) bool {
	return status.GetSafeToPowerOff() && time.Since(status.GetVerifyTime().AsTime()) > bound
}

// keepVerified is an action's last step. It fails only if the node has been uncordoned, or the lease has ended.
func (a *action) keepVerified(ctx context.Context) (err error) {
	node := cmp.Or(a.node, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: a.spec.GetNodeName()}})
	for bound := verifiedFor; stale(a.progress, bound); bound *= 2 {
		a.progress, err = verifyAgain(ctx, a.api, node, a.progress)
	}
	if err == nil || ctx.Err() != nil || asHalt(err).Reason == sluicev1.Reason_REASON_UNCORDONED {
		return err
	}
	a.progress.Message += ", but it is not known to be safe to power off: " + err.Error()
	return nil
}

// verifyAgain checks, live, that a node that was drained a while ago is still safe to power off. It returns
// a copy of the status that says what it found, and an error if the node has been uncordoned.
func verifyAgain(ctx context.Context, api *kube.Client, drained *corev1.Node, status *sluicev1.Status) (*sluicev1.Status, error) {
	status = proto.CloneOf(status)
	status.SafeToPowerOff, status.VerifyTime = false, nil
	began := timestamppb.Now()
	pods, err := kube.List(ctx, api, api.PodsOn(drained.Name), plan.NewPod)
	if err != nil {
		return status, err
	}
	node, err := api.Node(ctx, drained.Name)
	if err != nil {
		return status, err
	}
	// A node that has been deleted or replaced since was drained all the same.
	same := kube.SameNode(drained, node) == nil
	status.Cordoned = same && node.Spec.Unschedulable
	switch busy := workloads(pods); {
	case same && !status.GetCordoned():
		return status, drain.StillCordoned(drained, node)
	case node != nil && !same:
		status.Message += ", but it is no longer safe to power off: " + errNameTaken.Error()
	case len(busy) > 0:
		status.Message += ", but it is no longer safe to power off: it now has " + plan.Names(busy)
	default:
		status.SafeToPowerOff, status.VerifyTime = true, began
	}
	return status, nil
}
