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
		var selection Selection
		for _, c := range claims {
			if !slices.Contains(selection.IDs, c.id) {
				selection.IDs = append(selection.IDs, c.id)
			}
		}
		err := q.edit(ctx, cluster, selection, func(ctx context.Context, e *edit) (err error) {
			for _, c := range claims {
				if answers[c.index], err = q.ack(ctx, e, c.id, acks[c.index]); err != nil {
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

func (q *Queue) ack(ctx context.Context, e *edit, id string, ack *sluicev1.AckActionsRequest) (answer, error) {
	r := e.selected(id)
	if r == nil {
		return unknownLease, nil
	}
	if err := e.catchUp(ctx, r); err != nil {
		return answer{}, err
	}
	if last, own := q.outages.lastRenewal(r); own && e.Now().Sub(last.since) >= steadyLeases*q.options.LeaseDuration {
		r.Lapses = 0
	}
	reply, effect := r.ack(e.Now(), ack, q.options.LeaseDuration)
	switch effect {
	case changed:
		return reply, e.save(ctx, r)
	case renewed:
		return reply, e.renew(ctx, r)
	default:
		return reply, nil
	}
}
