package queue

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// querySilence is how long a query may go without an ack. Agents send one at least every 2 s.
	querySilence = 4 * time.Second
	// dropTimeout bounds the removal of a query. One that is left behind expires, and is pruned, unseen.
	dropTimeout = 800 * time.Millisecond
)

// Ask has an agent of the cluster run a valid, read-only spec, and returns its final status.
//
// A query is stored as an action, because the agent may be polling another replica. But it is delivered
// ahead of ordinary actions, no limit on the backlog refuses it, nobody else sees it, and it is deleted when Ask returns.
func (q *Queue) Ask(ctx context.Context, cluster string, s *sluicev1.ActionSpec, asker string) (*sluicev1.Status, error) {
	id := uuid.NewString()
	waiter, unsubscribe := q.waiters.subscribe(topic{oneAction, id})
	defer unsubscribe()
	silence := time.NewTicker(querySilence)
	defer silence.Stop()
	defer q.drop(context.WithoutCancel(ctx), cluster, id)
	query := &Record{Query: true, Action: &sluicev1.Action{Id: id, Cluster: cluster, Spec: s, Status: newStatus(), CreatedBy: asker}}
	if _, err := q.insert(ctx, query, spec.QueryTimeout); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, spec.QueryTimeout,
		Refuse(Conflict, "the agent of cluster %q has not finished its answer within %s", cluster, spec.QueryTimeout))
	defer cancel()
	for heard := (&Record{}); ; {
		overdue := false
		select {
		case <-waiter.notified:
		case <-silence.C:
			overdue = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		r, err := q.store.Get(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case spec.Final(r.state()):
			return r.Action.GetStatus(), nil
		case !overdue:
		case r.Sequence > 0 && (r.Token != heard.Token || r.Sequence > heard.Sequence):
			heard = r
		case heard.Sequence > 0:
			return nil, Refuse(Conflict, "the agent of cluster %q stopped answering; look for a restart of its pod", cluster)
		default:
			return nil, Refuse(Conflict, "no agent of cluster %q answered within %s: none is connected, it is too busy to ask for work, "+
				"or an action that may have killed it runs alone", cluster, querySilence)
		}
	}
}

// NoAnswer explains a query's final status that is no answer.
func NoAnswer(cluster string, status *sluicev1.Status) error {
	if status.GetReason() == sluicev1.Reason_REASON_UNSUPPORTED {
		return Refuse(Conflict, "the agent of cluster %q is too old for this request; upgrade it (%s)", cluster, status.GetMessage())
	}
	return Refuse(Conflict, "the agent of cluster %q gave no answer: %s", cluster, status.GetMessage())
}

// drop deletes a query. An agent that still works on it loses its lease at its next ack.
func (q *Queue) drop(ctx context.Context, cluster, id string) {
	ctx, cancel := context.WithTimeout(ctx, dropTimeout)
	defer cancel()
	err := q.store.Update(ctx, cluster, Selection{IDs: []string{id}, Urgent: true}, func(tx Tx) error {
		for _, r := range tx.Selected().Records {
			tx.Delete(r)
		}
		return nil
	})
	if err != nil && !Refused(err, NotFound) {
		q.options.Log.WithError(err).WithField("cluster", cluster).Warn("Cannot delete a query; it will be pruned")
	}
}
