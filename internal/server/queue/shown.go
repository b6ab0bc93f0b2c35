package queue

import sluicev1 "github.com/sluice/sluice/proto/sluice/v1"

// Shown is the action as operators see it, for a record that did not come through the Queue.
func (r *Record) Shown() *sluicev1.Action { return r.shown() }
