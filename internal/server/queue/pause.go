package queue

import (
	"slices"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// newChange reports whether a pause holds the action. One that has started is delivered again, because
// it may have a node to restore, or pods that it has detached.
func (r *Record) newChange() bool {
	return !r.started() && !spec.ReadOnly(r.Action.GetSpec()) && !r.uncordons()
}

func (r *Record) uncordons() bool { return spec.Kind(r.Action.GetSpec()) == spec.KindUncordon }

// withoutHeld leaves out the pending records that the cluster's pause holds, if it has one.
func (e *edit) withoutHeld(records []*Record) []*Record {
	if e.PausedBy() == "" {
		return records
	}
	return slices.DeleteFunc(slices.Clone(records), func(r *Record) bool {
		return r.state() == sluicev1.State_STATE_PENDING && r.newChange()
	})
}

// Resumed has the polls of a cluster, or given "" of all, look for the actions that a pause has held.
func (q *Queue) Resumed(cluster string) {
	q.announce(Change{Cluster: cluster, Work: cluster != ""})
}
