package spec

import (
	"cmp"
	"time"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// DeadlineLapses is how long a deadline still counts once it has passed. A machine that is still there by then is taken to be staying.
const DeadlineLapses = time.Minute

// Deadline is how long after the action's creation its machine goes, or zero if it has no deadline.
func Deadline(s *sluicev1.ActionSpec) time.Duration {
	return cmp.Or(s.GetDrainNode(), s.GetDeleteNode().GetDrain()).GetDeadline().AsDuration()
}

// Supersedes reports whether the action takes its node over from earlier actions. A dry run disturbs none.
func Supersedes(s *sluicev1.ActionSpec) bool {
	return !s.GetDryRun() && (s.GetSupersede() || Deadline(s) > 0)
}

// ReplacesFirst reports whether a drain starts replacements first where that helps, as one with a deadline does unasked.
func ReplacesFirst(d *sluicev1.DrainNode) bool {
	return d.GetReplaceFirst() || d.GetDeadline() != nil && !d.GetSkipEviction()
}

func validateSupersede(s *sluicev1.ActionSpec) error {
	if kind := Kind(s); s.GetSupersede() && kind != KindDrain && kind != KindDelete {
		return invalid("supersede", "is only for drain_node and delete_node")
	}
	return nil
}

// validateNoDeadline is for the kinds that pick their own nodes.
func validateNoDeadline(path string, d *sluicev1.DrainNode) error {
	if d.GetDeadline() != nil {
		return invalid(path+".deadline", "is only for nodes that you name; send one drain for each machine that is going")
	}
	return nil
}
