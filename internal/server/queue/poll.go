package queue

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Long polls that find nothing end together, on a shared tick. Waking the process for one
// costs more than answering it, and a fleet ends hundreds every second.
const (
	pollTick = 100 * time.Millisecond
	longPoll = 100 * pollTick
)

// Poll is an agent's request for work.
type Poll struct {
	Cluster, AgentID string
	Limit            int
	Wait             time.Duration
	// ReadOnly asks only for the actions that change nothing. AlsoSuperseding adds those that supersede.
	ReadOnly, AlsoSuperseding bool
}

func (p Poll) topic() topic {
	switch {
	case !p.ReadOnly:
		return topic{work, p.Cluster}
	case p.AlsoSuperseding:
		return topic{readOnlyOrSupersedingWork, p.Cluster}
	default:
		return topic{readOnlyWork, p.Cluster}
	}
}

// Poll leases up to p.Limit actions, and waits up to p.Wait for the first. While it
// waits it costs the store nothing: it looks only when told of work.
func (q *Queue) Poll(ctx context.Context, p Poll) ([]*sluicev1.Lease, error) {
	if p.Wait <= 0 {
		return q.claim(ctx, p)
	}
	waiter, unsubscribe := q.waiters.subscribeAs(p.topic(), p.AgentID)
	defer unsubscribe()
	timer := time.NewTimer(alignToTick(time.Now(), p.Wait))
	defer timer.Stop()
	for {
		if q.waiters.takeWork(p.topic()) {
			if leases, err := q.claim(ctx, p); err != nil || len(leases) > 0 {
				return leases, err
			}
		}
		select {
		case <-waiter.notified:
		case offer := <-waiter.offers:
			if lease := <-offer; lease != nil {
				return q.handOut(ctx, p.Cluster, []*sluicev1.Lease{lease})
			}
		case <-timer.C:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// alignToTick shortens a long wait, by at most 1%, so that it ends on a tick.
func alignToTick(now time.Time, wait time.Duration) time.Duration {
	if wait < longPoll {
		return wait
	}
	return now.Add(wait).Truncate(pollTick).Sub(now)
}

func (q *Queue) claim(ctx context.Context, p Poll) ([]*sluicev1.Lease, error) {
	cluster, selection := p.Cluster, Selection{Claimable: true, ReadOnly: p.ReadOnly, AlsoSuperseding: p.AlsoSuperseding, Limit: p.Limit}
	var (
		leases []*sluicev1.Lease
		page   Page
		leased time.Time
	)
	err := q.edit(ctx, cluster, selection, func(e *edit) (err error) {
		if page, err = e.deliverable(selection); err != nil {
			return err
		}
		leased = e.NowReadAt()
		for _, r := range page.Records {
			if err := e.catchUp(r); err != nil {
				return err
			}
			if r.state() != sluicev1.State_STATE_PENDING {
				continue
			}
			lease, err := q.lease(e, r, p.AgentID)
			if err != nil {
				return err
			}
			leases = append(leases, lease)
		}
		return nil
	})
	if page.More || (err != nil && !Refused(err, NotFound)) {
		q.waiters.notifyWork(cluster)
	}
	if err != nil {
		return nil, err
	}
	for _, lease := range leases {
		addDelay(lease, time.Since(leased))
	}
	return q.handOut(ctx, cluster, leases)
}

// deliverable returns what a claim may lease, which is the first of these groups that is not empty: actions
// that supersede, queries, suspects whose turn it is, and the rest.
func (e *edit) deliverable(selection Selection) (Page, error) {
	// These do not wait even for a suspect that runs alone, because their machine may be about to go.
	if superseding := e.Superseding(); len(superseding.Records) > 0 {
		return Page{Records: superseding.Records, More: true}, nil
	}
	suspects, othersWait := nextSuspects(e.Suspects())
	if selection.ReadOnly {
		suspects = slices.DeleteFunc(slices.Clone(suspects), func(r *Record) bool { return !selection.AlsoSuperseding || !r.supersedes() })
	}
	// A query beside a suspect that runs alone could kill the agent, and have the suspect blamed.
	if queries := e.Queries(); len(queries.Records) > 0 && !othersWait {
		return Page{Records: queries.Records, More: queries.More || len(e.Selected().Records)+len(e.Suspects()) > 0 || e.PausedBy() != ""}, nil
	}
	if len(e.Suspects()) > 0 {
		e.SetHeldBackAt(e.Now())
	}
	switch {
	case len(suspects) > 0:
		return Page{Records: suspects[:min(selection.Limit, len(suspects))], More: !othersWait}, nil
	case othersWait:
		return Page{}, nil
	case e.PausedBy() != "" && !selection.ReadOnly:
		return e.PassingPause(selection.Limit)
	default:
		return e.Selected(), nil
	}
}

func (q *Queue) lease(e *edit, r *Record, agentID string) (*sluicev1.Lease, error) {
	if e.PausedBy() != "" && r.uncordons() && !r.supersedes() {
		e.GoFirst(r)
	}
	lease := r.lease(e.Now(), q.options.LeaseDuration, agentID)
	e.observe(Delivered, r)
	return lease, e.save(r)
}

// addDelay counts the time that a lease waited for its commit. The agent works out a drain's deadline
// from the lease's age, and would otherwise be late by that much.
func addDelay(lease *sluicev1.Lease, delay time.Duration) {
	lease.Age = durationpb.New(lease.GetAge().AsDuration() + delay)
	if within := lease.GetStartWithin(); within != nil {
		lease.StartWithin = durationpb.New(max(within.AsDuration()-delay, 0))
	}
}

// handOut returns committed leases, unless their poller left during the commit.
func (q *Queue) handOut(ctx context.Context, cluster string, leases []*sluicev1.Lease) ([]*sluicev1.Lease, error) {
	if ctx.Err() != nil {
		q.unclaim(context.WithoutCancel(ctx), cluster, leases)
		return nil, ctx.Err()
	}
	return leases, nil
}

// unclaim takes back leases that were never sent, so that the next poll need not wait for them to lapse.
func (q *Queue) unclaim(ctx context.Context, cluster string, leases []*sluicev1.Lease) {
	var selection Selection
	for _, lease := range leases {
		selection.IDs = append(selection.IDs, lease.GetActionId())
	}
	err := q.edit(ctx, cluster, selection, func(e *edit) error {
		for _, lease := range leases {
			r := e.selected(lease.GetActionId())
			if r == nil || r.Token != lease.GetToken() || r.state() != sluicev1.State_STATE_RUNNING {
				continue
			}
			r.release(e.Now())
			if err := e.save(r); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		q.options.Log.WithError(err).WithField("cluster", cluster).Warn("Cannot take back undelivered leases; they will lapse")
	}
}
