package handlers

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/drain"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/plan"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// verifiedFor is how old the list behind safe_to_power_off may be when a drain returns it.
const verifiedFor = 2 * time.Second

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
		status.Message = "drained, but no longer safe to power off: " + errNameTaken.Error()
	case len(busy) > 0:
		status.Message = "drained, but no longer safe to power off: it now has " + plan.Names(busy)
	default:
		status.SafeToPowerOff, status.VerifyTime = true, began
	}
	return status, nil
}
