package queue

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// maxEchoBytes keeps an absurd token from coming back in a response that is too large to receive.
const maxEchoBytes = 1024

// Ack answers acks in order, with one commit for all those of a cluster. Leases of
// clusters that allowed rejects look like any unknown lease. After an error, some
// acks may be stored; repeating them is safe.
func (q *Queue) Ack(ctx context.Context, acks []*sluicev1.AckActionsRequest, allowed func(cluster string) bool) ([]*sluicev1.AckActionsResponse, error) {
	type claim struct {
		index int
		id    string
	}
	answers := make([]answer, len(acks))
	claims := map[string][]claim{}
	for i, ack := range acks {
		answers[i] = unknownLease
		if problem := ackProblem(ack); problem != "" {
			answers[i] = answer{sluicev1.Verdict_VERDICT_INVALID, problem}
			continue
		}
		cluster, id, ok := parseToken(ack.GetLeaseToken())
		if ok && (ack.GetActionId() == "" || ack.GetActionId() == id) && allowed(cluster) {
			claims[cluster] = append(claims[cluster], claim{i, id})
		}
	}
	for cluster, claims := range claims {
		// Leases run out while acks wait, so they must not queue behind a burst of creates.
		selection := Selection{Urgent: true}
		for _, c := range claims {
			selection.IDs = append(selection.IDs, c.id)
		}
		slices.Sort(selection.IDs)
		selection.IDs = slices.Compact(selection.IDs)
		err := q.edit(ctx, cluster, selection, func(e *edit) (err error) {
			for _, c := range claims {
				if answers[c.index], err = q.ack(e, c.id, acks[c.index]); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil && !Refused(err, NotFound) {
			return nil, err
		}
	}
	responses := make([]*sluicev1.AckActionsResponse, len(acks))
	for i, ack := range acks {
		responses[i] = &sluicev1.AckActionsResponse{
			LeaseToken: spec.Clip(ack.GetLeaseToken(), maxEchoBytes),
			Sequence:   ack.GetSequence(),
			Verdict:    answers[i].verdict,
			Message:    answers[i].message,
		}
	}
	return responses, nil
}

func (q *Queue) ack(e *edit, id string, ack *sluicev1.AckActionsRequest) (answer, error) {
	r := e.selected(id)
	if r == nil {
		return unknownLease, nil
	}
	if err := e.catchUp(r); err != nil {
		return answer{}, err
	}
	kept, startedBefore := q.outages.kept(r, e.Now()), r.started()
	reply, effect := r.ack(e.Now(), ack, q.options)
	if effect == untouched {
		return reply, nil
	}
	if (effect == changed && r.noteProgress()) || r.waitsForPolicy() || kept >= r.steadyAfter(q.options.LeaseDuration) {
		e.change.Work = e.change.Work || r.Lapses >= SuspectLapses // Others may have been waiting for it.
		r.clearLapses()
	}
	if effect == renewed {
		e.renew(r)
		return reply, nil
	}
	if !startedBefore && r.started() && r.supersedes() {
		if err := e.supersede(r, r.nodeAtStart(ack.GetStatus())); err != nil {
			return answer{}, err
		}
	}
	return reply, e.save(r)
}
