package action

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/report"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// VerifiedFor is how old the list behind safe_to_power_off may be when an action returns it. An outage can
// hold up any later request for minutes, while the backend goes on renewing the lease. The bound doubles
// with each new check, so that an API server that is merely slow does not keep an action for ever.
const VerifiedFor = 2 * time.Second

// Stale reports whether a status calls its node safe from a list of pods that is older than the bound.
func Stale(status *sluicev1.Status, bound time.Duration) bool {
	return status.GetSafeToPowerOff() && time.Since(status.GetVerifyTime().AsTime()) > bound
}

// KeepVerified is the last step of an action that may call its node safe. It fails only if the node has
// been uncordoned, or the lease has ended.
func (a *Attempt) KeepVerified(lease context.Context, api *kube.Client) error {
	for bound := VerifiedFor; Stale(a.Progress, bound); bound *= 2 {
		err := Verify(lease, api, a.NodeOrName(), a.Progress)
		if err != nil && (lease.Err() != nil || halt.From(err).Reason == sluicev1.Reason_REASON_UNCORDONED) {
			return err
		}
	}
	return nil
}

// Verify checks, live, that a node that was emptied a while ago is still safe to power off, and says in
// status what it found. It fails if it could not look, or the node has been uncordoned.
func Verify(ctx context.Context, api *kube.Client, emptied *corev1.Node, status *sluicev1.Status) error {
	check := report.PowerOffCheck{Began: time.Now()}
	var node *corev1.Node
	if check.Pods, check.Err = kube.List(ctx, api, api.PodsOn(emptied.Name), model.NewPod); check.Err == nil {
		node, check.Err = api.Node(ctx, emptied.Name)
	}
	if check.Err == nil {
		// A node that has been deleted since was emptied all the same.
		check.NameTaken = node != nil && node.UID != emptied.UID
		status.Cordoned = node != nil && !check.NameTaken && node.Spec.Unschedulable
		if node != nil && !check.NameTaken {
			check.Err = model.StillCordoned(emptied, node)
		}
	}
	check.Apply(status)
	return check.Err
}
