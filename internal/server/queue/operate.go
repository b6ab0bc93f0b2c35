package queue

import (
	"cmp"
	"context"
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
	if err := spec.Validate(request.GetSpec()); err != nil {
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
			action = earlier[0].shown()
			return checkRepeat(action, r, ttl)
		}
		if e.Unfinished() >= q.options.MaxUnfinished && !r.Query {
			return Refuse(Exhausted, "cluster %q has %d unfinished actions, which is the limit; wait for some, or cancel them",
				cluster, e.Unfinished())
		}
		action.CreateTime, action.ExpireTime = timestamppb.New(e.Now()), timestamppb.New(e.Now().Add(ttl))
		e.observe(Created, r)
		e.Insert(r)
		// Only an action that is alone in its cluster is sure to be next in line.
		if e.Unfinished() > 1 || !q.waiters.offer(cluster, handover) {
			e.change.Actions, e.change.Work = []string{action.GetId()}, true
			return nil
		}
		action = proto.CloneOf(action) // The caller gets it as it was created.
		leased = e.NowReadAt()
		lease, err = q.lease(e, r)
		return err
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
	return r.shown(), nil
}

// List returns a page of actions, and a revision from which a watch misses nothing that the page does not show.
func (q *Queue) List(ctx context.Context, filter Filter) (Page, int64, error) {
	if err := CheckText("node_name", filter.Node, maxNodeNameBytes); err != nil {
		return Page{}, 0, err
	}
	for _, state := range filter.States {
		if !knownState(state) {
			return Page{}, 0, Refuse(Invalid, "states: %v is not a state", state)
		}
	}
	filter.IDPrefix = strings.ToLower(filter.IDPrefix)
	revisions, err := q.store.Revisions(ctx, filter.Cluster)
	if err != nil || !idPrefixPattern.MatchString(filter.IDPrefix) {
		return Page{}, revisions.Latest, err
	}
	page, err := q.store.List(ctx, filter)
	for _, r := range page.Records {
		r.Action = r.shown()
	}
	return page, revisions.Latest, err
}

// Cancel records a request to stop an action, and returns the action.
func (q *Queue) Cancel(ctx context.Context, cluster, id string) (*sluicev1.Action, error) {
	var r *Record
	err := q.edit(ctx, cluster, Selection{IDs: []string{id}}, func(e *edit) error {
		if r = e.selected(id); r == nil {
			return NoAction(id)
		}
		if err := e.catchUp(r); err != nil || !r.cancel(e.Now()) {
			return err
		}
		return e.save(r)
	})
	if err != nil {
		return nil, err
	}
	return r.shown(), nil
}
