package queue

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

func (r *Record) supersedes() bool { return spec.Supersedes(r.Action.GetSpec()) }

func (r *Record) superseded() bool {
	return r.state() == sluicev1.State_STATE_CANCELED && r.Action.GetStatus().GetReason() == sluicev1.Reason_REASON_SUPERSEDED
}

// foundNode is the node on which an action starts.
type foundNode struct{ name, uid, providerID string }

// nodeAtStart takes what the spec leaves open from the ack that starts the action.
func (r *Record) nodeAtStart(ack *sluicev1.Status) foundNode {
	s, status := r.Action.GetSpec(), r.sanitize(ack)
	return foundNode{
		name:       cmp.Or(s.GetNodeName(), status.GetNodeName()),
		uid:        status.GetNodeUid(),
		providerID: cmp.Or(s.GetProviderId(), status.GetProviderId()),
	}
}

// lines returns the lock keys of the actions that name the node, in either way.
func (n foundNode) lines() []string {
	var keys []string
	if ValidNodeText(n.name) { // It may come from an agent, unchecked.
		keys = append(keys, spec.LockKey(&sluicev1.ActionSpec{NodeName: n.name}))
	}
	if n.providerID != "" {
		keys = append(keys, spec.LockKey(&sluicev1.ActionSpec{ProviderId: n.providerID}))
	}
	return keys
}

// mayChange reports whether an action in one of the node's lines could change that node. One that is pinned
// to another node of the same name, by its spec or by having started there, has to report its own result.
func (r *Record) mayChange(n foundNode) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	s, status := r.Action.GetSpec(), r.Action.GetStatus()
	return !spec.ReadOnly(s) && // Schemas 1 and 2 put read-only actions in their node's line too.
		!differ(s.GetNodeUid(), n.uid) && !differ(status.GetNodeUid(), n.uid) &&
		!differ(s.GetProviderId(), n.providerID) && !differ(status.GetProviderId(), n.providerID)
}

// supersede ends the earlier actions on the node where successor has just started.
func (e *edit) supersede(successor *Record, node foundNode) error {
	message := "superseded by action " + successor.Action.GetId() + ", which took the node over; nothing was restored"
	for _, line := range node.lines() {
		earlier, err := e.Earlier(line, successor.Position)
		if err != nil {
			return err
		}
		var ended []*Record
		for _, r := range earlier {
			r = e.current(r)
			if err := e.catchUp(r); err != nil {
				return err
			}
			if !spec.Final(r.state()) && r.mayChange(node) {
				r.finish(e.Now(), sluicev1.State_STATE_CANCELED, sluicev1.Reason_REASON_SUPERSEDED, message)
				ended = append(ended, r)
			}
		}
		if err := e.saveSuperseded(ended); err != nil {
			return err
		}
	}
	return nil
}

// saveSuperseded takes the records of one line, oldest first. Thousands may have been waiting, and
// other clusters wait for this commit, so those that were never delivered share one write.
func (e *edit) saveSuperseded(ended []*Record) error {
	var together, singly []*Record
	for i, r := range ended {
		if i > 0 && r.Action.GetAttempts() == 0 {
			together = append(together, r)
		} else {
			singly = append(singly, r)
		}
	}
	if err := e.EndUndelivered(together); err != nil {
		return err
	}
	for _, r := range together {
		e.saved(r)
	}
	// The head goes last, so that the line moves up once and not once for each action.
	for _, r := range slices.Backward(singly) {
		if err := e.save(r); err != nil {
			return err
		}
	}
	return nil
}

// current returns the transaction's one copy of a record that was read late, since other acks may have changed it.
func (e *edit) current(r *Record) *Record {
	if known := e.selected(r.Action.GetId()); known != nil {
		return known
	}
	e.byID[r.Action.GetId()] = r
	return r
}
