package queue

import (
	"github.com/sluice/sluice/internal/base/spec"
)

// newChange reports whether a pause would hold the action. One that has started is still delivered, because
// it may have a node to restore, or pods that it has detached.
func (r *Record) newChange() bool {
	return !r.started() && !spec.ReadOnly(r.Action.GetSpec()) && !r.uncordons()
}

func (r *Record) uncordons() bool { return spec.Kind(r.Action.GetSpec()) == spec.KindUncordon }

// Resumed makes a cluster's polls look for the actions that a pause has held. "" means every cluster.
func (q *Queue) Resumed(cluster string) {
	q.announce(Change{Cluster: cluster, Work: cluster != ""})
}
