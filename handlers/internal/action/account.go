package action

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/spec"
)

type nodeChange = func(*corev1.Node, *record.Node) error

// accounted adds to a change what the policy has to know of it later: whether the action that it records is a
// delete, and, once ended has been told the outcome, that the ticket's hourly counts are spent.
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
