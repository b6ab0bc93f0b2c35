package queue

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Create stores an action, or returns the one that has its request id.
func (q *Queue) Create(ctx context.Context, request *sluicev1.CreateActionRequest, creator string) (*sluicev1.Action, error) {
	if err := cmp.Or(spec.Validate(request.GetSpec()), spec.ValidateLabels("labels", request.GetLabels())); err != nil {
		return nil, Refuse(Invalid, "%v", err)
	}
	if err := cmp.Or(
		CheckRequestID(request.GetRequestId()),
		CheckDuration("ttl", request.GetTtl(), time.Millisecond, maxTTL),
	); err != nil {
		return nil, err
	}
	// Stores keep microseconds, and a repeat is compared with what was stored.
	ttl := spec.DurationOr(request.GetTtl(), spec.DefaultTTL(request.GetSpec())).Truncate(time.Microsecond)
	r := &Record{
		RequestID: request.GetRequestId(),
		Action: &sluicev1.Action{
			Id:        uuid.NewString(),
			Cluster:   request.GetCluster(),
			Spec:      spec.Normalize(request.GetSpec()),
			Status:    newStatus(),
			CreatedBy: creator,
			Labels:    request.GetLabels(),
		},
	}
	return q.insert(ctx, r, ttl)
}

func (q *Queue) insert(ctx context.Context, r *Record, ttl time.Duration) (*sluicev1.Action, error) {
	action, cluster := r.Action, r.Action.GetCluster()
	var (
		lease  *sluicev1.Lease
		leased time.Time
	)
	handover := make(offer, 1)
	defer close(handover)
	err := q.edit(ctx, cluster, Selection{RequestID: r.RequestID, Urgent: r.Query}, func(e *edit) (err error) {
		// A repeat comes first: it is answered even when the queue is full.
		if earlier := e.Selected().Records; len(earlier) > 0 {
			earlier[0].PausedBy = e.PausedBy()
			action = earlier[0].Shown()
			return checkRepeat(action, r, ttl)
		}
		if e.Unfinished() >= q.options.MaxUnfinished && !r.Query {
			return Refuse(Exhausted, "cluster %q has %d unfinished actions, which is the limit; wait for some, or cancel them",
				cluster, e.Unfinished())
		}
		action.CreateTime, action.ExpireTime = timestamppb.New(e.Now()), timestamppb.New(e.Now().Add(ttl))
		e.observe(Created, r)
		e.Insert(r)
		r.PausedBy = e.PausedBy()
		action = r.Shown() // The caller gets it as it was created.
		// Only an action that is alone in its cluster is sure to be next in line.
		if e.Unfinished() == 1 && r.PausedBy == "" {
			if agentID, taken := q.waiters.offer(cluster, handover); taken {
				leased = e.NowReadAt()
				lease, err = q.lease(e, r, agentID)
				return err
			}
		}
		e.change.Actions, e.change.Work = []string{action.GetId()}, true
		return nil
	})
	if err != nil {
		return nil, err
	}
	if lease != nil {
		addDelay(lease, time.Since(leased))
	}
	handover <- lease
	return action, nil
}

func checkRepeat(earlier *sluicev1.Action, r *Record, ttl time.Duration) error {
	if !proto.Equal(earlier.GetSpec(), r.Action.GetSpec()) || earlier.GetExpireTime().AsTime().Sub(earlier.GetCreateTime().AsTime()) != ttl {
		return Refuse(Exists, "request_id %q belongs to action %s, which has another spec or ttl", r.RequestID, earlier.GetId())
	}
	// An action without labels may have been stored by a replica of an earlier release, which drops them.
	if len(earlier.GetLabels()) > 0 && !maps.Equal(earlier.GetLabels(), r.Action.GetLabels()) {
		return Refuse(Exists, "request_id %q belongs to action %s, which has other labels", r.RequestID, earlier.GetId())
	}
	return nil
}

// Get returns an action of any cluster.
func (q *Queue) Get(ctx context.Context, id string) (*sluicev1.Action, error) {
	if id == "" {
		return nil, Refuse(Invalid, "id: is required")
	}
	if !validID(id) {
		return nil, NoAction(id)
	}
	r, err := q.store.Get(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case r.Query:
		return nil, NoAction(id)
	}
	return r.Shown(), nil
}

// List returns a page of actions, newest first.
func (q *Queue) List(ctx context.Context, filter Filter) (Page, error) {
	if err := CheckText("node_name", filter.Node, maxNodeNameBytes); err != nil {
		return Page{}, err
	}
	if filter.Node != "" && filter.Cluster == "" {
		return Page{}, Refuse(Invalid, "node_name: needs cluster")
	}
	for _, state := range filter.States {
		if !knownState(state) {
			return Page{}, Refuse(Invalid, "states: %v is not a state", state)
		}
	}
	filter.IDPrefix = strings.ToLower(filter.IDPrefix)
	if !ValidIDPrefix(filter.IDPrefix) {
		return Page{}, nil
	}
	page, err := q.store.List(ctx, filter)
	for _, r := range page.Records {
		r.Action = r.Shown()
	}
	return page, err
}

// Cancel records a request to stop an action, and returns the action.
func (q *Queue) Cancel(ctx context.Context, cluster, id, by string) (*sluicev1.Action, error) {
	records, err := q.cancel(ctx, cluster, []string{id}, by)
	switch {
	case err != nil:
		return nil, err
	case len(records) == 0:
		return nil, NoAction(id)
	}
	return records[0].Shown(), nil
}

// cancel returns those of the records that exist.
func (q *Queue) cancel(ctx context.Context, cluster string, ids []string, by string) (records []*Record, _ error) {
	err := q.edit(ctx, cluster, Selection{IDs: ids}, func(e *edit) error {
		records = e.Selected().Records
		for _, r := range records {
			if err := e.catchUp(r); err != nil {
				return err
			}
			if !r.cancel(e.Now(), by) {
				continue
			}
			if err := e.save(r); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return records, nil
}
