package action

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/spec"
)

type nodeChange = func(*corev1.Node, *record.Node) error

// accounted wraps a change to a node with the policy's bookkeeping. The wrapped change also notes in the record
// whether the action is a delete. Call ended with the write's result: if the write may have landed, the
// ticket's hourly counts are then spent, and no longer given back.
func (a *Attempt) accounted(change nodeChange) (_ nodeChange, ended func(error)) {
	sent := false
	wrapped := func(node *corev1.Node, r *record.Node) error {
		before := r.Action
		err := change(node, r)
		sent = sent || err == nil
		if r.Action != before {
			r.Deletes = r.Action == a.ID && a.Kind == spec.KindDelete
		}
		return err
	}
	return wrapped, func(err error) {
		// After any other error, the write may have landed all the same.
		if sent && !kube.Is(err, model.Forbidden) && !kube.Is(err, model.WebhookRefused) {
			a.Ticket.Use()
		}
	}
}
