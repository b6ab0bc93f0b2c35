package queue

import (
	"github.com/sluice/sluice/internal/base/spec"
)

// newChange reports whether a pause holds the action. One that has started is delivered again, because
// it may have a node to restore, or pods that it has detached.
func (r *Record) newChange() bool {
	return !r.started() && !spec.ReadOnly(r.Action.GetSpec()) && !r.uncordons()
}

func (r *Record) uncordons() bool { return spec.Kind(r.Action.GetSpec()) == spec.KindUncordon }

// Resumed has the polls of a cluster, or given "" of all, look for the actions that a pause has held.
func (q *Queue) Resumed(cluster string) {
	q.announce(Change{Cluster: cluster, Work: cluster != ""})
}
